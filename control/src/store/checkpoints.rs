//! Checkpoints, and the sessions that are forked from them.

use berth_protocol::SessionId;
use berth_protocol::event::Event;
use berth_protocol::lease::Checkpoint;
use sqlx::AnyConnection;

use super::blobs::{Holder, hold, may_read};
use super::log::Log;
use super::{SessionRecord, Store, document, int, to_json};
use crate::error::{ControlError, Result};

/// The one at the end of `turn`, or else the latest.
pub(super) async fn find(
    connection: &mut AnyConnection,
    id: &SessionId,
    turn: Option<u32>,
) -> Result<Option<Checkpoint>> {
    let query = sqlx::query(
        "SELECT content FROM checkpoints WHERE session_id = $1 AND ($2 < 0 OR turn = $2) ORDER BY seq DESC LIMIT 1",
    );
    let row = query.bind(id.as_str()).bind(turn.map_or(-1, i64::from)).fetch_optional(connection).await?;
    row.map(|row| document(&row, "content")).transpose()
}

impl Log<'_> {
    pub(super) async fn add_checkpoint(&mut self, turn: Option<u32>, checkpoint: &Checkpoint) -> Result<()> {
        let query = sqlx::query("INSERT INTO checkpoints (session_id, seq, turn, content) VALUES ($1, $2, $3, $4)");
        let query = query.bind(self.session.id.as_str()).bind(int(self.session.last_event)).bind(turn.map(i64::from));
        Ok(query.bind(to_json(checkpoint)).execute(&mut *self.transaction).await.map(drop)?)
    }
}

impl Store {
    pub(crate) async fn has_checkpoint(&self, id: &SessionId) -> Result<bool> {
        Ok(find(&mut *self.reader.acquire().await?, id, None).await?.is_some())
    }

    /// Stores `fork`, suspended on a checkpoint of its parent. The two share layers, and nothing that changes.
    pub(crate) async fn fork_session(
        &self,
        parent: &SessionId,
        turn: Option<u32>,
        fork: SessionRecord,
    ) -> Result<SessionRecord> {
        let mut transaction = self.lock(parent).await?.transaction;
        let checkpoint = find(&mut transaction, parent, turn).await?.ok_or_else(|| {
            ControlError::conflict(match turn {
                Some(turn) => format!("the session has no finished turn {turn}"),
                None => "the session has finished no turn, so there is nothing to fork".into(),
            })
        })?;
        let mut log = self.insert_session(transaction, fork).await?;
        for layer in checkpoint.stack() {
            // The list is a runner's word, and must open no blob that the parent could not read.
            if !may_read(&mut log.transaction, Holder::Session(parent), layer.digest).await? {
                return Err(ControlError::conflict(format!("the layer {} is not one of the session's", layer.digest)));
            }
            hold(&mut log.transaction, Holder::Session(&log.session.id), layer.digest, true).await?;
        }
        log.append(Event::Forked { from: parent.clone(), turn }).await?;
        log.add_checkpoint(None, &checkpoint).await?;
        log.commit().await
    }
}
