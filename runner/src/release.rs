//! When a session must leave its runner, and why.

use std::time::Duration;

use berth_protocol::lease::LeaseEnd;
use tokio::time::Instant;

use crate::Timing;

/// How long a runner that is releasing its sessions waits for one's background tasks.
pub(crate) const BACKGROUND_HOLD: Duration = Duration::from_secs(60);

/// How far a runner is on its way out, and since when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Serving,
    /// Each session leaves when its turn has ended.
    Releasing(Instant),
    Draining(Instant),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    Asked,
    Idle,
    Evicted,
    /// The server wants its sandbox for another user, or has ended it, for this reason.
    Dismissed(String),
    Archived,
    /// It was woken only for its exports.
    Read,
    Retired,
    Lifetime,
    Drained,
    /// The agent ended by itself, with this status.
    Exited(i32),
    /// The sandbox did.
    Died,
    StartupTimeout,
    Failed(String),
    Lost(LeaseEnd),
}

impl Cause {
    /// For the session's owner.
    pub(crate) fn reason(&self) -> String {
        match self {
            Self::Asked => "its owner asked",
            Self::Idle => "it was idle",
            Self::Evicted => "another session needed its sandbox",
            Self::Read => "it was woken only to be read",
            Self::Retired => "its runner is retiring",
            Self::Lifetime => "it reached its runner's --kill-session-after-min",
            Self::Drained => "its runner was stopped",
            Self::Exited(status) => return format!("its agent exited with status {status}"),
            Self::Died => {
                "the sandbox ended by itself, perhaps for passing the environment's --memory"
            }
            Self::StartupTimeout => {
                "the agent was not ready within its runner's --startup-timeout-min"
            }
            Self::Failed(message) | Self::Dismissed(message) => message,
            Self::Archived => "it was archived",
            Self::Lost(LeaseEnd::Closed) => "it was archived or deleted",
            Self::Lost(_) => "its lease ended",
        }
        .into()
    }

    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::Exited(1..) | Self::Died | Self::Failed(_))
    }

    /// Whether the runner lets go of a session that could have gone on.
    pub(crate) fn is_release(&self) -> bool {
        matches!(
            self,
            Self::Asked
                | Self::Idle
                | Self::Evicted
                | Self::Dismissed(_)
                | Self::Retired
                | Self::Lifetime
                | Self::Drained
        )
    }

    /// What the post-session hook is told.
    pub(crate) fn exit_reason(&self) -> &'static str {
        match self {
            _ if self.is_failure() => "failed",
            Self::Exited(_) | Self::Archived | Self::Lost(LeaseEnd::Closed) => "completed",
            _ => "interrupted",
        }
    }

    /// The counter that it adds to. A slot that was handed back in good order counts as completed.
    pub(crate) fn counted_as(&self) -> &'static str {
        match self {
            _ if self.is_failure() => "failed",
            Self::Drained | Self::Lifetime => "interrupted",
            _ => "completed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activity {
    InTurn,
    /// In a turn, and waiting for the user's answer.
    Asking,
    /// Between turns, with work of its own.
    InBackground,
    Idle,
}

/// A session's time on this runner.
pub(crate) struct Clock<'a> {
    pub(crate) timing: &'a Timing,
    pub(crate) began: Instant,
    /// The environment's.
    pub(crate) idle_timeout: Duration,
}

impl Clock<'_> {
    /// If not, a waiting message goes to another runner. The one that a session was claimed for
    /// waits only for a drain.
    pub(crate) fn may_begin_turn(&self, stage: Stage, is_first: bool) -> bool {
        match stage {
            Stage::Serving => {
                is_first
                    || self.timing.lifetime.is_none_or(|lifetime| self.began.elapsed() < lifetime)
            }
            Stage::Releasing(_) => is_first,
            Stage::Draining(_) => false,
        }
    }

    /// When it must leave, if it goes on with what it has been doing since `since`.
    pub(crate) fn deadline(
        &self,
        stage: Stage,
        activity: Activity,
        since: Instant,
    ) -> Option<(Instant, Cause)> {
        let timing = self.timing;
        let idle = match activity {
            Activity::Idle => Some(
                timing.idle_release.map_or(self.idle_timeout, |own| own.min(self.idle_timeout)),
            ),
            Activity::Asking => timing.idle_release,
            _ => None,
        };
        let grace =
            if activity == Activity::InTurn { timing.lifetime_grace } else { Duration::ZERO };
        let staged = match (stage, activity) {
            (Stage::Serving, _) | (Stage::Releasing(_), Activity::InTurn) => None,
            (Stage::Releasing(began), Activity::InBackground) => {
                Some((began.max(since) + BACKGROUND_HOLD, Cause::Retired))
            }
            (Stage::Releasing(began), _) => Some((began, Cause::Retired)),
            (Stage::Draining(began), Activity::Idle) => Some((began, Cause::Drained)),
            (Stage::Draining(began), _) => Some((began + timing.drain_wait, Cause::Drained)),
        };
        let lifetime =
            timing.lifetime.map(|lifetime| (self.began + lifetime + grace, Cause::Lifetime));
        [staged, lifetime, idle.map(|idle| (since + idle, Cause::Idle))]
            .into_iter()
            .flatten()
            .min_by_key(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_waits_for_what_it_should() {
        let (began, seconds) = (Instant::now(), Duration::from_secs);
        let deadlines = |timing: Timing, stage| {
            let clock = Clock { timing: &timing, began, idle_timeout: seconds(1800) };
            [Activity::InTurn, Activity::Asking, Activity::InBackground, Activity::Idle].map(
                |activity| {
                    clock
                        .deadline(stage, activity, began + seconds(10))
                        .map(|(at, _)| (at - began).as_secs())
                },
            )
        };
        let usual = Timing::default;
        assert_eq!(deadlines(usual(), Stage::Serving), [None, None, None, Some(1810)]);
        assert_eq!(
            deadlines(Timing { idle_release: Some(seconds(5)), ..usual() }, Stage::Serving),
            [None, Some(15), None, Some(15)]
        );
        assert_eq!(
            deadlines(Timing { lifetime: Some(seconds(20)), ..usual() }, Stage::Serving),
            [920, 20, 20, 20].map(Some)
        );
        assert_eq!(deadlines(usual(), Stage::Releasing(began)), [None, Some(0), Some(70), Some(0)]);
        assert_eq!(
            deadlines(Timing { drain_wait: seconds(7), ..usual() }, Stage::Draining(began)),
            [7, 7, 7, 0].map(Some)
        );
    }
}
