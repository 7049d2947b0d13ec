//! Snapshots, and the claims that let concurrent starts share one build.

use berth_protocol::environment::SnapshotSummary;
use berth_protocol::image::Layer;
use berth_protocol::lease::{Lease, Snapshot, SnapshotGrant};
use berth_protocol::{Digest, EnvironmentId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::infra::blobs::{Referrer, add_reference};
use crate::infra::db::{Store, count, parsed, sql_int, time};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::scheduling::Runner;
use crate::sessions::Log;

pub(crate) const SNAPSHOT_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A prebuild replaces a snapshot that is this old.
pub(crate) const REFRESH_AGE: SignedDuration = SignedDuration::from_hours(6 * 24);

impl Store {
    /// The newest snapshot under this key unless it is `outdated`; else the right to build one,
    /// unless another has it.
    pub(crate) async fn grant_snapshot(
        &self,
        runner: &Runner,
        lease: &Lease,
        key: Digest,
        outdated: Option<Digest>,
        now: Timestamp,
    ) -> Result<SnapshotGrant> {
        let mut log = self.lock_leased(runner, lease).await?;
        let oldest = now - if log.session.plan.prebuild { REFRESH_AGE } else { SNAPSHOT_LIFE };
        let is_usable = |(snapshot, built): &(Snapshot, _)| {
            Some(snapshot.layer.digest) != outdated && *built > oldest
        };
        // The claim comes first, so that a builder who finishes meanwhile is seen.
        let claimed = log.claim_build(&key.to_string()).await?;
        let grant = match newest(&mut log.transaction, key).await?.filter(is_usable) {
            Some((snapshot, _)) => {
                log.end_build(&key.to_string()).await?;
                log.keep_built(runner, now).await?;
                add_reference(
                    &mut log.transaction,
                    Referrer::Session(&lease.session_id),
                    snapshot.layer.digest,
                    true,
                )
                .await?;
                let query = sqlx::query("UPDATE snapshots SET used_at = $2 WHERE digest = $1");
                query
                    .bind(snapshot.layer.digest.to_string())
                    .bind(now.as_millisecond())
                    .execute(&mut *log.transaction)
                    .await?;
                SnapshotGrant::Ready { snapshot }
            }
            None if claimed => SnapshotGrant::Build { key },
            None => return Ok(SnapshotGrant::Wait),
        };
        Ok(log.transaction.commit().await.map(|()| grant)?)
    }

    /// Stores the snapshot that this lease was told to build, and ends its claim. Without a claim,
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
            log.keep_built(runner, now).await?;
            sqlx::query(
                "INSERT INTO snapshots (cache_key, digest, owner_id, environment_id, bytes, key_files, created_at, used_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $7)
                 ON CONFLICT (cache_key, digest) DO UPDATE SET key_files = $6, created_at = $7",
            )
            .bind(snapshot.key.to_string())
            .bind(snapshot.layer.digest.to_string())
            .bind(log.session.owner.as_str())
            .bind(log.session.environment_id.as_str())
            .bind(sql_int(snapshot.layer.bytes))
            .bind(snapshot.key_files.to_string())
            .bind(now.as_millisecond())
            .execute(&mut *log.transaction)
            .await?;
        }
        self.commit(log.transaction, vec![Topic::Builds, Topic::Garbage]).await
    }

    /// When the newest snapshot under this key was built.
    pub(crate) async fn snapshot_time(&self, key: Digest) -> Result<Option<Timestamp>> {
        Ok(newest(&mut *self.reader.acquire().await?, key).await?.map(|(_, built)| built))
    }

    /// Makes the newest snapshot under `common` one of this user's too. It keeps its age.
    pub(crate) async fn adopt_snapshot(
        &self,
        common: Digest,
        own: Digest,
        owner: &UserId,
    ) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO snapshots (cache_key, digest, owner_id, environment_id, bytes, key_files, created_at, used_at)
             SELECT $2, digest, $3, environment_id, bytes, key_files, created_at, used_at FROM snapshots
             WHERE cache_key = $1 ORDER BY created_at DESC LIMIT 1
             ON CONFLICT (cache_key, digest) DO UPDATE SET created_at = excluded.created_at",
        );
        let query = query.bind(common.to_string()).bind(own.to_string()).bind(owner.as_str());
        Ok(query.execute(&self.writer).await.map(drop)?)
    }

    pub(crate) async fn snapshots(
        &self,
        environment: &EnvironmentId,
        owner: &UserId,
        now: Timestamp,
    ) -> Result<Vec<SnapshotSummary>> {
        let query = sqlx::query(
            "SELECT DISTINCT bytes, created_at FROM snapshots WHERE environment_id = $1 AND owner_id = $2 AND created_at > $3
             ORDER BY created_at DESC",
        );
        let rows = query
            .bind(environment.as_str())
            .bind(owner.as_str())
            .bind(expired_before(now))
            .fetch_all(&self.reader)
            .await?;
        rows.iter()
            .map(|row| {
                Ok(SnapshotSummary {
                    bytes: count(row, "bytes")?,
                    created_at: time(row, "created_at")?,
                })
            })
            .collect()
    }
}

impl Log<'_> {
    /// Returns whether this session now holds the claim.
    pub(super) async fn claim_build(&mut self, key: &str) -> Result<bool> {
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

    /// Returns whether this session held the claim.
    pub(super) async fn end_build(&mut self, key: &str) -> Result<bool> {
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

pub(crate) fn expired_before(now: Timestamp) -> i64 {
    (now - SNAPSHOT_LIFE).as_millisecond()
}

/// With when it was built.
async fn newest(
    connection: &mut AnyConnection,
    key: Digest,
) -> Result<Option<(Snapshot, Timestamp)>> {
    let query = sqlx::query(
        "SELECT * FROM snapshots WHERE cache_key = $1 ORDER BY created_at DESC LIMIT 1",
    );
    let Some(row) = query.bind(key.to_string()).fetch_optional(connection).await? else {
        return Ok(None);
    };
    let layer = Layer { digest: parsed(&row, "digest")?, bytes: count(&row, "bytes")? };
    Ok(Some((
        Snapshot { key, layer, key_files: parsed(&row, "key_files")? },
        time(&row, "created_at")?,
    )))
}
