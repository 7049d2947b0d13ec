-- A deleted session whose events and decisions are still being removed, a few at a time.
CREATE TABLE deleted_sessions (
    id TEXT PRIMARY KEY
);

-- So those rows must be able to outlast the session's. SQLite cannot drop a constraint, and copying the tables could
-- need more disk than there is. Editing the schema's text is its documented way for a change that leaves rows as they are.
--postgres: ALTER TABLE events DROP CONSTRAINT events_session_id_fkey;
--postgres: ALTER TABLE decisions DROP CONSTRAINT decisions_session_id_fkey;
--sqlite: PRAGMA writable_schema = ON;
--sqlite: UPDATE sqlite_master SET sql = replace(sql, ' REFERENCES sessions (id) ON DELETE CASCADE', '')
--sqlite:     WHERE type = 'table' AND name IN ('events', 'decisions');
--sqlite: PRAGMA writable_schema = RESET;

-- The compressed part of a large event.
ALTER TABLE events ADD COLUMN packed BYTEA;
-- What counts against the limits on its log, as JSON.
ALTER TABLE sessions ADD COLUMN log_size TEXT NOT NULL DEFAULT '{}';

-- The blob's size if this holder uploaded it, and otherwise 0.
ALTER TABLE blob_uses ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
-- For such a blob, the seq of the last checkpoint that has it.
ALTER TABLE blob_uses ADD COLUMN checkpoint_seq BIGINT;
-- Until this time a server may be removing it, and nothing can take it up.
ALTER TABLE blobs ADD COLUMN removing_until BIGINT;

CREATE INDEX charges_by_hour ON charges (hour_at);
