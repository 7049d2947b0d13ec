//! Removing deleted sessions' rows and giving their space back, in steps so small that no other
//! writer waits long.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Row};

use crate::infra::db::{Store, count};
use crate::infra::disk::Need;
use crate::infra::error::Result;

/// A step ends with the row that passes this. SQLite overwrites what it deletes, so a step writes
/// about as much.
const STEP_BYTES: u64 = 256 << 10;
const VACUUM_STEP: &str = "PRAGMA incremental_vacuum(128)";

/// Each table that holds a session's rows, and the size of a row.
const TABLES: [(&str, &str); 2] = [
    ("events", "octet_length(body) + COALESCE(octet_length(packed), 0)"),
    ("decisions", "octet_length(body)"),
];

/// SQLite's number for that setting of `auto_vacuum`.
const INCREMENTAL: u64 = 2;

/// Less than this is not worth a pass over whole tables.
const MIN_FULL_VACUUM_BYTES: u64 = 4 << 20;

impl Store {
    /// Returns how many bytes it removed, or nothing if no deleted session is left.
    pub(crate) async fn purge_step(&self) -> Result<Option<u64>> {
        let query = sqlx::query_scalar::<_, String>("SELECT id FROM deleted_sessions LIMIT 1");
        let Some(id) = query.fetch_optional(&self.reader).await? else { return Ok(None) };
        for (table, size) in TABLES {
            // The newest rows lie nearest the end of the file, so shrinking it moves none that is
            // about to be deleted.
            let sql = format!(
                "SELECT seq, CAST({size} AS BIGINT) AS bytes FROM {table} WHERE session_id = $1 ORDER BY seq DESC LIMIT 500"
            );
            let (mut first, mut bytes) = (None, 0);
            for row in sqlx::query(AssertSqlSafe(sql)).bind(&id).fetch_all(&self.reader).await? {
                if bytes < STEP_BYTES {
                    (first, bytes) =
                        (Some(row.try_get::<i64, _>("seq")?), bytes + count(&row, "bytes")?);
                }
            }
            let Some(first) = first else { continue };
            let mut transaction = self.writer.begin().await?;
            let query = sqlx::query(AssertSqlSafe(format!(
                "DELETE FROM {table} WHERE session_id = $1 AND seq >= $2"
            )));
            query.bind(&id).bind(first).execute(&mut *transaction).await?;
            if !self.is_postgres {
                sqlx::raw_sql(VACUUM_STEP).execute(&mut *transaction).await?;
            }
            return Ok(transaction.commit().await.map(|()| Some(bytes))?);
        }
        sqlx::query("DELETE FROM deleted_sessions WHERE id = $1")
            .bind(&id)
            .execute(&self.writer)
            .await?;
        Ok(Some(0))
    }

    /// Cuts some unused pages off SQLite's file. Returns whether there were any.
    pub(crate) async fn shrink_step(&self) -> Result<bool> {
        if self.is_postgres
            || self.pragma("freelist_count").await? == 0
            || !self.can_shrink().await?
        {
            return Ok(false);
        }
        Ok(sqlx::raw_sql(VACUUM_STEP).execute(&self.writer).await.map(|_| true)?)
    }

    /// Does what steps cannot, after this many bytes have been purged.
    pub(crate) async fn vacuum(&self, purged: u64) -> Result<()> {
        match self.is_postgres {
            _ if purged < MIN_FULL_VACUUM_BYTES => Ok(()),
            // It blocks no reader or writer.
            true => Ok(sqlx::raw_sql("VACUUM (SKIP_LOCKED) events, decisions")
                .execute(&self.writer)
                .await
                .map(drop)?),
            false => self.enable_shrinking().await,
        }
    }

    /// A SQLite file can shrink in steps only after one rewrite. That waits until the disk has room
    /// for it.
    pub(crate) async fn enable_shrinking(&self) -> Result<()> {
        if self.is_postgres || self.can_shrink().await? {
            return Ok(());
        }
        let pages =
            self.pragma("page_count").await?.saturating_sub(self.pragma("freelist_count").await?);
        // One temporary copy, and one in the write-ahead log.
        if self.disk.make_room(pages * self.pragma("page_size").await? * 9 / 4, Need::Request) {
            sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Moves SQLite's write-ahead log into its file. Only then does that shrink, and is deleted
    /// text gone from both.
    pub(crate) async fn flush_log(&self) -> Result<()> {
        if self.is_postgres {
            return Ok(());
        }
        // Truncating the log would give away the blocks that are kept for it.
        let sql = if self.disk.is_low() {
            "PRAGMA wal_checkpoint(RESTART)"
        } else {
            "PRAGMA wal_checkpoint(TRUNCATE)"
        };
        for _ in 0..5 {
            // Every writer waits while this waits for a reader, and a backup reads for long.
            let mut connection = self.writer.acquire().await?;
            sqlx::raw_sql("PRAGMA busy_timeout = 20").execute(&mut *connection).await?;
            let is_busy = sqlx::query_scalar::<_, i64>(sql).fetch_one(&mut *connection).await;
            sqlx::raw_sql("PRAGMA busy_timeout = 5000").execute(&mut *connection).await?;
            drop(connection);
            if is_busy? == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    async fn can_shrink(&self) -> Result<bool> {
        Ok(self.pragma("auto_vacuum").await? == INCREMENTAL)
    }

    /// A reader may not have noticed a rewrite yet.
    async fn pragma(&self, name: &'static str) -> Result<u64> {
        let query = sqlx::query(AssertSqlSafe(format!("PRAGMA {name}"))).persistent(false);
        count(&query.fetch_one(&self.writer).await?, name)
    }
}
