//! The flags that set limits. Each keeps its limit if it is not given, and removes it with `none`.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::usage::{Budget, Limits};

use crate::input;
use crate::output::{duration, list};

/// A limit, or that there is to be none.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Limit<T>(pub(super) Option<T>);

fn limit<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Limit<T>, String> {
    (!text.trim().eq_ignore_ascii_case("none")).then(|| parse(text.trim())).transpose().map(Limit)
}

/// JSON would carry an infinity as no limit at all.
pub(super) fn dollars(text: &str) -> Result<Limit<f64>, String> {
    let parse =
        |text: &str| text.trim_start_matches('$').parse().ok().filter(|usd: &f64| usd.is_finite());
    limit(text, |text| parse(text).ok_or("give a number of dollars such as 2.50, or none".into()))
}

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct BudgetFlags {
    /// Stop a session once the model has cost this many dollars in it [default for a routine: 25]
    #[arg(long, value_name = "N|none", value_parser = dollars)]
    max_budget_usd: Option<Limit<f64>>,
    /// Stop a session once its turns have taken this long together
    #[arg(long, value_name = "DURATION|none", value_parser = |text: &str| limit(text, input::seconds))]
    max_time: Option<Limit<u64>>,
}

impl BudgetFlags {
    pub(super) fn over(&self, old: Budget) -> Budget {
        Budget {
            max_cost_usd: self.max_budget_usd.map_or(old.max_cost_usd, |limit| limit.0),
            max_time_secs: self.max_time.map_or(old.max_time_secs, |limit| limit.0),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct LimitFlags {
    /// The most dollars that the model may cost in one UTC day, over all sessions [default for a
    /// routine: 100]
    #[arg(long, value_name = "N|none", value_parser = dollars)]
    max_daily_usd: Option<Limit<f64>>,
    /// The most sessions that may be queued or at work at once
    #[arg(long, value_name = "N|none", value_parser = |text: &str| limit(text, |text| text.parse::<u32>().map_err(|_| "give a number, or none".into())))]
    max_sessions: Option<Limit<u32>>,
}

impl LimitFlags {
    pub(super) fn over(&self, old: Limits) -> Limits {
        Limits {
            max_daily_cost_usd: self.max_daily_usd.map_or(old.max_daily_cost_usd, |limit| limit.0),
            max_sessions: self.max_sessions.map_or(old.max_sessions, |limit| limit.0),
        }
    }
}

pub(super) fn describe_budget(budget: Budget) -> String {
    let time = budget.max_time_secs.map(|seconds| duration(seconds * 1000));
    list(budget.max_cost_usd.map(|usd| format!("${usd}")).into_iter().chain(time), ", ")
}

pub(super) fn describe_limits(limits: Limits) -> String {
    let sessions = limits
        .max_sessions
        .map(|most| format!("{most} session{} at once", if most == 1 { "" } else { "s" }));
    list(
        limits.max_daily_cost_usd.map(|usd| format!("${usd} a day")).into_iter().chain(sessions),
        ", ",
    )
}

/// What a routine may spend, and how to change that.
pub(super) fn describe_spending(routine: &RoutineSpec) -> String {
    let limit = |usd: Option<f64>| usd.map_or("any amount".into(), |usd| format!("up to ${usd}"));
    format!(
        "It may spend {} in a run, and {} a day. To change that, set --max-budget-usd or --max-daily-usd to a number or none.",
        limit(routine.budget.max_cost_usd),
        limit(routine.limits.max_daily_cost_usd)
    )
}
