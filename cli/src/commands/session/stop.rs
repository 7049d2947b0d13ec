//! Stopping a turn or a session: `berth session interrupt`, `archive` and `suspend`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::{Session, State};

use crate::follow::Follower;
use crate::output::{self, Format};

/// Interrupts `turn`, or else the running turn, and says what happened.
pub(super) async fn interrupt(
    client: &Client,
    id: &SessionId,
    turn: Option<u32>,
    format: Format,
) -> Result<()> {
    let before = client.session(id).await?;
    let turn = turn.or(before.current_turn);
    format.print(&client.interrupt(id, turn).await?, |after| match turn {
        Some(turn) if Some(turn) != before.current_turn => {
            format!("Turn {turn} has finished already.")
        }
        None if before.background_jobs => {
            format!("No turn is running. To end its background jobs: berth session suspend {id}")
        }
        None if after.last_event == before.last_event => "No turn is running.".into(),
        _ => "Interrupted.".into(),
    })
}

/// Archives the session, and waits until its files are saved.
pub(super) async fn archive(client: &Client, id: &SessionId) -> Result<Session> {
    let mut session = client.archive_session(id).await?;
    if session.becomes.is_some() {
        output::note(format_args!(
            "Saving the files of {id}. It will be archived afterwards, even if you stop waiting."
        ));
        let mut follower = Follower::new(client, id, session.last_event);
        while follower.next().await?.event != Event::Archived {}
        session = client.session(id).await?;
    }
    session.checkpoint_error.iter().for_each(|error| output::warn(error));
    Ok(session)
}

/// Suspends the session, and waits until its sandbox has stopped.
pub(super) async fn suspend(client: &Client, id: &SessionId) -> Result<Session> {
    let session = client.suspend_session(id).await?;
    match session.state {
        State::Suspended => return Ok(session),
        State::Queued => fail!(
            InvalidSessionState,
            "cannot suspend the session, because it is still queued and has no sandbox"
        ),
        _ if session.current_turn.is_none() => {}
        State::NeedsInput => output::note(format_args!(
            "The session will be suspended after its turn, which is waiting for your answer. \
             Answer with `berth session answer {id}`, or end the turn with `berth session \
             interrupt {id}`."
        )),
        _ => output::note(format_args!(
            "Waiting for the turn to finish. To end it now: berth session interrupt {id}"
        )),
    }
    let mut follower = Follower::new(client, id, session.last_event);
    loop {
        match follower.next().await?.event {
            Event::Suspended { .. } => return Ok(client.session(id).await?),
            Event::CheckpointFailed(failure) | Event::Failed(failure) => return Err(failure.into()),
            Event::Archived => {
                fail!(SessionArchived, "the session was archived before it could be suspended")
            }
            Event::Requeued { .. } => fail!(
                InvalidSessionState,
                "the session went back to the queue before it could be suspended. Once it has \
                 started, run again: berth session suspend {id}"
            ),
            _ => {}
        }
    }
}
