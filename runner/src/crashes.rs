//! What becomes of a session when berth's own side of its sandbox has failed.

use berth_protocol::{ErrorCode, Failure};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_sandbox::SupervisorProcess;

use crate::machine::Body;
use crate::release::Cause;
use crate::session::Session;

const MAX_REMEMBERED: usize = 1024;

/// The sessions whose last start ended with the supervisor's death. A start may itself be what kills
/// the supervisor, and with it every other session, so it is repeated only once.
#[derive(Default)]
pub(crate) struct Crashes(Mutex<VecDeque<SessionId>>);

impl Crashes {
    /// The session's last event, if a crash is why it leaves. `supervisor` is the one that ran when it
    /// was claimed.
    pub(crate) async fn explain(
        &self,
        session: &Session<'_>,
        supervisor: Option<Arc<SupervisorProcess>>,
        cause: &Cause,
    ) -> Option<Event> {
        let id = &session.tenure.lease.session_id;
        let is_repeat = {
            let mut starts = self.0.lock().expect("no panic holds this lock");
            starts.iter().position(|other| other == id).and_then(|at| starts.remove(at)).is_some()
        };
        match (cause, session.machine.get().map(|machine| &machine.body)) {
            (Cause::Died, Some(Body::Sandboxed { sandbox, .. })) => {
                Some(Event::Suspended { reason: sandbox.cause_of_death().await? })
            }
            (Cause::Failed(_), _) => {
                let reason = supervisor?.cause_of_death().await?;
                if is_repeat {
                    return Some(Event::Failed(Failure::new(
                        ErrorCode::SandboxFailed,
                        format!("{reason}, twice while the session was starting"),
                    )));
                }
                let mut starts = self.0.lock().expect("no panic holds this lock");
                starts.truncate(MAX_REMEMBERED);
                starts.push_front(id.clone());
                Some(Event::Suspended { reason })
            }
            _ => None,
        }
    }
}
