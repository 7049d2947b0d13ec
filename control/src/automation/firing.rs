//! Firing routines: the scheduler's loop, and planning the session of each firing.

use std::sync::Arc;

use berth_protocol::lease::Foreign;
use berth_protocol::pool::Isolation;
use berth_protocol::routine::{Fault, Run};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::{ErrorCode, ErrorKind, Repository, SessionId};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tracing::field::display;

use super::queries::routines::RoutineRecord;
use super::queries::runs::{Firing, NotStarted};
use super::routine;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::{after_failure, sleep_until};
use crate::infra::signals::Topic;
use crate::sessions::{SessionRecord, plan};

/// A scheduled run that starts this long after its time is marked as late.
const LATE_AFTER: SignedDuration = SignedDuration::from_mins(1);
const MAX_CONCURRENT: usize = 8;

/// A run's session is suspended soon, because a follow-up is unlikely and would resume it anyway.
const IDLE_TIMEOUT_SECS: u64 = 60;

/// The code that an event is about, which its run checks out.
pub(crate) struct EventTarget<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) git_ref: Option<String>,
    /// Set if the code comes from a fork.
    pub(crate) foreign: Option<Foreign>,
}

impl Control {
    /// Fires each routine when it is due, until the future is dropped.
    pub(crate) async fn run_scheduler(self: &Arc<Self>) {
        let mut changes = self.store.signals.subscribe(Topic::Schedule);
        loop {
            let next = self.fire_due(Timestamp::now()).await.unwrap_or_else(after_failure);
            tokio::select! {
                () = changes.signalled() => {}
                () = sleep_until(next) => {}
            }
        }
    }

    /// Fires the routines that are due. Returns when the next one is.
    async fn fire_due(self: &Arc<Self>, now: Timestamp) -> Result<Option<Timestamp>> {
        let fire = |routine: RoutineRecord| async move {
            let due = routine.next_at.unwrap_or(now);
            let firing = Firing {
                key: due.to_string(),
                origin: Origin::new(Source::Schedule, None),
                event: None,
                due: Some(due),
                late: due < self.started_at.max(now - LATE_AFTER),
            };
            self.fire(&routine, firing, None).await
        };
        let fired = stream::iter(self.store.due_routines(now).await?)
            .map(fire)
            .buffer_unordered(MAX_CONCURRENT);
        fired.collect::<Vec<_>>().await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        self.store.next_routine_time().await
    }

    /// Plans a run's session and stores the run. See `Store::fire` for what it returns.
    #[tracing::instrument(
        name = "run",
        level = "error",
        skip_all,
        fields(routine = %routine.id, run, session)
    )]
    pub(crate) async fn fire(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        firing: Firing,
        target: Option<EventTarget<'_>>,
    ) -> Result<Option<Run>> {
        let is_fork = target.as_ref().is_some_and(|target| target.foreign.is_some());
        let session = match self.session_for_run(routine, target).await {
            Ok(session) => Ok(session),
            Err(error) if error.code == ErrorCode::Internal => return Err(error),
            Err(error) => Err(classify_error(error, is_fork)),
        };
        let run = self.store.fire(&routine.id, firing, session, Timestamp::now()).await?;
        if let Some(run) = &run {
            let span = tracing::Span::current();
            span.record("run", display(&run.run_id));
            span.record("session", run.session_id.as_ref().map(display));
            let code = run.code.map(ErrorCode::as_str);
            tracing::info!(trigger = %run.trigger, status = %run.status, code, "a routine fired");
        }
        Ok(run)
    }

    async fn session_for_run(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        target: Option<EventTarget<'_>>,
    ) -> Result<SessionRecord> {
        let user = self.store.user(&routine.owner).await?;
        let environment = self.active_environment(&user, routine.environment_id.as_str()).await?;
        let id = SessionId::generate();
        let mut request = routine::session_request(&routine.spec);
        let foreign = target.as_ref().and_then(|target| target.foreign);
        if let Some(EventTarget { repository, git_ref, .. }) = &target {
            let is_first = request.repositories.first() == Some(repository);
            request.git_ref = git_ref.clone().or(request.git_ref.filter(|_| is_first));
            // Code from a fork must not see the routine's other repositories.
            request.repositories.retain(|other| other != *repository && foreign.is_none());
            request.repositories.insert(0, (*repository).clone());
        }
        let mut plan = plan::for_task(&id, &user, &environment.spec, &request)?;
        plan.routine = Some(routine.id.clone());
        plan.foreign = foreign;
        self.apply_ceilings(&environment.id, &mut plan.environment).await?;
        self.define_agent(&mut plan).await?;
        self.check_can_start(&user, &mut plan).await?;
        if foreign.is_some()
            && self.store.pool(plan.environment.pool_id().as_str()).await?.isolation
                == Isolation::Process
        {
            return Err(ControlError::new(
                ErrorCode::WrongIsolation,
                "a pull request from a fork needs a sandbox, but the pool has the isolation \
                 process",
            ));
        }
        plan.branch = plan::branch(&id, &routine.spec.name);
        plan.opens_pull_request &= foreign.is_none();
        plan.environment.idle_timeout_secs =
            plan.environment.idle_timeout_secs.min(IDLE_TIMEOUT_SECS);
        // While the last run's pull request is open, this run continues it instead of opening
        // another.
        if let Some(repository) =
            plan.repositories.first().filter(|_| plan.opens_pull_request && target.is_none())
            && let Some((url, branch)) = self.store.last_pull_request(&routine.id).await?
            && self
                .repository_api(&user.user_id, repository)
                .await?
                .open_pull_request(&branch)
                .await?
                .is_some()
        {
            plan.git_ref = Some(format!("refs/heads/{branch}"));
            plan.branch = branch;
            plan.pull_request = Some(url);
        }
        Ok(SessionRecord::new(id, user.user_id, environment.id, routine.spec.name.clone(), plan))
    }
}

/// Decides how to record a firing whose session could not be planned.
///
/// Only failed runs count toward pausing the routine, so a fork's run and a full disk are skips.
fn classify_error(error: ControlError, is_fork: bool) -> NotStarted {
    if is_fork || error.code == ErrorCode::ServerDiskFull {
        NotStarted::Skipped(error)
    } else if error.kind() == ErrorKind::RateLimited {
        NotStarted::Failed(Fault::Berth, error)
    } else {
        NotStarted::Failed(Fault::Setup, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_or_a_full_disk_skips_a_run_and_other_errors_fail_it() {
        let fault = |code, is_fork| match classify_error(ControlError::new(code, ""), is_fork) {
            NotStarted::Skipped(_) => None,
            NotStarted::Failed(fault, _) => Some(fault),
        };
        assert_eq!(fault(ErrorCode::EnvironmentArchived, false), Some(Fault::Setup));
        assert_eq!(fault(ErrorCode::GitHubUnavailable, false), Some(Fault::Berth));
        assert_eq!(fault(ErrorCode::EnvironmentArchived, true), None);
        assert_eq!(fault(ErrorCode::ServerDiskFull, false), None);
    }
}
