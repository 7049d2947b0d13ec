-- A chore: what a recent session started from, to be kept built.
CREATE TABLE prebuilds (
    id TEXT PRIMARY KEY,
    next_at BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    -- Who last used it, and whose token it is built with.
    owner_id TEXT NOT NULL REFERENCES users (id),
    environment_id TEXT NOT NULL REFERENCES environments (id),
    repositories TEXT NOT NULL,
    git_ref TEXT,
    used_at BIGINT NOT NULL,
    -- The last session that it started, when, and a digest of the key and the commits that this was for.
    session_id TEXT,
    tried_at BIGINT NOT NULL DEFAULT 0,
    tried TEXT
);
CREATE INDEX prebuilds_by_time ON prebuilds (next_at);
CREATE INDEX prebuilds_by_environment ON prebuilds (environment_id);
CREATE INDEX prebuilds_by_session ON prebuilds (session_id);
