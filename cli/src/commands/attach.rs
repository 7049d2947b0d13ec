//! `berth session attach`.

use berth_protocol::Failure;
use std::io::IsTerminal;

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::State;
use console::style;
use serde_json::json;

use crate::output::{self, Format, plain};
use crate::view::{Happening, Verbosity, View};

/// Returns when the session ends, when the user leaves, or when it is idle and a piped stdin has
/// ended.
pub(super) async fn attach(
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
    let (mut seen, mut wanted, mut state, mut has_input) =
        (0, session.last_event, session.state, true);
    // A job in the background keeps the session running, and may never end.
    let (mut has_jobs, mut sent_turn, mut ended_turn, mut is_agent_busy) = (false, 0, 0, false);
    let mut is_at_rest = false;
    // A line that the user has just typed is on the screen already.
    let mut typed = 0;
    while seen < wanted || !(state.has_ended() || (is_at_rest && !has_input)) {
        let happening = match seen < wanted {
            true => Happening::Event(Box::new(view.replay().await?)),
            false => view.next(is_at_rest.then_some("> ")).await?,
        };
        match happening {
            Happening::Line(None) if is_interactive => break,
            Happening::Line(None) => has_input = false,
            Happening::Line(Some(line)) if line.trim().is_empty() => {}
            Happening::Line(Some(line)) => match client
                .send_message(id, &line.as_str().into())
                .await
            {
                Ok(sent) => {
                    (wanted, typed) =
                        (sent.event, if std::io::stdin().is_terminal() { sent.event } else { 0 })
                }
                Err(error) if is_interactive => {
                    view.remember(&line);
                    view.warn(&format!("Not sent: {}", berth_protocol::error_chain(&error)));
                }
                Err(error) => return Err(error.into()),
            },
            Happening::Event(stored) => {
                (seen, state) = (stored.seq, stored.state);
                match &stored.event {
                    Event::Message { turn, .. } => sent_turn = *turn,
                    Event::TurnFinished(TurnOutcome { turn, .. })
                    | Event::TurnLost { turn, .. } => ended_turn = *turn,
                    Event::BackgroundJobs { running } => has_jobs = *running,
                    Event::BackgroundStarted => is_agent_busy = true,
                    Event::BackgroundFinished => is_agent_busy = false,
                    Event::Claimed { .. } => (has_jobs, is_agent_busy) = (false, false),
                    _ => {}
                }
                is_at_rest = matches!(state, State::Idle | State::Suspended)
                    || (state == State::Running
                        && has_jobs
                        && !is_agent_busy
                        && sent_turn == ended_turn);
                if format == Format::Json {
                    view.write(format!("{}\n", json!(stored)).as_bytes())?;
                }
                match &stored.event {
                    Event::Message { text, origin, stdin, .. } => {
                        if origin.is_none() {
                            view.remember(text);
                        }
                        if seen != typed {
                            let size =
                                stdin.as_ref().map(|stdin| output::size(stdin.0.len() as u64));
                            let piped = size
                                .map(|size| format!(" (with {size} on stdin)"))
                                .unwrap_or_default();
                            view.note(
                                style(format!("> {}{piped}", plain(text))).for_stderr().bold(),
                            )
                        }
                    }
                    Event::TurnFinished(end) if end.exit_code != 0 => view.warn(
                        &end.error.clone().unwrap_or(format!("Exit status {}", end.exit_code)),
                    ),
                    Event::Failed(Failure { message, .. }) => {
                        view.warn(&format!("The session has failed: {message}"))
                    }
                    Event::Archived => view.warn("The session is archived."),
                    event => view.show(event)?,
                }
                if is_interactive && seen == session.last_event && !state.has_ended() {
                    view.note(
                        style("Attached. Ctrl-C leaves, and the session keeps running.")
                            .for_stderr()
                            .dim(),
                    );
                }
            }
        }
    }
    Ok(())
}
