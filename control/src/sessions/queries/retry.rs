//! Queueing a session that failed to start.

use berth_protocol::SessionId;
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::event::Event;
use jiff::Timestamp;

use super::sessions::Posted;
use crate::infra::blobs::{self, Holder};
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};

impl Store {
    pub(crate) async fn retry_session(
        &self,
        id: &SessionId,
        environment: EnvironmentSpec,
    ) -> Result<Posted> {
        let mut log = self.lock(id).await?;
        log.session.progress.check_retry()?;
        if let Some(upload) =
            log.session.plan.upload.as_ref().filter(|_| !log.session.progress.has_begun)
            && !blobs::may_read(&mut log.transaction, Holder::Session(id), upload.digest).await?
        {
            return Err(ControlError::conflict(
                "the session's upload is gone. Start another with: berth run",
            ));
        }
        log.session.plan.environment = environment;
        log.save_plan().await?;
        let query = sqlx::query("UPDATE sessions SET pool_id = $2 WHERE id = $1").bind(id.as_str());
        query
            .bind(log.session.plan.environment.pool_id().to_string())
            .execute(&mut *log.transaction)
            .await?;
        crate::usage::admit(&mut log.transaction, &log.session, Timestamp::now()).await?;
        log.append(Event::Retried).await?;
        let (turn, seq) = (log.session.progress.turns_sent, log.session.last_event);
        log.explain_wait().await?;
        Ok(Posted { session: log.commit().await?, turn, seq })
    }
}
