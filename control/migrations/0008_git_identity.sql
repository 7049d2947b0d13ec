-- The name and address of the user's commits, as JSON.
ALTER TABLE users ADD COLUMN git_identity TEXT;
