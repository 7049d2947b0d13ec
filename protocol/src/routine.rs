//! Routines: saved tasks, and their runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::{AgentKind, EnvironmentSpec};
use crate::session::{AutoFix, PullRequestOptions};
use crate::trigger::{GitHubTrigger, Source};
use crate::usage::{Budget, Limits};
use crate::{EnvironmentId, Repository, RoutineId, RunId, Secret, SessionId, UserId};

/// A routine's configuration. Only `name` and `prompt` are required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoutineSpec {
    pub name: String,
    pub prompt: String,
    /// A name or an id. When absent, the one that is the caller's default now.
    pub environment: Option<String>,
    pub agent: Option<AgentKind>,
    pub repositories: Vec<Repository>,
    /// Where a run starts in the first repository, unless its event says.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    pub allowed_tools: Vec<String>,
    /// Whether a run pushes its work and opens a pull request. While that is open, later runs add to it.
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
    /// Of each run.
    pub budget: Budget,
    pub limits: Limits,
    /// For the fire route and GitHub together.
    pub max_runs_per_hour: u32,
    /// After this many failed runs in a row it is paused. With 0, never.
    pub pause_after_failures: u32,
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
            budget: Budget::default(),
            limits: Limits::default(),
            max_runs_per_hour: 60,
            pause_after_failures: 5,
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
    /// Whether berth was down or behind at that time. The one run stands for all the times that were missed.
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
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Declarations {
    pub environments: Vec<EnvironmentSpec>,
    pub routines: Vec<RoutineSpec>,
}
