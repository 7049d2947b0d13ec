//! Pools and their secrets.

use berth_protocol::event::Event;
use berth_protocol::pool::{Isolation, Pool, PoolDetail, PoolSecret, PoolWithSecret};
use berth_protocol::{ErrorCode, Failure, PoolId, Secret, SecretId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::environments::EnvironmentRecord;
use crate::identity::Login;
use crate::infra::db::{Store, count, now_ms, optional, or_conflict, parsed, time};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;

const SECRET_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);

/// What a pool's secret or a work order opens.
pub(crate) struct Admitted {
    pub(crate) pool: Pool,
    pub(crate) secret: SecretId,
    /// Who made the secret.
    pub(crate) sponsor: UserId,
    pub(crate) order: Option<String>,
    /// The session that the order is for.
    pub(crate) session: Option<SessionId>,
}

fn pool(row: &AnyRow) -> Result<Pool> {
    Ok(Pool {
        pool_id: parsed(row, "id")?,
        name: row.try_get("name")?,
        isolation: parsed(row, "isolation")?,
        environment_id: optional(row, "environment_id")?,
        created_at: time(row, "created_at")?,
    })
}

fn admitted(row: &AnyRow) -> Result<Admitted> {
    let (secret, sponsor) = (parsed(row, "secret_id")?, parsed(row, "sponsor")?);
    Ok(Admitted { pool: pool(row)?, secret, sponsor, order: None, session: None })
}

async fn insert_secret(
    connection: &mut AnyConnection,
    pool: Pool,
    maker: &Login,
) -> Result<PoolWithSecret> {
    let made_with = crate::identity::ancestry(connection, Some(maker.hash)).await?;
    let (secret_id, pool_secret, now) = (SecretId::generate(), new_token(), Timestamp::now());
    sqlx::query("INSERT INTO pool_secrets (id, pool_id, owner_id, hash, created_at, expires_at, made_with) VALUES ($1, $2, $3, $4, $5, $6, $7)")
        .bind(secret_id.as_str())
        .bind(pool.pool_id.as_str())
        .bind(maker.user.user_id.as_str())
        .bind(token_hash(&pool_secret))
        .bind(now.as_millisecond())
        .bind((now + SECRET_LIFE).as_millisecond())
        .bind(made_with)
        .execute(connection)
        .await?;
    Ok(PoolWithSecret { pool, secret_id, pool_secret })
}

/// Its runners take no further session, even in a poll that is under way. Returns whom to wake, if
/// there was one.
pub(crate) async fn revoke_secret(
    connection: &mut AnyConnection,
    id: &str,
) -> Result<Option<Topic>> {
    let query = sqlx::query("UPDATE runners SET capacity = 0, alive = 0 WHERE secret_id = $1");
    query.bind(id).execute(&mut *connection).await?;
    let query = sqlx::query("DELETE FROM pool_secrets WHERE id = $1 RETURNING pool_id");
    let rows = query.bind(id).fetch_all(connection).await?;
    rows.first().map(|row| parsed(row, "pool_id").map(Topic::Demand)).transpose()
}

/// For a user who may no longer manage pools. Returns whom to wake.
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
    /// Stores it with its own environment and its first secret.
    pub(crate) async fn create_pool(
        &self,
        pool: Pool,
        environment: &EnvironmentRecord,
        maker: &Login,
    ) -> Result<PoolWithSecret> {
        let mut transaction = self.writer.begin().await?;
        let taken = format!("a pool or an environment named {} exists already", pool.name);
        let saved = crate::environments::save(&mut transaction, environment).await;
        saved.map_err(|error| match error.kind() {
            berth_protocol::ErrorKind::Conflict => ControlError::conflict(&taken),
            _ => error,
        })?;
        sqlx::query(
            "INSERT INTO pools (id, owner_id, environment_id, name, name_key, isolation, created_at)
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
        .map_err(or_conflict(taken))?;
        let created = insert_secret(&mut transaction, pool, maker).await?;
        Ok(transaction.commit().await.map(|()| created)?)
    }

    pub(crate) async fn pools(&self) -> Result<Vec<Pool>> {
        sqlx::query("SELECT * FROM pools ORDER BY created_at, id")
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(pool)
            .collect()
    }

    /// Finds by id, or by name in any letter case.
    pub(crate) async fn pool(&self, name: &str) -> Result<Pool> {
        let query = sqlx::query("SELECT * FROM pools WHERE id = $1 OR name_key = $1");
        match query
            .bind(name.to_lowercase().replace('\0', "?"))
            .fetch_optional(&self.reader)
            .await?
        {
            Some(row) => pool(&row),
            None => Err(ControlError::not_found(format!(
                "there is no pool {name:?}. See them with: berth pool list"
            ))),
        }
    }

    pub(crate) async fn pool_detail(&self, pool: Pool, now: Timestamp) -> Result<PoolDetail> {
        let connection = &mut *self.reader.acquire().await?;
        let query = sqlx::query(
            "SELECT * FROM pool_secrets WHERE pool_id = $1 AND expires_at > $2 ORDER BY id",
        );
        let rows = query
            .bind(pool.pool_id.as_str())
            .bind(now.as_millisecond())
            .fetch_all(&mut *connection)
            .await?;
        let secret = |row: &AnyRow| {
            let (created_at, expires_at) = (time(row, "created_at")?, time(row, "expires_at")?);
            Ok(PoolSecret {
                secret_id: parsed(row, "id")?,
                made_by: optional(row, "owner_id")?,
                created_at,
                expires_at,
            })
        };
        let survey = super::orders::survey(connection, &pool.pool_id, now).await?;
        let secrets = rows.iter().map(secret).collect::<Result<_>>()?;
        Ok(PoolDetail { pool, secrets, runners: survey.runners, queue: survey.queue })
    }

    /// Its secrets and runners stop working, its own environment is archived, and its live sessions
    /// fail.
    pub(crate) async fn delete_pool(&self, pool: &Pool) -> Result<()> {
        let (id, mut transaction) = (pool.pool_id.as_str(), self.writer.begin().await?);
        for sql in [
            "UPDATE environments SET archived = 1 WHERE id = (SELECT environment_id FROM pools WHERE id = $1)",
            "DELETE FROM images WHERE name LIKE '%@' || $1",
            "DELETE FROM pools WHERE id = $1",
        ] {
            sqlx::query(sql).bind(id).execute(&mut *transaction).await?;
        }
        self.commit(transaction, vec![Topic::Queue(pool.pool_id.clone())]).await?;
        let query = sqlx::query(
            "SELECT id FROM sessions WHERE pool_id = $1 AND state NOT IN ('suspended', 'failed', 'archived')",
        );
        for row in query.bind(id).fetch_all(&self.reader).await? {
            let mut log = self.lock(&parsed(&row, "id")?).await?;
            if !log.session.progress.state.has_ended() {
                log.append(Event::Failed(Failure::new(
                    ErrorCode::PoolDeleted,
                    format!("its pool {} was deleted", pool.name),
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

    pub(crate) async fn revoke_pool_secret(&self, pool: &PoolId, secret: &SecretId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("SELECT 1 FROM pool_secrets WHERE id = $1 AND pool_id = $2");
        if query
            .bind(secret.as_str())
            .bind(pool.as_str())
            .fetch_optional(&mut *transaction)
            .await?
            .is_none()
        {
            return Err(ControlError::not_found(format!(
                "the pool has no secret {secret}. See them with: berth pool show"
            )));
        }
        let topic = revoke_secret(&mut transaction, secret.as_str()).await?;
        self.commit(transaction, Vec::from_iter(topic)).await
    }

    pub(crate) async fn admit_secret(&self, secret: &Secret) -> Result<Option<Admitted>> {
        let query = sqlx::query(
            "SELECT pools.*, pool_secrets.id AS secret_id, pool_secrets.owner_id AS sponsor
             FROM pool_secrets JOIN pools ON pools.id = pool_id WHERE hash = $1 AND expires_at > $2",
        );
        query
            .bind(token_hash(secret))
            .bind(now_ms())
            .fetch_optional(&self.reader)
            .await?
            .as_ref()
            .map(admitted)
            .transpose()
    }

    /// An order is only as good as the secret of the orchestrator that took it.
    pub(crate) async fn admit_order(&self, order: String) -> Result<Option<Admitted>> {
        let query = sqlx::query(
            "SELECT pools.*, secret_id, pool_secrets.owner_id AS sponsor, session_id FROM orders
             JOIN pool_secrets ON pool_secrets.id = secret_id JOIN pools ON pools.id = orders.pool_id
             WHERE orders.id = $1 AND orders.expires_at > $2 AND pool_secrets.expires_at > $2",
        );
        let row = query.bind(&order).bind(now_ms()).fetch_optional(&self.reader).await?;
        row.map(|row| {
            Ok(Admitted {
                order: Some(order),
                session: optional(&row, "session_id")?,
                ..admitted(&row)?
            })
        })
        .transpose()
    }

    /// How many sessions each pool has in each state.
    pub(crate) async fn census(&self) -> Result<Vec<(PoolId, String, u64)>> {
        let query = sqlx::query(
            "SELECT pool_id, state, COUNT(*) AS sessions FROM sessions GROUP BY pool_id, state",
        );
        let entry = |row: &AnyRow| {
            Ok((parsed(row, "pool_id")?, row.try_get("state")?, count(row, "sessions")?))
        };
        query.fetch_all(&self.reader).await?.iter().map(entry).collect()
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
