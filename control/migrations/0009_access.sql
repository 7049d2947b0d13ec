-- The hashes of the tokens that a credential was made with, directly or not: oldest first, with spaces between.
ALTER TABLE tokens ADD COLUMN made_with TEXT NOT NULL DEFAULT '';
ALTER TABLE pool_secrets ADD COLUMN made_with TEXT NOT NULL DEFAULT '';
ALTER TABLE routines ADD COLUMN token_made_with TEXT NOT NULL DEFAULT '';
DELETE FROM pool_secrets WHERE owner_id IN (SELECT id FROM users WHERE disabled = 1);

-- An image that serves only one pool is named NAME@POOL_ID. For such a default image, this says where it came from.
ALTER TABLE images ADD COLUMN origin TEXT;
UPDATE images SET name = name || '@ccpool_' || substr(name, 5)
WHERE name LIKE 'pod-%' AND 'ccpool_' || substr(name, 5) IN (SELECT id FROM pools);

-- One event of GitHub's can arrive over several channels. Its deliveries share event_id, which is the first one's id.
ALTER TABLE deliveries ADD COLUMN event_id TEXT;
ALTER TABLE deliveries ADD COLUMN channel TEXT;
ALTER TABLE deliveries ADD COLUMN fingerprint TEXT;
-- When it happened, by its channel and by its payload.
ALTER TABLE deliveries ADD COLUMN event_at BIGINT;
ALTER TABLE deliveries ADD COLUMN changed_at BIGINT;
CREATE INDEX deliveries_by_fingerprint ON deliveries (fingerprint);
