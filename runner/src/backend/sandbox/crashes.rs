//! What happens to a session when the sandbox supervisor crashes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_protocol::event::Event;
use berth_protocol::{ErrorCode, Failure, SessionId};
use berth_sandbox::SupervisorProcess;

use crate::session::Session;
use crate::session::stop::StopReason;

const MAX_REMEMBERED: usize = 1024;

/// The sessions whose last start ended with a crash.
///
/// The start itself may be what kills the supervisor, and with it every other session. So such a
/// start is retried only once.
#[derive(Default)]
pub(super) struct Crashes(Mutex<VecDeque<SessionId>>);

impl Crashes {
    /// The session's last event, if a crash is why it stopped. `supervisor` is the one that was
    /// running when the session was claimed.
    pub(super) async fn explain(
        &self,
        session: &Session<'_>,
        supervisor: Option<&Arc<SupervisorProcess>>,
        reason: &StopReason,
    ) -> Option<Event> {
        let crashed_before = self.forget(session.id());
        match reason {
            StopReason::MachineDied => {
                let reason = session.machine.get()?.instance.crash_cause().await?;
                Some(Event::Suspended { reason })
            }
            StopReason::Failed(_) => {
                let reason = supervisor?.exit_reason().await?;
                if crashed_before {
                    let message = format!("{reason}, twice while the session was starting");
                    return Some(Event::Failed(Failure::new(ErrorCode::SandboxFailed, message)));
                }
                self.remember(session.id());
                Some(Event::Suspended { reason })
            }
            _ => None,
        }
    }

    fn remember(&self, id: &SessionId) {
        let mut sessions = self.sessions();
        sessions.truncate(MAX_REMEMBERED);
        sessions.push_front(id.clone());
    }

    /// Returns whether the session was in the list.
    fn forget(&self, id: &SessionId) -> bool {
        let mut sessions = self.sessions();
        sessions.iter().position(|other| other == id).and_then(|at| sessions.remove(at)).is_some()
    }

    fn sessions(&self) -> MutexGuard<'_, VecDeque<SessionId>> {
        self.0.lock().expect("the lock is not poisoned")
    }
}
