//! Pools and their secrets.

use berth_protocol::event::Event;
use berth_protocol::pool::{Isolation, Pool, PoolDetail, PoolSecret, PoolWithSecret};
use berth_protocol::{
    AtField, EnvironmentId, ErrorCode, Failure, PoolId, Secret, SecretId, SessionId, UserId,
};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::environments::EnvironmentRecord;
use crate::identity::Login;
use crate::infra::db::{Count, FromRow, Millis, Parsed, Store, now_ms, on_duplicate, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;

const SECRET_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

/// The pool that a pool's secret or a work order gives access to.
pub(crate) struct PoolAccess {
    pub(crate) pool: Pool,
    pub(crate) secret: SecretId,
    /// Who made the secret.
    pub(crate) secret_owner: UserId,
    pub(crate) order: Option<String>,
    /// The session that the order is for.
    pub(crate) session: Option<SessionId>,
}

#[derive(FromRow)]
struct PoolRow {
    id: Parsed<PoolId>,
    name: String,
    isolation: Parsed<Isolation>,
    environment_id: Option<Parsed<EnvironmentId>>,
    created_at: Millis,
}

impl From<PoolRow> for Pool {
    fn from(row: PoolRow) -> Self {
        Self {
            pool_id: row.id.0,
            name: row.name,
            isolation: row.isolation.0,
            environment_id: row.environment_id.map(|id| id.0),
            created_at: row.created_at.0,
        }
    }
}

#[derive(FromRow)]
struct SecretRow {
    id: Parsed<SecretId>,
    owner_id: Option<Parsed<UserId>>,
    created_at: Millis,
    expires_at: Millis,
}

impl From<SecretRow> for PoolSecret {
    fn from(row: SecretRow) -> Self {
        Self {
            secret_id: row.id.0,
            made_by: row.owner_id.map(|id| id.0),
            created_at: row.created_at.0,
            expires_at: row.expires_at.0,
        }
    }
}

#[derive(FromRow)]
struct AccessRow {
    #[sqlx(flatten)]
    pool: PoolRow,
    secret_id: Parsed<SecretId>,
    #[sqlx(rename = "sponsor")]
    secret_owner: Parsed<UserId>,
    /// Only the query of a work order has this column.
    #[sqlx(default)]
    session_id: Option<Parsed<SessionId>>,
}

impl AccessRow {
    fn into_access(self, order: Option<String>) -> PoolAccess {
        PoolAccess {
            pool: self.pool.into(),
            secret: self.secret_id.0,
            secret_owner: self.secret_owner.0,
            order,
            session: self.session_id.map(|id| id.0),
        }
    }
}

#[derive(FromRow)]
struct SessionCountRow {
    pool_id: Parsed<PoolId>,
    state: String,
    sessions: Count,
}

async fn insert_secret(
    connection: &mut AnyConnection,
    pool: Pool,
    maker: &Login,
) -> Result<PoolWithSecret> {
    let made_with = crate::identity::token_ancestry(connection, Some(maker.hash)).await?;
    let (secret_id, pool_secret, now) = (SecretId::generate(), new_token(), Timestamp::now());
    sqlx::query(
        "INSERT INTO pool_secrets (id, pool_id, owner_id, hash, created_at, expires_at,
         made_with) VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(secret_id.as_str())
    .bind(pool.pool_id.as_str())
    .bind(maker.user.user_id.as_str())
    .bind(token_hash(&pool_secret))
    .bind(now.as_millisecond())
    .bind((now + SECRET_LIFETIME).as_millisecond())
    .bind(made_with)
    .execute(connection)
    .await?;
    Ok(PoolWithSecret { pool, secret_id, pool_secret })
}

/// Revokes a secret. Its runners take no more sessions, even in a poll that is under way. Returns
/// the topic to signal, if the secret existed.
pub(crate) async fn revoke_secret(
    connection: &mut AnyConnection,
    id: &str,
) -> Result<Option<Topic>> {
    let query = sqlx::query("UPDATE runners SET capacity = 0, alive = 0 WHERE secret_id = $1");
    query.bind(id).execute(&mut *connection).await?;
    let query = sqlx::query_scalar("DELETE FROM pool_secrets WHERE id = $1 RETURNING pool_id");
    let mut pools: Vec<Parsed<PoolId>> = query.bind(id).fetch_all(connection).await?;
    Ok(pools.pop().map(|Parsed(pool)| Topic::Demand(pool)))
}

/// Revokes the secrets of a user who may no longer manage pools. Returns the topics to signal.
pub(crate) async fn revoke_secrets_of(
    connection: &mut AnyConnection,
    user: &UserId,
) -> Result<Vec<Topic>> {
    let query = sqlx::query_scalar::<_, String>("SELECT id FROM pool_secrets WHERE owner_id = $1");
    let mut topics = Vec::new();
    for id in query.bind(user.as_str()).fetch_all(&mut *connection).await? {
        tracing::warn!(
            "revoking the pool secret {id}, because {user} made it and is no longer an owner"
        );
        topics.extend(revoke_secret(connection, &id).await?);
    }
    Ok(topics)
}

impl Store {
    /// Stores a pool with its own environment and its first secret.
    pub(in crate::scheduling) async fn create_pool(
        &self,
        pool: Pool,
        environment: &EnvironmentRecord,
        maker: &Login,
    ) -> Result<PoolWithSecret> {
        let mut transaction = self.writer.begin().await?;
        let taken = format!(
            "a pool or an environment named {} exists already. Choose another name",
            pool.name
        );
        let saved = crate::environments::save_environment(&mut transaction, environment).await;
        saved.map_err(|error| match error.code {
            ErrorCode::NameTaken => ControlError::new(ErrorCode::NameTaken, &taken).at("name"),
            _ => error,
        })?;
        sqlx::query(
            "INSERT INTO pools
             (id, owner_id, environment_id, name, name_key, isolation, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(pool.pool_id.as_str())
        .bind(environment.owner.as_str())
        .bind(environment.id.as_str())
        .bind(&pool.name)
        .bind(pool.name.to_lowercase())
        .bind(pool.isolation.as_str())
        .bind(pool.created_at.as_millisecond())
        .execute(&mut *transaction)
        .await
        .map_err(on_duplicate(ErrorCode::NameTaken, taken))
        .at("name")?;
        let created = insert_secret(&mut transaction, pool, maker).await?;
        Ok(transaction.commit().await.map(|()| created)?)
    }

    pub(crate) async fn pools(&self) -> Result<Vec<Pool>> {
        let query = sqlx::query_as::<_, PoolRow>("SELECT * FROM pools ORDER BY created_at, id");
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(Pool::from).collect())
    }

    /// Finds a pool by its id, or by its name in any letter case.
    pub(crate) async fn pool(&self, name: &str) -> Result<Pool> {
        let query =
            sqlx::query_as::<_, PoolRow>("SELECT * FROM pools WHERE id = $1 OR name_key = $1");
        match query.bind(without_nul(&name.to_lowercase())).fetch_optional(&self.reader).await? {
            Some(row) => Ok(row.into()),
            None => Err(ControlError::new(
                ErrorCode::PoolNotFound,
                format!("there is no pool {name:?}. See them with: berth pool list"),
            )),
        }
    }

    pub(crate) async fn pool_detail(&self, pool: Pool, now: Timestamp) -> Result<PoolDetail> {
        let connection = &mut *self.reader.acquire().await?;
        let query = sqlx::query_as::<_, SecretRow>(
            "SELECT * FROM pool_secrets WHERE pool_id = $1 AND expires_at > $2 ORDER BY id",
        );
        let rows = query
            .bind(pool.pool_id.as_str())
            .bind(now.as_millisecond())
            .fetch_all(&mut *connection)
            .await?;

        let state = super::orders::pool_state(connection, &pool.pool_id, now).await?;
        let secrets = rows.into_iter().map(PoolSecret::from).collect();
        Ok(PoolDetail { pool, secrets, runners: state.runners, queue: state.queue })
    }

    /// Deletes a pool. Its secrets and runners stop working, its own environment is archived, and
    /// its live sessions fail.
    pub(in crate::scheduling) async fn delete_pool(&self, pool: &Pool) -> Result<()> {
        let (id, mut transaction) = (pool.pool_id.as_str(), self.writer.begin().await?);
        for sql in [
            "UPDATE environments SET archived = 1 WHERE id = (SELECT environment_id FROM pools
             WHERE id = $1)",
            "DELETE FROM images WHERE name LIKE '%@' || $1",
            "DELETE FROM pools WHERE id = $1",
        ] {
            sqlx::query(sql).bind(id).execute(&mut *transaction).await?;
        }
        self.commit(transaction, vec![Topic::Queue(pool.pool_id.clone())]).await?;
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT id FROM sessions WHERE pool_id = $1
             AND state NOT IN ('suspended', 'failed', 'archived')",
        );
        for Parsed(session) in query.bind(id).fetch_all(&self.reader).await? {
            let Some(mut log) = self.lock_if_present(&session).await? else { continue };
            if !log.session.progress.state.has_ended() {
                log.append(Event::Failed(Failure::new(
                    ErrorCode::PoolDeleted,
                    format!("the session's pool {} was deleted", pool.name),
                )))
                .await?;
                log.commit().await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn add_pool_secret(
        &self,
        pool: Pool,
        maker: &Login,
    ) -> Result<PoolWithSecret> {
        let mut transaction = self.writer.begin().await?;
        let made = insert_secret(&mut transaction, pool, maker).await?;
        Ok(transaction.commit().await.map(|()| made)?)
    }

    pub(in crate::scheduling) async fn revoke_pool_secret(
        &self,
        pool: &PoolId,
        secret: &SecretId,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("SELECT 1 FROM pool_secrets WHERE id = $1 AND pool_id = $2");
        if query
            .bind(secret.as_str())
            .bind(pool.as_str())
            .fetch_optional(&mut *transaction)
            .await?
            .is_none()
        {
            return Err(ControlError::new(
                ErrorCode::PoolSecretNotFound,
                format!("the pool has no secret {secret}. See them with: berth pool show"),
            ));
        }
        let topic = revoke_secret(&mut transaction, secret.as_str()).await?;
        self.commit(transaction, Vec::from_iter(topic)).await
    }

    /// Authenticates a pool's secret.
    pub(crate) async fn admit_secret(&self, secret: &Secret) -> Result<Option<PoolAccess>> {
        let query = sqlx::query_as::<_, AccessRow>(
            "SELECT pools.*, pool_secrets.id AS secret_id, pool_secrets.owner_id AS sponsor
             FROM pool_secrets JOIN pools ON pools.id = pool_id WHERE hash = $1
             AND expires_at > $2",
        );
        let row =
            query.bind(token_hash(secret)).bind(now_ms()).fetch_optional(&self.reader).await?;
        Ok(row.map(|row| row.into_access(None)))
    }

    /// Authenticates a work order. It is valid only while the secret of the orchestrator that took
    /// it is.
    pub(crate) async fn admit_order(&self, order: String) -> Result<Option<PoolAccess>> {
        let query = sqlx::query_as::<_, AccessRow>(
            "SELECT pools.*, secret_id, pool_secrets.owner_id AS sponsor, session_id FROM orders
             JOIN pool_secrets ON pool_secrets.id = secret_id
             JOIN pools ON pools.id = orders.pool_id
             WHERE orders.id = $1 AND orders.expires_at > $2 AND pool_secrets.expires_at > $2",
        );
        let row = query.bind(&order).bind(now_ms()).fetch_optional(&self.reader).await?;
        Ok(row.map(|row| row.into_access(Some(order))))
    }

    /// How many sessions each pool has in each state.
    pub(crate) async fn session_counts(&self) -> Result<Vec<(PoolId, String, u64)>> {
        let query = sqlx::query_as::<_, SessionCountRow>(
            "SELECT pool_id, state, COUNT(*) AS sessions FROM sessions GROUP BY pool_id, state",
        );
        let rows = query.fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(|row| (row.pool_id.0, row.state, row.sessions.0)).collect())
    }

    /// Sets the built-in pool's isolation. Runners that registered with another one take no more
    /// sessions.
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
