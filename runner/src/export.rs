//! Answering a user who asks for a diff, a bundle or the conversation.

use berth_protocol::event::Event;
use berth_protocol::session::{BUNDLE_REF, Export};
use berth_protocol::{Digest, Hasher};
use tokio::io::AsyncSeekExt;
use tokio::sync::mpsc;
use tokio_util::io::InspectWriter;

use crate::agent::Claude;
use crate::error::Result;
use crate::machine::Machine;
use crate::parting::Parting;
use crate::release::Cause;
use crate::session::Session;

pub(crate) async fn answer(session: &Session<'_>, machine: &Machine, id: u64, export: Export) {
    let (digest, error) = match produce(session, machine, export).await {
        Ok(digest) => (Some(digest), None),
        Err(error) => (None, Some(format!("cannot read the session's work: {error}"))),
    };
    session.reporter.send(Event::Exported { id, digest, error }).await;
}

/// For a session that has been woken only for this.
pub(crate) async fn answer_all(
    session: &Session<'_>,
    machine: &Machine,
    mut inbox: mpsc::UnboundedReceiver<Event>,
) -> Parting {
    while let Ok(event) = inbox.try_recv() {
        if let Event::Export { id, export } = event {
            answer(session, machine, id, export).await;
        }
    }
    Cause::Read.into()
}

async fn produce(session: &Session<'_>, machine: &Machine, export: Export) -> Result<Digest> {
    let directories = machine.places.directories.clone();
    let arguments = match export {
        Export::Diff => [vec!["diff".into()], directories].concat(),
        Export::Bundle { checkout } => {
            vec!["bundle".into(), directories.into_iter().nth(checkout).unwrap_or_default(), BUNDLE_REF.into()]
        }
        Export::Conversation => [vec!["conversation".into()], Claude::transcript(session, machine).into()].concat(),
    };
    let (mut file, mut hasher) = (tokio::fs::File::from(tempfile::tempfile()?), Hasher::default());
    let mut out = InspectWriter::new(&mut file, |bytes| hasher.update(bytes));
    machine.capture(include_str!("scripts/export.sh"), arguments, &mut out).await?;
    let digest = hasher.finish();
    file.rewind().await?;
    session.runner.client.upload_layer(&session.tenure.lease, digest, file).await?;
    Ok(digest)
}
