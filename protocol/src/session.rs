//! Sessions, as users see them.

mod pull_request;
mod repository;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::pull_request::{AutoFix, AutoFixStatus, Check, PullRequest, PullRequestOptions};
pub use self::repository::NewRepository;
use crate::account::GitIdentity;
use crate::attachment::Attachment;
use crate::environment::AgentKind;
use crate::usage::{Budget, Usage};
use crate::variables::Variables;
use crate::{Binary, Digest, EnvironmentId, Repository, RoutineId, SessionId, UserId};

keywords!(
    /// The state of a session.
    State, "a session state" {
    /// Waiting for a runner.
    Queued = "queued",
    /// A runner is preparing the sandbox.
    Starting = "starting",
    Running = "running",
    /// The agent is waiting for an answer to a prompt.
    NeedsInput = "needs_input",
    /// The sandbox is up, and waiting for a message.
    Idle = "idle",
    /// The files are stored and the sandbox has stopped. A message resumes the session.
    Suspended = "suspended",
    Failed = "failed",
    Archived = "archived",
});

impl State {
    /// Whether the session does nothing more unless a user retries or unarchives it.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Failed | Self::Archived)
    }
}

keywords!(
    /// A step in starting a session.
    StepName, "a start-up step" {
    Image = "image",
    Checkout = "checkout",
    Setup = "setup",
    Agent = "agent",
});

keywords!(
    /// How a start-up step ended.
    StepStatus, "a step's status" {
    Done = "done",
    Cached = "cached",
    Skipped = "skipped",
    Failed = "failed",
});

/// A finished start-up step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub name: StepName,
    pub status: StepStatus,
    /// How long the step took, in milliseconds.
    pub ms: u64,
}

/// A request to create a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// The first message.
    pub prompt: String,
    /// Up to 8 MiB of input for the first turn, in base64: the shell's stdin, or context for
    /// Claude.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Binary>,
    /// Up to 20 files for the agent, each uploaded with `PUT /v1/attachments/{digest}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Variables for this session only. They override those of the environment.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub variables: Variables,
    /// An environment's name or id. If omitted, the caller's default is used.
    pub environment: Option<String>,
    /// The repositories to check out. The agent starts in the first.
    #[serde(default)]
    pub repositories: Vec<Repository>,
    /// The branch, tag or commit of the first repository to start from.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// The default is the environment's agent.
    pub agent: Option<AgentKind>,
    /// The default is a connected provider that suits the agent and the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<crate::model::Provider>,
    pub model: Option<String>,
    /// The permission mode, such as `plan`. Only Claude Code has `auto`.
    pub permission_mode: Option<String>,
    /// Claude Code permission rules to approve, in addition to its shell, file and search tools.
    #[serde(default)]
    pub allowed_tools: Vec<String>,
    /// The caller's connectors that the session gets, besides the environment's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<String>,
    /// An existing branch of the first repository to continue, instead of creating one. It cannot
    /// be the default branch.
    pub branch: Option<String>,
    /// The number of a pull request in the first repository. The session continues its branch.
    pub from_pr: Option<u64>,
    /// Whether to push the branch after each turn, and open a pull request.
    #[serde(default)]
    pub pr: bool,
    /// Options for the pull request. They require `pr`.
    #[serde(default)]
    pub pull_request: PullRequestOptions,
    /// The author of the session's commits. The default is the caller's stored identity. If the
    /// caller has none, this value is stored as theirs.
    pub git_identity: Option<GitIdentity>,
    /// A repository that was uploaded from the user's machine. The agent starts in it.
    pub upload: Option<Upload>,
    /// Where the request comes from, such as `claude_code_cli`, for hooks and metrics. An unknown
    /// value is ignored.
    pub client_platform: Option<String>,
    /// Any text of up to 256 characters. It is passed to the `spawn-runner` hook.
    pub correlation_id: Option<String>,
    #[serde(default)]
    pub budget: Budget,
    /// Turns auto-fix on. With `from_pr` too, the prompt may be empty, and the session then starts
    /// suspended.
    pub auto_fix: Option<AutoFix>,
}

/// The response header of an export that omits something. Its value is the number of the event that
/// lists the omissions.
pub const LEFT_OUT_HEADER: &str = "berth-left-out-event";

/// A git bundle that was sent to `/v1/uploads`. Its first ref is a commit with the uncommitted
/// work, whose parent is `head`. Branches and tags may follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub digest: Digest,
    /// The name of the checkout's directory.
    pub name: String,
    /// The commit that was checked out.
    pub head: String,
    /// For a shallow clone, the commits whose parents are missing.
    #[serde(default)]
    pub shallow: Vec<String>,
}

/// The ref that has the work in a bundle, for both uploads and exports.
pub const BUNDLE_REF: &str = "refs/berth/work";

/// What to export from a session's files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Export {
    /// A patch of all the session's work, committed or not.
    Diff,
    /// The same work, file by file. The request is dropped if the sandbox stops first.
    Changes,
    /// A git bundle of one checkout. Checkouts are numbered from 0: first the upload, if there is
    /// one, and then the repositories.
    Bundle { checkout: usize },
    /// A tar archive of the agent's own record of the conversation.
    Conversation,
}

/// A request to interrupt a turn.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Interrupt {
    /// The turn to end. Set it so that a late or repeated request cannot end the next turn. The
    /// default is the session's `current_turn`.
    pub turn: Option<u32>,
}

/// A request to fork a session.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// The turn after which to fork. The default is the latest checkpoint.
    pub at_turn: Option<u32>,
}

/// A session: a conversation with an agent, and the sandbox that it works in.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub session_id: SessionId,
    /// The session's page in the console.
    pub url: String,
    pub state: State,
    pub title: String,
    pub owner_id: UserId,
    /// The owner's email address.
    pub owner: String,
    /// Whether every user may read the session.
    pub shared: bool,
    pub environment_id: EnvironmentId,
    /// The environment's name.
    pub environment: String,
    pub agent: AgentKind,
    /// Whose model API the session uses.
    #[serde(default)]
    pub provider: Option<crate::model::Provider>,
    /// The model of the next turn, if one was chosen.
    #[serde(default)]
    #[schema(required)]
    pub model: Option<String>,
    /// The permission mode of the next turn. The shell agent has none.
    #[serde(default)]
    #[schema(required)]
    pub permission_mode: Option<String>,
    pub repositories: Vec<Repository>,
    /// The branch, tag or commit that the session started from, if one was chosen.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// The names of the connectors that the session may use.
    #[serde(default)]
    #[schema(required)]
    pub connectors: Vec<String>,
    /// The branch that the session works on.
    pub branch: String,
    pub upload: Option<Upload>,
    /// The first of `pull_requests`.
    pub pull_request: Option<String>,
    /// The URLs of the pull requests that the session opened or continues, at most one for each
    /// repository.
    #[serde(default)]
    #[schema(required)]
    pub pull_requests: Vec<String>,
    /// Whether auto-fix is on.
    pub auto_fix: bool,
    /// The routine that started the session.
    pub routine_id: Option<RoutineId>,
    /// The session that this one was forked from.
    pub forked_from: Option<SessionId>,
    pub budget: Budget,
    pub usage: Usage,
    /// The start-up steps that have finished.
    pub steps: Vec<Step>,
    /// The number of messages sent.
    pub turns: u32,
    /// The oldest turn that has not finished.
    pub current_turn: Option<u32>,
    /// The turns whose messages are waiting to start.
    #[serde(default)]
    #[schema(required)]
    pub queued_turns: Vec<u32>,
    /// Whether the session is still `running` because of background jobs from finished turns.
    #[serde(default)]
    #[schema(required)]
    pub background_jobs: bool,
    /// The session's next state, while its files are being stored before it stops.
    pub becomes: Option<State>,
    /// Why the latest checkpoint could not be stored.
    pub checkpoint_error: Option<String>,
    /// The prompts that are waiting for an answer.
    pub prompts: Vec<Prompt>,
    /// Why the session was suspended.
    pub suspended_because: Option<String>,
    /// Why the session is still queued.
    pub waiting: Option<String>,
    /// Why the session failed.
    pub error: Option<String>,
    /// The code of `error`.
    pub code: Option<crate::ErrorCode>,
    /// Whether the session has run a turn or is a fork. Only then can it be forked or unarchived.
    #[serde(default)]
    #[schema(required)]
    pub has_begun: bool,
    /// In the results of a search, where its words were found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<crate::session_list::SearchMatch>,
    /// Whether the session has failed with messages that a retry would run.
    #[serde(default)]
    #[schema(required)]
    pub can_retry: bool,
    /// The number of the newest event.
    pub last_event: u64,
    pub created_at: Timestamp,
}

/// A message to send to a session.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub text: String,
    /// Up to 8 MiB of input for the turn, in base64: the shell's stdin, or context for a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Binary>,
    /// Up to 20 files for the agent, each uploaded with `PUT /v1/attachments/{digest}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The model for this turn and those after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The permission mode for this turn and those after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<String>,
}

impl From<&str> for NewMessage {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

/// A change to a message whose turn has not started.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageEdit {
    /// The text that replaces the message's own.
    pub text: String,
}

/// The settings of an agent that can change between turns. An omitted one stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    /// A model's name or alias. For Claude Code, `default` is the model that it chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The permission mode, such as `plan`. Only Claude Code has `auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<String>,
}

impl AgentSettings {
    /// Whether it names no setting.
    pub fn is_empty(&self) -> bool {
        self.model.is_none() && self.permission_mode.is_none()
    }
}

/// The receipt for a stored message.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sent {
    pub session_id: SessionId,
    /// The session's page in the console.
    pub url: String,
    pub state: State,
    /// The turn that will answer the message.
    pub turn: u32,
    /// The number of the message's event.
    pub event: u64,
}

/// The agent's request for permission to use a tool. For the tool `AskUserQuestion`, `input` has
/// the questions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Prompt {
    pub request_id: String,
    pub tool: String,
    pub input: serde_json::Value,
}

/// The user's answer to a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    /// The prompt's `request_id`.
    pub request_id: String,
    /// Whether the agent may use the tool.
    pub allow: bool,
    /// A message for the agent, if `allow` is false.
    #[serde(default)]
    pub message: Option<String>,
    /// The answer to each question, keyed by the question's text.
    #[serde(default)]
    pub answers: BTreeMap<String, String>,
}
