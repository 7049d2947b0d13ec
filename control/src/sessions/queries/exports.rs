//! Asking for exports, and holding the blobs that they make.

use berth_protocol::Digest;
use berth_protocol::event::Event;
use berth_protocol::session::Export;

use super::log::Log;
use crate::infra::blobs::{Referrer, release_soon};
use crate::infra::error::Result;

impl Log<'_> {
    /// Returns the export's id.
    pub(in crate::sessions) async fn request_export(&mut self, export: Export) -> Result<u64> {
        let id = self.session.last_event + 1;
        self.append(Event::Export { id, export }).await.map(|()| id)
    }

    /// Appends an `exported` event that names this blob.
    pub(crate) async fn finish_export(&mut self, event: Event, digest: Digest) -> Result<()> {
        let earlier = self.session.progress.changes.digest;
        self.append(event).await?;
        self.release_exports([earlier, Some(digest)]).await
    }

    /// Keeps the changes that a runner read after the session's last checkpoint.
    pub(crate) async fn keep_changes(&mut self, digest: Digest) -> Result<()> {
        let earlier = self.session.progress.changes.digest;
        self.session.progress.changes.keep(digest);
        self.release_exports([earlier, None]).await
    }

    /// A session holds only its latest changes for good.
    async fn release_exports(&mut self, digests: [Option<Digest>; 2]) -> Result<()> {
        let kept = self.session.progress.changes.digest;
        for digest in digests.into_iter().flatten().filter(|digest| Some(*digest) != kept) {
            release_soon(&mut self.transaction, Referrer::Session(&self.session.id), digest)
                .await?;
        }
        Ok(())
    }
}
