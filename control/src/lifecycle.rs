//! The session state machine. A session's state is a pure function of its events.

use std::time::Duration;

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_protocol::session::{Prompt, State, Step};
use serde::{Deserialize, Serialize};

use crate::error::{ControlError, Result};

/// How long a session may stay in each state that should pass. The others last while a runner renews the lease.
pub(crate) const DEADLINES: [(State, Duration); 2] =
    [(State::Queued, Duration::from_secs(24 * 3600)), (State::Starting, Duration::from_secs(8 * 3600))];

pub(crate) const INTERRUPTED_EARLY: &str = "it was interrupted before it started";

/// A session that has outlived this many runners without starting may be what kills them.
const MOST_CLAIMS: u64 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) state: State,
    pub(crate) turns_sent: u32,
    turns_started: u32,
    turns_finished: u32,
    /// How many of the latest turns were lost before they started. A retry runs them.
    #[serde(default)]
    turns_never_started: u32,
    in_background: bool,
    pub(crate) prompts: Vec<Prompt>,
    pub(crate) steps: Vec<Step>,
    pub(crate) waiting: Option<String>,
    pub(crate) error: Option<String>,
    /// Whether it has run a turn or was forked, and so may have work to come back to.
    #[serde(default)]
    pub(crate) has_begun: bool,
    /// Since it last got as far as a turn or an export.
    #[serde(default)]
    claims: u64,
    #[serde(default)]
    exports: Vec<u64>,
    /// The latest in its first repository.
    pub(crate) pull_request: Option<String>,
    /// The same in the others, by their positions.
    #[serde(default)]
    pub(crate) other_pull_requests: std::collections::BTreeMap<usize, String>,
    /// Of the turns from the latest that started, those that no person asked for.
    #[serde(default)]
    unattended: Vec<u32>,
    /// The limit for which it is being suspended.
    pub(crate) limit: Option<String>,
    #[serde(default)]
    pub(crate) auto_fix: bool,
    pub(crate) forked_from: Option<SessionId>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            state: State::Queued,
            turns_sent: 0,
            turns_started: 0,
            turns_finished: 0,
            turns_never_started: 0,
            in_background: false,
            prompts: Vec::new(),
            steps: Vec::new(),
            waiting: None,
            error: None,
            has_begun: false,
            claims: 0,
            exports: Vec::new(),
            pull_request: None,
            other_pull_requests: Default::default(),
            unattended: Vec::new(),
            limit: None,
            auto_fix: false,
            forked_from: None,
        }
    }
}

pub(crate) fn holds_lease(state: State) -> bool {
    matches!(state, State::Starting | State::Running | State::NeedsInput | State::Idle)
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
        Event::Message { .. } | Event::Interrupt | Event::Answer(_) | Event::Suspend | Event::Export { .. } => {
            Author::User
        }
        Event::Waiting { .. }
        | Event::Claimed { .. }
        | Event::Requeued { .. }
        | Event::Forked { .. }
        | Event::Unarchived
        | Event::Retried
        | Event::LimitReached { .. }
        | Event::AutoFix { .. }
        | Event::Unknown => Author::Control,
        _ => Author::Runner,
    }
}

impl Progress {
    /// Takes one event into account. If it is not legal now, nothing changes.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<()> {
        use State::{Archived, Failed, Idle, NeedsInput, Queued, Running, Starting, Suspended};
        let in_turn = self.turns_started > self.turns_finished;
        match (self.state, event) {
            (_, Event::AutoFix { on, .. }) => self.auto_fix = *on,
            (Archived, Event::Unarchived) if self.has_begun => self.state = Suspended,
            (_, Event::Retried) => {
                let done = self.turns_sent - self.check_retry()?;
                (self.turns_started, self.turns_finished) = (done, done);
                self.wake();
            }
            (Archived, _) if self.has_begun => {
                return Err(ControlError::conflict(
                    "the session is archived. Bring it back with: berth session unarchive",
                ));
            }
            (Archived, _) => {
                return Err(ControlError::conflict(
                    "the session was archived before it ran a turn. Start another with: berth run",
                ));
            }
            (_, Event::Archived) => self.end(Archived),
            (state, Event::Message { turn, origin, .. })
                if *turn == self.turns_sent + 1 && (state != Failed || self.has_begun) =>
            {
                (self.turns_sent, self.limit) = (*turn, None);
                self.unattended.retain(|earlier| *earlier >= self.turns_started);
                self.unattended.extend(origin.as_ref().map(|_| *turn));
                self.wake();
            }
            (state, Event::Export { id, .. }) if state != Failed || self.has_begun => {
                self.exports.push(*id);
                self.wake();
            }
            (Failed, _) => {
                let cause = self.error.as_deref().unwrap_or_default();
                let advice =
                    if self.has_begun { "A message starts it again" } else { "Try it again with: berth session retry" };
                return Err(ControlError::conflict(format!("the session has failed ({cause}). {advice}")));
            }
            (_, Event::Failed { message }) => {
                self.end(Failed);
                self.error = Some(message.clone());
            }

            (_, Event::Notice { .. }) => {}
            (Suspended, _) => return Err(self.illegal()),
            (_, Event::TurnLost { turn, .. }) if *turn == self.turns_finished + 1 && *turn <= self.turns_sent => {
                self.turns_never_started += u32::from(!in_turn);
                (self.turns_started, self.turns_finished) = (*turn, *turn);
            }
            (_, Event::Interrupt) => {}
            (_, Event::Answer(answer)) if self.prompts.iter().all(|prompt| prompt.request_id != answer.request_id) => {
                return Err(ControlError::conflict(
                    "the agent is not waiting for that answer: it was given or withdrawn",
                ));
            }
            (_, Event::Answer(answer)) => self.prompts.retain(|prompt| prompt.request_id != answer.request_id),

            (Queued, Event::Waiting { reason }) => self.waiting = Some(reason.clone()),
            (Queued, Event::Forked { from, .. }) if self.turns_sent == 0 => {
                (self.state, self.has_begun, self.forked_from) = (Suspended, true, Some(from.clone()))
            }
            (Queued, Event::Suspended { .. }) if self.turns_sent == 0 && self.exports.is_empty() => {
                self.state = Suspended
            }
            (Queued, Event::Claimed { .. }) => {
                (self.state, self.waiting, self.steps, self.claims) = (Starting, None, Vec::new(), self.claims + 1);
            }
            (Queued, _) => return Err(self.illegal()),
            (Starting, Event::Requeued { .. }) => self.state = Queued,
            (Starting, Event::StepStarted { .. } | Event::StepProgress { .. } | Event::StepOutput { .. }) => {}
            (Starting, Event::StepFinished(step)) => self.steps.push(*step),

            (_, Event::TurnStarted { turn })
                if !in_turn && *turn == self.turns_started + 1 && *turn <= self.turns_sent =>
            {
                (self.state, self.turns_started, self.has_begun, self.claims) = (Running, *turn, true, 0);
            }
            (_, Event::TurnFinished(outcome)) if in_turn && outcome.turn == self.turns_started => {
                self.turns_finished = outcome.turn
            }
            (_, Event::Suspended { .. }) if !in_turn => {
                self.state = if self.unanswered() > 0 { Queued } else { Suspended };
                (self.prompts, self.in_background, self.limit) = (Vec::new(), false, None);
            }
            (_, Event::Exported { id, .. }) => {
                self.exports.retain(|waiting| waiting != id);
                self.claims = 0;
            }
            (_, Event::LimitReached { message }) => self.limit = Some(message.clone()),
            (_, Event::PullRequest { url, repository: 0 }) => self.pull_request = Some(url.clone()),
            (_, Event::PullRequest { url, repository }) if *repository < crate::plan::MOST_REPOSITORIES => {
                self.other_pull_requests.insert(*repository, url.clone());
            }
            (_, Event::Suspend | Event::Checkpointed { .. } | Event::CheckpointFailed { .. }) => {}
            (_, Event::Prompt(prompt)) => self.prompts.push(prompt.clone()),
            (_, Event::PromptWithdrawn { request_id }) => {
                self.prompts.retain(|prompt| prompt.request_id != *request_id)
            }
            (_, Event::BackgroundStarted) => self.in_background = true,
            (_, Event::BackgroundFinished) => self.in_background = false,
            (_, Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. } | Event::Agent { .. }) => {}
            (_, Event::EgressDenied { .. } | Event::GitOutput { .. }) => {}
            _ => return Err(self.illegal()),
        }
        if matches!(self.state, Running | NeedsInput | Idle) {
            self.state = match (self.prompts.is_empty(), self.in_background || self.has_open_turn()) {
                (false, _) => NeedsInput,
                (true, true) => Running,
                (true, false) => Idle,
            };
        }
        Ok(())
    }

    /// How many messages a retry would run, or why there can be none.
    pub(crate) fn check_retry(&self) -> Result<u32> {
        match (self.state, if self.has_begun { self.turns_never_started } else { self.turns_sent }) {
            (State::Failed, 0) => Err(ControlError::conflict("the session has no message that is waiting to run")),
            (State::Failed, turns) => Ok(turns),
            (state, _) => Err(ControlError::conflict(format!(
                "the session is {state}, and only one that failed to start can be retried"
            ))),
        }
    }

    /// The reports that must come before this event, of the messages that it leaves with no finished turn.
    pub(crate) fn lost_by(&self, event: &Event) -> Vec<Event> {
        let (last, reason) = match event {
            Event::Failed { message } => (self.turns_sent, message.as_str()),
            Event::Archived => (self.turns_sent, "the session was archived before the turn finished"),
            Event::Suspended { reason } => (self.turns_started, reason.as_str()),
            _ => return Vec::new(),
        };
        (self.turns_finished + 1..=last).map(|turn| Event::TurnLost { turn, reason: reason.to_owned() }).collect()
    }

    /// What becomes of a session whose runner has gone.
    pub(crate) fn after_losing_runner(&self, cause: &str) -> Event {
        match self.state {
            State::Starting if self.unanswered() == 0 && self.has_begun => {
                Event::Suspended { reason: cause.to_owned() }
            }
            State::Starting if self.claims < MOST_CLAIMS => Event::Requeued { reason: cause.to_owned() },
            State::Starting => {
                Event::Failed { message: format!("{cause}, {MOST_CLAIMS} times while the session was starting") }
            }
            _ => Event::Suspended { reason: cause.to_owned() },
        }
    }

    /// Whether this is a message that has had no turn, or an export that has had no answer.
    pub(crate) fn awaits(&self, event: &Event) -> bool {
        match event {
            Event::Message { turn, .. } => *turn > self.turns_started,
            Event::Export { id, .. } => self.exports.contains(id),
            _ => false,
        }
    }

    /// How many events it [awaits](Self::awaits).
    pub(crate) fn unanswered(&self) -> usize {
        (self.turns_sent - self.turns_started) as usize + self.exports.len()
    }

    /// How many of those are messages, and how many exports.
    pub(crate) fn waiting_requests(&self) -> (u32, usize) {
        (self.turns_sent - self.turns_started, self.exports.len())
    }

    /// Whether the latest turn to start, and any background work that it left, has nobody to answer a prompt.
    pub(crate) fn is_unattended(&self) -> bool {
        self.unattended.contains(&self.turns_started)
    }

    /// The turn that is running or is next to run, else the last.
    pub(crate) fn current_turn(&self) -> u32 {
        self.turns_sent.min(self.turns_finished + 1)
    }

    pub(crate) fn has_open_turn(&self) -> bool {
        self.turns_sent > self.turns_finished
    }

    fn wake(&mut self) {
        if matches!(self.state, State::Suspended | State::Failed) {
            (self.state, self.error, self.turns_never_started) = (State::Queued, None, 0);
        }
    }

    pub(crate) fn holds_lease(&self) -> bool {
        holds_lease(self.state)
    }

    fn end(&mut self, state: State) {
        (self.state, self.waiting, self.prompts, self.limit) = (state, None, Vec::new(), None);
        (self.exports, self.in_background, self.claims) = (Vec::new(), false, 0);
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
        Event::Message { turn, text: "hi".into(), origin: None, stdin: None }
    }

    fn claimed() -> Event {
        Event::Claimed { runner: "local".into(), epoch: 1 }
    }

    fn finished(turn: u32) -> Event {
        Event::TurnFinished(TurnOutcome { turn, ..Default::default() })
    }

    fn suspended() -> Event {
        Event::Suspended { reason: "idle".into() }
    }

    fn answer() -> Event {
        Event::Answer(Answer { request_id: "1".into(), allow: true, message: None, answers: Default::default() })
    }

    fn after(events: &[Event]) -> Progress {
        let mut progress = Progress::default();
        for event in events {
            progress.lost_by(event).iter().chain([event]).for_each(|event| progress.apply(event).unwrap());
        }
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
            (suspended(), State::Queued),
            (claimed(), State::Starting),
            (Event::TurnStarted { turn: 2 }, State::Running),
            (finished(2), State::Idle),
            (suspended(), State::Suspended),
            (Event::Archived, State::Archived),
            (Event::Unarchived, State::Suspended),
            (Event::Export { id: 9, export: berth_protocol::session::Export::Diff }, State::Queued),
            (Event::Failed { message: "gone".into() }, State::Failed),
            (message(3), State::Queued),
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
        let requeued = || Event::Requeued { reason: "gone".into() };
        assert_eq!(after(&[message(1), claimed()]).after_losing_runner("gone"), requeued());
        let thrice = after(&[message(1), claimed(), requeued(), claimed(), requeued(), claimed()]);
        assert!(matches!(thrice.after_losing_runner("gone"), Event::Failed { .. }));

        let begun = [message(1), claimed(), Event::TurnStarted { turn: 1 }, message(2)];
        let ending = after(&begun).after_losing_runner("gone");
        assert_eq!(after(&begun).lost_by(&ending), [Event::TurnLost { turn: 1, reason: "gone".into() }]);
        let later = after(&[&begun[..], &[ending]].concat());
        assert!(later.state == State::Queued && !later.awaits(&message(1)) && later.awaits(&message(2)));
    }

    #[test]
    fn a_retry_runs_only_the_messages_that_the_last_failure_kept_from_starting() {
        let (failed, started) = (|| Event::Failed { message: "gone".into() }, Event::TurnStarted { turn: 1 });
        let awaited = |events: &[Event]| {
            let retried = after(&[events, &[failed(), Event::Retried]].concat());
            assert_eq!((retried.state, &retried.error), (State::Queued, &None));
            (1..=retried.turns_sent).filter(|turn| retried.awaits(&message(*turn))).collect::<Vec<_>>()
        };
        assert_eq!(awaited(&[message(1), message(2), claimed(), failed(), Event::Retried]), [1, 2]);
        assert_eq!(awaited(&[message(1), claimed(), started.clone(), message(2)]), [2]);
        assert_eq!(awaited(&[message(1), claimed(), started.clone(), message(2), failed(), message(3)]), [3]);
        for events in [&[message(1)][..], &[message(1), claimed(), started, failed()], &[message(1), Event::Archived]] {
            assert!(after(events).apply(&Event::Retried).is_err(), "{events:?}");
        }
    }

    #[test]
    fn a_failure_reports_every_waiting_message_lost() {
        let failure = Event::Failed { message: "gone".into() };
        assert_eq!(after(&[message(1), message(2)]).lost_by(&failure).len(), 2);
        assert!(after(&[message(1), failure]).apply(&message(2)).is_err(), "it has nothing to come back to");
    }
}
