//! Snapshots, and the claims that let concurrent starts share one build.

use berth_protocol::environment::SnapshotSummary;
use berth_protocol::image::Layer;
use berth_protocol::lease::{Lease, Snapshot, SnapshotGrant};
use berth_protocol::{Digest, EnvironmentId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::infra::blobs::{Referrer, add_reference};
use crate::infra::db::{Count, FromRow, Millis, Parsed, Store, sql_int};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::scheduling::Runner;
use crate::sessions::Log;

/// How long after its build a snapshot may be used.
pub(crate) const SNAPSHOT_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A prebuild replaces a snapshot that is this old.
pub(crate) const REFRESH_AGE: SignedDuration = SignedDuration::from_hours(6 * 24);

#[derive(FromRow)]
struct SnapshotRow {
    digest: Parsed<Digest>,
    bytes: Count,
    image_digest: Option<Parsed<Digest>>,
    image_bytes: Count,
    key_files: Parsed<Digest>,
    created_at: Millis,
}

#[derive(FromRow)]
struct SummaryRow {
    bytes: Count,
    created_at: Millis,
}

impl Store {
    /// Grants the newest snapshot under `key`, unless it is `outdated`. With no usable snapshot,
    /// grants the right to build one, or says to wait if another session is building it.
    pub(crate) async fn grant_snapshot(
        &self,
        runner: &Runner,
        lease: &Lease,
        key: Digest,
        outdated: Option<Digest>,
        now: Timestamp,
    ) -> Result<SnapshotGrant> {
        let mut log = self.lock_leased(runner, lease).await?;
        let oldest = now - if log.session.plan.prebuild { REFRESH_AGE } else { SNAPSHOT_TTL };
        let is_usable = |(snapshot, built): &(Snapshot, _)| {
            Some(snapshot.layer.digest) != outdated && *built > oldest
        };
        // The claim comes first, so that a builder who finishes meanwhile is seen.
        let claimed = log.claim_build(&key.to_string()).await?;
        let grant = match newest(&mut log.transaction, key).await?.filter(is_usable) {
            Some((snapshot, _)) => {
                log.end_build(&key.to_string()).await?;
                log.track_prebuild(runner, now).await?;
                for Layer { digest, .. } in [snapshot.layer].into_iter().chain(snapshot.image) {
                    let session = Referrer::Session(&lease.session_id);
                    add_reference(&mut log.transaction, session, digest, true).await?;
                    let query = sqlx::query("UPDATE snapshots SET used_at = $2 WHERE digest = $1");
                    let query = query.bind(digest.to_string()).bind(now.as_millisecond());
                    query.execute(&mut *log.transaction).await?;
                }
                SnapshotGrant::Ready { snapshot }
            }
            None if claimed => SnapshotGrant::Build { key },
            None => return Ok(SnapshotGrant::Wait),
        };
        Ok(log.transaction.commit().await.map(|()| grant)?)
    }

    /// Stores the snapshot that this session has built, and ends its claim. Without a claim,
    /// nothing is stored.
    pub(crate) async fn finish_snapshot(
        &self,
        runner: &Runner,
        lease: &Lease,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        if log.end_build(&snapshot.key.to_string()).await? && !log.session.plan.is_unvetted() {
            log.track_prebuild(runner, now).await?;
            sqlx::query(
                "INSERT INTO snapshots (cache_key, digest, owner_id, environment_id, bytes,
                 key_files, created_at, used_at, image_digest, image_bytes)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9)
                 ON CONFLICT (cache_key, digest) DO UPDATE SET key_files = $6, created_at = $7,
                 image_digest = $8, image_bytes = $9",
            )
            .bind(snapshot.key.to_string())
            .bind(snapshot.layer.digest.to_string())
            .bind(log.session.owner.as_str())
            .bind(log.session.environment_id.as_str())
            .bind(sql_int(snapshot.layer.bytes))
            .bind(snapshot.key_files.to_string())
            .bind(now.as_millisecond())
            .bind(snapshot.image.map(|image| image.digest.to_string()))
            .bind(sql_int(snapshot.image.map_or(0, |image| image.bytes)))
            .execute(&mut *log.transaction)
            .await?;
        }
        self.commit(log.transaction, vec![Topic::Builds, Topic::Garbage]).await
    }

    /// Returns when the newest snapshot under `key` was built.
    pub(crate) async fn snapshot_time(&self, key: Digest) -> Result<Option<Timestamp>> {
        Ok(newest(&mut *self.reader.acquire().await?, key).await?.map(|(_, built)| built))
    }

    /// Copies the newest snapshot under the shared key to the user's key. The copy keeps its age.
    pub(crate) async fn adopt_snapshot(
        &self,
        shared_key: Digest,
        user_key: Digest,
        owner: &UserId,
    ) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO snapshots (cache_key, digest, owner_id, environment_id, bytes, key_files,
             created_at, used_at, image_digest, image_bytes)
             SELECT $2, digest, $3, environment_id, bytes, key_files, created_at, used_at,
             image_digest, image_bytes
             FROM snapshots
             WHERE cache_key = $1 ORDER BY created_at DESC LIMIT 1
             ON CONFLICT (cache_key, digest) DO UPDATE SET created_at = excluded.created_at",
        );
        let query =
            query.bind(shared_key.to_string()).bind(user_key.to_string()).bind(owner.as_str());
        Ok(query.execute(&self.writer).await.map(drop)?)
    }

    /// Lists the user's unexpired snapshots of an environment, newest first.
    pub(crate) async fn snapshots(
        &self,
        environment: &EnvironmentId,
        owner: &UserId,
        now: Timestamp,
    ) -> Result<Vec<SnapshotSummary>> {
        let query = sqlx::query_as::<_, SummaryRow>(
            "SELECT DISTINCT bytes, created_at FROM snapshots
 WHERE environment_id = $1 AND owner_id = $2 AND created_at > $3
             ORDER BY created_at DESC",
        );
        let rows = query
            .bind(environment.as_str())
            .bind(owner.as_str())
            .bind(snapshot_expiry_cutoff(now))
            .fetch_all(&self.reader)
            .await?;
        let summary =
            |row: SummaryRow| SnapshotSummary { bytes: row.bytes.0, created_at: row.created_at.0 };
        Ok(rows.into_iter().map(summary).collect())
    }
}

impl Log<'_> {
    /// Claims the build of `key`. Returns false if another session has the claim.
    pub(crate) async fn claim_build(&mut self, key: &str) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO builds (cache_key, session_id) VALUES ($1, $2)
             ON CONFLICT (cache_key) DO UPDATE SET session_id = $2 WHERE builds.session_id = $2",
        );
        Ok(query
            .bind(key)
            .bind(self.session.id.as_str())
            .execute(&mut *self.transaction)
            .await?
            .rows_affected()
            == 1)
    }

    /// Releases the claim on `key`. Returns whether this session had it.
    pub(crate) async fn end_build(&mut self, key: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM builds WHERE cache_key = $1 AND session_id = $2");
        Ok(query
            .bind(key)
            .bind(self.session.id.as_str())
            .execute(&mut *self.transaction)
            .await?
            .rows_affected()
            == 1)
    }
}

/// A snapshot that was built before this time, in milliseconds, has expired.
pub(crate) fn snapshot_expiry_cutoff(now: Timestamp) -> i64 {
    (now - SNAPSHOT_TTL).as_millisecond()
}

/// Returns the newest snapshot under `key`, and when it was built.
async fn newest(
    connection: &mut AnyConnection,
    key: Digest,
) -> Result<Option<(Snapshot, Timestamp)>> {
    let query = sqlx::query_as::<_, SnapshotRow>(
        "SELECT * FROM snapshots WHERE cache_key = $1 ORDER BY created_at DESC LIMIT 1",
    );
    let row = query.bind(key.to_string()).fetch_optional(connection).await?;
    Ok(row.map(|row| {
        let layer = Layer { digest: row.digest.0, bytes: row.bytes.0 };
        let image = row.image_digest.map(|it| Layer { digest: it.0, bytes: row.image_bytes.0 });
        (Snapshot { key, layer, image, key_files: row.key_files.0 }, row.created_at.0)
    }))
}
