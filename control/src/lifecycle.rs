//! The session state machine. A session's state is a pure function of its events.

use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::{Prompt, State, Step};
use serde::{Deserialize, Serialize};

use crate::error::{ControlError, Result};

/// How long a session may stay in each state that should pass. The others last while a runner renews the lease.
pub(crate) const DEADLINES: [(State, Duration); 2] =
    [(State::Queued, Duration::from_secs(24 * 3600)), (State::Starting, Duration::from_secs(8 * 3600))];

/// A session that has outlived this many runners without starting may be what kills them.
const MOST_CLAIMS: u64 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) state: State,
    pub(crate) turns_sent: u32,
    turns_started: u32,
    turns_finished: u32,
    in_background: bool,
    pub(crate) prompts: Vec<Prompt>,
    pub(crate) steps: Vec<Step>,
    pub(crate) waiting: Option<String>,
    pub(crate) error: Option<String>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            state: State::Queued,
            turns_sent: 0,
            turns_started: 0,
            turns_finished: 0,
            in_background: false,
            prompts: Vec::new(),
            steps: Vec::new(),
            waiting: None,
            error: None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    Control,
    Runner,
}

/// Who may add this event to a log. A runner may also end the session that it holds.
pub(crate) fn author(event: &Event) -> Author {
    match event {
        Event::Message { .. } | Event::Interrupt | Event::Answer(_) => Author::User,
        Event::Waiting { .. } | Event::Claimed { .. } | Event::Requeued { .. } | Event::Unknown => Author::Control,
        _ => Author::Runner,
    }
}

impl Progress {
    /// Takes one event into account. If it is not legal now, nothing changes.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<()> {
        use State::{Archived, Failed, Idle, NeedsInput, Queued, Running, Starting};
        let in_turn = self.turns_started > self.turns_finished;
        match (self.state, event) {
            (Archived, _) => {
                return Err(ControlError::conflict("the session is archived. Start another with: berth run"));
            }
            (_, Event::Archived) => self.end(Archived),
            (Failed, _) => {
                let cause = self.error.as_deref().unwrap_or_default();
                return Err(ControlError::conflict(format!(
                    "the session has failed ({cause}). Start another with: berth run"
                )));
            }
            (_, Event::Failed { message }) => {
                self.end(Failed);
                self.error = Some(message.clone());
            }

            (_, Event::Message { turn, .. }) if *turn == self.turns_sent + 1 => self.turns_sent = *turn,
            (_, Event::Interrupt) => {}
            (_, Event::Answer(answer)) if self.prompts.iter().all(|prompt| prompt.request_id != answer.request_id) => {
                return Err(ControlError::conflict(
                    "the agent is not waiting for that answer: it was given or withdrawn",
                ));
            }
            (_, Event::Answer(answer)) => self.prompts.retain(|prompt| prompt.request_id != answer.request_id),

            (Queued, Event::Waiting { reason }) => self.waiting = Some(reason.clone()),
            (Queued, Event::Claimed { .. }) => (self.state, self.waiting, self.steps) = (Starting, None, Vec::new()),
            (Queued, _) => return Err(self.illegal()),
            (Starting, Event::Requeued { .. }) => self.state = Queued,
            (Starting, Event::StepStarted { .. } | Event::StepProgress { .. } | Event::StepOutput { .. }) => {}
            (Starting, Event::StepFinished(step)) => self.steps.push(*step),

            (_, Event::TurnStarted { turn })
                if !in_turn && *turn == self.turns_started + 1 && *turn <= self.turns_sent =>
            {
                (self.state, self.turns_started) = (Running, *turn);
            }
            (_, Event::TurnFinished(outcome)) if in_turn && outcome.turn == self.turns_started => {
                self.turns_finished = outcome.turn
            }
            (_, Event::TurnLost { turn }) if in_turn && *turn == self.turns_started => self.turns_finished = *turn,
            (_, Event::Prompt(prompt)) => self.prompts.push(prompt.clone()),
            (_, Event::PromptWithdrawn { request_id }) => {
                self.prompts.retain(|prompt| prompt.request_id != *request_id)
            }
            (_, Event::BackgroundStarted) => self.in_background = true,
            (_, Event::BackgroundFinished) => self.in_background = false,
            (_, Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. } | Event::Agent { .. }) => {}
            (_, Event::EgressDenied { .. } | Event::Notice { .. }) => {}
            _ => return Err(self.illegal()),
        }
        if matches!(self.state, Running | NeedsInput | Idle) {
            self.state = match (self.prompts.is_empty(), self.in_background || self.turns_sent > self.turns_finished) {
                (false, _) => NeedsInput,
                (true, true) => Running,
                (true, false) => Idle,
            };
        }
        Ok(())
    }

    /// What becomes of a session whose runner has gone, on its `epoch`th claim.
    pub(crate) fn after_losing_runner(&self, epoch: u64, cause: &str) -> Vec<Event> {
        if self.state == State::Starting && epoch < MOST_CLAIMS {
            return vec![Event::Requeued { reason: cause.to_owned() }];
        }
        let lost = (self.turns_started > self.turns_finished).then_some(Event::TurnLost { turn: self.turns_started });
        lost.into_iter().chain([Event::Failed { message: format!("{cause}, and the sandbox ended with it") }]).collect()
    }

    pub(crate) fn holds_lease(&self) -> bool {
        matches!(self.state, State::Starting | State::Running | State::NeedsInput | State::Idle)
    }

    fn end(&mut self, state: State) {
        (self.state, self.waiting, self.prompts) = (state, None, Vec::new());
    }

    fn illegal(&self) -> ControlError {
        ControlError::conflict(format!("that event cannot happen while the session is {}", self.state))
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::event::TurnOutcome;
    use berth_protocol::session::Answer;

    use super::*;

    fn message(turn: u32) -> Event {
        Event::Message { turn, text: "hi".into() }
    }

    fn claimed() -> Event {
        Event::Claimed { runner: "local".into(), epoch: 1 }
    }

    fn finished(turn: u32) -> Event {
        Event::TurnFinished(TurnOutcome { turn, ..Default::default() })
    }

    fn answer() -> Event {
        Event::Answer(Answer { request_id: "1".into(), allow: true, message: None, answers: Default::default() })
    }

    fn after(events: &[Event]) -> Progress {
        let mut progress = Progress::default();
        events.iter().for_each(|event| progress.apply(event).unwrap());
        progress
    }

    #[test]
    fn a_session_passes_through_its_states() {
        let prompt = Prompt { request_id: "1".into(), tool: "WebFetch".into(), input: serde_json::Value::Null };
        let mut progress = Progress::default();
        for (event, state) in [
            (message(1), State::Queued),
            (claimed(), State::Starting),
            (Event::TurnStarted { turn: 1 }, State::Running),
            (Event::Prompt(prompt), State::NeedsInput),
            (answer(), State::Running),
            (finished(1), State::Idle),
            (Event::BackgroundStarted, State::Running),
            (Event::BackgroundFinished, State::Idle),
            (message(2), State::Running),
            (Event::Failed { message: "gone".into() }, State::Failed),
            (Event::Archived, State::Archived),
        ] {
            progress.apply(&event).unwrap();
            assert_eq!(progress.state, state, "after {event:?}");
        }
    }

    #[test]
    fn an_illegal_event_changes_nothing() {
        let running = after(&[message(1), claimed(), Event::TurnStarted { turn: 1 }]);
        for event in [
            claimed(),
            message(3),
            answer(),
            finished(2),
            Event::TurnStarted { turn: 1 },
            Event::TurnStarted { turn: 2 },
        ] {
            let mut progress = running.clone();
            assert!(progress.apply(&event).is_err(), "{event:?}");
            assert_eq!(progress, running);
        }
        assert!(after(&[Event::Archived]).apply(&message(1)).is_err());
    }

    #[test]
    fn a_turn_that_began_is_reported_lost_and_never_requeued() {
        let starting = after(&[message(1), claimed()]);
        assert!(matches!(starting.after_losing_runner(1, "gone")[..], [Event::Requeued { .. }]));
        assert!(matches!(starting.after_losing_runner(3, "gone")[..], [Event::Failed { .. }]));
        let running = after(&[message(1), claimed(), Event::TurnStarted { turn: 1 }]);
        assert!(matches!(
            running.after_losing_runner(1, "gone")[..],
            [Event::TurnLost { turn: 1 }, Event::Failed { .. }]
        ));
    }
}
