//! Prebuilds: the snapshots that berth keeps up to date, because sessions recently started from
//! them.

use berth_protocol::{Digest, EnvironmentId, Repository, SessionId, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use crate::infra::db::{FromRow, Json, Millis, Parsed, Store, now_ms, to_json};
use crate::infra::error::Result;
use crate::infra::jobs::Job;
use crate::scheduling::Runner;
use crate::sessions::{Log, SessionRecord};

/// A snapshot to keep up to date, and the last attempt to build it.
pub(crate) struct Prebuild {
    pub(crate) owner: UserId,
    pub(crate) environment_id: EnvironmentId,
    pub(crate) repositories: Vec<Repository>,
    pub(crate) git_ref: Option<String>,
    pub(crate) last_session: Option<SessionId>,
    /// The digest of the snapshot key and commits that the last session tried to build.
    pub(crate) tried: Option<Digest>,
    pub(crate) tried_at: Timestamp,
}

#[derive(FromRow)]
struct PrebuildRow {
    owner_id: Parsed<UserId>,
    environment_id: Parsed<EnvironmentId>,
    repositories: Json<Vec<Repository>>,
    git_ref: Option<String>,
    session_id: Option<Parsed<SessionId>>,
    tried: Option<Parsed<Digest>>,
    tried_at: Millis,
}

impl Prebuild {
    /// Decodes the row of a prebuild job.
    pub(crate) fn from_job(job: &Job) -> Result<Self> {
        let row: PrebuildRow = job.decode()?;
        Ok(Self {
            owner: row.owner_id.0,
            environment_id: row.environment_id.0,
            repositories: row.repositories.0,
            git_ref: row.git_ref,
            last_session: row.session_id.map(|id| id.0),
            tried: row.tried.map(|digest| digest.0),
            tried_at: row.tried_at.0,
        })
    }
}

/// Makes the prebuilds of one environment, or of all, due now.
pub(crate) async fn schedule_checks(
    connection: &mut AnyConnection,
    environment: Option<&EnvironmentId>,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE prebuilds SET next_at = $2 WHERE next_at > $2 AND ($1 = '' OR environment_id = $1)",
    );
    let query = query.bind(environment.map_or("", EnvironmentId::as_str)).bind(now_ms());
    Ok(query.execute(connection).await.map(drop)?)
}

impl Log<'_> {
    /// Records that this session's snapshot is in use, so that prebuilds keep it up to date.
    pub(super) async fn track_prebuild(&mut self, runner: &Runner, now: Timestamp) -> Result<()> {
        let SessionRecord { owner, environment_id, plan, .. } = &self.session;
        // A sidecar's snapshot key includes its pod's image, which only the pod knows.
        if plan.prebuild || plan.is_unvetted() || !runner.isolation.makes_sandboxes() {
            return Ok(());
        }
        let private_to = (!plan.environment.shared).then_some(owner);
        sqlx::query(
            "INSERT INTO prebuilds (id, owner_id, environment_id, repositories, git_ref, used_at,
             next_at)
             VALUES ($1, $2, $3, $4, $5, $6, $6)
             ON CONFLICT (id) DO UPDATE
             SET owner_id = $2, used_at = $6, next_at = COALESCE(prebuilds.next_at, $6)",
        )
        .bind(
            Digest::of(to_json(&(environment_id, private_to, &plan.repositories, &plan.git_ref)))
                .hex(),
        )
        .bind(owner.as_str())
        .bind(environment_id.as_str())
        .bind(to_json(&plan.repositories))
        .bind(plan.git_ref.clone())
        .bind(now.as_millisecond())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Queues a prebuild's session, and records `attempt` so that the same build is not repeated.
    pub(crate) async fn queue_prebuild(
        &self,
        job: &Job,
        session: SessionRecord,
        attempt: Digest,
    ) -> Result<()> {
        let mut log = self.insert_session(self.writer.begin().await?, session).await?;
        let query = sqlx::query(
            "UPDATE prebuilds SET session_id = $2, tried = $3, tried_at = $4 WHERE id = $1",
        );
        let query = query
            .bind(&job.id)
            .bind(log.session.id.as_str())
            .bind(attempt.to_string())
            .bind(now_ms());
        query.execute(&mut *log.transaction).await?;
        log.explain_wait().await?;
        log.commit().await.map(drop)
    }
}
