//! Receives a blob, within its uploader's limit and the disk's free space. A failed upload leaves
//! nothing behind.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use berth_protocol::{Digest, ErrorCode, SessionId, UserId};
use bytesize::ByteSize;
use futures_util::StreamExt;
use tracing::Instrument;

use super::queries::Referrer;
use crate::Control;
use crate::infra::error::{ControlError, Result};

/// How long the rest of a refused upload is read. Otherwise a client that is still sending would
/// see only a broken pipe.
const LINGER: Duration = Duration::from_secs(10);

/// The free space that an upload needs at any moment: more than the blob store buffers in memory.
const ROOM_AHEAD: u64 = 48 << 20;

impl Control {
    /// Stores a blob whose size `check` accepts. The referrer may then read it.
    pub(crate) async fn store_blob(
        self: &Arc<Self>,
        referrer: Referrer<'_>,
        digest: Digest,
        body: Body,
        check: impl Fn(u64) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let (control, uploader) = (self.clone(), Uploader::from(referrer));
        // In a task of its own, so that it cleans up even if its request is dropped.
        let upload = async move {
            let (announced, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
            let stored =
                control.receive(uploader.referrer(), digest, announced, &mut chunks, check).await;
            if stored.is_err() {
                tokio::spawn(tokio::time::timeout(LINGER, async move {
                    while let Some(Ok(_)) = chunks.next().await {}
                }));
            }
            stored
        };
        let upload = tokio::spawn(upload.in_current_span());
        upload.await.map_err(|error| ControlError::internal("store an upload", &error))?
    }

    async fn receive(
        &self,
        referrer: Referrer<'_>,
        digest: Digest,
        announced: u64,
        chunks: &mut BodyDataStream,
        check: impl Fn(u64) -> Result<()>,
    ) -> Result<()> {
        let (store, total_limit) = (&self.store, self.store.limits.layer_bytes);
        // A session's checkpoint may take the last free space, because the alternative is to lose
        // its work.
        if let Referrer::User(_) = referrer {
            store
                .disk
                .require_space()
                .and_then(|()| store.disk.require_room(announced, announced))?;
        }
        let stored_bytes = store.uploaded_bytes(referrer, digest).await?;
        let check_size = |bytes: u64| {
            if stored_bytes.saturating_add(bytes) > total_limit {
                return Err(over_limit(referrer, total_limit));
            }
            check(bytes)
        };
        check_size(announced)?;
        // A runner on the same disk frees its copy of a layer as it sends it, so room is needed
        // only a little ahead.
        let check_room = |bytes| {
            store.disk.require_room(announced.saturating_sub(bytes).min(ROOM_AHEAD), announced)
        };
        check_room(0)?;
        store.reference_upload(referrer, digest, announced, false).await?;
        let stored = async {
            let bytes = self
                .blobs
                .put(digest, chunks, |bytes| check_size(bytes).and(check_room(bytes)))
                .await?;
            store.reference_upload(referrer, digest, bytes, true).await
        };
        let Err(error) = stored.await else { return Ok(()) };
        if let Err(error) = store.abandon_upload(referrer, digest).await {
            tracing::error!(%error, "cannot clean up after an upload");
        }
        Err(error)
    }
}

fn over_limit(referrer: Referrer<'_>, limit: u64) -> ControlError {
    let whose = match referrer {
        Referrer::Session(_) | Referrer::Attachments(_) => "the session's stored files",
        Referrer::User(_) => "your uploads of the last day",
    };
    let message = format!(
        "{whose} would pass the limit of {}. The operator can raise --layer-limit",
        ByteSize(limit)
    );
    ControlError::new(ErrorCode::LayerLimitReached, message)
}

/// An owned [`Referrer`], for the task that receives the upload.
enum Uploader {
    Session(SessionId),
    User(UserId),
    Attachments(SessionId),
}

impl From<Referrer<'_>> for Uploader {
    fn from(referrer: Referrer<'_>) -> Self {
        match referrer {
            Referrer::Session(id) => Self::Session(id.clone()),
            Referrer::Attachments(id) => Self::Attachments(id.clone()),
            Referrer::User(id) => Self::User(id.clone()),
        }
    }
}

impl Uploader {
    fn referrer(&self) -> Referrer<'_> {
        match self {
            Self::Session(id) => Referrer::Session(id),
            Self::User(id) => Referrer::User(id),
            Self::Attachments(id) => Referrer::Attachments(id),
        }
    }
}
