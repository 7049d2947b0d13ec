//! The private keys that sign tokens and commits.

use jiff::Timestamp;

use crate::infra::db::{FromRow, Millis, Store};
use crate::infra::error::Result;

/// What a key signs.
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

/// An unsealed private key.
pub(crate) struct KeyRecord {
    pub(crate) id: String,
    pub(crate) pkcs8: Vec<u8>,
    pub(crate) created_at: Timestamp,
}

#[derive(FromRow)]
struct KeyRow {
    id: String,
    sealed: String,
    created_at: Millis,
}

impl Store {
    /// Returns the keys for a purpose, newest first.
    pub(crate) async fn signing_keys(&self, purpose: Purpose) -> Result<Vec<KeyRecord>> {
        let query = sqlx::query_as::<_, KeyRow>(
            "SELECT * FROM signing_keys WHERE purpose = $1 ORDER BY created_at DESC, id DESC",
        );
        let unseal = |KeyRow { id, sealed, created_at }| {
            let pkcs8 = self.keys.unseal(&format!("signing key {id}"), &sealed)?;
            Ok(KeyRecord { id, pkcs8, created_at: created_at.0 })
        };
        let rows = query.bind(purpose.as_str()).fetch_all(&self.reader).await?;
        rows.into_iter().map(unseal).collect()
    }

    /// Stores a key, unless one with this id exists.
    pub(crate) async fn add_signing_key(
        &self,
        purpose: Purpose,
        id: &str,
        pkcs8: &[u8],
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO signing_keys (id, purpose, sealed, created_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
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
             AND created_at < (SELECT MAX(created_at) FROM signing_keys
             WHERE purpose = 'token' AND created_at < $1)",
        );
        Ok(query.bind(replaced_before.as_millisecond()).execute(&self.writer).await.map(drop)?)
    }
}
