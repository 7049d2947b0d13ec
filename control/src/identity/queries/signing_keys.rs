//! The private keys that sign tokens and commits.

use jiff::Timestamp;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::infra::db::{Store, time};
use crate::infra::error::Result;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Token,
    Commit,
}

impl Purpose {
    fn as_str(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Commit => "commit",
        }
    }
}

pub(crate) struct KeyRecord {
    pub(crate) id: String,
    pub(crate) pkcs8: Vec<u8>,
    pub(crate) created_at: Timestamp,
}

impl Store {
    /// The newest first.
    pub(crate) async fn signing_keys(&self, purpose: Purpose) -> Result<Vec<KeyRecord>> {
        let query = sqlx::query(
            "SELECT * FROM signing_keys WHERE purpose = $1 ORDER BY created_at DESC, id DESC",
        );
        let record = |row: &AnyRow| {
            let id: String = row.try_get("id")?;
            let pkcs8 = self.keys.unseal(&format!("signing key {id}"), row.try_get("sealed")?)?;
            Ok(KeyRecord { id, pkcs8, created_at: time(row, "created_at")? })
        };
        query.bind(purpose.as_str()).fetch_all(&self.reader).await?.iter().map(record).collect()
    }

    /// A key with this id that is stored already stays.
    pub(crate) async fn add_signing_key(
        &self,
        purpose: Purpose,
        id: &str,
        pkcs8: &[u8],
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO signing_keys (id, purpose, sealed, created_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let query = query
            .bind(id)
            .bind(purpose.as_str())
            .bind(self.seal_bytes(&format!("signing key {id}"), pkcs8).await?);
        Ok(query.bind(now.as_millisecond()).execute(&self.writer).await.map(drop)?)
    }

    /// Removes the token keys that a newer one replaced before this time.
    pub(crate) async fn remove_token_keys(&self, replaced_before: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM signing_keys WHERE purpose = 'token'
             AND created_at < (SELECT MAX(created_at) FROM signing_keys WHERE purpose = 'token' AND created_at < $1)",
        );
        Ok(query.bind(replaced_before.as_millisecond()).execute(&self.writer).await.map(drop)?)
    }
}
