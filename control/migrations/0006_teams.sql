-- A token's id is the first 16 digits of its hash.
ALTER TABLE tokens ADD COLUMN name TEXT NOT NULL DEFAULT 'first';
ALTER TABLE tokens ADD COLUMN kind TEXT NOT NULL DEFAULT 'api';
ALTER TABLE tokens ADD COLUMN expires_at BIGINT;
-- When the API token that it came from expires. No token that is made with it lasts longer.
ALTER TABLE tokens ADD COLUMN bound_at BIGINT;
CREATE INDEX tokens_by_owner ON tokens (owner_id);

ALTER TABLE users ADD COLUMN disabled BIGINT NOT NULL DEFAULT 0;
-- The issuer and the subject of their OpenID Connect account.
ALTER TABLE users ADD COLUMN subject TEXT;
CREATE UNIQUE INDEX users_by_subject ON users (subject);

ALTER TABLE sessions ADD COLUMN shared BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_shared ON sessions (id) WHERE shared = 1;

-- A row comes before its change.
CREATE TABLE audit (
    id TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
