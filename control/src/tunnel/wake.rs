//! Waiting until a session has a sandbox, and waking it if it needs that.

use berth_protocol::lease::Lease;
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure};

use super::visit::Visitor;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::{Progress, SessionRecord};

/// A runner that is stopping may give a woken session back. An old one always does.
const MAX_WAKES: u32 = 3;

/// What someone who wants to get into a session does next.
#[derive(Debug, PartialEq)]
enum Step {
    Enter,
    Wait,
    Wake,
    Fail(ErrorCode),
}

/// What has happened during one wait.
#[derive(Clone, Copy, Default)]
struct Attempt {
    wakes: u32,
    has_seen_start: bool,
}

/// `is_leaving` means that the session's runner takes no more streams.
fn next_step(progress: &Progress, is_leaving: bool, may_wake: bool, attempt: Attempt) -> Step {
    use State::{Archived, Failed, Idle, NeedsInput, Running, Suspended};
    match progress.state {
        Running | NeedsInput | Idle if !is_leaving && progress.stopping.is_none() => Step::Enter,
        Archived => Step::Fail(ErrorCode::SessionArchived),
        _ if !may_wake => Step::Fail(ErrorCode::SessionNotRunning),
        Failed if attempt.has_seen_start => Step::Fail(ErrorCode::SessionFailed),
        Suspended if attempt.wakes >= MAX_WAKES => Step::Fail(ErrorCode::TunnelUnavailable),
        Suspended | Failed => Step::Wake,
        _ => Step::Wait,
    }
}

fn explain_wait(progress: &Progress) -> String {
    match (&progress.waiting, progress.state) {
        (Some(reason), _) => format!("Waiting: {reason}."),
        _ if progress.is_debugging => {
            "Starting the sandbox as the failed setup script left it. Nothing done there is kept."
                .into()
        }
        (_, State::Queued | State::Starting) if progress.is_woken => "Waking the session.".into(),
        (_, State::Queued | State::Starting) => "Waiting for the session to start.".into(),
        _ => "Waiting for the session to store its files.".into(),
    }
}

fn explain_failure(code: ErrorCode, session: &SessionRecord, attempt: Attempt) -> ControlError {
    let SessionRecord { id, progress, .. } = session;
    let message = match code {
        ErrorCode::SessionArchived if progress.has_begun => {
            format!("the session is archived. Bring it back with: berth session unarchive {id}")
        }
        ErrorCode::SessionArchived => {
            "the session was archived before it ran a turn. Start another with: berth run".into()
        }
        ErrorCode::SessionFailed if attempt.wakes > 0 && progress.has_failed_setup => format!(
            "the sandbox that the setup script left did not start. See why with: berth session \
             events {id}"
        ),
        ErrorCode::SessionFailed => {
            let message = progress.error.clone().unwrap_or_default();
            let failure = Failure::new(progress.error_code.unwrap_or(code), message);
            return ControlError::session_failure(failure);
        }
        ErrorCode::TunnelUnavailable => format!(
            "the session was woken {MAX_WAKES} times, and suspended again because {}. Check that \
             its runners have the server's version",
            progress.suspension.as_deref().unwrap_or("its runner gave it back")
        ),
        _ => format!("the session has no sandbox at the moment. Wake it with: berth shell {id}"),
    };
    ControlError::new(code, message)
}

impl Control {
    /// Returns the lease of a runner that is ready for streams. That is not `ended_epoch`.
    pub(super) async fn wait_for_sandbox(
        &self,
        visitor: &Visitor,
        mut session: SessionRecord,
        ended_epoch: Option<u64>,
    ) -> Result<Lease> {
        let id = session.id.clone();
        let (mut attempt, mut explained, mut changes) = (Attempt::default(), String::new(), None);
        loop {
            let (progress, is_leaving) = (&session.progress, ended_epoch == Some(session.epoch));
            match (next_step(progress, is_leaving, visitor.may_wake, attempt), &mut changes) {
                (Step::Enter, _) => return Ok(Lease { session_id: id, epoch: session.epoch }),
                (Step::Fail(code), _) => return Err(explain_failure(code, &session, attempt)),
                (_, None) => {
                    changes = Some(self.store.signals.subscribe(Topic::Events(id.clone())))
                }
                (Step::Wake, _) => {
                    self.require_pool(&session.plan).await?;
                    self.store.wake_session(&id).await?;
                    attempt = Attempt { wakes: attempt.wakes + 1, has_seen_start: true };
                }
                (Step::Wait, Some(changes)) => {
                    attempt.has_seen_start |=
                        matches!(progress.state, State::Queued | State::Starting);
                    let reason = explain_wait(progress);
                    if let Some(on_wait) = visitor.on_wait.as_ref().filter(|_| reason != explained)
                    {
                        let _ = on_wait.send(reason.clone());
                    }
                    explained = reason;
                    let _ = tokio::time::timeout(self.poll_period(), changes.signalled()).await;
                }
            }
            session = self.store.session(&id).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_entered_waited_for_or_woken_but_not_for_ever() {
        use ErrorCode::{SessionArchived, SessionFailed, SessionNotRunning, TunnelUnavailable};
        let fresh = Attempt::default();
        let woken = |wakes| Attempt { wakes, has_seen_start: true };
        for (state, is_leaving, may_wake, attempt, step) in [
            (State::Running, false, false, fresh, Step::Enter),
            (State::Idle, true, true, fresh, Step::Wait),
            (State::Idle, true, false, fresh, Step::Fail(SessionNotRunning)),
            (State::Starting, false, true, woken(1), Step::Wait),
            (State::Suspended, false, false, fresh, Step::Fail(SessionNotRunning)),
            (State::Suspended, true, true, woken(2), Step::Wake),
            (State::Suspended, false, true, woken(3), Step::Fail(TunnelUnavailable)),
            (State::Failed, false, true, fresh, Step::Wake),
            (State::Failed, false, true, woken(0), Step::Fail(SessionFailed)),
            (State::Archived, false, true, fresh, Step::Fail(SessionArchived)),
        ] {
            let mut progress = Progress::default();
            progress.state = state;
            assert_eq!(next_step(&progress, is_leaving, may_wake, attempt), step, "{state}");
        }
    }
}
