//! The entries of a session's log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Host;
use crate::session::{Answer, Prompt, State, Step, StepName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A user's message, which the turn of this number will answer.
    Message {
        turn: u32,
        text: String,
    },
    Interrupt,
    Answer(Answer),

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
    /// The runner went away during this turn. It is never replayed, because it may have had effects.
    TurnLost {
        turn: u32,
    },
    Failed {
        message: String,
    },
    Archived,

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
    TurnFinished(TurnOutcome),
    /// The agent works with no message to answer, as it does when a background task ends.
    BackgroundStarted,
    BackgroundFinished,
    EgressDenied {
        host: Host,
        port: u16,
        message: String,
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
    /// What Claude Code says that the session has cost so far.
    pub total_cost_usd: Option<f64>,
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
