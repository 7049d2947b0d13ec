//! What is left of one session's budget of cost and time.

use berth_protocol::egress::Allowance;
use berth_protocol::session::State;
use berth_protocol::usage::Usage;
use jiff::{SignedDuration, Timestamp};

use crate::infra::db::sql_int;
use crate::sessions::{SessionRecord, has_lease};

impl SessionRecord {
    /// What the session may still spend. `None` if it has no limit on cost.
    pub(super) fn remaining_budget(&self) -> Option<Allowance> {
        self.plan.budget.max_cost_usd.map(|limit| Allowance {
            usd: limit - self.usage.cost_usd,
            refusal: format!(
                "the session has spent its budget of ${limit}. To raise it: berth session limit {}",
                self.id
            ),
        })
    }

    /// How long the session may still run, counted from the start of its current state.
    pub(super) fn time_left(&self) -> Option<SignedDuration> {
        self.plan
            .budget
            .max_time_secs
            .map(|seconds| SignedDuration::from_secs(sql_int(seconds)) - self.worked)
    }

    pub(super) fn time_limit_message(&self) -> String {
        let limit =
            SignedDuration::from_secs(sql_int(self.plan.budget.max_time_secs.unwrap_or_default()));
        format!(
            "the session has run for its limit of {limit:#}. To raise it: berth session limit {}",
            self.id
        )
    }

    /// When to stop the session. If it was already asked to stop, when to end it by force.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        match self.progress.state {
            _ if self.progress.limit.is_some() || self.progress.stopping.is_some() => self.stop_at,
            State::Running => self.time_left().map(|left| self.state_since + left),
            _ => None,
        }
    }

    /// The session's usage, including the time spent in its current state.
    pub(crate) fn usage_at(&self, now: Timestamp) -> Usage {
        let mut usage = self.usage;
        usage += sandbox_usage(self.progress.state, now.duration_since(self.state_since));
        usage
    }
}

/// The sandbox time that a session uses by spending `time` in `state`.
pub(super) fn sandbox_usage(state: State, time: SignedDuration) -> Usage {
    Usage {
        sandbox_seconds: if has_lease(state) { time.as_secs_f64().max(0.0) } else { 0.0 },
        ..Usage::default()
    }
}
