//! The `settings` table: single values that every replica must agree on.

use sqlx::AnyConnection;

use super::Store;
use crate::infra::error::Result;

/// The name of a row in `settings`.
#[derive(Clone, Copy)]
pub(crate) enum Setting {
    /// The prefix of the key that seals new values.
    SealingKey,
    /// The mark of a blob store outside the data folder.
    BlobStore,
    /// The hash of the last `--owner-token-file`.
    OwnerToken,
    /// The hash of the built-in pool's last secret from a file.
    PoolSecret,
    /// The team's settings, as JSON.
    Team,
    /// Where the image `default` came from, as JSON.
    DefaultImage,
    /// The prices that owners have set for models, as JSON.
    ModelPrices,
    /// It has no value. Its row is locked while a credential is made or revoked.
    RevocationLock,
}

impl Setting {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::SealingKey => "sealing_key",
            Self::BlobStore => "blob_store",
            Self::OwnerToken => "owner_token",
            Self::PoolSecret => "pool_secret",
            Self::Team => "team",
            Self::DefaultImage => "default_image",
            Self::ModelPrices => "model_prices",
            Self::RevocationLock => "revocation_lock",
        }
    }
}

pub(crate) async fn read(
    connection: &mut AnyConnection,
    setting: Setting,
) -> Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1");
    Ok(query.bind(setting.name()).fetch_optional(connection).await?)
}

pub(crate) async fn write(
    connection: &mut AnyConnection,
    setting: Setting,
    value: &str,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name)
         DO UPDATE SET value = $2",
    );
    Ok(query.bind(setting.name()).bind(value).execute(connection).await.map(drop)?)
}

/// Stores the value unless one exists. Returns the stored value, and locks its row.
pub(crate) async fn get_or_insert(
    connection: &mut AnyConnection,
    setting: Setting,
    value: &str,
) -> Result<String> {
    let query = sqlx::query_scalar(
        "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name)
         DO UPDATE SET name = $1 RETURNING value",
    );
    Ok(query.bind(setting.name()).bind(value).fetch_one(connection).await?)
}

impl Store {
    pub(crate) async fn setting(&self, setting: Setting) -> Result<Option<String>> {
        read(&mut *self.reader.acquire().await?, setting).await
    }

    /// Stores the value unless one exists, and returns the stored value. If replicas race, the
    /// first wins.
    pub(in crate::infra) async fn init_setting(
        &self,
        setting: Setting,
        value: &str,
    ) -> Result<String> {
        get_or_insert(&mut *self.writer.acquire().await?, setting, value).await
    }

    /// Stores the value, and has running sessions fetch their policies again.
    pub(super) async fn set_setting(&self, setting: Setting, value: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        write(&mut transaction, setting, value).await?;
        self.commit_policy_change(transaction).await
    }
}
