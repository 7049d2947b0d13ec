//! Firing routines: on time, and making each firing's session.

use std::sync::Arc;

use berth_protocol::lease::Foreign;
use berth_protocol::pool::Isolation;
use berth_protocol::routine::{Fault, Run};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::{ErrorKind, Repository, SessionId};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::queries::routines::RoutineRecord;
use super::queries::runs::{Firing, Miss};
use super::routine;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::{after_failure, sleep_until};
use crate::infra::signals::Topic;
use crate::sessions::{SessionRecord, plan};

const LATE_AFTER: SignedDuration = SignedDuration::from_mins(1);
const MAX_CONCURRENT: usize = 8;

/// Nobody is likely to follow up, and a message wakes the session anyway.
const IDLE_TIMEOUT_SECS: u64 = 60;

/// Where an event puts a run.
pub(crate) struct Scene<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) git_ref: Option<String>,
    pub(crate) foreign: Option<Foreign>,
}

impl Control {
    pub(crate) async fn keep_time(self: &Arc<Self>) {
        let mut news = self.store.signals.subscribe(Topic::Schedule);
        loop {
            let next = self.fire_due(Timestamp::now()).await.unwrap_or_else(after_failure);
            tokio::select! { () = news.signalled() => {}, () = sleep_until(next) => {} }
        }
    }

    /// Returns when the next is due.
    async fn fire_due(self: &Arc<Self>, now: Timestamp) -> Result<Option<Timestamp>> {
        let fire = |routine: RoutineRecord| async move {
            let due = routine.next_at.unwrap_or(now);
            let (origin, late) =
                (Origin::new(Source::Schedule, None), due < self.started_at.max(now - LATE_AFTER));
            self.fire(
                &routine,
                Firing { key: due.to_string(), origin, event: None, due: Some(due), late },
                None,
            )
            .await
        };
        let fired = stream::iter(self.store.due_routines(now).await?)
            .map(fire)
            .buffer_unordered(MAX_CONCURRENT);
        fired.collect::<Vec<_>>().await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        self.store.next_routine_time().await
    }

    pub(crate) async fn fire(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        firing: Firing,
        scene: Option<Scene<'_>>,
    ) -> Result<Option<Run>> {
        let is_foreign = scene.as_ref().is_some_and(|scene| scene.foreign.is_some());
        let session = match self.session_for_run(routine, scene).await {
            Ok(session) => Ok(session),
            Err(error) if error.kind() == ErrorKind::Internal => return Err(error),
            Err(error) if is_foreign || error.kind() == ErrorKind::DiskFull => {
                Err(Miss::Skipped(error))
            }
            Err(error) if error.kind() == ErrorKind::RateLimited => {
                Err(Miss::Failed(Fault::Berth, error))
            }
            Err(error) => Err(Miss::Failed(Fault::Setup, error)),
        };
        self.store.fire(&routine.id, firing, session, Timestamp::now()).await
    }

    async fn session_for_run(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        scene: Option<Scene<'_>>,
    ) -> Result<SessionRecord> {
        let user = self.store.user(&routine.owner).await?;
        let environment = self.open_environment(&user, routine.environment_id.as_str()).await?;
        let (id, mut task) = (SessionId::generate(), routine::task(&routine.spec));
        let foreign = scene.as_ref().and_then(|scene| scene.foreign);
        if let Some(Scene { repository, git_ref, .. }) = &scene {
            let is_first = task.repositories.first() == Some(repository);
            task.git_ref = git_ref.clone().or(task.git_ref.filter(|_| is_first));
            // A stranger's code sees no other repository.
            task.repositories.retain(|other| other != *repository && foreign.is_none());
            task.repositories.insert(0, (*repository).clone());
        }
        let mut plan = plan::for_task(&id, &user, &environment.spec, &task)?;
        self.hold_to_ceilings(&environment.id, &mut plan.environment).await?;
        self.check_can_start(&user, &plan).await?;
        if foreign.is_some()
            && self.store.pool(plan.environment.pool_id().as_str()).await?.isolation
                == Isolation::Process
        {
            return Err(ControlError::conflict(
                "a pull request from a fork needs a sandbox, and the pool has the isolation process",
            ));
        }
        (plan.routine, plan.foreign, plan.branch) =
            (Some(routine.id.clone()), foreign, plan::branch(&id, &routine.spec.name));
        plan.opens_pull_request &= foreign.is_none();
        plan.environment.idle_timeout_secs =
            plan.environment.idle_timeout_secs.min(IDLE_TIMEOUT_SECS);
        if let Some(repository) =
            plan.repositories.first().filter(|_| plan.opens_pull_request && scene.is_none())
            && let Some((url, branch)) = self.store.last_pull_request(&routine.id).await?
            && self
                .reader(&user.user_id, repository)
                .await?
                .open_pull_request(&branch)
                .await?
                .is_some()
        {
            (plan.git_ref, plan.branch, plan.pull_request) =
                (Some(format!("refs/heads/{branch}")), branch, Some(url));
        }
        Ok(SessionRecord::new(id, user.user_id, environment.id, routine.spec.name.clone(), plan))
    }
}
