//! The session state machine. A session's state is a pure function of its events.

use berth_protocol::{ErrorCode, Failure};
use std::time::Duration;

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_protocol::session::{Prompt, State, Step};
use serde::{Deserialize, Serialize};

use crate::infra::error::{ControlError, Result};

/// How long a session may stay in each state that should pass. The others last while a runner
/// renews the lease.
pub(crate) const DEADLINES: [(State, Duration); 2] = [
    (State::Queued, Duration::from_secs(24 * 3600)),
    (State::Starting, Duration::from_secs(8 * 3600)),
];

const INTERRUPTED_EARLY: &str = "it was interrupted before it started";

/// A session that has outlived this many runners without starting may be what kills them.
const MAX_CLAIMS: u64 = 3;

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
    #[serde(default)]
    pub(crate) has_jobs: bool,
    /// The latest turn that an interrupt has named.
    interrupted: Option<u32>,
    #[serde(default)]
    is_suspending: bool,
    #[serde(default)]
    pub(crate) is_yielding: bool,
    pub(crate) stopping: Option<Stopping>,
    pub(crate) checkpoint_error: Option<String>,
    /// Why it last gave up its sandbox.
    pub(crate) suspension: Option<String>,
    pub(crate) prompts: Vec<Prompt>,
    pub(crate) steps: Vec<Step>,
    pub(crate) waiting: Option<String>,
    pub(crate) error: Option<String>,
    pub(crate) error_code: Option<ErrorCode>,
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
    pub(crate) limit_code: ErrorCode,
    #[serde(default)]
    pub(crate) auto_fix: bool,
    pub(crate) forked_from: Option<SessionId>,
}

/// Why a session's runner is storing its files and leaving, and the state that follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stopping {
    pub(crate) reason: String,
    pub(crate) becomes: State,
    pub(crate) code: Option<ErrorCode>,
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
            has_jobs: false,
            interrupted: None,
            is_suspending: false,
            is_yielding: false,
            stopping: None,
            checkpoint_error: None,
            error_code: None,
            suspension: None,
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
            limit_code: ErrorCode::Unknown,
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
    /// Or the server on a user's behalf. The runner acts on these events.
    User,
    Control,
    Runner,
}

/// Who may add this event to a log. A runner may also end the session that it holds.
pub(crate) fn author(event: &Event) -> Author {
    match event {
        Event::Message { .. }
        | Event::Interrupt { .. }
        | Event::Answer(_)
        | Event::Suspend
        | Event::Yield { .. }
        | Event::Stopping { .. }
        | Event::Export { .. } => Author::User,
        Event::Waiting { .. }
        | Event::Claimed { .. }
        | Event::Requeued { .. }
        | Event::Forked { .. }
        | Event::Unarchived
        | Event::Retried
        | Event::LimitReached(_)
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
            (Archived, Event::Unarchived) if self.has_begun => {
                (self.state, self.suspension) = (Suspended, None)
            }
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
            (_, Event::Message { .. } | Event::Export { .. })
                if self.stopping.as_ref().is_some_and(|stopping| stopping.becomes.has_ended()) =>
            {
                return Err(ControlError::conflict(
                    "the session is storing its files before it ends. See how it ended with: berth session show",
                ));
            }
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
                let advice = if self.has_begun {
                    "A message starts it again"
                } else {
                    "Try it again with: berth session retry"
                };
                return Err(ControlError::conflict(format!(
                    "the session has failed ({cause}). {advice}"
                )));
            }
            (_, Event::Failed(Failure { code, message })) => {
                self.end(Failed);
                (self.error, self.error_code) = (Some(message.clone()), Some(*code));
            }

            (_, Event::Notice { .. }) => {}
            (Suspended, _) => return Err(self.illegal()),
            (_, Event::TurnLost { turn, .. })
                if *turn == self.turns_finished + 1 && *turn <= self.turns_sent =>
            {
                self.turns_never_started += u32::from(!in_turn && self.interrupted != Some(*turn));
                (self.turns_started, self.turns_finished) = (*turn, *turn);
            }
            (_, Event::Interrupt { turn }) => self.interrupted = turn.or(self.interrupted),
            (_, Event::Answer(answer))
                if self.prompts.iter().all(|prompt| prompt.request_id != answer.request_id) =>
            {
                return Err(ControlError::conflict(
                    "the agent is not waiting for that answer: it was given or withdrawn",
                ));
            }
            (_, Event::Answer(answer)) => {
                self.prompts.retain(|prompt| prompt.request_id != answer.request_id)
            }

            (Queued, Event::Waiting { reason }) => self.waiting = Some(reason.clone()),
            (Queued, Event::Forked { from, .. }) if self.turns_sent == 0 => {
                (self.state, self.has_begun, self.forked_from) =
                    (Suspended, true, Some(from.clone()))
            }
            (Queued, Event::Suspended { .. }) if self.unanswered() == 0 => self.state = Suspended,
            (Queued, Event::Claimed { .. }) => {
                (self.state, self.waiting, self.steps, self.claims) =
                    (Starting, None, Vec::new(), self.claims + 1);
            }
            (Queued, _) => return Err(self.illegal()),
            (Starting, Event::Requeued { .. }) => self.leave_runner(Queued),
            (
                Starting,
                Event::StepStarted { .. } | Event::StepProgress { .. } | Event::StepOutput { .. },
            ) => {}
            (Starting, Event::StepFinished(step)) => self.steps.push(*step),

            (_, Event::TurnStarted { turn })
                if !in_turn && *turn == self.turns_started + 1 && *turn <= self.turns_sent =>
            {
                (self.state, self.turns_started, self.has_begun, self.claims) =
                    (Running, *turn, true, 0);
            }
            (_, Event::TurnFinished(outcome)) if in_turn && outcome.turn == self.turns_started => {
                self.turns_finished = outcome.turn
            }
            (_, Event::Suspended { reason }) if !in_turn => {
                let jobs = if self.has_jobs { ". Its background jobs were ended" } else { "" };
                self.suspension = Some(format!("{reason:.2000}{jobs}"));
                self.leave_runner(if self.unanswered() > 0 { Queued } else { Suspended });
            }
            (_, Event::Exported { id, .. }) => {
                self.exports.retain(|waiting| waiting != id);
                self.claims = 0;
            }
            (_, Event::LimitReached(Failure { code, message })) => {
                (self.limit, self.limit_code) = (Some(message.clone()), *code)
            }
            (_, Event::PullRequest { url, repository: 0 }) => self.pull_request = Some(url.clone()),
            (_, Event::PullRequest { url, repository })
                if *repository < super::plan::MAX_REPOSITORIES =>
            {
                self.other_pull_requests.insert(*repository, url.clone());
            }
            (_, Event::Suspend) => self.is_suspending = true,
            (_, Event::Yield { .. }) => self.is_yielding = true,
            (_, Event::Stopping { reason, becomes, code }) => {
                self.stopping =
                    Some(Stopping { reason: reason.clone(), becomes: *becomes, code: *code })
            }
            (_, Event::Checkpointed { .. }) => self.checkpoint_error = None,
            (_, Event::CheckpointFailed(Failure { message, .. })) => {
                (self.checkpoint_error, self.is_suspending) =
                    (Some(format!("{message:.2000}")), false)
            }
            (_, Event::BackgroundJobs { running }) => self.has_jobs = *running,
            (_, Event::Prompt(prompt)) => self.prompts.push(prompt.clone()),
            (_, Event::PromptWithdrawn { request_id }) => {
                self.prompts.retain(|prompt| prompt.request_id != *request_id)
            }
            (_, Event::BackgroundStarted) => self.in_background = true,
            (_, Event::BackgroundFinished) => self.in_background = false,
            (
                _,
                Event::Output { .. }
                | Event::ToolUse { .. }
                | Event::ToolResult { .. }
                | Event::Agent { .. },
            ) => {}
            (_, Event::EgressDenied { .. } | Event::GitOutput { .. }) => {}
            _ => return Err(self.illegal()),
        }
        if matches!(self.state, Running | NeedsInput | Idle) {
            self.state = match (
                self.prompts.is_empty(),
                self.in_background || self.has_jobs || self.has_open_turn(),
            ) {
                (false, _) => NeedsInput,
                (true, true) => Running,
                (true, false) => Idle,
            };
        }
        Ok(())
    }

    /// How many messages a retry would run, or why there can be none.
    pub(crate) fn check_retry(&self) -> Result<u32> {
        match (self.state, if self.has_begun { self.turns_never_started } else { self.turns_sent })
        {
            (State::Failed, 0) => {
                Err(ControlError::conflict("the session has no message that is waiting to run"))
            }
            (State::Failed, turns) => Ok(turns),
            (state, _) => Err(ControlError::conflict(format!(
                "the session is {state}, and only one that failed to start can be retried"
            ))),
        }
    }

    /// The events that interrupt this turn, or else the current one. There are none for a turn that
    /// has finished.
    pub(crate) fn interruption(&self, turn: Option<u32>) -> Result<Vec<Event>> {
        let (current, reason) = (self.current_turn(), || INTERRUPTED_EARLY.to_owned());
        match turn {
            Some(turn) if turn <= self.turns_finished => return Ok(Vec::new()),
            Some(turn) if turn > self.turns_sent => {
                return Err(ControlError::conflict(format!("the session has no turn {turn}")));
            }
            Some(turn) if Some(turn) != current => {
                return Err(ControlError::conflict(format!(
                    "turn {turn} is waiting for turn {} to finish, and can be interrupted after that",
                    self.turns_finished + 1
                )));
            }
            _ => {}
        }
        // Its setup may be what hangs, so it is not started again. A retry runs all its messages.
        let is_new = !self.has_begun && !self.auto_fix;
        Ok(match (self.state, current) {
            (State::Queued | State::Starting, _) if is_new => {
                vec![Event::Failed(Failure::new(ErrorCode::InterruptedBeforeStart, reason()))]
            }
            (State::Queued | State::Starting, Some(turn)) => {
                let mut events = vec![
                    Event::Interrupt { turn: current },
                    Event::TurnLost {
                        turn,
                        reason: reason(),
                        code: ErrorCode::InterruptedBeforeStart,
                    },
                ];
                // A runner that is starting the session has the message already, so its lease must
                // end.
                if self.unanswered() == 1 {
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

    /// An interrupt that the last runner left without acting on.
    pub(crate) fn waiting_interrupt(&self) -> Option<Event> {
        self.interrupted
            .filter(|turn| *turn > self.turns_started)
            .map(|turn| Event::Interrupt { turn: Some(turn) })
    }

    /// However a session that is stopping loses its runner, it ends as was asked.
    pub(crate) fn as_asked(&self, event: Event) -> Event {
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

    /// The reports that must come before this event, of the messages that it leaves with no
    /// finished turn.
    pub(crate) fn lost_by(&self, event: &Event) -> Vec<Event> {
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
            .map(|turn| Event::TurnLost { turn, reason: reason.to_owned(), code })
            .collect()
    }

    /// What becomes of a session whose runner has gone.
    pub(crate) fn after_losing_runner(&self, cause: &str) -> Event {
        match self.state {
            State::Starting if self.unanswered() == 0 && self.has_begun => {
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

    /// Whether the latest turn to start, and any background work that it left, has nobody to answer
    /// a prompt.
    pub(crate) fn is_unattended(&self) -> bool {
        self.unattended.contains(&self.turns_started)
    }

    /// The turn that is running or is next to run, else the last.
    pub(crate) fn latest_turn(&self) -> u32 {
        self.turns_sent.min(self.turns_finished + 1)
    }

    pub(crate) fn has_open_turn(&self) -> bool {
        self.turns_sent > self.turns_finished
    }

    pub(crate) fn open_turns(&self) -> u32 {
        self.turns_sent - self.turns_finished
    }

    /// The oldest that has not finished.
    pub(crate) fn current_turn(&self) -> Option<u32> {
        self.has_open_turn().then_some(self.turns_finished + 1)
    }

    /// Whether it has a sandbox in which a turn has run, and which may so hold more than the last
    /// checkpoint.
    pub(crate) fn has_unstored_work(&self) -> bool {
        self.holds_lease() && self.state != State::Starting
    }

    /// Whether something has been running in its sandbox since the last checkpoint.
    pub(crate) fn is_at_work(&self) -> bool {
        self.turns_started > self.turns_finished || self.in_background || self.has_jobs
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
        self.leave_runner(state);
        (self.waiting, self.exports, self.claims, self.interrupted) = (None, Vec::new(), 0, None);
    }

    fn leave_runner(&mut self, state: State) {
        (self.state, self.prompts, self.limit, self.stopping) = (state, Vec::new(), None, None);
        (self.in_background, self.has_jobs, self.is_suspending, self.is_yielding) =
            (false, false, false, false);
    }

    fn illegal(&self) -> ControlError {
        ControlError::conflict(format!(
            "that event cannot happen while the session is {}",
            self.state
        ))
    }
}

#[cfg(test)]
mod tests;
