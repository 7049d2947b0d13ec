//! `berth session attach`.

use std::io::IsTerminal;

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::State;
use console::style;
use serde_json::json;

use crate::output::{self, Format, plain};
use crate::view::{Happening, Verbosity, View};

/// Returns when the session ends, or when it is idle and stdin has ended.
pub(super) async fn attach(client: &Client, id: &SessionId, format: Format, verbosity: Verbosity) -> Result<()> {
    let session = client.session(id).await?;
    let mut view = View::new(client, id, 0, format, verbosity);
    view.read_stdin();
    let (mut seen, mut wanted, mut state, mut has_input) = (0, session.last_event, session.state, true);
    let is_at_rest = |state| matches!(state, State::Idle | State::Suspended);
    // A line that the user has just typed is on the screen already.
    let mut typed = 0;
    while seen < wanted || !(state.has_ended() || (is_at_rest(state) && !has_input)) {
        let happening = match seen < wanted {
            true => Happening::Event(Box::new(view.replay().await?)),
            false => view.next(is_at_rest(state).then_some("> ")).await?,
        };
        match happening {
            Happening::Line(None) => has_input = false,
            Happening::Line(Some(line)) if line.trim().is_empty() => {}
            Happening::Line(Some(line)) => {
                wanted = client.send_message(id, line).await?.event;
                typed = if std::io::stdin().is_terminal() { wanted } else { 0 };
            }
            Happening::Event(stored) => {
                (seen, state) = (stored.seq, stored.state);
                if format == Format::Json {
                    output::write(format!("{}\n", json!(stored)))?;
                }
                match &stored.event {
                    Event::Message { text, .. } if seen != typed => {
                        view.note(style(format!("> {}", plain(text))).for_stderr().bold())
                    }
                    Event::TurnFinished(end) if end.exit_code != 0 => {
                        view.warn(&end.error.clone().unwrap_or(format!("Exit status {}", end.exit_code)))
                    }
                    Event::Failed { message } => view.warn(&format!("The session has failed: {message}")),
                    Event::Archived => view.warn("The session is archived."),
                    event => view.show(event)?,
                }
            }
        }
    }
    Ok(())
}
