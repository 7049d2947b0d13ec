//! Agents: the programs that answer a session's messages.

mod acp;
mod claude;
mod context;
mod folders;
mod json_lines;
mod shell;
mod untrusted;

pub(crate) use acp::Acp;
use berth_protocol::event::Event;
use berth_protocol::session::{AgentSettings, Answer};
use berth_protocol::{Binary, Secret};
use bytes::Bytes;
pub(crate) use claude::Claude;
pub use claude::find_claude;
pub(crate) use folders::{config_folder, conversation_files, home};
pub(crate) use shell::Shell;
use tokio::sync::oneshot;

/// What an agent is asked to do.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Message {
    pub(crate) text: String,
    /// Untrusted data that came with a trigger.
    pub(crate) data: Option<String>,
    /// What the user piped in beside the text.
    pub(crate) stdin: Option<Binary>,
    pub(crate) attached: Option<AttachedFiles>,
    /// What has happened in the checkouts since the last message. The user has been told too.
    pub(crate) notices: Vec<String>,
}

/// A message's attachments, once they are in the machine.
#[derive(Debug, PartialEq)]
pub(crate) struct AttachedFiles {
    pub(crate) folder: String,
    pub(crate) files: Vec<AttachedFile>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct AttachedFile {
    pub(crate) path: String,
    pub(crate) bytes: u64,
    /// The content, if it is an image to show to the model.
    pub(crate) image: Option<Bytes>,
}

/// What an agent is doing, apart from its turn.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct AgentStatus {
    /// It has jobs, or is working with no message to answer.
    pub(crate) is_working: bool,
    /// Jobs that it started are running in the background.
    pub(crate) has_jobs: bool,
    /// It is waiting for the user to answer a prompt.
    pub(crate) is_asking: bool,
    /// A background task has ended, and the agent has not yet begun to read its result.
    pub(crate) expects_follow_up: bool,
    /// Its process has exited with this status, and no message has started it again.
    pub(crate) exit_status: Option<i32>,
}

pub(crate) trait Agent: Send {
    /// Whether a model answers. A model can describe its work, and fix what prevents a push.
    const HAS_MODEL: bool;

    /// Gives it the model and the permission mode for its next message.
    fn configure(&mut self, _: AgentSettings) {}

    /// Starts on a message. The agent has finished the last one.
    fn start_turn(&mut self, turn: u32, message: Message);

    /// Asks something between messages, which the conversation does not keep. If there is no
    /// answer, the sender is dropped.
    fn ask_side_question(&mut self, _question: String, _answer: oneshot::Sender<String>) {}

    fn interrupt(&mut self);

    /// Gives it the user's answer to one of its prompts.
    fn answer(&mut self, answer: Answer);

    /// The images that came with the result of this tool call.
    fn take_images(&mut self, _call: &str) -> Vec<Bytes> {
        Vec::new()
    }

    fn status(&self) -> AgentStatus;

    /// Gives it the session's new token. An agent that starts a process for each turn needs no
    /// call.
    fn renew_token(&mut self, _: &Secret) {}

    /// The next event, or `None` if only the status may have changed.
    ///
    /// Every message ends with one `TurnFinished`. Cancelling this loses nothing.
    fn next(&mut self) -> impl Future<Output = Option<Event>> + Send;
}
