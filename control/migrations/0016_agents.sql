-- What owners have chosen: a custom agent's definition, or the pinned version of a built-in agent.
CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    definition TEXT,
    version TEXT
);

-- The stored copies of agents. A row keeps its blob from removal.
CREATE TABLE agent_installs (
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    architecture TEXT NOT NULL,
    -- The only pool that may use it, or '' for every pool.
    pool_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (name, version, architecture, pool_id)
);

-- A row keeps its blob, which has the files, from removal.
CREATE TABLE profiles (
    -- A user's id, or 'org'.
    holder TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    -- The plugins' names and the managed settings, as JSON.
    summary TEXT NOT NULL,
    -- Each file's path and size, as JSON.
    files TEXT NOT NULL,
    updated_at BIGINT NOT NULL
);
