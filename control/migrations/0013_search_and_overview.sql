-- The sessions whose entries in the search index are out of date. Each change sets another mark.
CREATE TABLE search_queue (
    session_id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    mark TEXT NOT NULL
);
INSERT INTO search_queue SELECT id, '' FROM sessions;

-- A session's searchable text. Like its events, this outlasts a deleted session until it is purged.
CREATE TABLE search_entries (
--sqlite: slot INTEGER PRIMARY KEY,
--postgres: slot BIGINT PRIMARY KEY,
    session_id TEXT NOT NULL UNIQUE,
    addresses TEXT NOT NULL,
    words TEXT NOT NULL
);

-- For a block of 64 slots and an n-gram's hash, a bit for each slot whose text has it.
-- SQLite stores a table with an INTEGER key once, and one with a BIGINT key twice.
CREATE TABLE search_grams (
--sqlite: id INTEGER PRIMARY KEY,
--postgres: id BIGINT PRIMARY KEY,
    slots BIGINT NOT NULL
);

-- What each session needs from its owner. Archived sessions and builds have no row.
CREATE TABLE overview (
    session_id TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    owner_id TEXT NOT NULL,
    attention TEXT NOT NULL,
    attention_once_seen TEXT NOT NULL,
    -- How the latest turn ended, until the owner has seen that.
    unseen TEXT,
    changed_at BIGINT NOT NULL
);
CREATE INDEX overview_by_owner ON overview (owner_id, attention, changed_at, session_id);
INSERT INTO overview SELECT id, owner_id, attention, attention, NULL, state_since FROM (
    SELECT id, owner_id, state_since, CASE
        WHEN state IN ('needs_input', 'failed') THEN state
        WHEN state IN ('queued', 'starting', 'running') THEN 'working'
        ELSE 'none' END AS attention
    FROM sessions
    WHERE state <> 'archived' AND plan NOT LIKE '%"prebuild":true%' AND plan NOT LIKE '%"image_build":{%'
) AS listed;
