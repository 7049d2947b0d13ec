CREATE TABLE checkpoints (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    -- The number of the session's last event when it was stored.
    seq BIGINT NOT NULL,
    -- The turn whose end it is, if it is one's.
    turn BIGINT,
    content TEXT NOT NULL,
    PRIMARY KEY (session_id, seq)
);

-- A row comes before its blob, and goes after it. A blob is removed once no use, snapshot or image names it.
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY
);

CREATE TABLE blob_uses (
    -- A session's id, or for an upload a user's.
    holder TEXT NOT NULL,
    digest TEXT NOT NULL REFERENCES blobs (digest),
    -- 0 while the holder has only named the digest, and has not shown that it has the content.
    readable BIGINT NOT NULL,
    expires_at BIGINT,
    PRIMARY KEY (holder, digest)
);
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);

INSERT INTO blobs (digest) SELECT DISTINCT digest FROM snapshots;
ALTER TABLE snapshots ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX snapshots_by_digest ON snapshots (digest);
