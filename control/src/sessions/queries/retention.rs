//! Deletes records that are past their retention. Each call takes one small step, and returns
//! whether it found any.

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_protocol::session::State;
use jiff::Timestamp;

use super::sessions::SessionRecord;
use crate::infra::db::{FromRow, Parsed, Store};
use crate::infra::error::Result;

#[derive(FromRow)]
struct RunRow {
    id: String,
    session_id: Option<Parsed<SessionId>>,
}

impl Store {
    pub(crate) async fn expire_audit(&self, before: Timestamp) -> Result<bool> {
        // An id starts with its time, so this needs no further index.
        let query = sqlx::query(
            "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1
             AND created_at < $2 LIMIT 500)",
        );
        let before = before.as_millisecond().max(0);
        Ok(query
            .bind(format!("{before:012x}"))
            .bind(before)
            .execute(&self.writer)
            .await?
            .rows_affected()
            > 0)
    }

    pub(crate) async fn expire_usage(&self, before: Timestamp) -> Result<bool> {
        let query = sqlx::query(
            "DELETE FROM charges WHERE (session_id, hour_at) IN (SELECT session_id, hour_at
             FROM charges WHERE hour_at < $1 LIMIT 500)",
        );
        Ok(query.bind(before.as_millisecond()).execute(&self.writer).await?.rows_affected() > 0)
    }

    /// Deletes old runs, and archives their sessions unless someone has continued those. The run
    /// whose pull request a routine would add to is not deleted.
    pub(crate) async fn expire_runs(&self, before: Timestamp) -> Result<bool> {
        let query = sqlx::query_as::<_, RunRow>(
            "SELECT id, session_id FROM runs WHERE created_at < $1 AND status <> 'running'
             AND (pull_request IS NULL OR source = 'github' OR EXISTS (
             SELECT 1 FROM runs AS later WHERE later.routine_id = runs.routine_id
             AND later.created_at > runs.created_at
             AND later.pull_request IS NOT NULL AND later.source <> 'github'
             )) LIMIT 20",
        );
        let rows = query.bind(before.as_millisecond()).fetch_all(&self.reader).await?;
        for row in &rows {
            if let Some(Parsed(session)) = &row.session_id
                && let Some(mut log) = self.lock_if_present(session).await?
                && is_abandoned(&log.session, before)
            {
                log.append(Event::Archived).await?;
                log.commit().await?;
            }
            let query = sqlx::query("DELETE FROM runs WHERE id = $1").bind(&row.id);
            query.execute(&self.writer).await?;
        }
        Ok(!rows.is_empty())
    }
}

fn is_abandoned(session: &SessionRecord, before: Timestamp) -> bool {
    let progress = &session.progress;
    let is_in_use = progress.turns_sent > 1
        || progress.auto_fix
        || session.shared
        || session.state_since >= before;
    matches!(progress.state, State::Suspended | State::Failed) && !is_in_use
}
