//! Rotates the sealing key. Every sealed value stays readable throughout.

use berth_protocol::team::KeyRotation;
use sqlx::AssertSqlSafe;

use super::Store;
use super::settings::Setting;
use crate::infra::error::{ControlError, Result};

/// Each table with sealed values, and the SQL for a row's record name.
pub(super) const SEALED: [(&str, &str); 5] = [
    ("credentials", "environment_id || ' ' || settings"),
    ("connections", "holder || ' ' || service"),
    ("connectors", "owner_id || ' connector:' || name"),
    ("signing_keys", "'signing key ' || id"),
    ("webhooks", "owner_id || ' webhook:' || name_key"),
];

impl Store {
    /// Seals `plain` with the key that the database names, so that replicas change keys together.
    pub(crate) async fn seal_bytes(&self, record: &str, plain: &[u8]) -> Result<String> {
        self.keys.seal(self.setting(Setting::SealingKey).await?.as_deref(), record, plain)
    }

    /// Seals everything with the file's last key. With `may_write`, a new one is put there first.
    pub(crate) async fn rotate_sealing_key(&self, may_write: bool) -> Result<KeyRotation> {
        if may_write {
            // The key before this one leaves the file, so nothing may still need it.
            let current = self.init_setting(Setting::SealingKey, &self.keys.prefixes()?[0]).await?;
            self.reseal(&current).await?;
            self.keys.add_key(&current)?;
        }
        let [_, .., newest] = &self.keys.prefixes()?[..] else {
            return Err(ControlError::conflict(
                "the file of --sealing-key-file has one key. Add a line from `openssl rand -hex \
                 32` to it on every replica, then do this again",
            ));
        };
        self.set_setting(Setting::SealingKey, newest).await?;
        Ok(KeyRotation {
            key_id: newest.split(':').nth(1).unwrap_or_default().into(),
            resealed: self.reseal(newest).await?,
        })
    }

    /// Seals every value again with the key that has this prefix. A value that changes meanwhile
    /// already has that key.
    async fn reseal(&self, prefix: &str) -> Result<u64> {
        let mut count = 0;
        for (table, record) in SEALED {
            let query = sqlx::query_as(AssertSqlSafe(format!(
                "SELECT {record}, sealed FROM {table} WHERE sealed NOT LIKE $1"
            )));
            let rows: Vec<(String, String)> =
                query.bind(format!("{prefix}%")).fetch_all(&self.reader).await?;
            for (record, old) in rows {
                let new =
                    self.keys.seal(Some(prefix), &record, &self.keys.unseal(&record, &old)?)?;
                let query = sqlx::query(AssertSqlSafe(format!(
                    "UPDATE {table} SET sealed = $2 WHERE sealed = $1"
                )));
                count += query.bind(old).bind(new).execute(&self.writer).await?.rows_affected();
            }
        }
        self.erase_deleted().await.map(|()| count)
    }
}
