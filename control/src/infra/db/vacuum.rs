//! Gives the database's unused space back to the filesystem.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use super::{Count, Store};
use crate::infra::disk::Need;
use crate::infra::error::Result;

/// Removes a few unused pages from a SQLite file.
pub(crate) const VACUUM_STEP: &str = "PRAGMA incremental_vacuum(128)";

/// The value of `PRAGMA auto_vacuum` that allows shrinking in steps.
const INCREMENTAL: u64 = 2;

/// Less than this is not worth a pass over whole tables.
const MIN_FULL_VACUUM_BYTES: u64 = 4 << 20;

impl Store {
    /// Removes some unused pages from SQLite's file. Returns whether there were any.
    pub(crate) async fn shrink_step(&self) -> Result<bool> {
        if self.is_postgres
            || self.pragma("freelist_count").await? == 0
            || !self.can_shrink().await?
        {
            return Ok(false);
        }
        Ok(sqlx::raw_sql(VACUUM_STEP).execute(&self.writer).await.map(|_| true)?)
    }

    /// Frees the space that steps cannot, after `purged` bytes have been deleted.
    pub(crate) async fn vacuum(&self, purged: u64) -> Result<()> {
        if purged < MIN_FULL_VACUUM_BYTES {
            return Ok(());
        }
        if !self.is_postgres {
            return self.enable_shrinking().await;
        }
        // This blocks no reader or writer.
        sqlx::raw_sql("VACUUM (SKIP_LOCKED) events, decisions").execute(&self.writer).await?;
        Ok(())
    }

    /// Rewrites a SQLite file once, after which it can shrink in steps. It does nothing until the
    /// disk has room for the rewrite.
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

    /// Moves SQLite's write-ahead log into its file. Only then does the file shrink, and deleted
    /// text leave both.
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

    /// Reads a number through the writer, because a reader may not have noticed a rewrite yet.
    async fn pragma(&self, name: &'static str) -> Result<u64> {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("PRAGMA {name}"))).persistent(false);
        let Count(value) = query.fetch_one(&self.writer).await?;
        Ok(value)
    }
}
