//! What a self-hosted runner does for the operator when a session leaves.
//!
//! Nothing here can fail the session, so each failure goes only to the log.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::lease::LeaseEnd;
use berth_work::Operation;
use berth_worker::{Hook, redact};

use super::{HOOK_KILL_GRACE, SelfHosted};
use crate::git::GitHelper;
use crate::machine::Machine;
use crate::session::Session;
use crate::session::stop::StopReason;

pub(crate) const PUSH_TIMEOUT: Duration = Duration::from_secs(30);

impl Session<'_> {
    /// Only a self-hosted runner keeps one.
    pub(crate) fn debug_log(&self) -> Option<PathBuf> {
        Some(self.self_hosted()?.logs.join(format!("{}-{}.log", self.id(), self.lease().epoch)))
    }

    pub(crate) fn open_debug_log(&self) -> Option<File> {
        File::options().create(true).append(true).mode(0o600).open(self.debug_log()?).ok()
    }
}

/// `--push-outcome-on-release`. Call it before the machine stops.
pub(crate) async fn push_on_release(session: &Session<'_>, machine: &Machine, reason: &StopReason) {
    let is_wanted = session.self_hosted().is_some_and(|runner| runner.push_on_release)
        && reason.is_release()
        && session.tracker.is_spawned();
    // berth does not know where a checkout hook's remote is, or how to push to it.
    if !is_wanted || machine.settings.has_checkout_hook {
        return;
    }
    let git = GitHelper { session, machine };
    let problems = git.find_problems(Operation::PushCommits, PUSH_TIMEOUT).await;
    for problem in problems.unwrap_or_else(|error| vec![error.to_string()]) {
        tracing::warn!("cannot push the branch of {}: {}", session.id(), redact(&problem));
    }
}

/// Runs the post-session hook, and removes the debug log unless the session failed. Call it after
/// the machine has stopped.
pub(crate) async fn finish(
    session: &Session<'_>,
    runner: &SelfHosted,
    reason: &StopReason,
    checkouts: &[String],
) {
    let id = session.id();
    if let Some(mut log) = session.open_debug_log() {
        let _ = writeln!(log, "The session left its runner: {reason}");
    }
    if let Some(hook) = &runner.post_session
        && session.tracker.is_spawned()
        && *reason != StopReason::LeaseLost(LeaseEnd::Taken)
    {
        run_hook(session, hook, reason, checkouts).await;
    }
    let description = redact(&reason.to_string());
    tracing::info!("Session {id} has left ({}): {description}", reason.exit_reason());
    let Some(log) = session.debug_log() else { return };
    if reason.is_failure() || *reason == StopReason::StartupTimeout {
        tracing::warn!("The debug log of {id} is kept at {}", log.display());
    } else {
        let _ = std::fs::remove_file(log);
    }
}

async fn run_hook(session: &Session<'_>, hook: &Hook, reason: &StopReason, checkouts: &[String]) {
    let mut variables = session.identity.hook_variables(session);
    variables.extend([
        ("CLAUDE_RUNNER_EXIT_REASON".into(), reason.exit_reason().into()),
        ("CLAUDE_RUNNER_WORKSPACE_PATHS".into(), checkouts.join(":").into()),
        ("CLAUDE_RUNNER_DEBUG_LOG_PATH".into(), session.debug_log().unwrap_or_default().into()),
    ]);
    let running = hook.run(variables, session.runner.config.timing.post_session, HOOK_KILL_GRACE);
    if let Some(failure) = session.runner.status.count_running_hook(running).await.failure {
        tracing::warn!("for {}, {failure}", session.id());
    }
}
