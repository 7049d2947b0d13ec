//! What happens between a session's last checkpoint and the end of its lease.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::lease::LeaseEnd;
use berth_work::{Operation, Report};

use crate::SelfHosted;
use crate::config::PUSH_TIME;
use crate::idlers::Eviction;
use crate::machine::Machine;
use crate::release::Cause;
use crate::session::Session;
use crate::work::Work;

/// How long a hook that has timed out has between SIGTERM and SIGKILL.
pub(crate) const HOOK_KILL_GRACE: Duration = Duration::from_secs(2);

/// Why a session is leaving. Its files have been stored, if that could be done.
pub(crate) struct Parting {
    pub(crate) cause: Cause,
    pub(crate) _eviction: Option<Eviction>,
}

impl From<Cause> for Parting {
    fn from(cause: Cause) -> Self {
        Self { cause, _eviction: None }
    }
}

impl Session<'_> {
    pub(crate) fn debug_log(&self) -> Option<PathBuf> {
        let lease = &self.tenure.lease;
        Some(self.self_hosted()?.logs.join(format!("{}-{}.log", lease.session_id, lease.epoch)))
    }

    pub(crate) fn open_debug_log(&self) -> Option<std::fs::File> {
        std::fs::File::options().create(true).append(true).mode(0o600).open(self.debug_log()?).ok()
    }
}

/// Nothing here can fail the session, so each failure only goes to the log.
pub(crate) async fn wind_up(session: &Session<'_>, cause: &Cause) {
    let (id, own) = (&session.tenure.lease.session_id, session.self_hosted());
    if let Some(machine) = session.machine.get() {
        if cause.is_release()
            && own.is_some_and(|own| own.push_on_release)
            && session.tracker.is_spawned()
        {
            push_outcome(session, machine).await;
        }
        let status = if let Cause::Exited(status) = cause { *status as u8 } else { 0 };
        machine.stop(session.runner.config.timing.stop_grace, status).await;
    }
    session.tracker.ended(cause);
    if let Some(own) = own {
        session
            .open_debug_log()
            .map(|mut log| writeln!(log, "The session left its runner: {}", cause.reason()));
        if session.tracker.is_spawned() && *cause != Cause::Lost(LeaseEnd::Taken) {
            run_hook(session, own, cause).await;
        }
        tracing::info!(
            "Session {id} has left ({}): {}",
            cause.exit_reason(),
            berth_worker::redact(&cause.reason())
        );
    }
    match session.debug_log() {
        Some(log) if cause.is_failure() || *cause == Cause::StartupTimeout => {
            tracing::warn!("The debug log of {id} is kept at {}", log.display())
        }
        log => drop(log.map(std::fs::remove_file)),
    }
    if let Some(workspace) = session.workspace.get()
        && let Err(error) = workspace.remove().await
    {
        tracing::warn!("the workspace of {id} stays until the runner starts again: {error}");
    }
}

async fn push_outcome(session: &Session<'_>, machine: &Machine) {
    // Such a checkout's remote is the hook's own business.
    if session.processes().is_some_and(|own| own.checkout_hook.is_some()) {
        return;
    }
    let (work, nowhere) = (Work { session, machine }, &mut tokio::io::sink());
    let problem =
        |report| if let Report::Problem(problem) = report { Some(problem.message) } else { None };
    let failures =
        match work.run(Operation::PushCommits, PUSH_TIME, nowhere, std::future::pending()).await {
            Ok(reports) => reports.into_iter().filter_map(problem).collect(),
            Err(error) => vec![error.to_string()],
        };
    for failure in failures {
        let (id, failure) = (&session.tenure.lease.session_id, berth_worker::redact(&failure));
        tracing::warn!("cannot push the branch of {id}: {failure}");
    }
}

async fn run_hook(session: &Session<'_>, own: &SelfHosted, cause: &Cause) {
    let Some(hook) = &own.post_session else { return };
    let trees = session.workspace.get().map(|workspace| workspace.directories.join(":"));
    let mut variables = session.identity.hook_variables(session);
    variables.extend([
        ("CLAUDE_RUNNER_EXIT_REASON".into(), cause.exit_reason().into()),
        ("CLAUDE_RUNNER_WORKSPACE_PATHS".into(), trees.unwrap_or_default().into()),
        ("CLAUDE_RUNNER_DEBUG_LOG_PATH".into(), session.debug_log().unwrap_or_default().into()),
    ]);
    let running = hook.run(variables, session.runner.config.timing.post_session, HOOK_KILL_GRACE);
    if let Some(failure) = session.runner.status.counting_hook(running).await.failure {
        tracing::warn!("for {}, {failure}", session.tenure.lease.session_id);
    }
}
