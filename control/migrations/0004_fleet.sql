-- Values that every replica must agree on, by name.
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- The pods and instances that count against an orchestrator's limit. A row comes before its machine, and goes after it.
CREATE TABLE machines (
    order_id TEXT PRIMARY KEY,
    pool_id TEXT NOT NULL REFERENCES pools (id) ON DELETE CASCADE,
    -- The session that it was ordered for, or that it last claimed.
    session_id TEXT,
    -- When a census first listed it.
    found_at BIGINT,
    -- What its session was last told of it.
    reason TEXT
);
CREATE INDEX machines_by_pool ON machines (pool_id);

ALTER TABLE runners ADD COLUMN order_id TEXT;
