//! The audit log. An entry is removed only when its retention period ends.

use std::collections::BTreeMap;

use berth_protocol::UserId;
use berth_protocol::team::AuditEntry;
use jiff::Timestamp;
use serde_json::Value;

use super::tokens::ID_DIGITS;
use crate::infra::db::{Json, Store, to_json, without_nul};
use crate::infra::error::Result;

/// A stretch of the log. Its ends are entries' ids, and are left out.
pub(crate) struct AuditRange {
    pub(crate) since: Timestamp,
    pub(crate) after: String,
    pub(crate) before: Option<String>,
    pub(crate) user: Option<UserId>,
    pub(crate) newest_first: bool,
}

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

    /// Returns the first `limit` entries of a range.
    pub(crate) async fn audit(&self, range: &AuditRange, limit: usize) -> Result<Vec<AuditEntry>> {
        let query = sqlx::query_scalar::<_, Json<AuditEntry>>(if range.newest_first {
            "SELECT body FROM audit WHERE created_at >= $1 AND id > $2 AND id < $3 AND body LIKE $4
             ORDER BY id DESC LIMIT $5"
        } else {
            "SELECT body FROM audit WHERE created_at >= $1 AND id > $2 AND id < $3 AND body LIKE $4
             ORDER BY id LIMIT $5"
        });
        // `detail` can have a `user_id` too, but only the entry's own is followed by `user`.
        let by_user = |id: &UserId| format!(r#"%"user_id":"{id}","user":%"#);
        let query = query
            .bind(range.since.as_millisecond())
            .bind(without_nul(&range.after))
            // An id is hexadecimal, so each sorts before this.
            .bind(without_nul(range.before.as_deref().unwrap_or("g")))
            .bind(range.user.as_ref().map_or("%".into(), by_user))
            .bind(limit as i64);
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(|entry| entry.0).collect())
    }

    /// Finds the names for those of `ids` that are environments, routines, pools, users, or tokens
    /// of `user`. A session's title comes from its prompt, so the log never has it.
    pub(crate) async fn names_of(
        &self,
        user: &UserId,
        ids: Vec<String>,
    ) -> Result<BTreeMap<String, String>> {
        let mut names = BTreeMap::new();
        for id in ids {
            let find =
                |sql: &'static str| sqlx::query_scalar::<_, String>(sql).bind(without_nul(&id));
            let kind = id.split_once('_').map(|(kind, _)| kind);
            let query = match kind {
                Some("env") => find("SELECT spec FROM environments WHERE id = $1"),
                Some("trig") => find("SELECT spec FROM routines WHERE id = $1"),
                Some("ccpool") => find("SELECT name FROM pools WHERE id = $1"),
                Some("user") => find("SELECT email FROM users WHERE id = $1"),
                None if id.len() == ID_DIGITS => {
                    find("SELECT name FROM tokens WHERE substr(hash, 1, 16) = $1 AND owner_id = $2")
                        .bind(user.as_str())
                }
                _ => continue,
            };
            let mut name = query.fetch_optional(&self.reader).await?;
            if matches!(kind, Some("env" | "trig")) {
                let spec = name.and_then(|spec| serde_json::from_str::<Value>(&spec).ok());
                name = spec.and_then(|spec| spec["name"].as_str().map(Into::into));
            }
            names.extend(name.map(|name| (id, name)));
        }
        Ok(names)
    }
}
