//! The flags that set limits. A flag that is not given leaves its limit alone, and `none` removes
//! it.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::usage::{Budget, Limits};

use crate::input;
use crate::output::{duration, join};

/// The value of a limit's flag. `None` is the word `none`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Limit<T>(pub(super) Option<T>);

fn parse_limit<T>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Limit<T>, String> {
    (!text.trim().eq_ignore_ascii_case("none")).then(|| parse(text.trim())).transpose().map(Limit)
}

/// Refuses infinity, which JSON would send as null, meaning no limit.
pub(super) fn parse_dollars(text: &str) -> Result<Limit<f64>, String> {
    let parse =
        |text: &str| text.trim_start_matches('$').parse().ok().filter(|usd: &f64| usd.is_finite());
    parse_limit(text, |text| {
        parse(text).ok_or("give a number of dollars such as 2.50, or none".into())
    })
}

fn parse_time(text: &str) -> Result<Limit<u64>, String> {
    parse_limit(text, input::parse_seconds)
}

fn parse_count(text: &str) -> Result<Limit<u32>, String> {
    parse_limit(text, |text| text.parse().map_err(|_| "give a number, or none".into()))
}

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct BudgetFlags {
    /// Stop a session when its model cost reaches this many US dollars [default: none, but 25
    /// for a routine]
    #[arg(long, value_name = "N|none", value_parser = parse_dollars)]
    max_budget_usd: Option<Limit<f64>>,
    /// Stop a session when the total time of its turns reaches this
    #[arg(long, value_name = "DURATION|none", value_parser = parse_time)]
    max_time: Option<Limit<u64>>,
}

impl BudgetFlags {
    pub(super) fn apply_to(&self, old: Budget) -> Budget {
        Budget {
            max_cost_usd: self.max_budget_usd.map_or(old.max_cost_usd, |limit| limit.0),
            max_time_secs: self.max_time.map_or(old.max_time_secs, |limit| limit.0),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct LimitFlags {
    /// The maximum model cost of all sessions in one UTC day, in US dollars [default for a
    /// routine: 100]
    #[arg(long, value_name = "N|none", value_parser = parse_dollars)]
    max_daily_usd: Option<Limit<f64>>,
    /// The maximum number of sessions that are queued or working at once
    #[arg(long, value_name = "N|none", value_parser = parse_count)]
    max_sessions: Option<Limit<u32>>,
}

impl LimitFlags {
    pub(super) fn apply_to(&self, old: Limits) -> Limits {
        Limits {
            max_daily_cost_usd: self.max_daily_usd.map_or(old.max_daily_cost_usd, |limit| limit.0),
            max_sessions: self.max_sessions.map_or(old.max_sessions, |limit| limit.0),
        }
    }
}

pub(super) fn describe_budget(budget: Budget) -> String {
    let time = budget.max_time_secs.map(|seconds| duration(seconds * 1000));
    join(budget.max_cost_usd.map(|usd| format!("${usd}")).into_iter().chain(time), ", ")
}

pub(super) fn describe_limits(limits: Limits) -> String {
    let sessions = limits
        .max_sessions
        .map(|max| format!("{max} session{} at once", if max == 1 { "" } else { "s" }));
    join(
        limits.max_daily_cost_usd.map(|usd| format!("${usd} a day")).into_iter().chain(sessions),
        ", ",
    )
}

/// What a routine may spend, and how to change that.
pub(super) fn describe_spending(routine: &RoutineSpec) -> String {
    let limit = |usd: Option<f64>| usd.map_or("any amount".into(), |usd| format!("up to ${usd}"));
    format!(
        "The routine may spend {} in a run, and {} a day. To change that, set --max-budget-usd or \
         --max-daily-usd to a number or to none.",
        limit(routine.budget.max_cost_usd),
        limit(routine.limits.max_daily_cost_usd)
    )
}
