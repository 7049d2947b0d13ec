//! The audit log. An entry is removed only when its retention period ends.

use berth_protocol::team::AuditEntry;
use jiff::Timestamp;

use crate::infra::db::{Store, to_json, without_nul};
use crate::infra::error::Result;

impl Store {
    /// Stores an entry, or replaces it to add its outcome.
    pub(crate) async fn put_audit(&self, entry: &AuditEntry) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO audit VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET body = $3",
        );
        Ok(query
            .bind(&entry.id)
            .bind(entry.time.as_millisecond())
            .bind(to_json(entry))
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    /// Returns one page of entries as JSON, oldest first or newest first.
    pub(crate) async fn audit(
        &self,
        since: Timestamp,
        after: &str,
        newest_first: bool,
    ) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(if newest_first {
            "SELECT body FROM audit WHERE created_at >= $1 AND id > $2 ORDER BY id DESC LIMIT 100"
        } else {
            "SELECT body FROM audit WHERE created_at >= $1 AND id > $2 ORDER BY id LIMIT 1000"
        });
        Ok(query
            .bind(since.as_millisecond())
            .bind(without_nul(after))
            .fetch_all(&self.reader)
            .await?)
    }
}
