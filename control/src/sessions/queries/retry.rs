//! Queues a session again after it failed to start.

use berth_protocol::event::Event;
use berth_protocol::lease::Plan;
use berth_protocol::{ErrorCode, SessionId};
use jiff::Timestamp;

use super::sessions::StoredMessage;
use crate::infra::blobs;
use crate::infra::blobs::Referrer;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};

impl Store {
    /// Queues the session with this plan's environment and agent, and with the messages that never ran.
    pub(in crate::sessions) async fn retry_session(
        &self,
        id: &SessionId,
        Plan { environment, custom_agent, .. }: Plan,
    ) -> Result<StoredMessage> {
        let mut log = self.lock_session(id).await?;
        log.session.progress.check_retry()?;
        if let Some(upload) =
            log.session.plan.upload.as_ref().filter(|_| !log.session.progress.has_begun)
            && !blobs::may_read(&mut log.transaction, Referrer::Session(id), upload.digest).await?
        {
            return Err(ControlError::new(
                ErrorCode::UploadExpired,
                "the session's upload is gone. Start another with: berth run",
            ));
        }
        log.session.plan.environment = environment;
        log.session.plan.custom_agent = custom_agent;
        log.save_plan().await?;
        let query = sqlx::query("UPDATE sessions SET pool_id = $2 WHERE id = $1").bind(id.as_str());
        query
            .bind(log.session.plan.environment.pool_id().to_string())
            .execute(&mut *log.transaction)
            .await?;
        crate::usage::check_limits(&mut log.transaction, &log.session, Timestamp::now()).await?;
        log.append(Event::Retried).await?;
        let progress = &log.session.progress;
        let turn = progress.queued_turns().last().unwrap_or(progress.turns_sent);
        let seq = log.session.last_event;
        log.explain_wait().await?;
        Ok(StoredMessage { session: log.commit().await?, turn, seq })
    }
}
