//! The events in a session's log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::attachment::Attachment;
use crate::session::{AgentSettings, Answer, Export, Prompt, State, Step, StepName};
use crate::trigger::Origin;
use crate::{Binary, Digest, ErrorCode, Failure, Host, Repository, SessionId};

/// Something that happened in a session. New types may be added, so ignore those that you do not
/// know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A user's message. The turn with this number answers it.
    Message {
        turn: u32,
        text: String,
        /// Present if a trigger sent the message, and not a person. Permission prompts in its turn
        /// are then denied.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Origin>,
        /// Input that was piped in with the text, in base64.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stdin: Option<Binary>,
        /// The files that came with the text.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
        /// What the session changes to when this turn starts.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settings: Option<AgentSettings>,
    },
    /// The user replaced the text of a message whose turn had not started.
    MessageEdited { turn: u32, text: String },
    /// The user took back a message whose turn had not started. No turn will have this number.
    MessageWithdrawn { turn: u32 },
    /// The user changed the model or the permission mode, for the turns that start after this.
    SettingsChanged { settings: AgentSettings },
    /// The user asked to interrupt a turn.
    Interrupt {
        /// The turn to end. If absent, whatever the agent or berth is doing between turns is
        /// ended.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        turn: Option<u32>,
    },
    /// The user answered a prompt.
    Answer(Answer),
    /// The user asked to suspend the session once no turn is running or waiting.
    Suspend,
    /// Another user needs the capacity. The session is suspended as soon as no turn is running.
    Yield { reason: String },
    /// The session is being stopped, even during a turn. Its files are stored first.
    Stopping {
        reason: String,
        /// The state that follows: `suspended`, `failed` or `archived`.
        becomes: State,
        /// Present if the session will fail.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ErrorCode>,
    },
    /// The user asked for an export of the session's files. `id` is this event's number.
    Export { id: u64, export: Export },

    /// The session is queued with no message, because its owner wants to get into its sandbox.
    Woken {
        /// Whether the sandbox is the one that a failed setup script left. Nothing done there is
        /// stored, and the session stays `failed`.
        #[serde(default)]
        failed_setup: bool,
    },
    /// No runner can take the session yet.
    Waiting { reason: String },
    /// A runner took the session.
    Claimed {
        runner: String,
        /// The lease's number. It increases with each claim.
        epoch: u64,
    },
    /// The runner was lost before any turn started, so the session is queued for another runner.
    Requeued { reason: String },
    /// This turn will not finish. A turn that had started is never run again, because it may have
    /// had effects.
    TurnLost {
        turn: u32,
        #[serde(default)]
        #[schema(required)]
        reason: String,
        #[serde(default)]
        #[schema(required)]
        code: ErrorCode,
    },
    /// The sandbox has stopped. The next message starts a new one from the last checkpoint.
    Suspended { reason: String },
    /// The session starts with a copy of another session's files and conversation, as they were
    /// after `turn`. Without `turn`, the latest are used.
    Forked {
        from: SessionId,
        turn: Option<u32>,
        /// The number of the last event of `from` that is part of this session's history.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        last_event: Option<u64>,
    },
    /// The session failed.
    Failed(Failure),
    /// The failed session is queued again. Turns that were lost before they started will run, with
    /// the same numbers.
    Retried,
    /// The session was archived.
    Archived,
    /// The archived session was restored.
    Unarchived,
    /// The session has reached a limit on cost or time, and is being suspended.
    LimitReached(Failure),
    /// Auto-fix was turned on or off.
    AutoFix {
        on: bool,
        message: String,
        /// Why auto-fix stopped or must retry, if that was a failure or a limit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ErrorCode>,
    },

    /// A start-up step began.
    StepStarted { name: StepName },
    /// The progress of a start-up step.
    StepProgress { name: StepName, percent: Option<u8>, label: String },
    /// Output from a start-up step.
    StepOutput { name: StepName, text: String },
    /// A start-up step ended.
    StepFinished(Step),
    /// The setup script failed, and what it left is being stored for `berth shell`.
    FailedSetupKept,
    /// The sandbox of a session that was woken has started.
    Ready,
    /// Files in the workspace changed while the owner was working in the sandbox. The agent is told
    /// with its next message.
    FilesChanged {
        /// Up to 20 of them. A folder stands for files that were removed from it.
        paths: Vec<String>,
    },
    /// The agent began to work on a message.
    TurnStarted { turn: u32 },
    /// A chunk of the agent's reply, or of the shell's stdout and stderr.
    Output {
        text: String,
        /// The exact bytes in base64, present if they are not valid UTF-8. `text` then has U+FFFD
        /// in place of the invalid bytes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        bytes: Option<Binary>,
    },
    /// The model's reasoning before a reply or a tool call.
    Thinking { text: String },
    /// The agent changed its own permission mode, as it does when its plan is approved.
    ModeChanged { permission_mode: String },
    /// The agent called a tool.
    ToolUse {
        id: String,
        tool: String,
        input: Value,
        /// For a subagent's call, the `id` of the call that started the subagent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<String>,
    },
    /// The result of the tool call with this `id`.
    ToolResult {
        id: String,
        text: String,
        is_error: bool,
        /// The images that the tool returned, such as a screenshot.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Attachment>,
    },
    /// The agent is waiting for permission, or for an answer to a question.
    Prompt(Prompt),
    /// The agent no longer needs an answer to this prompt.
    PromptWithdrawn { request_id: String },
    /// The session's files are being stored, and that is taking a while.
    Checkpointing,
    /// The session's files were stored. `bytes` is the size that this checkpoint added.
    Checkpointed { bytes: u64, ms: u64 },
    /// The session's files could not be stored. The sandbox keeps running.
    CheckpointFailed(Failure),
    /// A turn ended.
    TurnFinished(TurnOutcome),
    /// A chunk of the output of git and the repository's hooks, while berth commits and pushes.
    GitOutput { text: String },
    /// A repository that the user added has been cloned. It is the last of the session's
    /// `repositories`.
    RepositoryAdded { repository: Repository, directory: String },
    /// The session has a pull request.
    PullRequest {
        url: String,
        /// The index of the pull request's repository in the session's `repositories`.
        #[serde(default)]
        repository: usize,
    },
    /// The export with this `id` ended. Either `digest` or `error` is present.
    Exported {
        id: u64,
        digest: Option<Digest>,
        /// One notice for each group of changes that the export omits, with the reason.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        left_out: Vec<String>,
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ErrorCode>,
    },
    /// The agent started to work without a message, for example because a background task ended.
    BackgroundStarted,
    /// The agent finished the work that `background_started` announced.
    BackgroundFinished,
    /// Whether background jobs from finished turns are still running. The session is not idle while
    /// they run.
    BackgroundJobs { running: bool },
    /// The proxy denied a connection or request.
    EgressDenied {
        host: Host,
        port: u16,
        message: String,
        #[serde(default)]
        #[schema(required)]
        code: ErrorCode,
    },
    /// The session called one of its connectors, or a request to one failed. The proxy reports this,
    /// so the agent cannot leave it out.
    ConnectorCall(crate::connector::ConnectorCall),
    /// A message from berth to the user.
    Notice { message: String },
    /// A record from the agent that berth does not interpret.
    Agent { data: Value },

    /// An event from a newer version.
    #[serde(other)]
    Unknown,
}

/// How many paths [`Event::FilesChanged`] names.
pub const MAX_CHANGED_PATHS: usize = 20;

/// How a turn ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TurnOutcome {
    pub turn: u32,
    /// 0 on success. 125 means that berth failed, and 130 that the turn was interrupted.
    pub exit_code: i32,
    /// The agent's final reply.
    pub reply: Option<String>,
    /// Why the turn failed.
    pub error: Option<String>,
    /// Present if the turn failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// The session's cost so far, if the agent reports it. Only Claude Code does.
    pub total_cost_usd: Option<f64>,
}

impl TurnOutcome {
    /// The exit code of a turn that failed because of berth, and not because of the agent.
    pub const BERTH_FAILED: i32 = 125;

    /// The exit code of a turn that was interrupted.
    pub const INTERRUPTED: i32 = 130;
}

/// An event with its position in the session's log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredEvent {
    /// The event's number. Numbers start at 1 and have no gaps. It is also the SSE event id.
    pub seq: u64,
    pub time: Timestamp,
    /// The session's state after this event.
    pub state: State,
    #[serde(flatten)]
    pub event: Event,
}
