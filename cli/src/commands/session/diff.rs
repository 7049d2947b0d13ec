//! `berth session diff`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::changes::ChangedFile;
use berth_protocol::client::Client;
use berth_protocol::session::Export;
use futures_util::TryStreamExt;
use serde_json::json;

use crate::output::{self, Format};

/// Prints text as it arrives. JSON needs the whole patch first.
pub(super) async fn print_diff(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let (chunks, left_out) = client.export(id, Export::Diff).await?;
    left_out.iter().for_each(|notice| output::warn(notice));
    let mut chunks = std::pin::pin!(chunks);
    // Only whole lines are written, so that no character is split on a terminal.
    let mut pending = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        pending.extend(&chunk);
        if format == Format::Text && chunk.contains(&b'\n') {
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            output::write(pending.drain(..whole))?;
        }
    }
    match format {
        Format::Text => output::write(pending),
        Format::Json => {
            let diff = String::from_utf8_lossy(&pending);
            let result = json!({"session_id": id, "diff": diff, "left_out": left_out});
            format.print(&result, |_| String::new())
        }
    }
}

pub(super) async fn print_changed_files(
    client: &Client,
    id: &SessionId,
    format: Format,
) -> Result<()> {
    let changes = client.changes(id).await?;
    changes.left_out.iter().for_each(|notice| output::warn(notice));
    let row = |file: &ChangedFile| {
        let (change, path) = match (&file.old, &file.new) {
            (Some(old), Some(new)) if old.path != new.path => {
                ("renamed", format!("{} => {}", old.path, new.path))
            }
            (Some(_), Some(new)) => ("changed", new.path.clone()),
            (None, Some(new)) => ("added", new.path.clone()),
            (old, None) => ("deleted", old.iter().map(|old| &*old.path).collect()),
        };
        [change.to_owned(), format!("+{} -{}", file.additions, file.deletions), path]
    };
    format.print(&changes, |changes| {
        output::table(["CHANGE", "LINES", "FILE"], changes.files.iter().map(row), "No changes.")
    })
}
