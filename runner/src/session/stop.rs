//! Why a session stops running on this runner.

use std::fmt;

use berth_protocol::event::Event;
use berth_protocol::lease::LeaseEnd;
use berth_protocol::{ErrorCode, Failure};
use tokio::time::Instant;

use crate::idle_sessions::Eviction;

/// How far the runner has got in shutting down, and since when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ShutdownStage {
    /// It is not shutting down.
    Serving,
    /// Each session stops when its turn has ended.
    Releasing(Instant),
    /// Each session stops when the drain's timeout has passed, even in a turn.
    Draining(Instant),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StopReason {
    /// Its owner, or a limit, asked for it to be suspended.
    Requested,
    Idle,
    /// It was idle, and the runner needs its slot.
    Evicted,
    /// The server wants its slot for another user, or is ending it, for this reason.
    Preempted(String),
    Archived,
    /// It was resumed only for exports, and has answered them.
    ExportsDone,
    /// The runner is retiring.
    Retired,
    /// It has been on this runner for as long as the runner allows.
    LifetimeReached,
    Drained,
    /// The agent exited by itself, with this status.
    AgentExited(i32),
    /// The machine ended by itself.
    MachineDied,
    StartupTimeout,
    /// It could not start.
    Failed(Failure),
    LeaseLost(LeaseEnd),
}

/// A session that has stopped. Its files have been stored, if that was possible.
pub(crate) struct Stopped {
    pub(crate) reason: StopReason,
    /// Held until the slot is free.
    pub(crate) _eviction: Option<Eviction>,
}

impl From<StopReason> for Stopped {
    fn from(reason: StopReason) -> Self {
        Self { reason, _eviction: None }
    }
}

/// Completes "The session was suspended because …".
impl fmt::Display for StopReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Requested => "its owner asked",
            Self::Idle => "it was idle",
            Self::Evicted => "another session needed its sandbox",
            Self::Preempted(message) | Self::Failed(Failure { message, .. }) => message,
            Self::Archived => "it was archived",
            Self::ExportsDone => "it was woken only to be read",
            Self::Retired => "its runner is retiring",
            Self::LifetimeReached => "it reached its runner's --kill-session-after-min",
            Self::Drained => "its runner was stopped",
            Self::AgentExited(status) => {
                return write!(formatter, "its agent exited with status {status}");
            }
            Self::MachineDied => {
                "the sandbox ended by itself, perhaps because it passed the environment's --memory"
            }
            Self::StartupTimeout => {
                "the agent was not ready within its runner's --startup-timeout-min"
            }
            Self::LeaseLost(LeaseEnd::Closed) => "it was archived or deleted",
            Self::LeaseLost(_) => "its lease ended",
        })
    }
}

impl StopReason {
    /// The event with which the runner gives the session back.
    pub(super) fn last_event(&self) -> Event {
        match self {
            Self::Failed(failure) => Event::Failed(failure.clone()),
            Self::StartupTimeout => {
                Event::Failed(Failure::new(ErrorCode::StartTimeout, self.to_string()))
            }
            _ => Event::Suspended { reason: self.to_string() },
        }
    }

    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::AgentExited(1..) | Self::MachineDied | Self::Failed(_))
    }

    /// Whether the runner gives up a session that could have continued.
    pub(crate) fn is_release(&self) -> bool {
        matches!(
            self,
            Self::Requested
                | Self::Idle
                | Self::Evicted
                | Self::Preempted(_)
                | Self::Retired
                | Self::LifetimeReached
                | Self::Drained
        )
    }

    /// Whether the session still has its machine, and nobody is waiting for its slot or its runner.
    pub(crate) fn is_unhurried(&self) -> bool {
        matches!(
            self,
            Self::Requested | Self::Idle | Self::Archived | Self::Retired | Self::LifetimeReached
        )
    }

    /// The post-session hook's `CLAUDE_RUNNER_EXIT_REASON`.
    pub(crate) fn exit_reason(&self) -> &'static str {
        match self {
            _ if self.is_failure() => "failed",
            Self::AgentExited(_) | Self::Archived | Self::LeaseLost(LeaseEnd::Closed) => {
                "completed"
            }
            _ => "interrupted",
        }
    }

    /// The metric that counts it. An orderly release counts as completed.
    pub(crate) fn counter_name(&self) -> &'static str {
        match self {
            _ if self.is_failure() => "failed",
            Self::Drained | Self::LifetimeReached => "interrupted",
            _ => "completed",
        }
    }
}
