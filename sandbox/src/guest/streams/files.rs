//! Copies, lists and reads the sandbox's files. It needs no program in the image.
//!
//! Every failure travels in the stream's last frame, because most can happen halfway.

use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use berth_copy::{Origin, Output, Progress, Source, Target, file_failure};
use berth_protocol::Failure;
use berth_protocol::tunnel::{
    CopyIn, CopyOut, FileEntry, FileKind, FilePath, Frame, Incoming, ListFiles, Listing,
    MAX_LISTED_FILES, ReadFile, Skipped,
};
use tokio::io::AsyncWriteExt;

use super::Context;

/// A relative path starts in the agent's folder.
fn resolve(context: &Context, path: &FilePath) -> PathBuf {
    Path::new(&context.directory).join(&path.0)
}

async fn send(
    incoming: Incoming,
    produce: impl FnOnce(&mut Output) -> Result<Skipped, Failure> + Send + 'static,
) {
    let mut stream = incoming.accept();
    // The client has the outcome, unless it has gone.
    let _ = berth_copy::send(&mut stream, produce).await;
    let _ = stream.shutdown().await;
}

pub(super) async fn copy_out(request: CopyOut, incoming: Incoming, context: &Context) {
    let source = Source { path: resolve(context, &request.path), follow_link: request.follow_link };
    let typing = context.shared.typing.clone();
    send(incoming, move |out| {
        if request.measure {
            out.announce(source.size()?);
        }
        source.pack(&mut typing.give_way(out), &Progress::default())
    })
    .await;
}

pub(super) async fn copy_in(request: CopyIn, incoming: Incoming, context: &Context) {
    let path = resolve(context, &request.path);
    let target = Target { path, layout: request.layout, origin: Origin::User };
    let mut stream = incoming.accept();
    let unpack = move |input: &mut dyn io::BufRead| target.unpack(input, &Progress::default());
    let outcome =
        berth_copy::receive(&mut stream, &Progress::default(), std::future::pending(), unpack)
            .await;
    if Frame::End(outcome).write(&mut stream).await.is_ok() && stream.shutdown().await.is_ok() {
        // After a failure the client may still be sending. A cut could overtake the answer.
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
}

pub(super) async fn read(request: ReadFile, incoming: Incoming, context: &Context) {
    let path = resolve(context, &request.path);
    send(incoming, move |out| {
        let sent = send_file(&path, request.limit.unwrap_or(u64::MAX), out);
        sent.map(|()| Skipped::default()).map_err(|error| file_failure("read", &path, &error))
    })
    .await;
}

fn send_file(path: &Path, limit: u64, out: &mut Output) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is a folder, device, socket or named pipe"));
    }
    out.announce(metadata.len());
    // A growing file must end somewhere, and those in /proc claim to be empty.
    let limit = if metadata.len() == 0 { limit } else { limit.min(metadata.len()) };
    io::copy(&mut file.take(limit), out).map(drop)
}

pub(super) async fn list(request: ListFiles, incoming: Incoming, context: &Context) {
    let path = resolve(context, &request.path);
    send(incoming, move |out| {
        let sent = listing(&path).and_then(|listing| Ok(serde_json::to_writer(out, &listing)?));
        sent.map(|()| Skipped::default()).map_err(|error| file_failure("list", &path, &error))
    })
    .await;
}

fn listing(path: &Path) -> io::Result<Listing> {
    let path = fs::canonicalize(path)?;
    let (mut first, mut total) = (BinaryHeap::new(), 0);
    for entry in fs::read_dir(&path)? {
        let entry = entry?;
        let is_folder = entry
            .file_type()
            .is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()));
        first.push((!is_folder, entry.file_name().to_ascii_lowercase(), entry.file_name()));
        total += 1;
        if first.len() > MAX_LISTED_FILES {
            first.pop();
        }
    }
    let names = first.into_sorted_vec().into_iter().map(|(_, _, name)| name.into());
    let entries = names.map(|name| describe(&path, name)).collect();
    Ok(Listing { path: FilePath(path), entries, total })
}

fn describe(folder: &Path, name: PathBuf) -> FileEntry {
    let path = folder.join(&name);
    let metadata = fs::metadata(&path).ok();
    let (kind, size) = match &metadata {
        Some(metadata) if metadata.is_dir() => (FileKind::Folder, 0),
        Some(metadata) if metadata.is_file() => (FileKind::File, metadata.len()),
        _ => (FileKind::Other, 0),
    };
    FileEntry {
        name: FilePath(name),
        kind,
        size,
        modified_at: metadata.and_then(|metadata| metadata.modified().ok()?.try_into().ok()),
        link: fs::read_link(path).ok().map(FilePath),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_listing_keeps_its_folders_and_first_names_and_counts_the_rest() {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..MAX_LISTED_FILES {
            fs::write(folder.path().join(format!("{number:04}")), "").unwrap();
        }
        fs::create_dir(folder.path().join("Z")).unwrap();
        std::os::unix::fs::symlink("Z", folder.path().join("y")).unwrap();
        let Listing { entries, total, .. } = listing(folder.path()).unwrap();
        let names: Vec<_> = entries.iter().map(|entry| entry.name.to_string()).collect();
        assert_eq!((names.len(), total), (5000, 5002));
        assert_eq!([&names[0], &names[1], &names[2], &names[4999]], ["y", "Z", "0000", "4997"]);
        assert_eq!(
            (entries[0].kind, &entries[0].link),
            (FileKind::Folder, &Some(FilePath("Z".into())))
        );
    }
}
