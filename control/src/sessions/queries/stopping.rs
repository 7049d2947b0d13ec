//! Interrupting a turn, and ending a session so that its runner stores its files first.

use berth_protocol::event::Event;
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, PoolId, SessionId};
use jiff::{SignedDuration, Timestamp};

use super::log::Log;
use crate::infra::db::{Store, parsed};
use crate::infra::error::Result;

/// How long a runner that goes on renewing its lease has to store a session's files.
const STORE_TIME: SignedDuration = SignedDuration::from_mins(30);

impl Log<'_> {
    /// With no turn named, it is the oldest that has not finished.
    pub(crate) async fn interrupt(&mut self, turn: Option<u32>) -> Result<()> {
        for event in self.session.progress.interruption(turn)? {
            self.append(event).await?;
        }
        Ok(())
    }

    pub(crate) async fn archive(&mut self) -> Result<()> {
        match self.session.progress.state {
            State::Archived => Ok(()),
            _ if self.session.progress.has_unstored_work() => {
                self.store_and_end("it was archived".into(), State::Archived, None).await
            }
            _ => self.append(Event::Archived).await,
        }
    }

    /// Has the runner store the files and leave, even in mid-turn. The session then takes the state
    /// `becomes`.
    pub(crate) async fn store_and_end(
        &mut self,
        reason: String,
        becomes: State,
        code: Option<ErrorCode>,
    ) -> Result<()> {
        let earlier = self.session.progress.stopping.as_ref().map(|stopping| stopping.becomes);
        if earlier.is_none_or(|earlier| {
            earlier != State::Archived && earlier != becomes && becomes != State::Suspended
        }) {
            self.session.stop_at = Some(Timestamp::now() + STORE_TIME);
            self.append(Event::Stopping { reason, becomes, code }).await?;
        }
        Ok(())
    }

    /// The runner has not left in time.
    pub(crate) async fn end_unstored(&mut self, reason: String) -> Result<()> {
        let message = format!(
            "The session's files were not stored within {} minutes. What changed since the last checkpoint is lost.",
            STORE_TIME.as_mins()
        );
        self.append(Event::CheckpointFailed(Failure::new(ErrorCode::CheckpointFailed, message)))
            .await?;
        self.append(Event::Suspended { reason }).await
    }
}

impl Store {
    /// Has the pool's runners take no more sessions and store those that they have, which then
    /// fail. Returns those.
    pub(crate) async fn stop_pool(&self, pool: &PoolId, reason: &str) -> Result<Vec<SessionId>> {
        sqlx::query("UPDATE runners SET capacity = 0 WHERE pool_id = $1")
            .bind(pool.as_str())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query(
            "SELECT id FROM sessions WHERE pool_id = $1 AND state IN ('running', 'needs_input', 'idle')",
        );
        let mut stopping = Vec::new();
        for row in query.bind(pool.as_str()).fetch_all(&self.reader).await? {
            let Some(mut log) = self.lock_if_present(&parsed(&row, "id")?).await? else { continue };
            if log.session.progress.has_unstored_work() {
                log.store_and_end(reason.into(), State::Failed, Some(ErrorCode::PoolDeleted))
                    .await?;
                stopping.push(log.commit().await?.id);
            }
        }
        Ok(stopping)
    }
}
