//! The session state machine. A session's state is a pure function of its events.

mod author;
mod endings;
mod queue;
mod reading;
mod repositories;
mod visits;

use std::collections::BTreeSet;
use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::{Export, Prompt, State, Step};
use berth_protocol::{ErrorCode, Failure, SessionId};
use serde::{Deserialize, Serialize};

pub(crate) use self::author::{Author, author};
use self::queue::Changes;
use self::reading::{Ending, KeptChanges};
use self::repositories::Additions;
use crate::infra::error::{ControlError, Result};

/// How long a session may stay in each temporary state, and the code with which it then fails. The
/// other states last while a runner renews the lease.
pub(crate) const DEADLINES: [(State, Duration, ErrorCode); 2] = [
    (State::Queued, Duration::from_secs(24 * 3600), ErrorCode::QueueTimeout),
    (State::Starting, Duration::from_secs(8 * 3600), ErrorCode::StartTimeout),
];

/// A session's state, and all else that follows from its events. It is stored as JSON, so its field
/// names must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) state: State,
    pub(crate) turns_sent: u32,
    turns_started: u32,
    turns_finished: u32,
    /// How many of the latest turns were lost before they started. A retry runs them.
    #[serde(default)]
    turns_never_started: u32,
    #[serde(default)]
    pub(crate) queue: Changes,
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
    /// Why the session last gave up its sandbox.
    pub(crate) suspension: Option<String>,
    pub(crate) prompts: Vec<Prompt>,
    pub(crate) steps: Vec<Step>,
    pub(crate) waiting: Option<String>,
    pub(crate) error: Option<String>,
    /// The code of `error`. It is absent for a failure that 0.1.0 stored.
    pub(crate) error_code: Option<ErrorCode>,
    /// Whether the session has run a turn or was forked, and so may have work to resume.
    #[serde(default)]
    pub(crate) has_begun: bool,
    /// How many runners have claimed the session since it last began a turn or finished an export.
    #[serde(default)]
    claims: u64,
    /// The ids of the pending exports.
    #[serde(default)]
    exports: Vec<u64>,
    #[serde(default)]
    pub(crate) changes: KeptChanges,
    /// Present while a failed or archived session is awake only for exports.
    #[serde(default)]
    ending: Option<Ending>,
    /// The latest pull request in the first repository.
    pub(crate) pull_request: Option<String>,
    /// The latest pull request in each other repository, by position.
    #[serde(default)]
    pub(crate) other_pull_requests: std::collections::BTreeMap<usize, String>,
    /// The current and waiting turns that no person asked for.
    #[serde(default)]
    unattended: Vec<u32>,
    /// The message of the limit for which the session is being suspended.
    pub(crate) limit: Option<String>,
    /// The code of `limit`, while that is present.
    #[serde(default)]
    pub(crate) limit_code: ErrorCode,
    #[serde(default)]
    pub(crate) auto_fix: bool,
    pub(crate) forked_from: Option<SessionId>,
    /// Whether the session is starting so that its owner can get into its sandbox.
    #[serde(default)]
    pub(crate) is_woken: bool,
    /// Whether the session's checkpoint is what a failed setup script left.
    #[serde(default)]
    pub(crate) has_failed_setup: bool,
    /// Whether the session has failed, and is queued or leased only to show that checkpoint.
    #[serde(default)]
    pub(crate) is_debugging: bool,
    /// Some of the files that the owner has changed since the latest turn started.
    #[serde(default)]
    changed_files: BTreeSet<String>,
    #[serde(default)]
    additions: Additions,
}

/// Why a session's runner is storing its files and leaving, and the state that follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stopping {
    pub(crate) reason: String,
    pub(crate) becomes: State,
    /// Present if the session will fail.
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
            queue: Changes::default(),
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
            changes: KeptChanges::default(),
            ending: None,
            pull_request: None,
            other_pull_requests: Default::default(),
            unattended: Vec::new(),
            limit: None,
            limit_code: ErrorCode::Unknown,
            auto_fix: false,
            forked_from: None,
            is_woken: false,
            has_failed_setup: false,
            is_debugging: false,
            changed_files: BTreeSet::new(),
            additions: Additions::default(),
        }
    }
}

/// Whether a session in this state is leased to a runner.
pub(crate) fn has_lease(state: State) -> bool {
    matches!(state, State::Starting | State::Running | State::NeedsInput | State::Idle)
}

impl Progress {
    /// Applies one event. If the event is not allowed now, nothing changes.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<()> {
        use State::{Archived, Failed, Idle, NeedsInput, Queued, Running, Starting, Suspended};
        let in_turn = self.turns_started > self.turns_finished;
        match (self.state, event) {
            (_, Event::AutoFix { on, .. }) => self.auto_fix = *on,
            (_, Event::MessageEdited { turn, .. } | Event::MessageWithdrawn { turn }) => {
                self.check_queued(*turn)?
            }
            (Archived, Event::Unarchived) if self.has_begun => {
                self.state = Suspended;
                self.suspension = None;
            }
            (_, Event::Unarchived) if self.ending.is_some() && self.is_archived() => {
                self.ending = None
            }
            (Archived, Event::Export { id, export: export @ (Export::Diff | Export::Changes) })
                if self.has_begun =>
            {
                self.start_export(*id, *export)
            }
            (_, Event::Retried) => {
                let done = self.turns_sent - self.check_retry()?;
                self.turns_started = done;
                self.turns_finished = done;
                self.end(Failed);
                self.wake();
            }
            (state, _)
                if self.has_begun && (state == Archived || self.is_refused_while_read(event)) =>
            {
                return Err(ControlError::new(
                    ErrorCode::SessionArchived,
                    "the session is archived",
                ));
            }
            (Archived, _) => {
                return Err(ControlError::new(
                    ErrorCode::SessionArchived,
                    "the session was archived before it ran a turn. Start another with: berth run",
                ));
            }
            (_, Event::Archived) => self.end(Archived),
            (_, Event::SettingsChanged { .. }) => {}
            (_, Event::Message { .. } | Event::Export { .. }) if self.is_debugging => {
                return Err(self.failed_error());
            }
            (_, Event::Suspended { .. } | Event::Failed(_)) if self.is_debugging => {
                self.end(Failed)
            }
            (Suspended | Failed, Event::Woken { failed_setup }) => {
                self.wake_for_visit(*failed_setup)?
            }
            (_, Event::Message { .. } | Event::Export { .. })
                if self.stopping.as_ref().is_some_and(|stopping| stopping.becomes.has_ended()) =>
            {
                return Err(ControlError::new(
                    ErrorCode::SessionStopping,
                    "the session is storing its files before it ends. See how it ended with: \
                     berth session show",
                ));
            }
            (state, Event::Message { turn, origin, .. })
                if *turn == self.turns_sent + 1 && (state != Failed || self.has_begun) =>
            {
                self.turns_sent = *turn;
                self.limit = None;
                self.unattended.retain(|earlier| *earlier >= self.turns_started);
                self.unattended.extend(origin.as_ref().map(|_| *turn));
                self.wake();
            }
            (state, Event::Export { id, export }) if state != Failed || self.has_begun => {
                self.start_export(*id, *export)
            }
            (Failed, _) => return Err(self.failed_error()),
            (_, Event::Failed(Failure { code, message })) => {
                self.end(Failed);
                self.error = Some(message.clone());
                self.error_code = Some(*code);
            }

            (_, Event::Notice { .. } | Event::ConnectorCall(_)) => {}
            (Suspended, _) => return Err(self.not_allowed()),
            (_, Event::TurnLost { turn, .. })
                if *turn == self.turns_finished + 1 && *turn <= self.turns_sent =>
            {
                self.changes.version += u64::from(in_turn);
                self.turns_never_started += u32::from(!in_turn && self.interrupted != Some(*turn));
                self.turns_started = *turn;
                self.turns_finished = *turn;
            }
            (_, Event::Interrupt { turn }) => self.interrupted = turn.or(self.interrupted),
            (_, Event::Answer(answer))
                if self.prompts.iter().all(|prompt| prompt.request_id != answer.request_id) =>
            {
                return Err(ControlError::new(
                    ErrorCode::PromptNotOpen,
                    "the agent is not waiting for that answer. Its prompt was already answered or \
                     withdrawn",
                ));
            }
            (_, Event::Answer(answer)) => {
                self.prompts.retain(|prompt| prompt.request_id != answer.request_id)
            }

            (Queued, Event::Waiting { reason }) => self.waiting = Some(reason.clone()),
            (Queued, Event::Forked { from, .. }) if self.turns_sent == 0 => {
                self.state = Suspended;
                self.has_begun = true;
                self.forked_from = Some(from.clone());
            }
            (Queued, Event::Suspended { .. }) if self.pending_requests() == 0 => {
                self.state = Suspended;
                self.is_woken = false;
            }
            (Queued, Event::Claimed { .. }) => {
                self.state = Starting;
                self.waiting = None;
                if !self.is_debugging {
                    self.steps.clear();
                    self.has_failed_setup = false;
                }
                self.claims += 1;
            }
            (Queued, _) => return Err(self.not_allowed()),
            (Starting, Event::Requeued { .. }) => self.leave_runner(Queued),
            (
                Starting,
                Event::StepStarted { .. } | Event::StepProgress { .. } | Event::StepOutput { .. },
            ) => {}
            (Starting, Event::StepFinished(_)) if self.is_debugging => {}
            (Starting, Event::StepFinished(step)) => self.steps.push(*step),
            (Starting, Event::FailedSetupKept) if !self.has_begun => self.has_failed_setup = true,
            (Starting, Event::Ready) if self.is_woken => {
                self.state = Idle;
                self.is_woken = false;
                self.has_begun |= !self.is_debugging;
                self.claims = 0;
            }
            (_, Event::FilesChanged { paths }) => self.add_changed_files(paths),
            (_, Event::RepositoryAdded { repository, .. }) if self.is_adding(repository) => {}

            (_, Event::TurnStarted { turn })
                if !in_turn && *turn == self.turns_started + 1 && *turn <= self.turns_sent =>
            {
                self.state = Running;
                self.turns_started = *turn;
                self.has_begun = true;
                self.claims = 0;
                if !self.adds_repository(*turn) {
                    self.changed_files.clear();
                }
            }
            (_, Event::TurnFinished(outcome)) if in_turn && outcome.turn == self.turns_started => {
                self.turns_finished = outcome.turn
            }
            (_, Event::Suspended { reason }) if !in_turn => {
                let jobs = if self.has_jobs { ". Its background jobs were ended" } else { "" };
                self.suspension = Some(format!("{reason:.2000}{jobs}"));
                self.drop_request_for_changes();
                // Whoever woke it does so again, if they are still waiting.
                self.is_woken = false;
                self.leave_runner(if self.pending_requests() > 0 { Queued } else { Suspended });
            }
            (_, Event::Exported { id, .. }) => {
                self.exports.retain(|waiting| waiting != id);
                self.claims = 0;
            }
            (_, Event::LimitReached(Failure { code, message })) => {
                self.limit = Some(message.clone());
                self.limit_code = *code;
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
                self.checkpoint_error = Some(format!("{message:.2000}"));
                self.is_suspending = false;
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
                | Event::Checkpointing
                | Event::Thinking { .. }
                | Event::ModeChanged { .. }
                | Event::ToolUse { .. }
                | Event::ToolResult { .. }
                | Event::Agent { .. },
            ) => {}
            (_, Event::EgressDenied { .. } | Event::GitOutput { .. }) => {}
            _ => return Err(self.not_allowed()),
        }
        self.queue.record(event);
        self.skip_withdrawn_turns();
        if matches!(self.state, Running | NeedsInput | Idle) {
            self.state = if !self.prompts.is_empty() {
                NeedsInput
            } else if self.in_background || self.has_jobs || self.has_open_turn() {
                Running
            } else {
                Idle
            };
        }
        self.track_repositories(event);
        self.track_reading(event);
        Ok(())
    }

    /// Returns how many messages a retry would run, or why a retry is not possible.
    pub(crate) fn check_retry(&self) -> Result<u32> {
        let turns = if self.has_begun { self.turns_never_started } else { self.turns_sent };
        match (self.shown_state(), turns) {
            (State::Failed, 0) => Err(ControlError::new(
                ErrorCode::InvalidSessionState,
                "the session has no message that is waiting to run",
            )),
            (State::Failed, turns) => Ok(turns),
            (state, _) => Err(ControlError::new(
                ErrorCode::InvalidSessionState,
                format!("the session is {state}, and only one that failed to start can be retried"),
            )),
        }
    }

    /// Whether `event` is a message whose turn has not started, or an export that is not done.
    pub(crate) fn is_pending(&self, event: &Event) -> bool {
        match event {
            Event::Message { turn, .. } => self.is_queued(*turn),
            Event::Export { id, .. } => self.exports.contains(id),
            _ => false,
        }
    }

    /// How many messages and exports are [pending](Self::is_pending).
    pub(crate) fn pending_requests(&self) -> usize {
        self.queued_turns().count() + self.exports.len()
    }

    /// How many messages are pending, and how many exports.
    pub(crate) fn pending_counts(&self) -> (u32, usize) {
        (self.queued_turns().count() as u32, self.exports.len())
    }

    /// Whether nobody can answer a prompt in the latest turn, or in its background work.
    pub(crate) fn is_unattended(&self) -> bool {
        self.unattended.contains(&self.turns_started)
    }

    /// The turn that is running or is next to run, or else the last turn.
    pub(crate) fn latest_turn(&self) -> u32 {
        self.turns_sent.min(self.turns_finished + 1)
    }

    pub(crate) fn has_open_turn(&self) -> bool {
        self.turns_sent > self.turns_finished
    }

    pub(crate) fn open_turns(&self) -> u32 {
        self.turns_started - self.turns_finished + self.queued_turns().count() as u32
    }

    /// The oldest turn that has not finished.
    pub(crate) fn current_turn(&self) -> Option<u32> {
        self.has_open_turn().then_some(self.turns_finished + 1)
    }

    /// Whether the session has a sandbox in which a turn has run, and so may have files that are
    /// newer than its last checkpoint.
    pub(crate) fn has_unstored_work(&self) -> bool {
        self.has_lease() && self.state != State::Starting
    }

    /// Whether something has been running in the sandbox since the last checkpoint.
    pub(crate) fn is_busy(&self) -> bool {
        self.turns_started > self.turns_finished || self.in_background || self.has_jobs
    }

    /// Queues a suspended or failed session.
    fn wake(&mut self) {
        self.ending = None;
        if matches!(self.state, State::Suspended | State::Failed) {
            self.state = State::Queued;
            self.error = None;
            self.error_code = None;
            self.turns_never_started = 0;
        }
    }

    pub(crate) fn has_lease(&self) -> bool {
        has_lease(self.state)
    }

    fn end(&mut self, state: State) {
        self.leave_runner(state);
        self.waiting = None;
        self.exports.clear();
        self.claims = 0;
        self.interrupted = None;
        self.is_woken = false;
        self.is_debugging = false;
    }

    fn leave_runner(&mut self, state: State) {
        // The files go back to the last checkpoint.
        self.changes.version += u64::from(self.is_busy());
        self.state = state;
        self.prompts.clear();
        self.limit = None;
        self.stopping = None;
        self.in_background = false;
        self.has_jobs = false;
        self.is_suspending = false;
        self.is_yielding = false;
    }

    fn failed_error(&self) -> ControlError {
        let cause = self.error.as_deref().unwrap_or_default();
        ControlError::new(ErrorCode::SessionFailed, format!("the session has failed: {cause}"))
    }

    fn not_allowed(&self) -> ControlError {
        ControlError::new(
            ErrorCode::InvalidSessionState,
            format!("that event cannot happen while the session is {}", self.state),
        )
    }
}

#[cfg(test)]
mod tests;
