//! `berth session attach`.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::State;
use console::style;
use serde_json::json;

use crate::commands::turn::turn_failure;
use crate::output::{Format, sanitize};
use crate::view::{Update, Verbosity, View};

/// Shows the conversation, and sends the user's lines. Returns when the session ends, when the user
/// leaves, or when piped input has ended and the session is idle.
pub(crate) async fn attach(
    client: &Client,
    id: &SessionId,
    format: Format,
    verbosity: Verbosity,
) -> Result<()> {
    let session = client.session(id).await?;
    let mut view = View::new(client, id, 0, format, verbosity);
    let is_interactive = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if is_interactive {
        view.edit_lines()?;
    } else {
        view.read_stdin();
    }
    let mut seen = 0;
    // No input is read until the events up to this one have been shown.
    let mut wanted = session.last_event;
    let mut state = session.state;
    let mut has_input = true;
    let mut turns = TurnTracker::default();
    let mut is_waiting = false;
    // The event of the line that the user has just typed, which is on the screen already.
    let mut typed = 0;
    while seen < wanted || !(state.has_ended() || (is_waiting && !has_input)) {
        let update = if seen < wanted {
            Update::Event(Box::new(view.replay().await?))
        } else {
            view.next(is_waiting.then_some("> ")).await?
        };
        match update {
            Update::Line(None) if is_interactive => break,
            Update::Line(None) => has_input = false,
            Update::Line(Some(line)) if line.trim().is_empty() => {}
            Update::Line(Some(line)) => {
                match client.send_message(id, &line.as_str().into()).await {
                    Ok(sent) => {
                        wanted = sent.event;
                        typed = if std::io::stdin().is_terminal() { sent.event } else { 0 };
                    }
                    Err(error) if is_interactive => {
                        view.add_to_history(&line);
                        view.warn(&format!("Not sent: {}", berth_protocol::error_chain(&error)));
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            Update::Event(stored) => {
                seen = stored.seq;
                state = stored.state;
                turns.observe(&stored.event);
                is_waiting = turns.is_waiting_for_user(state);
                if format == Format::Json {
                    view.write(format!("{}\n", json!(stored)).as_bytes())?;
                }
                match &stored.event {
                    Event::Message { text, origin, stdin, attachments, .. } => {
                        if origin.is_none() {
                            view.add_to_history(text);
                        }
                        if seen != typed {
                            let input = super::events::describe_input(stdin.as_ref(), attachments);
                            view.note(
                                style(format!("> {}{input}", sanitize(text))).for_stderr().bold(),
                            )
                        }
                    }
                    Event::TurnFinished(outcome) => {
                        if let Some(failure) = turn_failure(outcome) {
                            view.warn(&format!("The turn failed [{}]: {failure}", failure.code));
                        }
                    }
                    Event::Failed(failure) => {
                        view.warn(&format!("The session failed [{}]: {failure}", failure.code))
                    }
                    Event::Archived => view.warn("The session is archived."),
                    event => view.show(event)?,
                }
                if is_interactive && seen == session.last_event && !state.has_ended() {
                    view.note(
                        style("Attached. Press Ctrl-C to leave. The session keeps running.")
                            .for_stderr()
                            .dim(),
                    );
                }
            }
        }
    }
    Ok(())
}

/// Tracks whether the agent is working. The state alone cannot show that, because a background job
/// keeps a session `running` and may never end.
#[derive(Default)]
struct TurnTracker {
    open: BTreeSet<u32>,
    has_jobs: bool,
    is_agent_busy: bool,
}

impl TurnTracker {
    fn observe(&mut self, event: &Event) {
        match event {
            Event::Message { turn, .. } => drop(self.open.insert(*turn)),
            Event::TurnFinished(TurnOutcome { turn, .. })
            | Event::TurnLost { turn, .. }
            | Event::MessageWithdrawn { turn } => drop(self.open.remove(turn)),
            Event::BackgroundJobs { running } => self.has_jobs = *running,
            Event::BackgroundStarted => self.is_agent_busy = true,
            Event::BackgroundFinished => self.is_agent_busy = false,
            Event::Claimed { .. } => {
                self.has_jobs = false;
                self.is_agent_busy = false;
            }
            _ => {}
        }
    }

    fn is_waiting_for_user(&self, state: State) -> bool {
        match state {
            State::Idle | State::Suspended => true,
            State::Running => self.has_jobs && !self.is_agent_busy && self.open.is_empty(),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_that_runs_only_background_jobs_takes_input() {
        let mut turns = TurnTracker::default();
        for (event, is_waiting) in [
            (
                Event::Message {
                    turn: 1,
                    text: String::new(),
                    origin: None,
                    stdin: None,
                    attachments: Vec::new(),
                    settings: None,
                },
                false,
            ),
            (Event::BackgroundJobs { running: true }, false),
            (Event::TurnFinished(TurnOutcome { turn: 1, ..Default::default() }), true),
            (Event::BackgroundStarted, false),
            (Event::BackgroundFinished, true),
        ] {
            turns.observe(&event);
            assert_eq!(turns.is_waiting_for_user(State::Running), is_waiting, "{event:?}");
        }
    }
}
