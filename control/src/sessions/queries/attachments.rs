//! Keeping a session's attachments, and its tools' images, until the session is deleted.

use berth_protocol::attachment::{self, Attachment, MAX_COUNT, MAX_SESSION_BYTES};
use berth_protocol::event::Event;
use berth_protocol::{ErrorCode, Failure};

use super::log::Log;
use crate::infra::blobs::{self, Referrer};
use crate::infra::error::{ControlError, Result};

pub(in crate::sessions) fn refusal(Failure { code, message }: Failure) -> ControlError {
    ControlError::new(code, message)
}

impl Log<'_> {
    /// Checks a message's attachments, keeps them, and returns them with distinct names.
    pub(super) async fn attach(&mut self, attachments: Vec<Attachment>) -> Result<Vec<Attachment>> {
        attachment::check_count(attachments.len()).map_err(refusal)?;
        for Attachment { name, digest, bytes } in &attachments {
            attachment::check(name, *bytes).map_err(refusal)?;
            let session = &self.session;
            let mut is_stored = false;
            for holder in [Referrer::User(&session.owner), Referrer::Attachments(&session.id)] {
                is_stored |= blobs::holds(&mut self.transaction, holder, *digest, *bytes).await?;
            }
            if !is_stored {
                let message =
                    format!("the upload of {name} is missing or expired. Attach it again");
                return Err(ControlError::new(ErrorCode::UploadMissing, message));
            }
            let holder = Referrer::Attachments(&session.id);
            if !blobs::keep(&mut self.transaction, holder, *digest, *bytes, MAX_SESSION_BYTES)
                .await?
            {
                let message = format!(
                    "{name} would take the session past its limit of {} GiB of attachments. Copy \
                     it in with `berth cp`, or start a new session",
                    MAX_SESSION_BYTES >> 30
                );
                return Err(ControlError::new(ErrorCode::TooLarge, message));
            }
        }
        Ok(attachment::with_distinct_names(attachments))
    }

    /// Keeps the images of a tool's result, which the runner has uploaded. One that cannot be kept
    /// is taken out, and the result's text says so.
    pub(super) async fn keep_images(&mut self, event: &mut Event) -> Result<()> {
        let Event::ToolResult { images, text, .. } = event else { return Ok(()) };
        let (id, count) = (&self.session.id, images.len());
        let (uploader, holder) = (Referrer::Session(id), Referrer::Attachments(id));
        for image in std::mem::take(images).into_iter().take(MAX_COUNT) {
            let (connection, Attachment { digest, bytes, .. }) = (&mut *self.transaction, &image);
            if !blobs::holds(connection, uploader, *digest, *bytes).await? {
                continue;
            }
            blobs::release_soon(connection, uploader, *digest).await?;
            if blobs::keep(connection, holder, *digest, *bytes, MAX_SESSION_BYTES).await? {
                images.push(image);
            }
        }
        if images.len() < count {
            text.push_str("\n[An image is not shown: the session cannot store more attachments.]");
        }
        Ok(())
    }
}
