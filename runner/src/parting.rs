//! What happens between a session's last checkpoint and the end of its lease.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::lease::LeaseEnd;
use tokio::time::timeout;

use crate::SelfHosted;
use crate::config::PUSH_TIME;
use crate::idlers::Eviction;
use crate::machine::Machine;
use crate::release::Cause;
use crate::session::Session;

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
        if cause.is_release() && own.is_some_and(|own| own.push_on_release) && session.tracker.is_spawned() {
            push_outcome(session, machine).await;
        }
        let status = if let Cause::Exited(status) = cause { *status as u8 } else { 0 };
        machine.stop(session.runner.config.timing.stop_grace, status).await;
    }
    session.tracker.ended(cause);
    if let Some(own) = own {
        session.open_debug_log().map(|mut log| writeln!(log, "The session left its runner: {}", cause.reason()));
        if session.tracker.is_spawned() && *cause != Cause::Lost(LeaseEnd::Taken) {
            run_hook(session, own, cause).await;
        }
        tracing::info!("Session {id} has left ({}): {}", cause.exit_reason(), berth_daemon::redact(&cause.reason()));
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
    let is_hooked = session.processes().is_some_and(|own| own.checkout_hook.is_some());
    let hosted = machine.places.directories.iter().skip(session.plan.upload.iter().len()).filter(|_| !is_hooked);
    let (arguments, mut nowhere) =
        ([&session.plan.branch].into_iter().chain(hosted).cloned().collect(), tokio::io::sink());
    let failure =
        match timeout(PUSH_TIME, machine.capture(include_str!("scripts/push.sh"), arguments, &mut nowhere)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => berth_daemon::redact(&error.to_string()),
            Err(_) => "it took too long".into(),
        };
    tracing::warn!("cannot push the branch of {}: {failure}", session.tenure.lease.session_id);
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
