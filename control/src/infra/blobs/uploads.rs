//! Receiving a blob, within its holder's limit and the disk's free space. One that fails leaves
//! nothing behind.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use berth_protocol::{Digest, ErrorCode, SessionId, UserId, limits};
use bytesize::ByteSize;
use futures_util::StreamExt;

use super::queries::Holder;
use crate::Control;
use crate::infra::error::{ControlError, Result};

/// How long the rest of a refused upload is read. A client that is still sending would else see
/// only a broken pipe.
const LINGER: Duration = Duration::from_secs(10);

/// More than the blob store holds in memory before it writes.
const ROOM_AHEAD: u64 = 48 << 20;

impl Control {
    /// Stores a blob of up to `limit` bytes, which its holder may then read.
    pub(crate) async fn store_blob(
        self: &Arc<Self>,
        holder: Holder<'_>,
        digest: Digest,
        body: Body,
        limit: u64,
    ) -> Result<()> {
        let (control, uploader) = (self.clone(), Uploader::from(holder));
        // In a task of its own, so that it cleans up even if its request is dropped.
        let upload = tokio::spawn(async move {
            let (announced, mut chunks) = (body.size_hint().lower(), body.into_data_stream());
            let stored =
                control.receive(uploader.holder(), digest, announced, &mut chunks, limit).await;
            if stored.is_err() {
                tokio::spawn(tokio::time::timeout(LINGER, async move {
                    while let Some(Ok(_)) = chunks.next().await {}
                }));
            }
            stored
        });
        upload.await.map_err(|error| ControlError::internal("store an upload", &error))?
    }

    async fn receive(
        &self,
        holder: Holder<'_>,
        digest: Digest,
        announced: u64,
        chunks: &mut BodyDataStream,
        limit: u64,
    ) -> Result<()> {
        let (store, total_limit) = (&self.store, self.store.limits.layer_bytes);
        // A session's checkpoint may take the last free space, because the alternative is to lose
        // its work.
        if let Holder::User(_) = holder {
            store
                .disk
                .require_space()
                .and_then(|()| store.disk.require_room(announced, announced))?;
        }
        let held = store.uploaded_bytes(holder, digest).await?;
        let check_size = |bytes: u64| match held.saturating_add(bytes) <= total_limit {
            true => Ok(limits::check_upload(bytes, limit)?),
            false => Err(over_limit(holder, total_limit)),
        };
        check_size(announced)?;
        // A runner on the same disk frees its copy of a layer as it sends it, so room is needed
        // only a little ahead.
        let check_room = |bytes| {
            store.disk.require_room(announced.saturating_sub(bytes).min(ROOM_AHEAD), announced)
        };
        check_room(0)?;
        store.hold_upload(holder, digest, announced, false).await?;
        let stored = async {
            let bytes = self
                .blobs
                .put(digest, chunks, |bytes| check_size(bytes).and(check_room(bytes)))
                .await?;
            store.hold_upload(holder, digest, bytes, true).await
        };
        let Err(error) = stored.await else { return Ok(()) };
        if let Err(error) = store.abandon_upload(holder, digest).await {
            tracing::error!(%error, "cannot clean up after an upload");
        }
        Err(error)
    }
}

fn over_limit(holder: Holder<'_>, limit: u64) -> ControlError {
    let whose = match holder {
        Holder::Session(_) => "the session's stored files",
        Holder::User(_) => "your uploads of the last day",
    };
    let message = format!(
        "{whose} would pass the limit of {}. The operator can raise --layer-limit",
        ByteSize(limit)
    );
    ControlError::new(ErrorCode::TooLarge, message)
}

enum Uploader {
    Session(SessionId),
    User(UserId),
}

impl From<Holder<'_>> for Uploader {
    fn from(holder: Holder<'_>) -> Self {
        match holder {
            Holder::Session(id) => Self::Session(id.clone()),
            Holder::User(id) => Self::User(id.clone()),
        }
    }
}

impl Uploader {
    fn holder(&self) -> Holder<'_> {
        match self {
            Self::Session(id) => Holder::Session(id),
            Self::User(id) => Holder::User(id),
        }
    }
}
