//! Deletes the rows of deleted sessions, in steps so small that no other writer waits long.

use sqlx::AssertSqlSafe;

use crate::infra::db::{Count, FromRow, Store, VACUUM_STEP};
use crate::infra::error::Result;

/// A step ends with the row that passes this. SQLite overwrites what it deletes, so a step writes
/// about as much.
const STEP_BYTES: u64 = 256 << 10;

/// Each table that holds a session's rows, and the size of a row.
const TABLES: [(&str, &str); 2] = [
    ("events", "octet_length(body) + COALESCE(octet_length(packed), 0)"),
    ("decisions", "octet_length(body)"),
];

#[derive(FromRow)]
struct SizeRow {
    seq: i64,
    bytes: Count,
}

impl Store {
    /// Deletes some rows. Returns their size, or `None` if no deleted session is left.
    pub(crate) async fn purge_step(&self) -> Result<Option<u64>> {
        let query = sqlx::query_scalar::<_, String>("SELECT id FROM deleted_sessions LIMIT 1");
        let Some(id) = query.fetch_optional(&self.reader).await? else { return Ok(None) };
        for (table, size) in TABLES {
            // The newest rows lie nearest the end of the file, so shrinking it moves none that is
            // about to be deleted.
            let sql = format!(
                "SELECT seq, CAST({size} AS BIGINT) AS bytes FROM {table} WHERE session_id = $1
                 ORDER BY seq DESC LIMIT 500"
            );
            let (mut first, mut bytes) = (None, 0);
            let rows: Vec<SizeRow> =
                sqlx::query_as(AssertSqlSafe(sql)).bind(&id).fetch_all(&self.reader).await?;
            for row in rows {
                if bytes < STEP_BYTES {
                    first = Some(row.seq);
                    bytes += row.bytes.0;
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
        self.remove_from_index(&id).await?;
        sqlx::query("DELETE FROM deleted_sessions WHERE id = $1")
            .bind(&id)
            .execute(&self.writer)
            .await?;
        Ok(Some(0))
    }
}
