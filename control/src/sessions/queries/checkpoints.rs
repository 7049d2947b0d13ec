//! Checkpoints, and the sessions that are forked from them.

use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::lease::Checkpoint;
use berth_protocol::{ErrorCode, SessionId};
use bytesize::ByteSize;
use sqlx::AnyConnection;

use super::event_encoding::Packed;
use super::log::Log;
use super::sessions::{Idempotency, SessionRecord};
use crate::infra::blobs::{Referrer, add_reference, may_read, release_all_but};
use crate::infra::db::{Count, Json, Store, sql_int, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

/// The checkpoint at the end of `turn`, or else the latest one.
pub(crate) async fn find_checkpoint(
    connection: &mut AnyConnection,
    id: &SessionId,
    turn: Option<u32>,
) -> Result<Option<Checkpoint>> {
    let found: Option<Json<Checkpoint>> = sqlx::query_scalar(
        "SELECT content FROM checkpoints WHERE session_id = $1 AND ($2 < 0 OR turn = $2)
         ORDER BY seq DESC LIMIT 1",
    )
    .bind(id.as_str())
    .bind(turn.map_or(-1, i64::from))
    .fetch_optional(connection)
    .await?;
    Ok(found.map(|checkpoint| checkpoint.0))
}

/// The number of the last event that led to the checkpoint that [`find_checkpoint`] finds.
async fn last_event_of_checkpoint(
    connection: &mut AnyConnection,
    id: &SessionId,
    turn: Option<u32>,
) -> Result<u64> {
    let query = sqlx::query_scalar(
        "SELECT MAX(seq) FROM checkpoints WHERE session_id = $1 AND ($2 < 0 OR turn = $2)",
    );
    let query = query.bind(id.as_str()).bind(turn.map_or(-1, i64::from));
    let Count(seq) = query.fetch_one(&mut *connection).await?;
    // A turn finishes just after its checkpoint.
    let query = sqlx::query_as::<_, Packed>(
        "SELECT body, packed FROM events WHERE session_id = $1 AND seq > $2 ORDER BY seq LIMIT 16",
    );
    for row in query.bind(id.as_str()).bind(sql_int(seq)).fetch_all(connection).await? {
        match serde_json::from_str(&row.into_json()?) {
            Ok(StoredEvent { seq, event: Event::TurnFinished(_), .. }) => return Ok(seq),
            Ok(StoredEvent {
                event: Event::TurnStarted { .. } | Event::Output { .. } | Event::ToolUse { .. },
                ..
            }) => break,
            _ => {}
        }
    }
    Ok(seq)
}

impl Log<'_> {
    /// Stores a checkpoint, which ends `turn` if one is given.
    pub(crate) async fn add_checkpoint(
        &mut self,
        turn: Option<u32>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let (id, seq) = (self.session.id.as_str(), sql_int(self.session.last_event));
        // A checkpoint that ends no turn is useful only while it is the latest.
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
            "UPDATE blob_uses SET checkpoint_seq = $2, expires_at = NULL WHERE holder = $1
             AND bytes > 0 AND $3 LIKE '%' || digest || '%'",
        );
        let digests: Vec<_> = checkpoint.stack().iter().map(|layer| layer.digest).collect();
        query.bind(id).bind(seq).bind(to_json(&digests)).execute(&mut *self.transaction).await?;
        self.trim_checkpoints(seq).await
    }

    /// Forgets what a failed setup script left, so that a retry can never resume from it.
    pub(crate) async fn discard_failed_setup(&mut self) -> Result<()> {
        let (id, upload) = (&self.session.id, self.session.plan.upload.as_ref());
        let query = sqlx::query("DELETE FROM checkpoints WHERE session_id = $1");
        query.bind(id.as_str()).execute(&mut *self.transaction).await?;
        release_all_but(&mut self.transaction, id, upload.map(|upload| upload.digest)).await
    }

    /// Removes the oldest checkpoints, until the layers that the latest does not need are within
    /// their limit.
    async fn trim_checkpoints(&mut self, latest: i64) -> Result<()> {
        let id = self.session.id.as_str();
        let limit =
            self.store.limits.checkpoint_history_bytes.min(self.store.disk.max_history_bytes());
        let query = sqlx::query_scalar(
            "SELECT MAX(checkpoint_seq) AS last FROM (
 SELECT checkpoint_seq, SUM(bytes) OVER (ORDER BY checkpoint_seq DESC) AS total FROM blob_uses
 WHERE holder = $1 AND checkpoint_seq < $2
 ) AS history WHERE total > $3",
        );
        let last: Option<i64> = query
            .bind(id)
            .bind(latest)
            .bind(sql_int(limit))
            .fetch_one(&mut *self.transaction)
            .await?;
        let Some(last) = last else { return Ok(()) };
        let query = sqlx::query("DELETE FROM blob_uses WHERE holder = $1 AND checkpoint_seq <= $2");
        query.bind(id).bind(last).execute(&mut *self.transaction).await?;
        self.topics.push(Topic::Garbage);
        let query = sqlx::query_scalar(
            "DELETE FROM checkpoints WHERE session_id = $1 AND seq <= $2 RETURNING turn",
        );
        let turns: Vec<Count> = query.bind(id).bind(last).fetch_all(&mut *self.transaction).await?;
        let Some(turn) = turns.iter().map(|turn| turn.0).max() else { return Ok(()) };
        let message = format!(
            "The session can no longer be forked at turn {turn} or earlier, because its earlier \
             checkpoints passed the limit of {}. Its current files are kept. The operator can \
             raise --checkpoint-history-limit, up to a tenth of the disk.",
            ByteSize(limit)
        );
        self.append_raw(Event::Notice { message }).await.map(drop)
    }
}

impl Store {
    pub(in crate::sessions) async fn has_checkpoint(&self, id: &SessionId) -> Result<bool> {
        Ok(find_checkpoint(&mut *self.reader.acquire().await?, id, None).await?.is_some())
    }

    /// Stores `fork` as a suspended session on a checkpoint of its parent. The two share only
    /// immutable layers.
    pub(in crate::sessions) async fn fork_session(
        &self,
        parent: &SessionId,
        turn: Option<u32>,
        mut fork: SessionRecord,
        idempotency: Option<&Idempotency>,
    ) -> Result<SessionRecord> {
        let Log { mut transaction, session: SessionRecord { progress, mut plan, .. }, .. } =
            self.lock_session(parent).await?;
        let added_later = turn.map_or(0, |turn| progress.repositories_added_after(turn));
        plan.repositories.truncate(plan.repositories.len() - added_later);
        fork.plan.repositories = plan.repositories;
        fork.plan.added_repositories = plan.added_repositories - added_later;
        let found = find_checkpoint(&mut transaction, parent, turn).await?;
        let checkpoint = found.filter(|_| !progress.has_failed_setup).ok_or_else(|| {
            ControlError::new(
                ErrorCode::NoCheckpoint,
                match turn {
                    Some(turn) => {
                        format!(
                            "the session has no finished turn {turn}, or no longer has that \
                                 turn's checkpoint"
                        )
                    }
                    None => "the session has finished no turn, so there is nothing to fork".into(),
                },
            )
        })?;
        let last_event = Some(last_event_of_checkpoint(&mut transaction, parent, turn).await?);
        let mut log = self.insert_session(transaction, fork).await?;
        if let Some(idempotency) = idempotency
            && !log.claim_key(idempotency).await?
        {
            let owner = log.session.owner.clone();
            drop(log);
            return Ok(self.earlier_message(&owner, idempotency).await?.session);
        }
        for layer in checkpoint.stack() {
            // A runner wrote this list, so it must not grant a blob that the parent cannot read.
            if !may_read(&mut log.transaction, Referrer::Session(parent), layer.digest).await? {
                return Err(ControlError::conflict(format!(
                    "the layer {} is not one of the session's",
                    layer.digest
                )));
            }
            add_reference(
                &mut log.transaction,
                Referrer::Session(&log.session.id),
                layer.digest,
                true,
            )
            .await?;
        }
        log.append(Event::Forked { from: parent.clone(), turn, last_event }).await?;
        log.add_checkpoint(None, &checkpoint).await?;
        if let Some(digest) = progress.changes_at_checkpoint().filter(|_| turn.is_none())
            && may_read(&mut log.transaction, Referrer::Session(parent), digest).await?
        {
            let fork = Referrer::Session(&log.session.id);
            add_reference(&mut log.transaction, fork, digest, true).await?;
            log.keep_changes(digest).await?;
        }
        log.commit().await
    }
}
