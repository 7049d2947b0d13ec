//! Putting a message's attachments in the machine, and storing the images that tools return.

use std::time::Duration;

use berth_protocol::Digest;
use berth_protocol::attachment::{Attachment, image_format};
use berth_protocol::image::Layer;
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use super::Session;
use crate::agent::{AttachedFile, AttachedFiles};
use crate::error::Result;
use crate::machine::Machine;

/// How much of a message's images goes to the agent with its text. It can read the rest as files.
const MAX_INLINE_BYTES: u64 = 20 << 20;

/// The agent's output waits for this.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// The folder is beside the checkouts. The ignore file is for a repository made around it.
const PREPARE_FOLDER: &str = r#"rm -rf -- "$1"; mkdir -p -- "$1"; echo '*' > "$1/../.gitignore""#;

/// Writes the files in a folder of their own, which checkpoints include.
pub(crate) async fn write(
    session: &Session<'_>,
    machine: &Machine,
    attachments: Vec<Attachment>,
) -> Result<Option<AttachedFiles>> {
    if attachments.is_empty() {
        return Ok(None);
    }
    // Not the turn's number: a fork has its parent's folders, and counts from 1 again.
    let id = Digest::of(serde_json::json!(attachments).to_string()).hex();
    let folder = format!("{}/{id:.8}", machine.paths.attachments());
    machine.capture(PREPARE_FOLDER, vec![folder.clone()], &mut tokio::io::sink()).await?;
    let (mut files, mut room) = (Vec::new(), MAX_INLINE_BYTES);
    for Attachment { name, digest, bytes } in attachments {
        let path = format!("{folder}/{name}");
        let mut file = session.download(vec![digest], tempfile::tempfile()?.into()).await?;
        file.rewind().await?;
        let mut chunks = ReaderStream::with_capacity(file, 1 << 20);
        let first = chunks.try_next().await?.unwrap_or_default();
        let format = image_format(&first).filter(|_| bytes <= room);
        let mut image = format.map(|_| first.to_vec());
        machine.guest().append(&path, first).await?;
        while let Some(chunk) = chunks.try_next().await? {
            if let Some(image) = &mut image {
                image.extend_from_slice(&chunk);
            }
            machine.guest().append(&path, chunk).await?;
        }
        room -= image.as_ref().map_or(0, |_| bytes);
        files.push(AttachedFile { path, bytes, image: image.map(Bytes::from) });
    }
    Ok(Some(AttachedFiles { folder, files }))
}

/// Uploads a tool's images. A failure is no reason to stop the turn, so it is only noted in `text`.
pub(crate) async fn upload_images(
    session: &Session<'_>,
    contents: Vec<Bytes>,
    text: &mut String,
) -> Vec<Attachment> {
    let mut images = Vec::new();
    for content in contents {
        let Some(format) = image_format(&content) else { continue };
        let (digest, bytes) = (Digest::of(&content), content.len() as u64);
        let body = futures_util::stream::iter([Ok(content)]);
        let upload = session.client().stream_layer(session.lease(), Layer { digest, bytes }, body);
        let cause = match tokio::time::timeout(UPLOAD_TIMEOUT, upload).await {
            Ok(Ok(())) => {
                let name = format!("image-{}.{format}", images.len() + 1);
                images.push(Attachment { name, digest, bytes });
                continue;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server did not take it in time".into(),
        };
        text.push_str(&format!("\n[An image is not shown: {cause}.]"));
        break;
    }
    images
}
