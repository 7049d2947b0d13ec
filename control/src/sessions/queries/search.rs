//! The search index, which is the same plain tables on both databases.
//!
//! Each session has a slot, in the order of their creation. For each block of 64 slots and each
//! n-gram, one row has a bit for each slot. A search intersects its n-grams' rows, newest blocks
//! first, and then checks the words of the few sessions that are left.
//!
//! A change only queues its session, so no turn waits for the index. The queue is emptied in the
//! background, and before each search.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use berth_protocol::SessionId;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session_list::SearchMatch;
use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::log::Log;
use super::sessions::SessionRecord;
use crate::infra::db::{FromRow, Json, Store, Transaction};
use crate::infra::error::{ControlError, Result};
use crate::sessions::search::{Entry, Query, texts};

const SLOTS_PER_BLOCK: i64 = 64;
const GRAMS_PER_BLOCK: i64 = 1 << u16::BITS;
const GRAMS_PER_INSERT: usize = 2000;

/// A step ends with the session that passes this, so that no other writer waits long.
const STEP_BYTES: usize = 32 << 10;

/// Once this much of a session's prompts is in memory, only the start of each further one is read.
const MAX_PROMPTS_BYTES: usize = 16 << 20;
const PROMPT_START_BYTES: usize = 4 << 10;

#[derive(FromRow)]
struct QueuedRow {
    mark: String,
    #[sqlx(flatten)]
    session: SessionRecord,
}

#[derive(FromRow)]
struct EntryRow {
    slot: i64,
    words: String,
    addresses: String,
}

#[derive(FromRow)]
struct BlockRow {
    block: i64,
    slots: i64,
}

impl Log<'_> {
    pub(super) async fn queue_for_search(&mut self) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO search_queue VALUES ($1, $2)
             ON CONFLICT (session_id) DO UPDATE SET mark = $2",
        );
        let query = query.bind(self.session.id.as_str()).bind(uuid::Uuid::new_v4().to_string());
        Ok(query.execute(&mut *self.transaction).await.map(drop)?)
    }
}

impl Store {
    /// Each turn's message, as it now stands.
    async fn prompts(&self, id: &SessionId) -> Result<Vec<(u32, String)>> {
        let query = sqlx::query_scalar::<_, Json<StoredEvent>>(
            "SELECT body FROM events WHERE session_id = $1 AND for_runner = 1 ORDER BY seq",
        );
        let mut rows = query.bind(id.as_str()).fetch(&self.reader);
        let (mut prompts, mut bytes) = (BTreeMap::new(), 0);
        while let Some(Json(stored)) = rows.try_next().await? {
            match stored.event {
                Event::Message { turn, mut text, .. } | Event::MessageEdited { turn, mut text } => {
                    if bytes > MAX_PROMPTS_BYTES {
                        text = text[..text.floor_char_boundary(PROMPT_START_BYTES)].into();
                    }
                    bytes += text.len();
                    prompts.insert(turn, text);
                }
                Event::MessageWithdrawn { turn } => drop(prompts.remove(&turn)),
                _ => {}
            }
        }
        Ok(prompts.into_iter().collect())
    }

    /// Where a session has the query's words.
    pub(in crate::sessions) async fn explain_match(
        &self,
        session: &SessionRecord,
        query: &Query,
    ) -> Result<Vec<SearchMatch>> {
        Ok(query.explain(&texts(session, self.prompts(&session.id).await?)))
    }

    /// Begins a transaction that no other replica's work on the index overlaps.
    async fn lock_index(&self) -> Result<Transaction> {
        match self.advisory_lock("search").await? {
            Some(transaction) => Ok(transaction),
            None => Ok(self.writer.begin().await?),
        }
    }

    /// Indexes some queued sessions, the oldest first. Returns whether there were any.
    pub(crate) async fn index_step(&self) -> Result<bool> {
        let query = sqlx::query_as::<_, QueuedRow>(
            "SELECT mark, sessions.* FROM
             (SELECT * FROM search_queue ORDER BY session_id LIMIT 32) AS queued
             CROSS JOIN sessions WHERE id = session_id ORDER BY session_id",
        );
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for QueuedRow { mark, session } in query.fetch_all(&self.reader).await? {
            if bytes < STEP_BYTES {
                let texts = texts(&session, self.prompts(&session.id).await?);
                let entry = tokio::task::spawn_blocking(move || Entry::new(texts)).await;
                let entry = entry.map_err(|error| ControlError::internal("index", &error))?;
                bytes += entry.words.len();
                entries.push((session.id, mark, entry));
            }
        }
        if entries.is_empty() {
            return Ok(false);
        }
        let mut transaction = self.lock_index().await?;
        for (id, mark, entry) in &entries {
            // If it has left the queue, it was deleted, or indexed from a later reading.
            let queued = sqlx::query("SELECT mark FROM search_queue WHERE session_id = $1");
            if queued.bind(id.as_str()).fetch_optional(&mut *transaction).await?.is_some() {
                write_entry(&mut transaction, id, entry).await?;
                let done =
                    sqlx::query("DELETE FROM search_queue WHERE session_id = $1 AND mark = $2");
                done.bind(id.as_str()).bind(mark).execute(&mut *transaction).await?;
            }
        }
        Ok(transaction.commit().await.map(|()| true)?)
    }

    /// Removes all that the index has of a deleted session.
    pub(super) async fn remove_from_index(&self, id: &str) -> Result<()> {
        let mut transaction = self.lock_index().await?;
        let query =
            sqlx::query_scalar("DELETE FROM search_entries WHERE session_id = $1 RETURNING slot");
        let slots: Vec<i64> = query.bind(id).fetch_all(&mut *transaction).await?;
        for slot in slots {
            clear_slot(&mut transaction, slot).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Brings the index up to date, and starts a walk through the sessions that are older than
    /// `before`.
    pub(super) async fn candidates(
        &self,
        query: &Query,
        before: Option<&SessionId>,
    ) -> Result<Candidates<'_>> {
        while self.index_step().await? {}
        // The session `before` may have been deleted since it was listed.
        let end = sqlx::query_scalar(
            "SELECT COALESCE(
             (SELECT slot FROM search_entries WHERE $1 <> '' AND session_id >= $1
             ORDER BY session_id LIMIT 1),
             (SELECT MAX(slot) + 1 FROM search_entries), 0) AS end_slot",
        );
        let end = end.bind(before.map_or("", SessionId::as_str)).fetch_one(&self.reader).await?;
        Ok(Candidates { store: self, grams: query.grams(), end, blocks: 4, found: Vec::new() })
    }
}

/// A walk through the slots that may match a search, from the newest to the oldest.
pub(super) struct Candidates<'a> {
    store: &'a Store,
    grams: Vec<u16>,
    /// The slots from here on have been read.
    end: i64,
    /// How many blocks to read next. A common word needs few, and a rare one needs all.
    blocks: i64,
    /// Slots that have been read and not yet returned, in rising order.
    found: Vec<i64>,
}

impl Candidates<'_> {
    /// Up to `count` further slots. None are left once this is empty.
    pub(super) async fn take(&mut self, count: usize) -> Result<Vec<i64>> {
        while self.found.is_empty() && self.end > 0 {
            let last = (self.end - 1) / SLOTS_PER_BLOCK;
            let first = (last + 1 - self.blocks).max(0);
            for BlockRow { block, slots } in self.read(first..=last).await? {
                let bits = (0..SLOTS_PER_BLOCK).filter(|bit| (slots >> bit) & 1 == 1);
                let slots = bits.map(|bit| block * SLOTS_PER_BLOCK + bit);
                self.found.extend(slots.filter(|slot| *slot < self.end));
            }
            (self.end, self.blocks) = (first * SLOTS_PER_BLOCK, 512);
        }
        Ok(self.found.split_off(self.found.len().saturating_sub(count)))
    }

    async fn read(&self, blocks: RangeInclusive<i64>) -> Result<Vec<BlockRow>> {
        // CASE stops at the first n-gram that no session of a block has.
        let lookups = Vec::from_iter((3..self.grams.len() + 3).map(|parameter| {
            format!("(SELECT slots FROM search_grams WHERE id = block * {GRAMS_PER_BLOCK} + ${parameter})")
        }));
        let missing =
            String::from_iter(lookups.iter().map(|one| format!("WHEN {one} IS NULL THEN 0 ")));
        let sql = format!(
            "WITH RECURSIVE blocks (block) AS (SELECT CAST($1 AS BIGINT)
             UNION ALL SELECT block + 1 FROM blocks WHERE block < $2),
             found AS MATERIALIZED (SELECT block, CASE {missing} ELSE {} END AS slots FROM blocks)
             SELECT block, slots FROM found WHERE slots <> 0 ORDER BY block",
            lookups.join(" & ")
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(*blocks.start()).bind(*blocks.end());
        let query = self.grams.iter().fold(query, |query, gram| query.bind(i64::from(*gram)));
        Ok(query.fetch_all(&self.store.reader).await?)
    }
}

/// The id of the first row of a slot's block, and the slot's bit in those rows.
fn place(slot: i64) -> (i64, i64) {
    (slot / SLOTS_PER_BLOCK * GRAMS_PER_BLOCK, 1 << (slot % SLOTS_PER_BLOCK))
}

async fn write_entry(transaction: &mut Transaction, id: &SessionId, entry: &Entry) -> Result<()> {
    let query = sqlx::query_as::<_, EntryRow>("SELECT * FROM search_entries WHERE session_id = $1");
    let old = query.bind(id.as_str()).fetch_optional(&mut **transaction).await?;
    let (slot, mut stored) = match old {
        Some(EntryRow { slot, words, addresses }) => (slot, Entry { words, addresses }.grams()),
        None => {
            let next =
                sqlx::query_scalar("SELECT COALESCE(MAX(slot) + 1, 0) AS slot FROM search_entries");
            (next.fetch_one(&mut **transaction).await?, Default::default())
        }
    };
    let query = sqlx::query(
        "INSERT INTO search_entries (slot, session_id, words, addresses) VALUES ($1, $2, $3, $4)
         ON CONFLICT (slot) DO UPDATE SET words = $3, addresses = $4",
    );
    let query = query.bind(slot).bind(id.as_str()).bind(&entry.words).bind(&entry.addresses);
    query.execute(&mut **transaction).await?;
    let grams = entry.grams();
    if !stored.is_subset(&grams) {
        clear_slot(transaction, slot).await?;
        stored.clear();
    }
    let (first, bit) = place(slot);
    let ids = grams.difference(&stored).map(|gram| format!("({})", first + i64::from(*gram)));
    for ids in Vec::from_iter(ids).chunks(GRAMS_PER_INSERT) {
        // Without a WHERE, SQLite would read ON as the start of a join's condition.
        let sql = format!(
            "INSERT INTO search_grams SELECT column1, $1 FROM (VALUES {}) AS ids WHERE TRUE
             ON CONFLICT (id) DO UPDATE SET slots = search_grams.slots | $1",
            ids.join(",")
        );
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(bit);
        query.execute(&mut **transaction).await?;
    }
    Ok(())
}

async fn clear_slot(transaction: &mut Transaction, slot: i64) -> Result<()> {
    let (first, bit) = place(slot);
    for sql in [
        "DELETE FROM search_grams WHERE id >= $1 AND id < $2 AND slots = $3",
        "UPDATE search_grams SET slots = slots & ~CAST($3 AS BIGINT)
         WHERE id >= $1 AND id < $2 AND (slots & $3) <> 0",
    ] {
        let query = sqlx::query(sql).bind(first).bind(first + GRAMS_PER_BLOCK).bind(bit);
        query.execute(&mut **transaction).await?;
    }
    Ok(())
}
