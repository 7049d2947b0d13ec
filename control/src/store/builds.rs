//! Snapshots, and the claims that let concurrent starts share one build.

use berth_protocol::environment::SnapshotSummary;
use berth_protocol::image::Layer;
use berth_protocol::lease::{Lease, Snapshot, SnapshotGrant};
use berth_protocol::{Digest, EnvironmentId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::log::Log;
use super::{Runner, SessionRecord, Store, count, int, parsed, time};
use crate::error::Result;
use crate::signals::Topic;

const SNAPSHOT_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

impl Store {
    /// The newest snapshot under this key unless it is `outdated`; else the right to build one, unless another has it.
    pub(crate) async fn grant_snapshot(
        &self,
        runner: &Runner,
        lease: &Lease,
        key: Digest,
        outdated: Option<Digest>,
        now: Timestamp,
    ) -> Result<SnapshotGrant> {
        let usable = |found: Option<Snapshot>| found.filter(|snapshot| Some(snapshot.layer.digest) != outdated);
        if let Some(snapshot) = usable(newest(&mut *self.reader.acquire().await?, key, now).await?) {
            return Ok(SnapshotGrant::Ready { snapshot });
        }
        let mut log = self.lock_leased(runner, lease).await?;
        let claimed = log.claim_build(&key.to_string()).await?;
        // A builder may have finished since the first look.
        match usable(newest(&mut log.transaction, key, now).await?) {
            Some(snapshot) => Ok(SnapshotGrant::Ready { snapshot }),
            None if claimed => log.commit().await.map(|_| SnapshotGrant::Build { key }),
            None => Ok(SnapshotGrant::Wait),
        }
    }

    /// Stores the snapshot that this lease was told to build, and ends its claim. Without a claim, nothing is stored.
    pub(crate) async fn finish_snapshot(
        &self,
        runner: &Runner,
        lease: &Lease,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        if log.end_build(&snapshot.key.to_string()).await? {
            sqlx::query(
                "INSERT INTO snapshots (cache_key, digest, owner_id, environment_id, bytes, key_files, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (cache_key, digest) DO UPDATE SET key_files = $6, created_at = $7",
            )
            .bind(snapshot.key.to_string())
            .bind(snapshot.layer.digest.to_string())
            .bind(log.session.owner.as_str())
            .bind(log.session.environment_id.as_str())
            .bind(int(snapshot.layer.bytes))
            .bind(snapshot.key_files.to_string())
            .bind(now.as_millisecond())
            .execute(&mut *log.transaction)
            .await?;
        }
        self.commit(log.transaction, vec![Topic::Builds]).await
    }

    pub(crate) async fn snapshots(
        &self,
        environment: &EnvironmentId,
        owner: &UserId,
        now: Timestamp,
    ) -> Result<Vec<SnapshotSummary>> {
        let query = sqlx::query(
            "SELECT bytes, created_at FROM snapshots WHERE environment_id = $1 AND owner_id = $2 AND created_at > $3
             ORDER BY created_at DESC",
        );
        let rows = query
            .bind(environment.as_str())
            .bind(owner.as_str())
            .bind(expired_before(now))
            .fetch_all(&self.reader)
            .await?;
        rows.iter()
            .map(|row| Ok(SnapshotSummary { bytes: count(row, "bytes")?, created_at: time(row, "created_at")? }))
            .collect()
    }

    /// Whether this layer is part of an image, or a snapshot of the session's own owner and environment.
    pub(crate) async fn may_mount(&self, session: &SessionRecord, digest: Digest) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM snapshots WHERE environment_id = $1 AND owner_id = $2 AND digest = $3");
        let query = query.bind(session.environment_id.as_str()).bind(session.owner.as_str()).bind(digest.to_string());
        Ok(query.fetch_optional(&self.reader).await?.is_some()
            || self.images().await?.iter().flat_map(|image| &image.content.layers).any(|layer| layer.digest == digest))
    }
}

impl Log<'_> {
    /// Returns whether this session now holds the claim.
    pub(super) async fn claim_build(&mut self, key: &str) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO builds (cache_key, session_id) VALUES ($1, $2)
             ON CONFLICT (cache_key) DO UPDATE SET session_id = $2 WHERE builds.session_id = $2",
        );
        Ok(query.bind(key).bind(self.session.id.as_str()).execute(&mut *self.transaction).await?.rows_affected() == 1)
    }

    /// Returns whether this session held the claim.
    pub(super) async fn end_build(&mut self, key: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM builds WHERE cache_key = $1 AND session_id = $2");
        Ok(query.bind(key).bind(self.session.id.as_str()).execute(&mut *self.transaction).await?.rows_affected() == 1)
    }
}

fn expired_before(now: Timestamp) -> i64 {
    (now - SNAPSHOT_LIFE).as_millisecond()
}

async fn newest(connection: &mut AnyConnection, key: Digest, now: Timestamp) -> Result<Option<Snapshot>> {
    let query = sqlx::query(
        "SELECT * FROM snapshots WHERE cache_key = $1 AND created_at > $2 ORDER BY created_at DESC LIMIT 1",
    );
    let Some(row) = query.bind(key.to_string()).bind(expired_before(now)).fetch_optional(connection).await? else {
        return Ok(None);
    };
    let layer = Layer { digest: parsed(&row, "digest")?, bytes: count(&row, "bytes")? };
    Ok(Some(Snapshot { key, layer, key_files: parsed(&row, "key_files")? }))
}
