-- The ports whose previews every user may open.
CREATE TABLE shared_previews (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    port BIGINT NOT NULL,
    PRIMARY KEY (session_id, port)
);

-- A browser's way into one preview: a ticket, and then the cookie that it was traded for. made_with is a token's hash.
CREATE TABLE preview_passes (
    hash TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    session_id TEXT NOT NULL,
    port BIGINT NOT NULL,
    made_with TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX preview_passes_by_expiry ON preview_passes (expires_at);
