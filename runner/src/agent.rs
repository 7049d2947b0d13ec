//! Agents: what answers a session's messages.

mod claude;
mod claude_context;
mod claude_stream;
mod managed_settings;
mod shell;
mod shell_output;

use berth_protocol::event::Event;
use berth_protocol::session::Answer;
use berth_protocol::{Binary, Secret};
use tokio::sync::oneshot;

pub(crate) use claude::Claude;
pub use claude::find_claude;
pub(crate) use shell::Shell;

/// The status of a turn that failed through no fault of the agent's.
pub(crate) const NOT_RUN: i32 = 125;

#[derive(Default)]
pub(crate) struct Message {
    pub(crate) text: String,
    /// It came with a trigger, and anyone may have written it.
    pub(crate) data: Option<String>,
    /// What the user piped in beside the text.
    pub(crate) stdin: Option<Binary>,
    /// What has happened in the checkouts since the last message. The user has been told too.
    pub(crate) news: Vec<String>,
}

pub(crate) trait Agent {
    /// Whether a model answers, which can describe its work and fix what keeps that from being
    /// pushed.
    const HAS_MODEL: bool;

    /// Starts on a message. It has finished the last one.
    fn begin(&mut self, turn: u32, message: Message);

    /// Asks something between messages, which the conversation does not keep. With no answer, the
    /// sender is dropped.
    fn ask_aside(&mut self, _question: String, _answer: oneshot::Sender<String>) {}

    fn interrupt(&mut self);

    fn answer(&mut self, answer: Answer);

    /// Whether it has work of its own going on, between turns.
    fn is_working(&self) -> bool;

    /// Whether jobs that it has started are running in the background.
    fn has_jobs(&self) -> bool;

    /// Whether it waits for the user's answer.
    fn is_asking(&self) -> bool {
        false
    }

    /// Whether a background task has ended, and the turn that reads its result has not begun.
    fn expects_follow_up(&self) -> bool {
        false
    }

    /// The status of its process, if that has ended and no message has started it again.
    fn exit_status(&self) -> Option<i32> {
        None
    }

    /// An agent that starts a process for each turn has the session's new token without this.
    fn renew_token(&mut self, _: &Secret) {}

    /// What happened next, or `None` if only the answers above may have changed.
    ///
    /// Every message ends with one `TurnFinished`. Cancelling this loses nothing.
    fn next(&mut self) -> impl Future<Output = Option<Event>> + Send;
}
