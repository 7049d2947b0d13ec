//! Interrupting a turn, and stopping a session so that its runner stores its files first.

use berth_protocol::event::Event;
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, PoolId, SessionId};
use jiff::{SignedDuration, Timestamp};

use super::log::Log;
use crate::infra::db::{Parsed, Store};
use crate::infra::error::Result;

/// How long a runner has to store a stopping session's files, while it renews its lease.
const STORE_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

/// Ranks the states in which a stopping session can end.
fn finality(state: State) -> u8 {
    match state {
        State::Archived => 2,
        State::Failed => 1,
        _ => 0,
    }
}

impl Log<'_> {
    /// Interrupts `turn`, or else the oldest turn that has not finished.
    pub(in crate::sessions) async fn interrupt(&mut self, turn: Option<u32>) -> Result<()> {
        for event in self.session.progress.interrupt_events(turn)? {
            self.append(event).await?;
        }
        Ok(())
    }

    /// Archives the session, after its runner has stored any new files.
    pub(crate) async fn archive(&mut self) -> Result<()> {
        match self.session.progress.state {
            State::Archived => Ok(()),
            _ if self.session.progress.has_unstored_work() => {
                self.store_and_end("it was archived".into(), State::Archived, None).await
            }
            _ => self.append(Event::Archived).await,
        }
    }

    /// Asks the runner to store the files and leave, even during a turn. The session then takes the
    /// state `becomes`. A later request replaces this one only if its state is more final.
    pub(crate) async fn store_and_end(
        &mut self,
        reason: String,
        becomes: State,
        code: Option<ErrorCode>,
    ) -> Result<()> {
        let earlier = self.session.progress.stopping.as_ref().map(|stopping| stopping.becomes);
        if earlier.is_none_or(|earlier| finality(becomes) > finality(earlier)) {
            self.session.stop_at = Some(Timestamp::now() + STORE_TIMEOUT);
            self.append(Event::Stopping { reason, becomes, code }).await?;
        }
        Ok(())
    }

    /// Ends a stopping session whose runner has not stored its files in time.
    pub(crate) async fn end_without_checkpoint(&mut self, reason: String) -> Result<()> {
        let cause = format!("the runner did not finish within {} minutes", STORE_TIMEOUT.as_mins());
        self.report_lost_files(&cause).await?;
        self.append(Event::Suspended { reason }).await
    }

    /// Takes the session from its runner at once.
    pub(crate) async fn lose_runner(&mut self, cause: &str) -> Result<()> {
        if self.session.progress.is_busy() {
            self.report_lost_files(cause).await?;
        }
        self.append(self.session.progress.after_losing_runner(cause)).await
    }

    /// Records that the session leaves its runner without a last checkpoint.
    pub(crate) async fn report_lost_files(&mut self, cause: &str) -> Result<()> {
        let message = format!(
            "The session's files could not be stored: {cause}. What changed since the last \
             checkpoint is lost."
        );
        self.append(Event::CheckpointFailed(Failure::new(ErrorCode::CheckpointFailed, message)))
            .await
    }
}

impl Store {
    /// Drains the pool's runners, and has them store their sessions, which then fail. Returns those
    /// sessions.
    pub(crate) async fn stop_pool(&self, pool: &PoolId, reason: &str) -> Result<Vec<SessionId>> {
        sqlx::query("UPDATE runners SET capacity = 0 WHERE pool_id = $1")
            .bind(pool.as_str())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT id FROM sessions WHERE pool_id = $1
             AND state IN ('running', 'needs_input', 'idle')",
        );
        let mut stopping = Vec::new();
        for Parsed(id) in query.bind(pool.as_str()).fetch_all(&self.reader).await? {
            let Some(mut log) = self.lock_if_present(&id).await? else { continue };
            if log.session.progress.has_unstored_work() {
                log.store_and_end(reason.into(), State::Failed, Some(ErrorCode::PoolDeleted))
                    .await?;
                stopping.push(log.commit().await?.id);
            }
        }
        Ok(stopping)
    }
}
