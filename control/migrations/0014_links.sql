-- How many times the runner has been asked to dial the session's link, and what came of the last.
ALTER TABLE leases ADD COLUMN link_requests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN link TEXT;
