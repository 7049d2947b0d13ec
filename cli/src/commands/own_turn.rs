//! Following a turn that berth runs without the agent, such as a push or a clone.

use anyhow::Result;
use berth_protocol::Failure;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::Sent;

use super::turn::turn_failure;
use crate::output::Format;
use crate::view::View;

/// Shows the session's progress on stderr until the turn ends. The caller prints its result.
pub(super) async fn follow_own_turn(client: &Client, sent: &Sent) -> Result<()> {
    // `Format::Json` keeps the agent's reply off stdout.
    let mut view =
        View::new(client, &sent.session_id, sent.event, Format::Json, Default::default());
    loop {
        match view.next_event().await?.event {
            Event::TurnFinished(outcome) if outcome.turn == sent.turn => {
                return turn_failure(&outcome).map_or(Ok(()), |failure| Err(failure.into()));
            }
            Event::TurnLost { turn, reason, code } if turn == sent.turn => {
                return Err(Failure::new(code, reason).into());
            }
            Event::PullRequest { .. } => {}
            event => view.show(&event)?,
        }
    }
}
