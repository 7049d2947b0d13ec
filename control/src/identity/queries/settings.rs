//! The team's settings, and the secrets that the operator's flags put in the database.

use berth_protocol::team::Team;
use berth_protocol::{PoolId, Secret, SecretId, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::revocation;
use crate::infra::db::settings::{Setting, get_or_insert, write};
use crate::infra::db::{Store, decode_error, now_ms, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::token_hash;
use crate::infra::signals::Topic;

/// About 128 bits, even in hexadecimal.
const MIN_TOKEN_LENGTH: usize = 32;

/// Records the hash of an operator's secret. Returns that hash, and the previous one if it differs.
async fn replace_hash(
    connection: &mut AnyConnection,
    setting: Setting,
    secret: &Secret,
) -> Result<(String, Option<String>)> {
    if secret.expose().len() < MIN_TOKEN_LENGTH || secret.expose().contains('.') {
        return Err(ControlError::invalid(format!(
            "the secret must have at least {MIN_TOKEN_LENGTH} random characters, and no dot. Make \
             one with: openssl rand -hex 32"
        )));
    }
    let hash = token_hash(secret);
    let previous =
        Some(get_or_insert(connection, setting, &hash).await?).filter(|previous| *previous != hash);
    let query = sqlx::query("UPDATE settings SET value = $2 WHERE name = $1");
    query.bind(setting.name()).bind(&hash).execute(connection).await?;
    Ok((hash, previous))
}

fn parse_team(json: &str) -> Result<Team> {
    let team: Team = serde_json::from_str(json).map_err(|error| decode_error("team", &error))?;
    Ok(Team { version: team.version.or(Some(1)), ..team })
}

impl Store {
    /// Loads the team's settings. They name the default environment by id.
    pub(crate) async fn team(&self) -> Result<Team> {
        parse_team(self.setting(Setting::Team).await?.as_deref().unwrap_or("{}"))
    }

    /// Saves the team's settings. Returns false, and saves nothing, unless `version` is still
    /// current.
    pub(crate) async fn set_team(&self, team: &Team, version: u64) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        if parse_team(&get_or_insert(&mut transaction, Setting::Team, "{}").await?)?.version
            != Some(version)
        {
            return Ok(false);
        }
        write(&mut transaction, Setting::Team, &to_json(team)).await?;
        self.commit_policy_change(transaction).await.map(|()| true)
    }

    /// Stores the token from `--owner-token-file`. The previous one is revoked, with its
    /// dependents.
    pub(crate) async fn set_owner_token(&self, owner: &UserId, token: &Secret) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let (hash, previous) = replace_hash(&mut transaction, Setting::OwnerToken, token).await?;
        let mut topics = vec![Topic::Access];
        revocation::lock(&mut transaction).await?;
        // If the previous token is already gone, whoever revoked it chose which dependents to keep.
        let query =
            sqlx::query_scalar::<_, String>("DELETE FROM tokens WHERE hash = $1 RETURNING hash");
        if let Some(previous) = query.bind(previous).fetch_all(&mut *transaction).await?.pop() {
            let (revoked, pool_topics) =
                revocation::revoke_dependents(&mut transaction, &previous, &hash).await?;
            for dependent in revoked {
                tracing::warn!(
                    "revoked {dependent}, which was made with the last --owner-token-file"
                );
            }
            topics.extend(pool_topics);
        }
        let query = sqlx::query(
            "INSERT INTO tokens (hash, owner_id, created_at) VALUES ($1, $2, $3)
             ON CONFLICT DO NOTHING",
        );
        query.bind(hash).bind(owner.as_str()).bind(now_ms()).execute(&mut *transaction).await?;
        self.commit(transaction, topics).await
    }

    /// Stores the operator's secret for the built-in pool, replacing the previous one. It never
    /// expires.
    pub(crate) async fn set_pool_secret(&self, owner: &UserId, secret: &Secret) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let (hash, previous) = replace_hash(&mut transaction, Setting::PoolSecret, secret).await?;
        sqlx::query("DELETE FROM pool_secrets WHERE hash = $1")
            .bind(previous)
            .execute(&mut *transaction)
            .await?;
        sqlx::query(
            "INSERT INTO pool_secrets (id, pool_id, owner_id, hash, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6)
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
}
