//! Routines: saved tasks, and their runs.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::environment::{AgentKind, EnvironmentSpec};
use crate::session::{AutoFix, PullRequestOptions};
use crate::trigger::{GitHubTrigger, Source};
use crate::usage::{Budget, DEFAULT_DAILY_USD, DEFAULT_RUN_USD, Limits};
use crate::{EnvironmentId, Repository, RoutineId, RunId, Secret, SessionId, UserId};

/// A routine's configuration. Only `name` and `prompt` are required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoutineSpec {
    pub name: String,
    pub prompt: String,
    /// A name or an id. When absent, a routine stays where it is, and a new one gets the caller's
    /// default.
    pub environment: Option<String>,
    pub agent: Option<AgentKind>,
    pub repositories: Vec<Repository>,
    /// Where a run starts in the first repository, unless its event says.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    pub allowed_tools: Vec<String>,
    /// Whether a run pushes its work and opens a pull request. While that is open, later runs add
    /// to it.
    pub pr: bool,
    pub pull_request: PullRequestOptions,
    pub auto_fix: Option<AutoFix>,
    /// Each has five fields, or is a preset such as `@daily`.
    pub cron: Vec<String>,
    /// The IANA name of the zone that `cron` is in.
    pub timezone: String,
    /// One-off times.
    pub at: Vec<Timestamp>,
    pub github: Vec<GitHubTrigger>,
    /// Whether a scheduled run starts while another run is going.
    pub allow_overlap: bool,
    /// Of each run. `max_cost_usd` is 25 when absent, and `null` removes the limit.
    #[serde(deserialize_with = "run_budget")]
    pub budget: Budget,
    /// Of all its runs. `max_daily_cost_usd` is 100 when absent, and `null` removes the limit.
    #[serde(deserialize_with = "daily_limits")]
    pub limits: Limits,
    /// For the fire route and GitHub together.
    pub max_runs_per_hour: u32,
    /// After this many failed runs in a row it is paused. With 0, never.
    pub pause_after_failures: u32,
    /// It goes up with each change. A write that carries an older one is refused with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// Reads an object in which `key` has `default` unless it is given, as `null` too.
fn with_default<'de, D: Deserializer<'de>, T: serde::de::DeserializeOwned>(
    deserializer: D,
    key: &str,
    default: f64,
) -> Result<T, D::Error> {
    let mut fields = serde_json::Map::deserialize(deserializer)?;
    fields.entry(key).or_insert(default.into());
    serde_json::from_value(fields.into()).map_err(serde::de::Error::custom)
}

fn run_budget<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Budget, D::Error> {
    with_default(deserializer, "max_cost_usd", DEFAULT_RUN_USD)
}

fn daily_limits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Limits, D::Error> {
    with_default(deserializer, "max_daily_cost_usd", DEFAULT_DAILY_USD)
}

impl Default for RoutineSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            prompt: String::new(),
            environment: None,
            agent: None,
            repositories: Vec::new(),
            git_ref: None,
            model: None,
            permission_mode: None,
            allowed_tools: Vec::new(),
            pr: false,
            pull_request: PullRequestOptions::default(),
            auto_fix: None,
            cron: Vec::new(),
            timezone: "UTC".into(),
            at: Vec::new(),
            github: Vec::new(),
            allow_overlap: false,
            budget: Budget { max_cost_usd: Some(DEFAULT_RUN_USD), max_time_secs: None },
            limits: Limits { max_daily_cost_usd: Some(DEFAULT_DAILY_USD), max_sessions: None },
            max_runs_per_hour: 60,
            pause_after_failures: 5,
            version: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Routine {
    pub id: RoutineId,
    pub owner_id: UserId,
    pub environment_id: EnvironmentId,
    #[serde(flatten)]
    pub spec: RoutineSpec,
    pub paused: bool,
    pub paused_reason: Option<String>,
    /// What keeps it from running now, such as an archived environment or a spent daily limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Up to five coming times.
    pub next: Vec<Timestamp>,
    pub has_token: bool,
    pub fire_url: String,
    /// How the events of each of its repositories arrive, if it has a GitHub trigger.
    pub feeds: Vec<Feed>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Feed {
    pub repository: Repository,
    /// Until a webhook has delivered for the repository, berth polls.
    pub polled: bool,
    /// Why the last poll failed.
    pub error: Option<String>,
}

/// The token is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RoutineToken {
    pub token: Secret,
    pub fire_url: String,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Fire {
    /// Up to 65,536 characters, which the agent gets as data.
    pub text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Fired {
    RoutineFire { claude_code_session_id: SessionId, claude_code_session_url: String },
}

keywords!(RunStatus, "a run's status" {
    Running = "running",
    Succeeded = "succeeded",
    Failed = "failed",
    Skipped = "skipped",
    /// Its session was archived or deleted first.
    Cancelled = "cancelled",
});

keywords!(
    /// What made a run fail.
    Fault, "a fault" {
    Berth = "berth",
    /// The routine's configuration, the checkout, or the environment's scripts.
    Setup = "setup",
    Agent = "agent",
    /// A limit on cost or time.
    Limit = "limit",
});

/// One firing. It ends with its session's first turn.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub run_id: RunId,
    pub routine_id: RoutineId,
    pub trigger: Source,
    /// For GitHub, which event it was.
    pub event: Option<String>,
    pub scheduled_for: Option<Timestamp>,
    /// Whether berth was down or behind at that time. The one run stands for all the times that
    /// were missed.
    pub late: bool,
    pub status: RunStatus,
    pub fault: Option<Fault>,
    pub reason: Option<String>,
    pub session_id: Option<SessionId>,
    pub url: Option<String>,
    pub pull_request: Option<String>,
    /// Up to 100 of each.
    pub refused_hosts: Vec<String>,
    pub denied_tools: Vec<String>,
    pub cost_usd: f64,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

/// The content of `berth.yaml`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Declarations {
    pub environments: Vec<EnvironmentSpec>,
    pub routines: Vec<RoutineSpec>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spending_is_limited_unless_the_limit_is_removed_by_name() {
        let limits = |given| {
            let spec: RoutineSpec = serde_json::from_value(given).unwrap();
            [
                spec.budget.max_cost_usd,
                spec.limits.max_daily_cost_usd,
                spec.auto_fix.unwrap().max_cost_usd,
            ]
        };
        let usual = [Some(25.0), Some(100.0), Some(25.0)];
        assert_eq!(limits(json!({"auto_fix": {}})), usual);
        assert_eq!(
            limits(
                json!({"budget": {"max_time_secs": 1}, "limits": {"max_sessions": 1}, "auto_fix": {}})
            ),
            usual
        );
        let none = json!({"max_cost_usd": null});
        assert_eq!(
            limits(
                json!({"budget": none, "limits": {"max_daily_cost_usd": null}, "auto_fix": none})
            ),
            [None; 3]
        );
    }
}
