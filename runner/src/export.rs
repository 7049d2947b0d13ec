//! Answering a user who asks for a diff, a bundle or the conversation.

use berth_protocol::ErrorCode;
use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::{BUNDLE_REF, Export};
use berth_protocol::{Digest, Hasher};
use berth_work::{Operation, Report};
use tokio::io::AsyncSeekExt;
use tokio::sync::{mpsc, watch};
use tokio_util::io::InspectWriter;

use crate::agent::Claude;
use crate::error::Result;
use crate::machine::Machine;
use crate::parting::Parting;
use crate::release::{Cause, Stage};
use crate::session::Session;
use crate::work::Work;

const TIMEOUT: Duration = Duration::from_secs(600);

/// How long an export may go on once its session is to give up its sandbox, or has been
/// interrupted.
const CANCEL_GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn answer(
    session: &Session<'_>,
    machine: &Machine,
    id: u64,
    export: Export,
    mut cancelled: watch::Receiver<bool>,
) {
    let given_up = async move {
        drop(cancelled.wait_for(|is| *is).await);
        tokio::time::sleep(CANCEL_GRACE).await;
    };
    let (digest, left_out, error) = match produce(session, machine, export, given_up).await {
        Ok((digest, left_out)) => (Some(digest), left_out, None),
        Err(error) => (None, Vec::new(), Some(format!("cannot read the session's work: {error}"))),
    };
    let code = error.is_some().then_some(ErrorCode::ExportFailed);
    session.reporter.send(Event::Exported { id, digest, left_out, error, code }).await;
}

/// For a session that has been woken only for this.
pub(crate) async fn answer_all(
    session: &Session<'_>,
    machine: &Machine,
    mut inbox: mpsc::UnboundedReceiver<Event>,
) -> Parting {
    let (cancelled, mut stage) = (watch::Sender::new(false), session.runner.stage.subscribe());
    let answering = async {
        while let Ok(event) = inbox.try_recv() {
            if let Event::Export { id, export } = event {
                answer(session, machine, id, export, cancelled.subscribe()).await;
            }
        }
    };
    let cancel_on_drain = async {
        drop(stage.wait_for(|stage| matches!(stage, Stage::Draining(_))).await);
        cancelled.send_replace(true);
        std::future::pending().await
    };
    tokio::select! { () = answering => {}, () = cancel_on_drain => {} }
    Cause::Read.into()
}

/// Returns the uploaded export, and the notices that name what it leaves out.
async fn produce(
    session: &Session<'_>,
    machine: &Machine,
    export: Export,
    given_up: impl Future<Output = ()>,
) -> Result<(Digest, Vec<String>)> {
    let operation = match export {
        Export::Diff => Some(Operation::Diff),
        Export::Bundle { checkout } => {
            let directory = machine.places.directories.get(checkout).cloned().unwrap_or_default();
            Some(Operation::Bundle { directory, name: BUNDLE_REF.into() })
        }
        Export::Conversation => None,
    };
    let (mut file, mut hasher) = (tokio::fs::File::from(tempfile::tempfile()?), Hasher::default());
    let mut out = InspectWriter::new(&mut file, |bytes| hasher.update(bytes));
    let reports = match operation {
        Some(operation) => {
            Work { session, machine }.run(operation, TIMEOUT, &mut out, given_up).await?
        }
        None => {
            let arguments = Claude::transcript(session, machine).into();
            machine
                .capture(include_str!("scripts/conversation.sh"), arguments, &mut out)
                .await
                .map(|()| Vec::new())?
        }
    };
    let digest = hasher.finish();
    file.rewind().await?;
    session.runner.client.upload_layer(&session.tenure.lease, digest, file).await?;
    let notice = |report| if let Report::Notice(text) = report { Some(text) } else { None };
    Ok((digest, reports.into_iter().filter_map(notice).collect()))
}
