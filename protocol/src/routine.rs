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
    /// The message that each run starts with.
    pub prompt: String,
    /// An environment's name or id. If omitted, an existing routine keeps its environment, and a
    /// new one gets the caller's default.
    pub environment: Option<String>,
    /// The default is the environment's agent.
    pub agent: Option<AgentKind>,
    pub repositories: Vec<Repository>,
    /// The branch, tag or commit of the first repository to start from, unless the triggering
    /// event names one.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub model: Option<String>,
    /// The default is a connected provider that suits the agent and the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<crate::model::Provider>,
    /// The permission mode, such as `plan`. Only Claude Code has `auto`.
    pub permission_mode: Option<String>,
    /// Claude Code permission rules to approve, in addition to its shell, file and search tools.
    pub allowed_tools: Vec<String>,
    /// The owner's connectors that each run gets, besides the environment's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<String>,
    /// Whether a run pushes its work and opens a pull request. While that pull request is open,
    /// later runs add to it.
    pub pr: bool,
    pub pull_request: PullRequestOptions,
    /// If present, auto-fix is turned on for the runs' pull requests.
    pub auto_fix: Option<AutoFix>,
    /// Schedules. Each is a cron expression with five fields, or a preset such as `@daily`.
    pub cron: Vec<String>,
    /// The IANA time zone of `cron`, such as `Europe/Paris`.
    pub timezone: String,
    /// Times at which to run once.
    pub at: Vec<Timestamp>,
    /// The events in its repositories that start a run, on any kind of git host.
    pub github: Vec<GitHubTrigger>,
    /// Whether a scheduled run starts while another run is still going.
    pub allow_overlap: bool,
    /// The limits of each run. `max_cost_usd` defaults to 25, and `null` removes that limit.
    #[serde(deserialize_with = "run_budget")]
    pub budget: Budget,
    /// The limits of all runs together. `max_daily_cost_usd` defaults to 100, and `null` removes
    /// that limit.
    #[serde(deserialize_with = "daily_limits")]
    pub limits: Limits,
    /// The limit on runs started by the fire route and by events, counted together.
    pub max_runs_per_hour: u32,
    /// The routine is paused after this many failed runs in a row. 0 means never.
    pub pause_after_failures: u32,
    /// Increases with each change. A write that carries an older version fails with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// Deserializes an object, using `default` if `key` is missing. An explicit `null` is not replaced.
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
            provider: None,
            permission_mode: None,
            allowed_tools: Vec::new(),
            connectors: Vec::new(),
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

/// A stored routine.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Routine {
    pub id: RoutineId,
    pub owner_id: UserId,
    pub environment_id: EnvironmentId,
    #[serde(flatten)]
    pub spec: RoutineSpec,
    pub paused: bool,
    pub paused_reason: Option<String>,
    /// Why the routine cannot run now, such as an archived environment or a spent daily limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The next scheduled times, up to five.
    pub next: Vec<Timestamp>,
    /// Whether the routine has a token for `fire_url`.
    pub has_token: bool,
    /// The URL that starts a run when it gets a POST with the routine's token.
    pub fire_url: String,
    /// How each repository's events arrive, if the routine has a trigger for them.
    pub feeds: Vec<Feed>,
    pub created_at: Timestamp,
}

/// How berth receives one repository's events.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Feed {
    pub repository: Repository,
    /// Whether berth polls for events. It does until a webhook delivers one for this repository.
    pub polled: bool,
    /// Why the last poll failed.
    pub error: Option<String>,
}

/// The token that fires a routine. It is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RoutineToken {
    pub token: Secret,
    pub fire_url: String,
}

/// A request to start a run.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Fire {
    /// Up to 65,536 characters, which the agent gets as data.
    pub text: Option<String>,
}

/// The session that a fired routine started.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Fired {
    RoutineFire { claude_code_session_id: SessionId, claude_code_session_url: String },
}

keywords!(
    /// The status of a routine's run.
    RunStatus, "a run's status" {
    Running = "running",
    Succeeded = "succeeded",
    Failed = "failed",
    Skipped = "skipped",
    /// The run's session was archived or deleted before the run ended.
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

/// One run of a routine. It ends when its session's first turn does.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub run_id: RunId,
    pub routine_id: RoutineId,
    pub trigger: Source,
    /// For a repository's trigger, the event that started the run.
    pub event: Option<String>,
    pub scheduled_for: Option<Timestamp>,
    /// Whether berth was down or behind at the scheduled time. One late run replaces all the runs
    /// that were missed.
    pub late: bool,
    pub status: RunStatus,
    pub fault: Option<Fault>,
    /// Why the run did not succeed.
    pub reason: Option<String>,
    /// The code of `reason`. A run that berth 0.1.0 stored has none.
    pub code: Option<crate::ErrorCode>,
    pub session_id: Option<SessionId>,
    /// The session's page in the console.
    pub url: Option<String>,
    /// The URL of the run's pull request.
    pub pull_request: Option<String>,
    /// The hosts that the proxy denied, up to 100.
    pub refused_hosts: Vec<String>,
    /// The tools whose permission prompts were denied, up to 100.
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
            limits(json!({
                "budget": {"max_time_secs": 1},
                "limits": {"max_sessions": 1},
                "auto_fix": {},
            })),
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
