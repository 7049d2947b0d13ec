//! The entries of a session's log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::session::{Answer, Export, Prompt, State, Step, StepName};
use crate::trigger::Origin;
use crate::{Binary, Digest, ErrorCode, Failure, Host, SessionId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A user's message, which the turn of this number will answer.
    Message {
        turn: u32,
        text: String,
        /// Present if no person sent it. Its turn's prompts are then denied.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Origin>,
        /// What was piped in beside the text, in base64.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stdin: Option<Binary>,
    },
    Interrupt {
        /// The turn to end. When absent, what the agent or berth is doing between turns.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        turn: Option<u32>,
    },
    Answer(Answer),
    /// The user asks for the sandbox to be given up, once no turn is running or waiting.
    Suspend,
    /// Another user needs the sandbox. It is given up as soon as no turn is running.
    Yield {
        reason: String,
    },
    /// The files are being stored, even in mid-turn. The session is then suspended, failed or
    /// archived.
    Stopping {
        reason: String,
        becomes: State,
        /// Present if the session will fail.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ErrorCode>,
    },
    /// The user asks for something from the session's files. `id` is this event's number.
    Export {
        id: u64,
        export: Export,
    },

    /// No runner can take the session yet.
    Waiting {
        reason: String,
    },
    Claimed {
        runner: String,
        epoch: u64,
    },
    /// The runner went away before any turn began, so another may take the session.
    Requeued {
        reason: String,
    },
    /// This turn will not finish. If it had started, it is never run again, because it may have had
    /// effects.
    TurnLost {
        turn: u32,
        #[serde(default)]
        reason: String,
        #[serde(default)]
        #[schema(required)]
        code: ErrorCode,
    },
    /// The sandbox is gone. A message starts another from the last checkpoint.
    Suspended {
        reason: String,
    },
    /// The session begins with another's files and conversation: as they were after `turn`, or else
    /// the latest.
    Forked {
        from: SessionId,
        turn: Option<u32>,
    },
    Failed(Failure),
    /// The failed session is queued again. The turns that were lost before they started will run,
    /// under the same numbers.
    Retried,
    Archived,
    Unarchived,
    /// The session has reached a limit on cost or time, and is being suspended.
    LimitReached(Failure),
    /// Auto-fix is switched on or off.
    AutoFix {
        on: bool,
        message: String,
    },

    StepStarted {
        name: StepName,
    },
    StepProgress {
        name: StepName,
        percent: Option<u8>,
        label: String,
    },
    StepOutput {
        name: StepName,
        text: String,
    },
    StepFinished(Step),
    TurnStarted {
        turn: u32,
    },
    /// A piece of the reply, or of the shell's stdout and stderr.
    Output {
        text: String,
        /// The exact bytes, in base64, if they are not UTF-8. `text` then has U+FFFD in place of
        /// the invalid ones.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        bytes: Option<Binary>,
    },
    ToolUse {
        id: String,
        tool: String,
        input: Value,
    },
    ToolResult {
        id: String,
        text: String,
        is_error: bool,
    },
    Prompt(Prompt),
    PromptWithdrawn {
        request_id: String,
    },
    /// The filesystem is stored. `bytes` is what that added.
    Checkpointed {
        bytes: u64,
        ms: u64,
    },
    /// It is not, and the sandbox is kept.
    CheckpointFailed(Failure),
    TurnFinished(TurnOutcome),
    /// A piece of what git and the repository's hooks print while berth commits and pushes.
    GitOutput {
        text: String,
    },
    PullRequest {
        url: String,
        /// The position of its repository among the session's.
        #[serde(default)]
        repository: usize,
    },
    /// It has a digest or an error.
    Exported {
        id: u64,
        digest: Option<Digest>,
        /// Each names changes that are not in it, and says why.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        left_out: Vec<String>,
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ErrorCode>,
    },
    /// The agent works with no message to answer, as it does when a background task ends.
    BackgroundStarted,
    BackgroundFinished,
    /// Whether jobs that finished turns have left in the background are running. The session is not
    /// idle while they are.
    BackgroundJobs {
        running: bool,
    },
    EgressDenied {
        host: Host,
        port: u16,
        message: String,
        #[serde(default)]
        #[schema(required)]
        code: ErrorCode,
    },
    Notice {
        message: String,
    },
    /// A record from the agent that berth does not interpret.
    Agent {
        data: Value,
    },

    /// An event from a newer version.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TurnOutcome {
    pub turn: u32,
    pub exit_code: i32,
    /// Claude's final reply.
    pub reply: Option<String>,
    pub error: Option<String>,
    /// Present if the turn failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// What Claude Code says that the session has cost so far.
    pub total_cost_usd: Option<f64>,
}

impl TurnOutcome {
    /// The exit code of a turn that failed because of berth, and not because of the agent.
    pub const BERTH_FAILED: i32 = 125;

    /// The exit code of a turn that was interrupted.
    pub const INTERRUPTED: i32 = 130;
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredEvent {
    /// Counts from 1 with no gaps. It is the SSE event id.
    pub seq: u64,
    pub time: Timestamp,
    /// The session's state after this event.
    pub state: State,
    #[serde(flatten)]
    pub event: Event,
}
