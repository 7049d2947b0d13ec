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

pub(crate) use claude::Claude;
pub use claude::find_claude;
pub(crate) use shell::Shell;

/// The status of a turn that failed through no fault of the agent's.
pub(crate) const NOT_RUN: i32 = 125;

pub(crate) trait Agent {
    /// Starts a turn. The last one has finished. `data` came with a trigger, and anyone may have written it.
    /// `stdin` is what the user piped in beside the text.
    fn begin(&mut self, turn: u32, text: String, data: Option<String>, stdin: Option<Binary>);

    fn interrupt(&mut self);

    fn answer(&mut self, answer: Answer);

    /// Whether it has work of its own going on, between turns.
    fn is_working(&self) -> bool;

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
    /// Every turn ends with one `TurnFinished`. Cancelling this loses nothing.
    fn next(&mut self) -> impl Future<Output = Option<Event>> + Send;
}
