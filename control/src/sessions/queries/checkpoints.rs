//! Checkpoints, and the sessions that are forked from them.

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_protocol::lease::Checkpoint;
use bytesize::ByteSize;
use sqlx::{AnyConnection, Row};

use super::log::Log;
use super::sessions::SessionRecord;
use crate::infra::blobs::{Holder, hold, may_read};
use crate::infra::db::{Store, count, document, int, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

/// The one at the end of `turn`, or else the latest.
pub(crate) async fn find(
    connection: &mut AnyConnection,
    id: &SessionId,
    turn: Option<u32>,
) -> Result<Option<Checkpoint>> {
    let query = sqlx::query(
        "SELECT content FROM checkpoints WHERE session_id = $1 AND ($2 < 0 OR turn = $2) ORDER BY seq DESC LIMIT 1",
    );
    let row =
        query.bind(id.as_str()).bind(turn.map_or(-1, i64::from)).fetch_optional(connection).await?;
    row.map(|row| document(&row, "content")).transpose()
}

impl Log<'_> {
    pub(crate) async fn add_checkpoint(
        &mut self,
        turn: Option<u32>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let (id, seq) = (self.session.id.as_str(), int(self.session.last_event));
        // One that ends no turn is of use only while it is the latest.
        let query = sqlx::query("DELETE FROM checkpoints WHERE session_id = $1 AND turn IS NULL");
        query.bind(id).execute(&mut *self.transaction).await?;
        let query = sqlx::query(
            "INSERT INTO checkpoints (session_id, seq, turn, content) VALUES ($1, $2, $3, $4)",
        );
        query
            .bind(id)
            .bind(seq)
            .bind(turn.map(i64::from))
            .bind(to_json(checkpoint))
            .execute(&mut *self.transaction)
            .await?;
        let query = sqlx::query(
            "UPDATE blob_uses SET checkpoint_seq = $2, expires_at = NULL WHERE holder = $1 AND bytes > 0 AND $3 LIKE '%' || digest || '%'",
        );
        let digests: Vec<_> = checkpoint.stack().iter().map(|layer| layer.digest).collect();
        query.bind(id).bind(seq).bind(to_json(&digests)).execute(&mut *self.transaction).await?;
        self.trim_checkpoints(seq).await
    }

    /// Removes the oldest checkpoints, until the layers that the latest does not need are within
    /// their limit.
    async fn trim_checkpoints(&mut self, latest: i64) -> Result<()> {
        let id = self.session.id.as_str();
        let limit =
            self.store.limits.checkpoint_history_bytes.min(self.store.disk.max_history_bytes());
        let query = sqlx::query(
            "SELECT MAX(checkpoint_seq) AS last FROM (
                SELECT checkpoint_seq, SUM(bytes) OVER (ORDER BY checkpoint_seq DESC) AS total FROM blob_uses
                WHERE holder = $1 AND checkpoint_seq < $2
             ) AS history WHERE total > $3",
        );
        let row =
            query.bind(id).bind(latest).bind(int(limit)).fetch_one(&mut *self.transaction).await?;
        let Some(last) = row.try_get::<Option<i64>, _>("last")? else { return Ok(()) };
        let query = sqlx::query("DELETE FROM blob_uses WHERE holder = $1 AND checkpoint_seq <= $2");
        query.bind(id).bind(last).execute(&mut *self.transaction).await?;
        self.topics.push(Topic::Garbage);
        let query = sqlx::query(
            "DELETE FROM checkpoints WHERE session_id = $1 AND seq <= $2 RETURNING turn",
        );
        let removed = query.bind(id).bind(last).fetch_all(&mut *self.transaction).await?;
        let turns = removed.iter().map(|row| count(row, "turn")).collect::<Result<Vec<_>>>()?;
        let Some(turn) = turns.into_iter().max() else { return Ok(()) };
        let message = format!(
            "The session can no longer be forked at turn {turn} or earlier, because its earlier checkpoints passed the \
             limit of {}. Its current files are kept. The operator can raise --checkpoint-history-limit, up to a tenth of the disk.",
            ByteSize(limit)
        );
        self.append_one(Event::Notice { message }).await.map(drop)
    }
}

impl Store {
    pub(crate) async fn has_checkpoint(&self, id: &SessionId) -> Result<bool> {
        Ok(find(&mut *self.reader.acquire().await?, id, None).await?.is_some())
    }

    /// Stores `fork`, suspended on a checkpoint of its parent. The two share layers, and nothing
    /// that changes.
    pub(crate) async fn fork_session(
        &self,
        parent: &SessionId,
        turn: Option<u32>,
        fork: SessionRecord,
    ) -> Result<SessionRecord> {
        let mut transaction = self.lock(parent).await?.transaction;
        let checkpoint = find(&mut transaction, parent, turn).await?.ok_or_else(|| {
            ControlError::conflict(match turn {
                Some(turn) => {
                    format!("the session has no finished turn {turn}, or no longer has that turn's checkpoint")
                }
                None => "the session has finished no turn, so there is nothing to fork".into(),
            })
        })?;
        let mut log = self.insert_session(transaction, fork).await?;
        for layer in checkpoint.stack() {
            // The list is a runner's word, and must open no blob that the parent could not read.
            if !may_read(&mut log.transaction, Holder::Session(parent), layer.digest).await? {
                return Err(ControlError::conflict(format!(
                    "the layer {} is not one of the session's",
                    layer.digest
                )));
            }
            hold(&mut log.transaction, Holder::Session(&log.session.id), layer.digest, true)
                .await?;
        }
        log.append(Event::Forked { from: parent.clone(), turn }).await?;
        log.add_checkpoint(None, &checkpoint).await?;
        log.commit().await
    }
}
