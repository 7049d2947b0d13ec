//! Sessions, as users see them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account::GitIdentity;
use crate::environment::AgentKind;
use crate::github::Bots;
use crate::usage::{Budget, Usage};
use crate::variables::Variables;
use crate::{Binary, Digest, EnvironmentId, Repository, RoutineId, SessionId, UserId};

keywords!(State, "a session state" {
    Queued = "queued",
    Starting = "starting",
    Running = "running",
    NeedsInput = "needs_input",
    Idle = "idle",
    Suspended = "suspended",
    Failed = "failed",
    Archived = "archived",
});

impl State {
    /// Whether the session will never act again by itself.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Failed | Self::Archived)
    }
}

keywords!(StepName, "a start step" {
    Image = "image",
    Checkout = "checkout",
    Setup = "setup",
    Agent = "agent",
});

keywords!(StepStatus, "a step's status" {
    Done = "done",
    Cached = "cached",
    Skipped = "skipped",
    Failed = "failed",
});

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub name: StepName,
    pub status: StepStatus,
    pub ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    pub prompt: String,
    /// Up to 8 MiB of input for the first turn, in base64: the shell's stdin, or context for
    /// Claude.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Binary>,
    /// Variables for this session alone, over those of its environment.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub variables: Variables,
    /// A name or an id. The caller's default when absent.
    pub environment: Option<String>,
    #[serde(default)]
    pub repositories: Vec<Repository>,
    /// A branch, tag or commit of the first repository.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub agent: Option<AgentKind>,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    /// Claude Code's permission rules, approved in addition to its shell, file and search tools.
    #[serde(default)]
    pub allowed_tools: Vec<String>,
    /// A branch of the first repository to go on with, in place of a new one. Never a default
    /// branch.
    pub branch: Option<String>,
    /// A pull request of the first repository, whose branch to go on with.
    pub from_pr: Option<u64>,
    /// Whether to push the branch after each turn, and open a pull request.
    #[serde(default)]
    pub pr: bool,
    /// It needs `pr`.
    #[serde(default)]
    pub pull_request: PullRequestOptions,
    /// The author of its commits. When absent, the one that the caller has stored. If they have
    /// none, this is stored.
    pub git_identity: Option<GitIdentity>,
    /// A repository from the user's own machine. The agent starts in it.
    pub upload: Option<Upload>,
    /// Where the request comes from, such as `claude_code_cli`, for hooks and metrics. One that
    /// berth does not know is dropped.
    pub client_platform: Option<String>,
    /// Up to 256 characters of the caller's own, which a `spawn-runner` hook is given.
    pub correlation_id: Option<String>,
    #[serde(default)]
    pub budget: Budget,
    /// With this and `from_pr`, the prompt may be empty. The session then begins suspended.
    pub auto_fix: Option<AutoFix>,
}

/// What the user has chosen for a session's pull requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequestOptions {
    pub draft: bool,
    /// The agent writes one when absent.
    pub title: Option<String>,
    /// A branch of the first repository. When absent, the one that the session starts from.
    pub base: Option<String>,
}

impl PullRequestOptions {
    /// These, with the earlier choices that they do not replace.
    pub fn over(self, earlier: Self) -> Self {
        Self {
            draft: self.draft || earlier.draft,
            title: self.title.or(earlier.title),
            base: self.base.or(earlier.base),
        }
    }
}

/// The response header of an export that leaves something out. It is the number of the event that
/// says what.
pub const LEFT_OUT_HEADER: &str = "berth-left-out-event";

/// How a session answers the failed checks and the comments of its pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AutoFix {
    /// The most turns that it starts.
    pub max_attempts: u32,
    /// The most dollars that the model may cost in those turns together. `null` removes the limit.
    pub max_cost_usd: Option<f64>,
    /// The message of each, in place of berth's own. The shell agent needs one.
    pub prompt: Option<String>,
    /// The bots whose comments and reviews count.
    #[serde(skip_serializing_if = "Bots::is_empty")]
    pub bots: Bots,
}

impl Default for AutoFix {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            max_cost_usd: Some(crate::usage::DEFAULT_AUTO_FIX_USD),
            prompt: None,
            bots: Bots::default(),
        }
    }
}

impl AutoFix {
    pub fn describe_limits(&self) -> String {
        let cost = self
            .max_cost_usd
            .map_or(", with no limit on their cost".into(), |usd| format!(" and ${usd} in all"));
        format!("up to {} attempts{cost}", self.max_attempts)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AutoFixStatus {
    pub settings: AutoFix,
    /// Both count from when it was last switched on.
    pub attempts: u32,
    pub cost_usd: f64,
}

/// A git bundle that was sent to `/v1/uploads`. Its first ref is a commit of the uncommitted work,
/// whose parent is `head`. Branches and tags may follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub digest: Digest,
    /// Its folder's name.
    pub name: String,
    pub head: String,
    /// For a shallow clone, the commits whose parents it lacks.
    #[serde(default)]
    pub shallow: Vec<String>,
}

/// The ref of a bundle, whichever way it travels.
pub const BUNDLE_REF: &str = "refs/berth/work";

/// What can be had from a session's files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Export {
    /// A patch of all its work, committed or not.
    Diff,
    /// A git bundle of one checkout: an upload is number 0, and the repositories follow.
    Bundle { checkout: usize },
    /// A tar of Claude Code's transcript.
    Conversation,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Interrupt {
    /// The turn to end, so that a late or repeated request cannot end the next. The session's
    /// `current_turn` when absent.
    pub turn: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// The turn after which to fork. The latest checkpoint when absent.
    pub at_turn: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub session_id: SessionId,
    pub url: String,
    pub state: State,
    pub title: String,
    pub owner_id: UserId,
    /// Their address.
    pub owner: String,
    /// Whether every user may read it.
    pub shared: bool,
    pub environment_id: EnvironmentId,
    pub environment: String,
    pub agent: AgentKind,
    pub repositories: Vec<Repository>,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub branch: String,
    pub upload: Option<Upload>,
    /// The first of `pull_requests`.
    pub pull_request: Option<String>,
    /// The address of the pull request that it opened or continues in each repository that has
    /// one.
    #[serde(default)]
    pub pull_requests: Vec<String>,
    pub auto_fix: bool,
    /// The routine that it is a run of.
    pub routine_id: Option<RoutineId>,
    /// The session that it is a fork of.
    pub forked_from: Option<SessionId>,
    pub budget: Budget,
    pub usage: Usage,
    pub steps: Vec<Step>,
    /// The number of messages sent.
    pub turns: u32,
    /// The oldest turn that has not finished.
    pub current_turn: Option<u32>,
    /// Whether jobs that finished turns have left in the background keep it `running`.
    #[serde(default)]
    pub background_jobs: bool,
    /// While its files are being stored before it ends, the state that it will then have.
    pub becomes: Option<State>,
    /// Why its latest checkpoint was not stored.
    pub checkpoint_error: Option<String>,
    /// What the agent is waiting to be told.
    pub prompts: Vec<Prompt>,
    /// Why a suspended session gave up its sandbox.
    pub suspended_because: Option<String>,
    /// Why the session is still queued.
    pub waiting: Option<String>,
    /// Why the session failed.
    pub error: Option<String>,
    /// The code of `error`.
    pub code: Option<crate::ErrorCode>,
    /// The number of its newest event.
    pub last_event: u64,
    pub created_at: Timestamp,
}

/// A session's pull request, as GitHub has it now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PullRequest {
    pub url: String,
    /// `open`, `closed` or `merged`.
    pub state: String,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    /// GitHub's word for it, such as `success`, `failure` or `in_progress`.
    pub status: String,
    pub url: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub text: String,
    /// Up to 8 MiB of input for the turn, in base64: the shell's stdin, or context for Claude.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Binary>,
}

impl From<&str> for NewMessage {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), stdin: None }
    }
}

/// A message that has been stored.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sent {
    pub session_id: SessionId,
    pub url: String,
    pub state: State,
    /// The turn that will answer it.
    pub turn: u32,
    /// The number of its event.
    pub event: u64,
}

/// The agent asks for permission to use a tool. With the tool `AskUserQuestion`, `input` holds its
/// questions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Prompt {
    pub request_id: String,
    pub tool: String,
    pub input: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub request_id: String,
    pub allow: bool,
    /// What the agent is told with a refusal.
    #[serde(default)]
    pub message: Option<String>,
    /// The reply to each question, by the question's text.
    #[serde(default)]
    pub answers: BTreeMap<String, String>,
}
