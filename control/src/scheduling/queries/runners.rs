//! Registered runners, and whether each is still alive.

use berth_protocol::lease::{Plan, Registered, Registration};
use berth_protocol::pool::{Isolation, PoolRunner};
use berth_protocol::{Digest, ErrorCode, PoolId, RunnerId, Secret, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::pools::PoolAccess;
use crate::infra::db::{Count, Flag, FromRow, Millis, Parsed, Store, now_ms};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;
use crate::scheduling::claim_limiter::ClaimScope;

/// How long a runner's token stays valid after its last request.
const DEAD_RUNNER_RETENTION: SignedDuration = SignedDuration::from_hours(24);

/// An authenticated runner.
#[derive(Clone, Debug)]
pub(crate) struct Runner {
    pub(crate) id: String,
    pub(crate) label: String,
    pub(crate) pool: PoolId,
    /// The pool's isolation, whatever the runner claims.
    pub(crate) isolation: Isolation,
    /// The user who made the secret that the runner registered with.
    pub(crate) secret_owner: UserId,
    pub(crate) scope: ClaimScope,
    /// Whether the runner serves only the owner of its first session.
    pub(crate) locks: bool,
    /// Whether this is the server's built-in runner, which has no pool secret.
    pub(crate) is_local: bool,
    pub(crate) capacity: u64,
    /// The work order that the runner registered with.
    pub(crate) order: Option<String>,
    seen_at: Timestamp,
}

impl Runner {
    /// The name of the image that this runner starts the session from. The server knows a sidecar
    /// pod's image only from its probe, under a name made from the pool's id.
    pub(crate) fn image_for(&self, plan: &Plan) -> String {
        match self.isolation {
            Isolation::Sidecar if plan.image_build.is_none() => {
                self.pool.as_str().replacen("ccpool_", "pod-", 1)
            }
            _ => plan.environment.image.clone(),
        }
    }
}

/// Selects the runners whose pool and secret still exist.
macro_rules! select_valid_runners {
    () => {
        "SELECT runners.*, isolation FROM runners JOIN pools ON pools.id = runners.pool_id
         WHERE (secret_id IS NULL OR EXISTS (SELECT 1 FROM pool_secrets
         WHERE pool_secrets.id = secret_id AND expires_at > $2))"
    };
}

#[derive(FromRow)]
struct RunnerRow {
    id: String,
    label: String,
    pool_id: Parsed<PoolId>,
    isolation: Parsed<Isolation>,
    owner_id: Parsed<UserId>,
    locked_owner: Option<Parsed<UserId>>,
    session_id: Option<Parsed<SessionId>>,
    capacity: Count,
    locks: Flag,
    secret_id: Option<String>,
    order_id: Option<String>,
    seen_at: Millis,
}

impl From<RunnerRow> for Runner {
    fn from(row: RunnerRow) -> Self {
        let scope = ClaimScope {
            pool: row.pool_id.0.clone(),
            owner: row.locked_owner.map(|id| id.0),
            session: row.session_id.map(|id| id.0),
            is_draining: row.capacity.0 == 0,
        };
        Self {
            id: row.id,
            label: row.label,
            pool: row.pool_id.0,
            isolation: row.isolation.0,
            secret_owner: row.owner_id.0,
            scope,
            locks: row.locks.0,
            is_local: row.secret_id.is_none(),
            capacity: row.capacity.0,
            order: row.order_id,
            seen_at: row.seen_at.0,
        }
    }
}

#[derive(FromRow)]
struct PoolRunnerRow {
    id: String,
    label: String,
    capacity: Count,
    active: Count,
    locks: Flag,
    locked_owner: Option<Parsed<UserId>>,
    session_id: Option<Parsed<SessionId>>,
}

impl From<PoolRunnerRow> for PoolRunner {
    fn from(row: PoolRunnerRow) -> Self {
        Self {
            runner_id: row.id,
            label: row.label,
            capacity: row.capacity.0 as u32,
            active_sessions: row.active.0 as u32,
            locks: row.locks.0,
            locked_account: row.locked_owner.map(|id| id.0),
            session_id: row.session_id.map(|id| id.0),
        }
    }
}

/// The pool's live runners, oldest first.
pub(super) async fn of_pool(
    connection: &mut AnyConnection,
    pool: &PoolId,
) -> Result<Vec<PoolRunner>> {
    let query = sqlx::query_as::<_, PoolRunnerRow>(
        "SELECT runners.*, (SELECT COUNT(*) FROM leases WHERE runner_id = runners.id) AS active
         FROM runners
         WHERE pool_id = $1 AND alive = 1 ORDER BY id",
    );
    let rows = query.bind(pool.as_str()).fetch_all(connection).await?;
    Ok(rows.into_iter().map(PoolRunner::from).collect())
}

/// Locks the runner to `owner`. Returns false if it is locked to another user.
pub(super) async fn lock_to(
    connection: &mut AnyConnection,
    runner: &Runner,
    owner: &UserId,
) -> Result<bool> {
    let query = sqlx::query(
        "UPDATE runners SET locked_owner = $2 WHERE id = $1
         AND (locked_owner IS NULL OR locked_owner = $2)",
    );
    Ok(query.bind(&runner.id).bind(owner.as_str()).execute(connection).await?.rows_affected() == 1)
}

impl Store {
    /// Registers the runner of `berth up`, which belongs to the first user. Returns its token.
    pub(crate) async fn enrol_local_runner(&self, capacity: u32) -> Result<Secret> {
        let token = new_token();
        let query = sqlx::query_scalar(
            "INSERT INTO runners (id, owner_id, name, token_hash, capacity, seen_at, alive)
             VALUES ($1, (SELECT id FROM users
             ORDER BY created_at, id LIMIT 1), 'local', $2, $3, $4, 1)
             ON CONFLICT (name) DO UPDATE SET token_hash = $2, capacity = $3, seen_at = $4, alive
             = 1 RETURNING id",
        );
        let query = query
            .bind(RunnerId::generate().to_string())
            .bind(token_hash(&token))
            .bind(i64::from(capacity));
        let id: String = query.bind(now_ms()).fetch_one(&self.writer).await?;
        self.end_leases_of(&id, "berth was stopped").await.map(|()| token)
    }

    /// Registers a runner. A repeat with the same key uses no second work order, and replaces the
    /// earlier token.
    pub(crate) async fn register_runner(
        &self,
        access: &PoolAccess,
        registration: &Registration,
        account: Option<&UserId>,
    ) -> Result<Registered> {
        let (pool, token) = (&access.pool.pool_id, new_token());
        let name = Digest::of(format!("{pool} {}", registration.key.expose())).hex();
        let mut transaction = self.writer.begin().await?;
        if let Some(order) = &access.order {
            let query = sqlx::query(
                "UPDATE orders SET runner = $2 WHERE id = $1 AND (runner IS NULL OR runner = $2)",
            );
            if query.bind(order).bind(&name).execute(&mut *transaction).await?.rows_affected() == 0
            {
                return Err(ControlError::new(
                    ErrorCode::OrderAlreadyUsed,
                    "the work order has registered a runner already",
                ));
            }
        }
        let runner_id: String = sqlx::query_scalar(
            "INSERT INTO runners (id, owner_id, name, token_hash, capacity, pool_id, secret_id,
             label, locks, locked_owner,
             session_id, seen_at, alive, order_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 1, $13)
             ON CONFLICT (name) DO UPDATE SET owner_id = $2, token_hash = $4, capacity = $5,
             secret_id = $7, label = $8,
             locks = $9, locked_owner = $10, session_id = $11, seen_at = $12, alive = 1
             RETURNING id",
        )
        .bind(RunnerId::generate().to_string())
        .bind(access.secret_owner.as_str())
        .bind(&name)
        .bind(token_hash(&token))
        .bind(i64::from(registration.capacity))
        .bind(pool.as_str())
        .bind(access.secret.as_str())
        .bind(&registration.label)
        .bind(i64::from(registration.locks))
        .bind(account.map(UserId::to_string))
        .bind(access.session.as_ref().map(ToString::to_string))
        .bind(now_ms())
        .bind(access.order.clone())
        .fetch_one(&mut *transaction)
        .await?;

        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await?;
        self.end_leases_of(&runner_id, "the runner was restarted").await?;
        Ok(Registered {
            token,
            runner_id,
            pool_id: pool.clone(),
            session_id: access.session.clone(),
        })
    }

    /// Authenticates a runner, and records that it is alive.
    pub(crate) async fn runner_by_token(
        &self,
        token: &Secret,
        now: Timestamp,
    ) -> Result<Option<Runner>> {
        let query = sqlx::query_as::<_, RunnerRow>(concat!(
            select_valid_runners!(),
            " AND token_hash = $1"
        ))
        .bind(token_hash(token));
        let found = query.bind(now.as_millisecond()).fetch_optional(&self.reader).await?;
        let found = found.map(Runner::from);
        if let Some(runner) =
            found.as_ref().filter(|runner| runner.seen_at + self.lease_period / 4 < now)
        {
            let query = sqlx::query("UPDATE runners SET seen_at = $2, alive = 1 WHERE id = $1")
                .bind(&runner.id);
            // A runner must not be turned away because this cannot be written.
            let _ = query.bind(now.as_millisecond()).execute(&self.writer).await;
        }
        Ok(found)
    }

    pub(crate) async fn runner(&self, id: &str) -> Result<Option<Runner>> {
        let query = sqlx::query_as::<_, RunnerRow>(concat!(
            select_valid_runners!(),
            " AND runners.id = $1"
        ))
        .bind(id)
        .bind(now_ms());
        Ok(query.fetch_optional(&self.reader).await?.map(Runner::from))
    }

    /// Stops giving sessions to a runner, and counting it as capacity.
    pub(in crate::scheduling) async fn drain_runner(&self, id: &str, pool: &PoolId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("UPDATE runners SET capacity = 0 WHERE id = $1")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await
    }

    /// Removes a runner that has stopped. Its sessions' events give `cause` as the reason.
    pub(in crate::scheduling) async fn remove_runner(
        &self,
        id: &str,
        pool: &PoolId,
        cause: &str,
    ) -> Result<()> {
        self.drain_runner(id, pool).await?;
        self.end_leases_of(id, cause).await?;
        Ok(sqlx::query("DELETE FROM runners WHERE id = $1")
            .bind(id)
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    /// Marks runners as dead after a lease period without a request, and later deletes them.
    pub(super) async fn expire_runners(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query_scalar::<_, Parsed<PoolId>>(
            "UPDATE runners SET alive = 0 WHERE alive = 1 AND seen_at < $1 RETURNING pool_id",
        );
        for Parsed(pool) in
            query.bind((now - self.lease_period).as_millisecond()).fetch_all(&self.writer).await?
        {
            self.signals.send(&Topic::Demand(pool));
        }
        let query = sqlx::query(
            "DELETE FROM runners WHERE seen_at < $1 AND NOT EXISTS (SELECT 1 FROM leases
             WHERE runner_id = runners.id)",
        );
        Ok(query
            .bind((now - DEAD_RUNNER_RETENTION).as_millisecond())
            .execute(&self.writer)
            .await
            .map(drop)?)
    }
}
