//! Answering a user who asks for a diff, the changes, a bundle or the conversation.

use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::{BUNDLE_REF, Export};
use berth_protocol::{Digest, ErrorCode, Hasher, limits};
use berth_work::{Operation, Report};
use tokio::io::AsyncSeekExt;
use tokio_util::io::InspectWriter;

use super::stop::{ShutdownStage, StopReason};
use super::{Inbox, Session};
use crate::agent::conversation_files;
use crate::error::Result;
use crate::git::GitHelper;
use crate::machine::Machine;

const TIMEOUT: Duration = Duration::from_secs(600);

/// How long an export may continue after it is cancelled.
const CANCEL_GRACE: Duration = Duration::from_secs(10);

/// How long a session's end may wait for its changes to be read.
const PARTING_TIMEOUT: Duration = Duration::from_secs(10);

/// The server keeps the changes for as long as the session. The helper stays well below this.
const MAX_CHANGES_BYTES: usize = 128 << 20;

/// Makes and uploads one export, and reports how that went.
pub(crate) async fn answer(
    session: &Session<'_>,
    machine: &Machine,
    id: u64,
    export: Export,
    cancelled: impl Future<Output = ()>,
) {
    let aborted = async {
        cancelled.await;
        tokio::time::sleep(CANCEL_GRACE).await;
    };
    let event = match upload(session, machine, export, aborted).await {
        Ok((digest, left_out)) => {
            Event::Exported { id, digest: Some(digest), left_out, error: None, code: None }
        }
        Err(error) => Event::Exported {
            id,
            digest: None,
            left_out: Vec::new(),
            error: Some(format!("cannot read the session's work: {error}")),
            code: Some(ErrorCode::ExportFailed),
        },
    };
    session.reporter.send(event).await;
}

/// Reads the changes of a session whose last checkpoint is stored, so that a review of it needs no
/// sandbox. If that fails, the first review gets one.
pub(crate) async fn keep_changes(session: &Session<'_>, machine: &Machine) {
    if machine.directories().is_empty() {
        return;
    }
    let made = upload(session, machine, Export::Changes, tokio::time::sleep(PARTING_TIMEOUT));
    if let Ok(Ok((digest, _))) = tokio::time::timeout(PARTING_TIMEOUT * 2, made).await {
        session.reporter.changes(digest).await;
    }
}

/// Answers the waiting exports of a session that was resumed only for them.
pub(super) async fn answer_all(
    session: &Session<'_>,
    machine: &Machine,
    mut inbox: Inbox,
) -> StopReason {
    while let Ok(event) = inbox.try_recv() {
        if let Event::Export { id, export } = event {
            let mut stage = session.runner.stage.subscribe();
            let draining = async move {
                let _ = stage.wait_for(|stage| matches!(stage, ShutdownStage::Draining(_))).await;
            };
            answer(session, machine, id, export, draining).await;
        }
    }
    StopReason::ExportsDone
}

/// Returns the export's digest, and the notices that name what it leaves out.
async fn upload(
    session: &Session<'_>,
    machine: &Machine,
    export: Export,
    aborted: impl Future<Output = ()>,
) -> Result<(Digest, Vec<String>)> {
    let mut file = tokio::fs::File::from(tempfile::tempfile()?);
    let mut hasher = Hasher::default();
    let mut out = InspectWriter::new(&mut file, |bytes| hasher.update(bytes));
    let git = GitHelper { session, machine };
    let reports = match export {
        Export::Diff => git.run(Operation::Diff, TIMEOUT, &mut out, aborted).await?,
        Export::Changes => git.run(Operation::Changes, TIMEOUT, &mut out, aborted).await?,
        Export::Bundle { checkout } => {
            let directory = machine.directories().get(checkout).cloned().unwrap_or_default();
            let bundle = Operation::Bundle { directory, name: BUNDLE_REF.into() };
            git.run(bundle, TIMEOUT, &mut out, aborted).await?
        }
        Export::Conversation => {
            let script = include_str!("../scripts/conversation.sh");
            let arguments = conversation_files(session, machine)?;
            machine.capture_until(script, arguments, &mut out, aborted).await?;
            Vec::new()
        }
    };
    let digest = hasher.finish();
    if export == Export::Changes {
        let bytes = file.stream_position().await? as usize;
        limits::check_size("the list of changes", bytes, MAX_CHANGES_BYTES)?;
    }
    file.rewind().await?;
    session.client().upload_layer(session.lease(), digest, file).await?;
    let notice = |report| if let Report::Notice(text) = report { Some(text) } else { None };
    Ok((digest, reports.into_iter().filter_map(notice).collect()))
}
