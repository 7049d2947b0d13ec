-- The layer with a dev container's image, which lies between the environment's image and the snapshot.
ALTER TABLE snapshots ADD COLUMN image_digest TEXT;
ALTER TABLE snapshots ADD COLUMN image_bytes BIGINT NOT NULL DEFAULT 0;
CREATE INDEX snapshots_by_image ON snapshots (image_digest);
