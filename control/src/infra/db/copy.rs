//! Copies every record from SQLite to PostgreSQL. Both have the same schema, so only the tables
//! that migrations fill need to be named here.

use sqlx::AssertSqlSafe;

use super::{FromRow, Store};
use crate::infra::error::Result;

/// A page of a table's rows as a JSON array, and its last row id. Both are null after the end.
#[derive(FromRow)]
struct PageRow {
    last: Option<i64>,
    page: Option<String>,
}

impl Store {
    /// Copies everything in one transaction. Returns the number of rows.
    pub(crate) async fn copy_from(&self, sqlite: &Self) -> Result<u64> {
        // In the order of their creation, so each comes after those that it refers to.
        let tables = sqlx::query_scalar::<_, String>(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations'
             ORDER BY rowid",
        );
        let (mut transaction, mut copied) = (self.writer.begin().await?, 0);
        sqlx::raw_sql("DELETE FROM pools; DELETE FROM settings WHERE name = 'sealing_key'")
            .execute(&mut *transaction)
            .await?;
        for table in tables.fetch_all(&sqlite.reader).await? {
            // JSON cannot hold bytes, and PostgreSQL reads them from hexadecimal.
            let fields = sqlx::query_scalar(
                r"SELECT group_concat(quote(name) || ', ' || iif(type = 'BYTEA',
                  printf('iif(%s IS NULL, NULL, ''\x'' || hex(%s))', name, name), name))
                  FROM pragma_table_info($1)",
            );
            let fields: String = fields.bind(&table).fetch_one(&sqlite.reader).await?;
            let read = format!(
                "SELECT MAX(place) AS last, '[' || group_concat(record) || ']' AS page FROM
                 (SELECT rowid AS place, json_object({fields}) AS record FROM {table}
                 WHERE rowid > $1 ORDER BY rowid LIMIT 200)"
            );
            let write = format!(
                "INSERT INTO {table}
                 SELECT * FROM json_populate_recordset(NULL::{table}, $1::json)"
            );
            let mut after = i64::MIN;
            loop {
                let row: PageRow = sqlx::query_as(AssertSqlSafe(&*read))
                    .bind(after)
                    .fetch_one(&sqlite.reader)
                    .await?;
                let PageRow { last: Some(last), page: Some(page) } = row else { break };
                after = last;
                copied += sqlx::query(AssertSqlSafe(&*write))
                    .bind(page)
                    .execute(&mut *transaction)
                    .await?
                    .rows_affected();
            }
        }
        Ok(transaction.commit().await.map(|()| copied)?)
    }
}
