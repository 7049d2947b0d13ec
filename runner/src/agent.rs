//! Agents, and the loop that gives them a session's messages one turn at a time.

mod claude;
mod claude_stream;
mod shell;

use std::collections::VecDeque;

use berth_protocol::event::Event;
use berth_protocol::session::Answer;
use tokio::sync::mpsc;

pub(crate) use claude::Claude;
pub use claude::find_claude;
pub(crate) use shell::Shell;

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::reporter::Reporter;

pub(crate) trait Agent {
    /// Starts a turn. The last one has finished.
    fn begin(&mut self, turn: u32, text: String);

    fn interrupt(&mut self);

    fn answer(&mut self, answer: Answer);

    /// What happened next. Every turn ends with one `TurnFinished`. Cancelling this loses nothing.
    fn next(&mut self) -> impl Future<Output = Event> + Send;
}

/// Returns only if the sandbox ends by itself.
pub(crate) async fn converse(
    mut agent: impl Agent,
    machine: &Machine,
    mut inbox: mpsc::UnboundedReceiver<Event>,
    reporter: &Reporter,
) -> Result<()> {
    let mut waiting = VecDeque::new();
    let mut running = None;
    loop {
        if running.is_none()
            && let Some((turn, text)) = waiting.pop_front()
        {
            // Stored first: a turn that may have had effects must never look as if it had not begun.
            reporter.store(Event::TurnStarted { turn }).await;
            agent.begin(turn, text);
            running = Some(turn);
        }
        tokio::select! {
            biased;
            () = machine.sandbox.ended() => break,
            Some(event) = inbox.recv() => match event {
                Event::Message { turn, text } => waiting.push_back((turn, text)),
                Event::Interrupt => agent.interrupt(),
                Event::Answer(answer) => agent.answer(answer),
                _ => {}
            },
            event = agent.next() => {
                if let Event::TurnFinished(_) = event {
                    running = None;
                }
                reporter.send(event).await;
            }
        }
    }
    if let Some(turn) = running {
        reporter.send(Event::TurnLost { turn }).await;
    }
    Err(RunnerError("the sandbox ended by itself, perhaps for passing the environment's --memory".into()))
}
