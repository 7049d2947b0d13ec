//! Which events end a turn or a session early: on an interrupt, a stop, or the loss of its runner.

use berth_protocol::event::Event;
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure};

use super::{Progress, Stopping};
use crate::infra::error::{ControlError, Result};

const INTERRUPTED_EARLY: &str = "the turn was interrupted before it started";

/// A session fails after losing this many runners while starting, since it may be what kills them.
const MAX_CLAIMS: u64 = 3;

impl Progress {
    /// The events that interrupt `turn`, or else the current turn. A finished turn needs none.
    pub(crate) fn interrupt_events(&self, turn: Option<u32>) -> Result<Vec<Event>> {
        let current = self.current_turn();
        match turn {
            Some(turn) if turn <= self.turns_finished || self.queue.is_withdrawn(turn) => {
                return Ok(Vec::new());
            }
            Some(turn) if turn > self.turns_sent => {
                return Err(ControlError::new(
                    ErrorCode::TurnNotCurrent,
                    format!("the session has no turn {turn}"),
                ));
            }
            Some(turn) if Some(turn) != current => {
                return Err(ControlError::new(
                    ErrorCode::TurnNotCurrent,
                    format!(
                        "turn {turn} is waiting for turn {} to finish, and can be interrupted \
                         after that",
                        self.turns_finished + 1
                    ),
                ));
            }
            _ => {}
        }
        // A new session fails, because its setup may be what hangs. A retry runs all its messages.
        let is_new = !self.has_begun && !self.auto_fix;
        Ok(match (self.state, current) {
            (State::Queued | State::Starting, _) if is_new => {
                vec![Event::Failed(Failure::new(
                    ErrorCode::InterruptedBeforeStart,
                    INTERRUPTED_EARLY,
                ))]
            }
            (State::Queued | State::Starting, Some(turn)) => {
                let mut events = vec![
                    Event::Interrupt { turn: current },
                    Event::TurnLost {
                        turn,
                        reason: INTERRUPTED_EARLY.into(),
                        code: ErrorCode::InterruptedBeforeStart,
                    },
                ];
                // A runner that is starting the session has the message already, so its lease must
                // end.
                if self.pending_requests() == 1 {
                    events.push(Event::Suspended { reason: "its turn was interrupted".into() });
                } else if self.state == State::Starting {
                    events.push(Event::Requeued {
                        reason: "its first waiting turn was interrupted".into(),
                    });
                }
                events
            }
            (State::Queued | State::Starting | State::Suspended, _) => Vec::new(),
            (State::Idle, _) if !self.is_suspending && self.exports.is_empty() => Vec::new(),
            _ => vec![Event::Interrupt { turn: current }],
        })
    }

    /// An interrupt that the last runner did not act on, for the next runner.
    pub(crate) fn waiting_interrupt(&self) -> Option<Event> {
        self.interrupted
            .filter(|turn| *turn > self.turns_started)
            .map(|turn| Event::Interrupt { turn: Some(turn) })
    }

    /// Replaces the event with which a stopping session leaves its runner, so that the session ends
    /// in the state that was asked for.
    pub(crate) fn redirect_if_stopping(&self, event: Event) -> Event {
        match (&self.stopping, event) {
            (
                Some(Stopping { becomes: State::Archived, .. }),
                Event::Suspended { .. } | Event::Failed(_),
            ) => Event::Archived,
            (Some(Stopping { becomes: State::Failed, reason, code }), Event::Suspended { .. }) => {
                Event::Failed(Failure::new(code.unwrap_or_default(), reason))
            }
            (_, event) => event,
        }
    }

    /// The `turn_lost` events that must come before `event`: one for each turn that it cuts short.
    pub(crate) fn turns_lost_by(&self, event: &Event) -> Vec<Event> {
        let (last, code, reason) = match event {
            Event::Failed(Failure { code, message }) => (self.turns_sent, *code, message.as_str()),
            Event::Archived => (
                self.turns_sent,
                ErrorCode::SessionArchived,
                "the session was archived before the turn finished",
            ),
            Event::Suspended { reason } => {
                (self.turns_started, ErrorCode::SandboxStopped, reason.as_str())
            }
            _ => return Vec::new(),
        };
        (self.turns_finished + 1..=last)
            .filter(|turn| !self.queue.is_withdrawn(*turn))
            .map(|turn| Event::TurnLost { turn, reason: reason.to_owned(), code })
            .collect()
    }

    /// The event that follows when the session loses its runner.
    pub(crate) fn after_losing_runner(&self, cause: &str) -> Event {
        match self.state {
            State::Starting if self.pending_requests() == 0 && self.has_begun => {
                Event::Suspended { reason: cause.to_owned() }
            }
            State::Starting if self.claims < MAX_CLAIMS => {
                Event::Requeued { reason: cause.to_owned() }
            }
            State::Starting => Event::Failed(Failure::new(
                ErrorCode::RunnerLost,
                format!("{cause}, {MAX_CLAIMS} times while the session was starting"),
            )),
            _ => Event::Suspended { reason: cause.to_owned() },
        }
    }
}
