//! Work orders: deciding which runners a pool needs, and giving each order to exactly one
//! orchestrator.

use berth_protocol::event::Event;
use berth_protocol::pool::{
    OrderQuery, PoolRunner, QueueCounts, QueuedSession, SpawnFailure, SpawnState,
};
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, PoolId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::pools::PoolAccess;
use crate::infra::db::{Count, Flag, FromRow, Millis, Parsed, Store};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::scheduling::fairness;
use crate::scheduling::placement::place;

/// How long after its due time a runner may still register. A runner that is always a little late
/// is better than none.
const REGISTRATION_GRACE: SignedDuration = SignedDuration::from_mins(10);

const MAX_BACK_OFF_SECS: i64 = 300;

/// A new work order.
pub(crate) struct IssuedOrder {
    pub(crate) id: String,
    pub(crate) expires_at: Timestamp,
    /// The session that the order is for. Its attempts include this order.
    pub(crate) session: Option<QueuedSession>,
}

/// A pool's live runners and its queue, in the order in which that is served.
pub(super) struct PoolState {
    pub(crate) runners: Vec<PoolRunner>,
    pub(crate) queue: Vec<QueuedSession>,
    open_slots: u32,
}

#[derive(FromRow)]
struct QueueRow {
    id: Parsed<SessionId>,
    owner_id: Parsed<UserId>,
    state_since: Millis,
    order_id: Option<String>,
    error: Option<String>,
    attempts: Count,
    next_at: Millis,
    blocked: Flag,
}

impl QueueRow {
    fn into_session(self, now: Timestamp) -> QueuedSession {
        let spawn = if self.blocked.0 {
            SpawnState::CircuitBroken
        } else if self.next_at.0 <= now {
            SpawnState::Pending
        } else if self.order_id.is_some() {
            SpawnState::Ordered
        } else {
            SpawnState::BackingOff
        };
        QueuedSession {
            session_id: self.id.0,
            owner_id: self.owner_id.0,
            queued_at: self.state_since.0,
            spawn,
            attempts: self.attempts.0 as u32,
            error: self.error,
        }
    }
}

impl PoolState {
    fn counts(&self) -> QueueCounts {
        let count =
            |state| self.queue.iter().filter(|session| session.spawn == state).count() as u32;
        QueueCounts {
            pending: count(SpawnState::Pending),
            ordered: count(SpawnState::Ordered),
            backing_off: count(SpawnState::BackingOff),
            circuit_broken: count(SpawnState::CircuitBroken),
            pool_pending: self.queue.len() as u32,
            pool_active: self.runners.iter().map(|runner| runner.active_sessions).sum(),
        }
    }
}

/// Reads the pool's runners and queue, and marks the sessions that those runners have room for.
pub(super) async fn pool_state(
    connection: &mut AnyConnection,
    pool: &PoolId,
    now: Timestamp,
) -> Result<PoolState> {
    let query = sqlx::query_as::<_, QueueRow>(
        "SELECT id, owner_id, state_since, order_id, error, COALESCE(attempts, 0) AS attempts,
         COALESCE(next_at, 0) AS next_at, COALESCE(blocked, 0) AS blocked
         FROM sessions LEFT JOIN spawns ON session_id = id WHERE pool_id = $1
         AND state = 'queued' ORDER BY state_since, id",
    );
    let rows = query.bind(pool.as_str()).fetch_all(&mut *connection).await?;
    let mut queue = rows.into_iter().map(|row| row.into_session(now)).collect();
    fairness::sort_queue(&mut queue, super::queue::busy_sandboxes(connection, pool).await?);
    let runners = super::runners::of_pool(connection, pool).await?;
    Ok(PoolState { open_slots: place(&runners, &mut queue), runners, queue })
}

/// Clears a session's failed orders, so that a runner can be ordered for it at once.
pub(super) async fn reset_spawn(connection: &mut AnyConnection, session: &SessionId) -> Result<()> {
    let query = sqlx::query(
        "UPDATE spawns SET order_id = NULL, failures = 0, next_at = 0, blocked = 0, error = NULL
         WHERE session_id = $1",
    );
    Ok(query.bind(session.as_str()).execute(connection).await.map(drop)?)
}

impl Store {
    /// Orders a runner for each session that has none coming, and then standby runners. Returns the
    /// orders, and the queue's counts after them.
    pub(in crate::scheduling) async fn take_orders(
        &self,
        access: &PoolAccess,
        query: &OrderQuery,
        now: Timestamp,
    ) -> Result<(Vec<IssuedOrder>, QueueCounts)> {
        let (pool, mut transaction) = (&access.pool.pool_id, self.writer.begin().await?);
        if self.is_postgres {
            sqlx::query("SELECT 1 FROM pools WHERE id = $1 FOR UPDATE")
                .bind(pool.as_str())
                .execute(&mut *transaction)
                .await?;
        }
        let mut state = pool_state(&mut transaction, pool, now).await?;
        let coming = sqlx::query_scalar(
            "SELECT COUNT(*) AS coming FROM orders WHERE pool_id = $1 AND due_at > $2
             AND session_id IS NULL AND runner IS NULL",
        );
        let Count(coming) = coming
            .bind(pool.as_str())
            .bind(now.as_millisecond())
            .fetch_one(&mut *transaction)
            .await?;
        let standby = query.min_idle.saturating_sub(state.open_slots).saturating_sub(coming as u32);

        let due_at = now + SignedDuration::from_secs(query.expected_spawn_seconds.into());
        let pending = state.queue.iter_mut().filter(|session| session.spawn == SpawnState::Pending);
        let room = match query.max_machines {
            Some(max) => {
                u64::from(max).saturating_sub(super::machines::count(&mut transaction, pool).await?)
            }
            None => u64::MAX,
        };
        let max = room.min(query.limit.into()) as usize;
        let wanted: Vec<_> =
            pending.map(Some).chain((0..standby).map(|_| None)).take(max).collect();
        let mut issued = Vec::new();
        for mut session in wanted {
            let id = format!("order-{}", uuid::Uuid::now_v7().simple());
            sqlx::query(
                "INSERT INTO orders (id, pool_id, secret_id, session_id, due_at, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6)",
            )
            .bind(&id)
            .bind(pool.as_str())
            .bind(access.secret.as_str())
            .bind(session.as_ref().map(|session| session.session_id.to_string()))
            .bind(due_at.as_millisecond())
            .bind((due_at + REGISTRATION_GRACE).as_millisecond())
            .execute(&mut *transaction)
            .await?;
            if query.max_machines.is_some() {
                super::machines::add(&mut transaction, pool, &id).await?;
            }
            if let Some(session) = &mut session {
                let query = sqlx::query(
                    "INSERT INTO spawns (session_id, attempts, order_id, failures, next_at,
                     blocked) VALUES ($1, 1, $2, 0, $3, 0)
                     ON CONFLICT (session_id)
                     DO UPDATE SET attempts = spawns.attempts + 1, order_id = $2, next_at = $3",
                );
                let query = query
                    .bind(session.session_id.to_string())
                    .bind(&id)
                    .bind(due_at.as_millisecond());
                query.execute(&mut *transaction).await?;
                session.spawn = SpawnState::Ordered;
                session.attempts += 1;
            }
            issued.push(IssuedOrder {
                id,
                expires_at: due_at + REGISTRATION_GRACE,
                session: session.cloned(),
            });
        }
        transaction.commit().await?;
        Ok((issued, state.counts()))
    }

    /// Records that an order's runner could not be started. Only a session's latest order counts,
    /// and only once.
    pub(in crate::scheduling) async fn fail_order(
        &self,
        pool: &PoolId,
        order: &str,
        failure: SpawnFailure,
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query_scalar::<_, Option<Parsed<SessionId>>>(
            "SELECT session_id FROM orders WHERE id = $1 AND pool_id = $2",
        );
        let found = query.bind(order).bind(pool.as_str()).fetch_optional(&self.reader).await?;
        let session = found.ok_or_else(|| {
            ControlError::new(ErrorCode::OrderNotFound, "the pool has no such order")
        })?;
        if !failure.may_exist {
            self.release_machine(pool, order).await?;
        }
        let Some(Parsed(session)) = session else { return Ok(()) };
        let Some(mut log) = self.lock_if_present(&session).await? else { return Ok(()) };
        let query = sqlx::query_scalar::<_, Count>(
            "SELECT failures FROM spawns WHERE session_id = $1 AND order_id = $2",
        );
        let found =
            query.bind(session.as_str()).bind(order).fetch_optional(&mut *log.transaction).await?;
        let Some(Count(failures)) = found.filter(|_| log.session.progress.state == State::Queued)
        else {
            return Ok(());
        };
        let delay = SignedDuration::from_secs((2 << failures.min(16)).min(MAX_BACK_OFF_SECS));
        sqlx::query(
            "UPDATE spawns SET order_id = NULL, failures = failures + 1, next_at = $2, blocked =
             $3, error = $4 WHERE session_id = $1",
        )
        .bind(session.as_str())
        .bind((now + delay).as_millisecond())
        .bind(i64::from(!failure.retryable))
        .bind(failure.message.replace('\0', ""))
        .execute(&mut *log.transaction)
        .await?;
        let next = if failure.retryable {
            format!("The next try is in {} seconds", delay.as_secs())
        } else {
            format!("After fixing the cause, an owner runs: berth pool retry {pool}")
        };
        log.append(Event::Waiting {
            reason: format!("no runner could be started: {}\n{next}", failure.message),
        })
        .await?;
        log.commit().await.map(drop)
    }

    /// Lets a runner be ordered for a queued session at once.
    pub(in crate::scheduling) async fn retry_spawn(
        &self,
        pool: &PoolId,
        session: &SessionId,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "SELECT 1 FROM sessions WHERE id = $1 AND pool_id = $2 AND state = 'queued'",
        );
        if query
            .bind(session.as_str())
            .bind(pool.as_str())
            .fetch_optional(&mut *transaction)
            .await?
            .is_none()
        {
            return Err(ControlError::new(
                ErrorCode::SessionNotQueued,
                format!("{session} is not in the pool's queue"),
            ));
        }
        reset_spawn(&mut transaction, session).await?;
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await
    }
}
