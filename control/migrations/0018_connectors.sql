-- Users' remote MCP servers. `sealed` has the URL and the tokens, and `revision` changes with them.
-- The replica that refreshes the tokens sets `locked_until`, so that no other does at the same time.
CREATE TABLE connectors (
    owner_id TEXT NOT NULL REFERENCES users (id),
    name TEXT NOT NULL,
    tools TEXT NOT NULL,
    server_tools TEXT NOT NULL,
    sealed TEXT NOT NULL,
    revision TEXT NOT NULL,
    locked_until BIGINT NOT NULL,
    error TEXT,
    PRIMARY KEY (owner_id, name)
);
