//! The runners that are registered, and whether they are still heard from.

use berth_protocol::lease::{Plan, Registered, Registration};
use berth_protocol::pool::{Isolation, PoolRunner};
use berth_protocol::{Digest, ErrorCode, PoolId, RunnerId, Secret, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::pools::Admitted;
use crate::infra::db::{Store, count, optional, parsed, time};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;
use crate::scheduling::claim_limiter::Line;

/// How long a silent runner's token is kept.
const SILENCE_LIMIT: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub(crate) struct Runner {
    pub(crate) id: String,
    pub(crate) label: String,
    pub(crate) pool: PoolId,
    /// The pool's, whatever the runner may say.
    pub(crate) isolation: Isolation,
    /// Who made the secret that admitted it.
    pub(crate) sponsor: UserId,
    pub(crate) line: Line,
    pub(crate) locks: bool,
    /// Whether it is the server's own, which no pool's secret admitted.
    pub(crate) is_local: bool,
    pub(crate) capacity: u64,
    /// The work order that admitted it.
    pub(crate) order: Option<String>,
    seen_at: Timestamp,
}

impl Runner {
    /// The image that it starts this session from. That of a pool's sidecar pods is known here only
    /// by its probe.
    pub(crate) fn image_for(&self, plan: &Plan) -> String {
        match self.isolation {
            Isolation::Sidecar if plan.image_build.is_none() => {
                self.pool.as_str().replacen("ccpool_", "pod-", 1)
            }
            _ => plan.environment.image.clone(),
        }
    }
}

/// A runner whose pool or secret is gone is not found.
macro_rules! in_good_standing {
    () => {
        "SELECT runners.*, isolation FROM runners JOIN pools ON pools.id = runners.pool_id
         WHERE (secret_id IS NULL OR EXISTS (SELECT 1 FROM pool_secrets WHERE pool_secrets.id = secret_id AND expires_at > $2))"
    };
}

fn runner(row: &AnyRow) -> Result<Runner> {
    Ok(Runner {
        id: row.try_get("id")?,
        label: row.try_get("label")?,
        pool: parsed(row, "pool_id")?,
        isolation: parsed(row, "isolation")?,
        sponsor: parsed(row, "owner_id")?,
        line: Line {
            pool: parsed(row, "pool_id")?,
            owner: optional(row, "locked_owner")?,
            session: optional(row, "session_id")?,
            is_draining: count(row, "capacity")? == 0,
        },
        locks: count(row, "locks")? == 1,
        is_local: row.try_get::<Option<String>, _>("secret_id")?.is_none(),
        capacity: count(row, "capacity")?,
        order: row.try_get("order_id")?,
        seen_at: time(row, "seen_at")?,
    })
}

/// Those that are alive, the oldest first.
pub(super) async fn of_pool(
    connection: &mut AnyConnection,
    pool: &PoolId,
) -> Result<Vec<PoolRunner>> {
    let query = sqlx::query(
        "SELECT runners.*, (SELECT COUNT(*) FROM leases WHERE runner_id = runners.id) AS active FROM runners
         WHERE pool_id = $1 AND alive = 1 ORDER BY id",
    );
    let present = |row: &AnyRow| {
        Ok(PoolRunner {
            runner_id: row.try_get("id")?,
            label: row.try_get("label")?,
            capacity: count(row, "capacity")? as u32,
            active_sessions: count(row, "active")? as u32,
            locks: count(row, "locks")? == 1,
            locked_account: optional(row, "locked_owner")?,
            session_id: optional(row, "session_id")?,
        })
    };
    query.bind(pool.as_str()).fetch_all(connection).await?.iter().map(present).collect()
}

/// Returns whether the runner is now this user's.
pub(super) async fn lock_to(
    connection: &mut AnyConnection,
    runner: &Runner,
    owner: &UserId,
) -> Result<bool> {
    let query = sqlx::query(
        "UPDATE runners SET locked_owner = $2 WHERE id = $1 AND (locked_owner IS NULL OR locked_owner = $2)",
    );
    Ok(query.bind(&runner.id).bind(owner.as_str()).execute(connection).await?.rows_affected() == 1)
}

impl Store {
    /// The runner of `berth up`. It belongs to the first user.
    pub(crate) async fn enrol_local_runner(&self, capacity: u32) -> Result<Secret> {
        let token = new_token();
        let query = sqlx::query(
            "INSERT INTO runners (id, owner_id, name, token_hash, capacity, seen_at, alive)
             VALUES ($1, (SELECT id FROM users ORDER BY created_at, id LIMIT 1), 'local', $2, $3, $4, 1)
             ON CONFLICT (name) DO UPDATE SET token_hash = $2, capacity = $3, seen_at = $4, alive = 1 RETURNING id",
        );
        let query = query
            .bind(RunnerId::generate().to_string())
            .bind(token_hash(&token))
            .bind(i64::from(capacity));
        let row = query.bind(crate::infra::db::now_ms()).fetch_one(&self.writer).await?;
        self.end_leases_of(row.try_get("id")?, "berth was stopped").await.map(|()| token)
    }

    /// A repeat with the same key uses no second work order, and the earlier token stops working.
    pub(crate) async fn register_runner(
        &self,
        admitted: &Admitted,
        registration: &Registration,
        account: Option<&UserId>,
    ) -> Result<Registered> {
        let (pool, token) = (&admitted.pool.pool_id, new_token());
        let name = Digest::of(format!("{pool} {}", registration.key.expose())).hex();
        let mut transaction = self.writer.begin().await?;
        if let Some(order) = &admitted.order {
            let query = sqlx::query(
                "UPDATE orders SET runner = $2 WHERE id = $1 AND (runner IS NULL OR runner = $2)",
            );
            if query.bind(order).bind(&name).execute(&mut *transaction).await?.rows_affected() == 0
            {
                return Err(ControlError::new(
                    ErrorCode::Unauthenticated,
                    "the work order has registered a runner already",
                ));
            }
        }
        let row = sqlx::query(
            "INSERT INTO runners (id, owner_id, name, token_hash, capacity, pool_id, secret_id, label, locks, locked_owner,
                 session_id, seen_at, alive, order_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 1, $13)
             ON CONFLICT (name) DO UPDATE SET owner_id = $2, token_hash = $4, capacity = $5, secret_id = $7, label = $8,
                 locks = $9, locked_owner = $10, session_id = $11, seen_at = $12, alive = 1 RETURNING id",
        )
        .bind(RunnerId::generate().to_string())
        .bind(admitted.sponsor.as_str())
        .bind(&name)
        .bind(token_hash(&token))
        .bind(i64::from(registration.capacity))
        .bind(pool.as_str())
        .bind(admitted.secret.as_str())
        .bind(&registration.label)
        .bind(i64::from(registration.locks))
        .bind(account.map(UserId::to_string))
        .bind(admitted.session.as_ref().map(ToString::to_string))
        .bind(crate::infra::db::now_ms())
        .bind(admitted.order.clone())
        .fetch_one(&mut *transaction)
        .await?;
        let runner_id: String = row.try_get("id")?;
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await?;
        self.end_leases_of(&runner_id, "the runner was restarted").await?;
        Ok(Registered {
            token,
            runner_id,
            pool_id: pool.clone(),
            session_id: admitted.session.clone(),
        })
    }

    /// Notes that it has been heard from.
    pub(crate) async fn runner_by_token(
        &self,
        token: &Secret,
        now: Timestamp,
    ) -> Result<Option<Runner>> {
        let query = sqlx::query(concat!(in_good_standing!(), " AND token_hash = $1"))
            .bind(token_hash(token));
        let found = query.bind(now.as_millisecond()).fetch_optional(&self.reader).await?;
        let found = found.as_ref().map(runner).transpose()?;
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
        let query = sqlx::query(concat!(in_good_standing!(), " AND runners.id = $1"))
            .bind(id)
            .bind(crate::infra::db::now_ms());
        query.fetch_optional(&self.reader).await?.as_ref().map(runner).transpose()
    }

    /// It no longer counts as capacity.
    pub(crate) async fn drain_runner(&self, id: &str, pool: &PoolId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("UPDATE runners SET capacity = 0 WHERE id = $1")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await
    }

    /// It has stopped. Its sessions are told `cause`.
    pub(crate) async fn dismiss_runner(&self, id: &str, pool: &PoolId, cause: &str) -> Result<()> {
        self.drain_runner(id, pool).await?;
        self.end_leases_of(id, cause).await?;
        Ok(sqlx::query("DELETE FROM runners WHERE id = $1")
            .bind(id)
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    pub(super) async fn forget_silent_runners(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "UPDATE runners SET alive = 0 WHERE alive = 1 AND seen_at < $1 RETURNING pool_id",
        );
        for row in
            query.bind((now - self.lease_period).as_millisecond()).fetch_all(&self.writer).await?
        {
            self.signals.send(&Topic::Demand(parsed(&row, "pool_id")?));
        }
        let query = sqlx::query(
            "DELETE FROM runners WHERE seen_at < $1 AND NOT EXISTS (SELECT 1 FROM leases WHERE runner_id = runners.id)",
        );
        Ok(query
            .bind((now - SILENCE_LIMIT).as_millisecond())
            .execute(&self.writer)
            .await
            .map(drop)?)
    }
}
