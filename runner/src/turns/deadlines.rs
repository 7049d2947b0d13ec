//! How long a session may stay on its runner.

use std::time::Duration;

use tokio::time::Instant;

use crate::Timing;
use crate::config::BACKGROUND_GRACE;
use crate::session::stop::{ShutdownStage, StopReason};

/// What a session is doing. Each timeout applies to only some of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activity {
    /// A turn, a checkpoint or an export is running.
    Busy,
    /// The agent is waiting for the user to answer a prompt.
    Asking,
    /// The agent is working between turns.
    InBackground,
    Idle,
}

/// The timeouts of one session.
#[derive(Clone)]
pub(crate) struct Deadlines {
    pub(crate) timing: Timing,
    /// When its agent became ready on this runner.
    pub(crate) started_at: Instant,
    /// The environment's.
    pub(crate) idle_timeout: Duration,
}

impl Deadlines {
    /// If not, a waiting message goes to another runner. Only a drain holds back the first message,
    /// for which the session was claimed.
    pub(crate) fn may_start_turn(
        &self,
        stage: ShutdownStage,
        is_first: bool,
        now: Instant,
    ) -> bool {
        match stage {
            ShutdownStage::Serving => {
                is_first || self.timing.lifetime.is_none_or(|limit| now < self.started_at + limit)
            }
            ShutdownStage::Releasing(_) => is_first,
            ShutdownStage::Draining(_) => false,
        }
    }

    /// When the session must stop and why, if the activity that began at `since` continues.
    pub(crate) fn next(
        &self,
        stage: ShutdownStage,
        activity: Activity,
        since: Instant,
    ) -> Option<(Instant, StopReason)> {
        let idle = self.idle_limit(activity).map(|limit| (since + limit, StopReason::Idle));
        [self.shutdown(stage, activity, since), self.lifetime(activity), idle]
            .into_iter()
            .flatten()
            .min_by_key(|(at, _)| *at)
    }

    fn idle_limit(&self, activity: Activity) -> Option<Duration> {
        let runner_limit = self.timing.idle_release;
        match activity {
            Activity::Idle => Some(runner_limit.unwrap_or(Duration::MAX).min(self.idle_timeout)),
            Activity::Asking => runner_limit,
            Activity::Busy | Activity::InBackground => None,
        }
    }

    fn lifetime(&self, activity: Activity) -> Option<(Instant, StopReason)> {
        let grace =
            if activity == Activity::Busy { self.timing.lifetime_grace } else { Duration::ZERO };
        Some((self.started_at + self.timing.lifetime? + grace, StopReason::LifetimeReached))
    }

    fn shutdown(
        &self,
        stage: ShutdownStage,
        activity: Activity,
        since: Instant,
    ) -> Option<(Instant, StopReason)> {
        use ShutdownStage::{Draining, Releasing, Serving};
        match (stage, activity) {
            (Serving, _) | (Releasing(_), Activity::Busy) => None,
            (Releasing(at), Activity::InBackground) => {
                Some((at.max(since) + BACKGROUND_GRACE, StopReason::Retired))
            }
            (Releasing(at), _) => Some((at, StopReason::Retired)),
            (Draining(at), Activity::Idle) => Some((at, StopReason::Drained)),
            (Draining(at), _) => Some((at + self.timing.drain_wait, StopReason::Drained)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_waits_for_what_it_should() {
        use ShutdownStage::{Draining, Releasing, Serving};
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let deadlines = |timing, stage| {
            let deadlines = Deadlines { timing, started_at: start, idle_timeout: seconds(1800) };
            [Activity::Busy, Activity::Asking, Activity::InBackground, Activity::Idle].map(
                |activity| {
                    let next = deadlines.next(stage, activity, start + seconds(10));
                    next.map(|(at, _)| (at - start).as_secs())
                },
            )
        };
        let default = Timing::default;
        assert_eq!(deadlines(default(), Serving), [None, None, None, Some(1810)]);
        assert_eq!(
            deadlines(Timing { idle_release: Some(seconds(5)), ..default() }, Serving),
            [None, Some(15), None, Some(15)]
        );
        assert_eq!(
            deadlines(Timing { lifetime: Some(seconds(20)), ..default() }, Serving),
            [920, 20, 20, 20].map(Some)
        );
        assert_eq!(deadlines(default(), Releasing(start)), [None, Some(0), Some(70), Some(0)]);
        assert_eq!(
            deadlines(Timing { drain_wait: seconds(7), ..default() }, Draining(start)),
            [7, 7, 7, 0].map(Some)
        );
    }
}
