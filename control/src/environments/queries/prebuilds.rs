//! The snapshots that are kept built, because sessions have lately started from them.

use berth_protocol::{Digest, EnvironmentId, Repository, SessionId, UserId};
use jiff::Timestamp;
use sqlx::{AnyConnection, Row};

use crate::infra::db::{Store, document, now_ms, optional, parsed, time, to_json};
use crate::infra::error::Result;
use crate::infra::jobs::Job;
use crate::scheduling::Runner;
use crate::sessions::{Log, SessionRecord};

pub(crate) struct Prebuild {
    pub(crate) owner: UserId,
    pub(crate) environment_id: EnvironmentId,
    pub(crate) repositories: Vec<Repository>,
    pub(crate) git_ref: Option<String>,
    pub(crate) last_session: Option<SessionId>,
    /// What that session was to build.
    pub(crate) tried: Option<Digest>,
    pub(crate) tried_at: Timestamp,
}

impl Job {
    pub(crate) fn prebuild(&self) -> Result<Prebuild> {
        let row = &self.row;
        Ok(Prebuild {
            owner: parsed(row, "owner_id")?,
            environment_id: parsed(row, "environment_id")?,
            repositories: document(row, "repositories")?,
            git_ref: row.try_get("git_ref")?,
            last_session: optional(row, "session_id")?,
            tried: optional(row, "tried")?,
            tried_at: time(row, "tried_at")?,
        })
    }
}

/// For a change to this environment, or to any.
pub(crate) async fn check_soon(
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
    /// Has this session's snapshot kept built from now on.
    pub(super) async fn keep_built(&mut self, runner: &Runner, now: Timestamp) -> Result<()> {
        let SessionRecord { owner, environment_id, plan, .. } = &self.session;
        // A sidecar's keys have the name of its pod's image in them, which only the pod knows.
        if plan.prebuild || plan.is_unvetted() || !runner.isolation.makes_sandboxes() {
            return Ok(());
        }
        let whose = (!plan.environment.shared).then_some(owner);
        sqlx::query(
            "INSERT INTO prebuilds (id, owner_id, environment_id, repositories, git_ref, used_at, next_at)
             VALUES ($1, $2, $3, $4, $5, $6, $6)
             ON CONFLICT (id) DO UPDATE SET owner_id = $2, used_at = $6, next_at = COALESCE(prebuilds.next_at, $6)",
        )
        .bind(Digest::of(to_json(&(environment_id, whose, &plan.repositories, &plan.git_ref))).hex())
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
    pub(crate) async fn queue_prebuild(
        &self,
        task: &Job,
        session: SessionRecord,
        attempt: Digest,
    ) -> Result<()> {
        let mut log = self.insert_session(self.writer.begin().await?, session).await?;
        let query = sqlx::query(
            "UPDATE prebuilds SET session_id = $2, tried = $3, tried_at = $4 WHERE id = $1",
        );
        let query = query
            .bind(&task.id)
            .bind(log.session.id.as_str())
            .bind(attempt.to_string())
            .bind(now_ms());
        query.execute(&mut *log.transaction).await?;
        log.explain_wait().await?;
        log.commit().await.map(drop)
    }
}
