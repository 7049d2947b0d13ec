CREATE TABLE routines (
    id TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users (id),
    environment_id TEXT NOT NULL REFERENCES environments (id),
    name_key TEXT NOT NULL,
    spec TEXT NOT NULL,
    -- Why it is paused. It then has no next time.
    paused TEXT,
    next_at BIGINT,
    -- Failed runs in a row.
    failures BIGINT NOT NULL,
    token_hash TEXT,
    created_at BIGINT NOT NULL,
    UNIQUE (owner_id, name_key)
);
CREATE INDEX routines_by_time ON routines (next_at);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    routine_id TEXT NOT NULL REFERENCES routines (id) ON DELETE CASCADE,
    -- The time, delivery or idempotency key that it answers.
    firing TEXT NOT NULL,
    text_hash TEXT NOT NULL,
    source TEXT NOT NULL,
    status TEXT NOT NULL,
    session_id TEXT UNIQUE,
    branch TEXT,
    pull_request TEXT,
    body TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (routine_id, firing)
);
CREATE INDEX runs_by_routine ON runs (routine_id, created_at);
CREATE INDEX runs_going ON runs (routine_id) WHERE status = 'running';
CREATE INDEX runs_by_age ON runs (created_at);

-- What a session used in one hour. It outlasts the session. A cost is in billionths of a dollar.
CREATE TABLE charges (
    session_id TEXT NOT NULL,
    hour_at BIGINT NOT NULL,
    owner_id TEXT NOT NULL REFERENCES users (id),
    environment_id TEXT NOT NULL REFERENCES environments (id),
    routine_id TEXT,
    cost BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    sandbox_ms BIGINT NOT NULL,
    PRIMARY KEY (session_id, hour_at)
);
CREATE INDEX charges_by_owner ON charges (owner_id, hour_at);

ALTER TABLE users ADD COLUMN limits TEXT NOT NULL DEFAULT '{}';
ALTER TABLE sessions ADD COLUMN routine_id TEXT;
ALTER TABLE sessions ADD COLUMN tally TEXT NOT NULL DEFAULT '{}';
-- Its time in the state running, before the present state.
ALTER TABLE sessions ADD COLUMN worked_ms BIGINT NOT NULL DEFAULT 0;
-- When its time is up.
ALTER TABLE sessions ADD COLUMN stop_at BIGINT;
CREATE INDEX sessions_by_stop ON sessions (stop_at) WHERE stop_at IS NOT NULL;

CREATE TABLE webhooks (
    owner_id TEXT NOT NULL REFERENCES users (id),
    name_key TEXT NOT NULL,
    settings TEXT NOT NULL,
    host TEXT NOT NULL,
    sealed TEXT NOT NULL,
    error TEXT,
    PRIMARY KEY (owner_id, name_key)
);

-- The repositories whose events a routine wants, each as host/owner/name in lower case.
CREATE TABLE subscriptions (
    repository TEXT NOT NULL,
    routine_id TEXT NOT NULL REFERENCES routines (id) ON DELETE CASCADE,
    PRIMARY KEY (repository, routine_id)
);
CREATE INDEX subscriptions_by_routine ON subscriptions (routine_id);

-- The four tables below are chores. Each row is worked on at next_at, and has the count and the last of its failures.

-- One user's polling of one repository. It has no next time once a webhook delivers.
CREATE TABLE feeds (
    id TEXT PRIMARY KEY,
    next_at BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    owner_id TEXT NOT NULL REFERENCES users (id),
    repository TEXT NOT NULL,
    url TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX feeds_by_time ON feeds (next_at);
CREATE INDEX feeds_by_repository ON feeds (repository);

-- An event from GitHub. Its row stays after its work, so that it is taken once.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    next_at BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    -- The only user whose routines it can trigger. An App's has none.
    owner_id TEXT REFERENCES users (id),
    body TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX deliveries_by_time ON deliveries (next_at);
CREATE INDEX deliveries_by_age ON deliveries (created_at);

CREATE TABLE auto_fixes (
    id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    next_at BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    owner_id TEXT NOT NULL REFERENCES users (id),
    repository TEXT NOT NULL,
    -- The pull request, and its last known commit.
    number BIGINT,
    head TEXT,
    state TEXT NOT NULL,
    -- The turn that has not yet been answered for, and once it has ended the answer, as JSON.
    turn BIGINT,
    answer TEXT
);
CREATE INDEX auto_fixes_by_time ON auto_fixes (next_at);
CREATE INDEX auto_fixes_by_repository ON auto_fixes (repository);

CREATE TABLE notifications (
    id TEXT PRIMARY KEY,
    next_at BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    owner_id TEXT NOT NULL,
    name_key TEXT NOT NULL,
    body TEXT NOT NULL,
    FOREIGN KEY (owner_id, name_key) REFERENCES webhooks (owner_id, name_key) ON DELETE CASCADE
);
CREATE INDEX notifications_by_time ON notifications (next_at);
