//! What goes into the turn machine, and what comes out.

use berth_protocol::Binary;
use berth_protocol::attachment::Attachment;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::lease::TurnStart;
use berth_protocol::session::{AgentSettings, Answer, Export};
use berth_protocol::trigger::Origin;
use tokio::time::Instant;

use crate::agent::{AgentStatus, Message};
use crate::session::checkpoint::Trigger;
use crate::session::stop::{ShutdownStage, StopReason};
use crate::session::visits::Visits;
use crate::turns::deadlines::Activity;

/// What the driver sees at the moment of an input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Context {
    pub(crate) now: Instant,
    pub(crate) stage: ShutdownStage,
    pub(crate) agent: AgentStatus,
    pub(crate) visits: Visits,
}

/// A message that is waiting for its turn.
#[derive(Debug, PartialEq)]
pub(crate) struct UserMessage {
    pub(crate) turn: u32,
    pub(crate) text: String,
    pub(crate) origin: Option<Origin>,
    pub(crate) stdin: Option<Binary>,
    pub(crate) attachments: Vec<Attachment>,
}

#[derive(Debug)]
pub(crate) enum Input {
    /// Only the [`Context`] may have changed.
    Refresh,
    /// The time that `TurnMachine::next_timer` gave has come.
    Timer,
    /// An event from the user, or from the server on the user's behalf.
    Inbox(Event),
    /// An event from the agent.
    Agent(Event),
    /// A result of [`Task::StoreStart`].
    StartStored(TurnStart),
    /// Its other result: the user withdrew the message first.
    Withdrawn,
    /// A result of [`Task::Prepare`] or [`Task::Deliver`]: the agent must answer this message.
    NeedsAgent(Message),
    /// Their other result: only the turn's checkpoint is left.
    Delivered(TurnOutcome),
    /// The result of [`Task::Checkpoint`].
    Checkpointed(Result<Stored, CheckpointError>),
    /// An [`Effect::StartExport`] has been answered.
    ExportDone,
    /// The runner wants this idle session's slot.
    Evicted,
    /// The machine, or the operator's wrapper in it, ended by itself.
    MachineEnded(StopReason),
}

/// A checkpoint that is stored.
#[derive(Debug)]
pub(crate) struct Stored {
    /// Whether services were running, and so may have written more since. Only
    /// [`Trigger::Release`] looks.
    pub(crate) had_services: bool,
}

#[derive(Debug)]
pub(crate) struct CheckpointError {
    pub(crate) cause: String,
    /// Whether the server would refuse the same files again.
    pub(crate) is_refused: bool,
}

/// What the driver must do, in order.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Add this to the session's log.
    Report(Event),
    /// No other task is running.
    StartTask(Task),
    /// The agent takes these with its next message.
    ConfigureAgent(AgentSettings),
    StartAgent {
        turn: u32,
        message: Message,
    },
    InterruptAgent,
    AnswerAgent(Answer),
    StartExport {
        id: u64,
        export: Export,
    },
    SetActivity(Activity),
    /// Drop the agent, the exports and the streams. Only the running task is still waited for.
    StopAgent,
    /// The last effect.
    Exit(Exit),
}

/// Slow work, whose result comes back as an [`Input`].
#[derive(Debug, PartialEq)]
pub(crate) enum Task {
    /// Ask the server to store `turn_started`, and wait for its answer.
    StoreStart(u32),
    /// Update the checkouts, and make the agent's message.
    Prepare(UserMessage),
    /// Commit and push the agent's work, if the session does that.
    Deliver(TurnOutcome),
    Checkpoint(Trigger),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Exit {
    pub(crate) reason: StopReason,
    /// Whether the driver must stop the services and take a final checkpoint.
    pub(crate) needs_checkpoint: bool,
    /// Whether nothing but services can be writing in the checkouts.
    pub(crate) is_quiet: bool,
}

/// Which running work should give up. The driver reads this after each step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cancellations {
    pub(crate) git: bool,
    pub(crate) checkpoint: bool,
    pub(crate) exports: bool,
}
