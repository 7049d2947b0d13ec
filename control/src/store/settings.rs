//! Values that every replica must agree on, and what the operator's flags put in the database.

use berth_protocol::pool::Isolation;
use berth_protocol::team::Team;
use berth_protocol::{PoolId, Secret, SecretId, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::{Store, now_ms, revocation};
use crate::error::{ControlError, Result};
use crate::sealing::token_hash;
use crate::signals::Topic;

/// About 128 bits, even in hexadecimal.
const MIN_TOKEN_LENGTH: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Setting {
    /// How each value that is sealed from now on starts.
    SealingKey,
    /// The mark of a blob store outside the data folder.
    BlobStore,
    /// The hashes of what the operator's files last held.
    OwnerToken,
    PoolSecret,
    /// As JSON.
    Team,
    /// Where the image `default` came from, as JSON.
    DefaultImage,
    /// It has no value. Its row is locked while a credential is made or revoked.
    RevocationLock,
}

impl Setting {
    fn name(self) -> &'static str {
        match self {
            Self::SealingKey => "sealing_key",
            Self::BlobStore => "blob_store",
            Self::OwnerToken => "owner_token",
            Self::PoolSecret => "pool_secret",
            Self::Team => "team",
            Self::DefaultImage => "default_image",
            Self::RevocationLock => "revocation_lock",
        }
    }
}

pub(super) async fn read(
    connection: &mut AnyConnection,
    setting: Setting,
) -> Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1");
    Ok(query.bind(setting.name()).fetch_optional(connection).await?)
}

pub(super) async fn write(
    connection: &mut AnyConnection,
    setting: Setting,
    value: &str,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
    );
    Ok(query.bind(setting.name()).bind(value).execute(connection).await.map(drop)?)
}

/// Stores the value unless there is one. Returns the one that is stored, and keeps its row locked.
pub(super) async fn settle(
    connection: &mut AnyConnection,
    setting: Setting,
    value: &str,
) -> Result<String> {
    let query = sqlx::query_scalar(
        "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING value",
    );
    Ok(query.bind(setting.name()).bind(value).fetch_one(connection).await?)
}

/// Records the hash of an operator's secret. Returns it, and the one that it replaces, if it does.
async fn replace(
    connection: &mut AnyConnection,
    setting: Setting,
    secret: &Secret,
) -> Result<(String, Option<String>)> {
    if secret.expose().len() < MIN_TOKEN_LENGTH || secret.expose().contains('.') {
        return Err(ControlError::invalid(format!(
            "it must have at least {MIN_TOKEN_LENGTH} random characters, and no dot. Make one with: openssl rand -hex 32"
        )));
    }
    let hash = token_hash(secret);
    let earlier =
        Some(settle(connection, setting, &hash).await?).filter(|earlier| *earlier != hash);
    let query = sqlx::query("UPDATE settings SET value = $2 WHERE name = $1");
    query.bind(setting.name()).bind(&hash).execute(connection).await?;
    Ok((hash, earlier))
}

fn parse_team(json: &str) -> Result<Team> {
    let team: Team =
        serde_json::from_str(json).map_err(|error| super::unreadable("team", &error))?;
    Ok(Team { version: team.version.or(Some(1)), ..team })
}

impl Store {
    pub(crate) async fn setting(&self, setting: Setting) -> Result<Option<String>> {
        read(&mut *self.reader.acquire().await?, setting).await
    }

    /// Of replicas that race, the first one's value holds for all.
    pub(crate) async fn settle(&self, setting: Setting, value: &str) -> Result<String> {
        settle(&mut *self.writer.acquire().await?, setting, value).await
    }

    /// Running sessions fetch their policies again.
    pub(super) async fn set(&self, setting: Setting, value: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        write(&mut transaction, setting, value).await?;
        self.commit_policy_change(transaction).await
    }

    /// It names its default environment by id.
    pub(crate) async fn team(&self) -> Result<Team> {
        parse_team(self.setting(Setting::Team).await?.as_deref().unwrap_or("{}"))
    }

    /// Returns false, and saves nothing, unless `version` is still the stored one.
    pub(crate) async fn set_team(&self, team: &Team, version: u64) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        if parse_team(&settle(&mut transaction, Setting::Team, "{}").await?)?.version
            != Some(version)
        {
            return Ok(false);
        }
        write(&mut transaction, Setting::Team, &super::to_json(team)).await?;
        self.commit_policy_change(transaction).await.map(|()| true)
    }

    /// The token that was set this way before is revoked, with what was made with it.
    pub(crate) async fn set_owner_token(&self, owner: &UserId, token: &Secret) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let (hash, earlier) = replace(&mut transaction, Setting::OwnerToken, token).await?;
        let mut topics = vec![Topic::Access];
        revocation::lock(&mut transaction).await?;
        // If it is gone already, whoever revoked it has chosen what to keep.
        let query =
            sqlx::query_scalar::<_, String>("DELETE FROM tokens WHERE hash = $1 RETURNING hash");
        if let Some(earlier) = query.bind(earlier).fetch_all(&mut *transaction).await?.pop() {
            let (revoked, woken) =
                revocation::revoke_made_with(&mut transaction, &earlier, &hash).await?;
            revoked.iter().for_each(|it| {
                tracing::warn!("revoked {it}, which was made with the last --owner-token-file")
            });
            topics.extend(woken);
        }
        let query = sqlx::query(
            "INSERT INTO tokens (hash, owner_id, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        );
        query.bind(hash).bind(owner.as_str()).bind(now_ms()).execute(&mut *transaction).await?;
        self.commit(transaction, topics).await
    }

    /// The same for a secret of the built-in pool, which does not expire.
    pub(crate) async fn set_pool_secret(&self, owner: &UserId, secret: &Secret) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let (hash, earlier) = replace(&mut transaction, Setting::PoolSecret, secret).await?;
        sqlx::query("DELETE FROM pool_secrets WHERE hash = $1")
            .bind(earlier)
            .execute(&mut *transaction)
            .await?;
        sqlx::query(
            "INSERT INTO pool_secrets (id, pool_id, owner_id, hash, created_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
        )
        .bind(SecretId::generate().to_string())
        .bind(PoolId::built_in().to_string())
        .bind(owner.as_str())
        .bind(hash)
        .bind(now_ms())
        .bind(Timestamp::MAX.as_second() * 1000)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Runners that registered with another isolation take no more sessions.
    pub(crate) async fn set_built_in_isolation(&self, isolation: Isolation) -> Result<()> {
        let (pool, mut transaction) = (PoolId::built_in(), self.writer.begin().await?);
        let query =
            sqlx::query("UPDATE pools SET isolation = $2 WHERE id = $1 AND isolation <> $2");
        if query
            .bind(pool.as_str())
            .bind(isolation.as_str())
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 1
        {
            let query = sqlx::query("UPDATE runners SET capacity = 0 WHERE pool_id = $1");
            query.bind(pool.as_str()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
