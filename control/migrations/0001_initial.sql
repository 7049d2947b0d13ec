-- One schema serves SQLite and PostgreSQL. Times are Unix milliseconds, flags are 0 or 1, documents are JSON text.
-- A session's leases, builds, events and decisions belong to the session's owner.

CREATE TABLE users (
    id TEXT PRIMARY KEY,
    email TEXT NOT NULL,
    email_key TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    default_environment_id TEXT,
    created_at BIGINT NOT NULL
);

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    created_at BIGINT NOT NULL
);

CREATE TABLE runners (
    id TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    name TEXT NOT NULL UNIQUE,
    token_hash TEXT NOT NULL UNIQUE,
    capacity BIGINT NOT NULL
);

CREATE TABLE environments (
    id TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    name_key TEXT NOT NULL,
    shared BIGINT NOT NULL,
    archived BIGINT NOT NULL,
    spec TEXT NOT NULL,
    -- Part of every snapshot's key. A rebuild raises it.
    generation BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX environments_by_owner ON environments (owner_id, name_key) WHERE archived = 0;
CREATE UNIQUE INDEX environments_shared ON environments (name_key) WHERE archived = 0 AND shared = 1;

CREATE TABLE credentials (
    environment_id TEXT NOT NULL REFERENCES environments (id),
    name_key TEXT NOT NULL,
    owner_id TEXT NOT NULL REFERENCES users (id),
    settings TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (environment_id, name_key)
);

CREATE TABLE connections (
    -- A user's id, or 'org'.
    holder TEXT NOT NULL,
    -- 'model', or 'git:' and a host.
    service TEXT NOT NULL,
    owner_id TEXT NOT NULL REFERENCES users (id),
    sealed TEXT NOT NULL,
    PRIMARY KEY (holder, service)
);

CREATE TABLE images (
    name TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    content TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE snapshots (
    cache_key TEXT NOT NULL,
    digest TEXT NOT NULL,
    owner_id TEXT NOT NULL REFERENCES users (id),
    environment_id TEXT NOT NULL REFERENCES environments (id),
    bytes BIGINT NOT NULL,
    key_files TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (cache_key, digest)
);
CREATE INDEX snapshots_by_environment ON snapshots (environment_id, owner_id);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    environment_id TEXT NOT NULL REFERENCES environments (id),
    title TEXT NOT NULL,
    plan TEXT NOT NULL,
    state TEXT NOT NULL,
    state_since BIGINT NOT NULL,
    progress TEXT NOT NULL,
    last_event BIGINT NOT NULL,
    last_decision BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_state ON sessions (state, state_since, id);
CREATE INDEX sessions_by_owner ON sessions (owner_id, id);

CREATE TABLE leases (
    session_id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    epoch BIGINT NOT NULL,
    runner_id TEXT NOT NULL REFERENCES runners (id),
    expires_at BIGINT NOT NULL,
    reports BIGINT NOT NULL,
    policy_version BIGINT NOT NULL
);

-- Who is building an image or a snapshot. The claim ends with the builder's lease.
CREATE TABLE builds (
    cache_key TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES leases (session_id) ON DELETE CASCADE
);

CREATE TABLE events (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    for_runner BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session_id, seq)
);
CREATE INDEX events_for_runner ON events (session_id, seq) WHERE for_runner = 1;

CREATE TABLE decisions (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    -- For a destination that no rule allowed, the rule that would.
    wanted_rule TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (session_id, seq)
);

CREATE TABLE idempotency_keys (
    owner_id TEXT NOT NULL REFERENCES users (id),
    key_hash TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    turn BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (owner_id, key_hash)
);
CREATE INDEX idempotency_keys_by_session ON idempotency_keys (session_id);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
