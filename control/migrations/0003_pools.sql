CREATE TABLE pools (
    id TEXT PRIMARY KEY,
    -- The built-in pool has no owner and no environment of its own.
    owner_id TEXT REFERENCES users (id),
    environment_id TEXT REFERENCES environments (id),
    name TEXT NOT NULL,
    name_key TEXT NOT NULL UNIQUE,
    isolation TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO pools (id, name, name_key, isolation, created_at) VALUES ('ccpool_default', 'default', 'default', 'container', 0);

-- Revoking one removes its row. Its runners and orders then open nothing.
CREATE TABLE pool_secrets (
    id TEXT PRIMARY KEY,
    pool_id TEXT NOT NULL REFERENCES pools (id) ON DELETE CASCADE,
    owner_id TEXT NOT NULL REFERENCES users (id),
    hash TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

ALTER TABLE sessions ADD COLUMN pool_id TEXT NOT NULL DEFAULT 'ccpool_default';
CREATE INDEX sessions_by_pool ON sessions (pool_id, state, state_since, id);

-- A runner's name is the hash of its key. That of `berth up` is named 'local', and has no secret.
ALTER TABLE runners ADD COLUMN pool_id TEXT NOT NULL DEFAULT 'ccpool_default';
ALTER TABLE runners ADD COLUMN secret_id TEXT;
ALTER TABLE runners ADD COLUMN label TEXT NOT NULL DEFAULT 'local';
ALTER TABLE runners ADD COLUMN locks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runners ADD COLUMN locked_owner TEXT;
ALTER TABLE runners ADD COLUMN session_id TEXT;
ALTER TABLE runners ADD COLUMN seen_at BIGINT NOT NULL DEFAULT 0;
-- 0 once it has been silent for a lease period.
ALTER TABLE runners ADD COLUMN alive BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runners_by_pool ON runners (pool_id, alive);
CREATE INDEX leases_by_runner ON leases (runner_id);

CREATE TABLE orders (
    id TEXT PRIMARY KEY,
    pool_id TEXT NOT NULL REFERENCES pools (id) ON DELETE CASCADE,
    secret_id TEXT NOT NULL,
    -- NULL for a standby runner.
    session_id TEXT,
    -- The name of the runner that it has registered.
    runner TEXT,
    due_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX orders_by_pool ON orders (pool_id, due_at);

-- What has been done to get a session a runner.
CREATE TABLE spawns (
    session_id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    attempts BIGINT NOT NULL,
    -- The order that is out, if one is.
    order_id TEXT,
    failures BIGINT NOT NULL,
    -- No order is made before this.
    next_at BIGINT NOT NULL,
    blocked BIGINT NOT NULL,
    error TEXT
);

CREATE TABLE signing_keys (
    id TEXT PRIMARY KEY,
    -- 'token' or 'commit'.
    purpose TEXT NOT NULL,
    sealed TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
