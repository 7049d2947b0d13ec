//! Work orders: deciding which runners a pool lacks, and giving each such decision to one
//! orchestrator.

use berth_protocol::event::Event;
use berth_protocol::pool::{
    OrderQuery, PoolRunner, QueueCounts, QueuedSession, SpawnFailure, SpawnState,
};
use berth_protocol::session::State;
use berth_protocol::{ErrorKind, PoolId, SessionId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::pools::Admitted;
use crate::infra::db::{Store, count, optional, parsed, time};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::scheduling::placement::place;

/// How long after it was due a runner may still register. One that is always a little late is
/// better than none.
const LATENESS: SignedDuration = SignedDuration::from_mins(10);

const MAX_BACK_OFF_SECS: i64 = 300;

pub(crate) struct Issued {
    pub(crate) id: String,
    pub(crate) expires_at: Timestamp,
    /// With this order counted among its attempts.
    pub(crate) session: Option<QueuedSession>,
}

pub(super) struct Survey {
    pub(crate) runners: Vec<PoolRunner>,
    pub(crate) queue: Vec<QueuedSession>,
    open_slots: u32,
}

impl Survey {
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

pub(super) async fn survey(
    connection: &mut AnyConnection,
    pool: &PoolId,
    now: Timestamp,
) -> Result<Survey> {
    let query = sqlx::query(
        "SELECT id, owner_id, state_since, order_id, error, COALESCE(attempts, 0) AS attempts,
         COALESCE(next_at, 0) AS next_at, COALESCE(blocked, 0) AS blocked
         FROM sessions LEFT JOIN spawns ON session_id = id WHERE pool_id = $1 AND state = 'queued' ORDER BY state_since, id",
    );
    let queued = |row: &AnyRow| {
        let spawn =
            match (time(row, "next_at")? > now, row.try_get::<Option<String>, _>("order_id")?) {
                _ if count(row, "blocked")? == 1 => SpawnState::CircuitBroken,
                (true, Some(_)) => SpawnState::Ordered,
                (true, None) => SpawnState::BackingOff,
                (false, _) => SpawnState::Pending,
            };
        Ok(QueuedSession {
            session_id: parsed(row, "id")?,
            owner_id: parsed(row, "owner_id")?,
            queued_at: time(row, "state_since")?,
            spawn,
            attempts: count(row, "attempts")? as u32,
            error: row.try_get("error")?,
        })
    };
    let rows = query.bind(pool.as_str()).fetch_all(&mut *connection).await?;
    let mut queue = rows.iter().map(queued).collect::<Result<Vec<_>>>()?;
    crate::scheduling::fairness::sort_queue(
        &mut queue,
        super::queue::held(connection, pool).await?,
    );
    let runners = super::runners::of_pool(connection, pool).await?;
    Ok(Survey { open_slots: place(&runners, &mut queue), runners, queue })
}

/// The next time that the session is queued, a runner can be ordered for it at once.
pub(crate) async fn reset(connection: &mut AnyConnection, session: &SessionId) -> Result<()> {
    let query = sqlx::query(
        "UPDATE spawns SET order_id = NULL, failures = 0, next_at = 0, blocked = 0, error = NULL WHERE session_id = $1",
    );
    Ok(query.bind(session.as_str()).execute(connection).await.map(drop)?)
}

impl Store {
    /// Orders a runner for each session that has none coming, and then standby runners. The counts
    /// are from after that.
    pub(crate) async fn take_orders(
        &self,
        admitted: &Admitted,
        query: &OrderQuery,
        now: Timestamp,
    ) -> Result<(Vec<Issued>, QueueCounts)> {
        let (pool, mut transaction) = (&admitted.pool.pool_id, self.writer.begin().await?);
        if self.is_postgres {
            sqlx::query("SELECT 1 FROM pools WHERE id = $1 FOR UPDATE")
                .bind(pool.as_str())
                .execute(&mut *transaction)
                .await?;
        }
        let mut survey = survey(&mut transaction, pool, now).await?;
        let coming = sqlx::query(
            "SELECT COUNT(*) AS coming FROM orders WHERE pool_id = $1 AND due_at > $2 AND session_id IS NULL AND runner IS NULL",
        );
        let coming = coming
            .bind(pool.as_str())
            .bind(now.as_millisecond())
            .fetch_one(&mut *transaction)
            .await?;
        let standby = query
            .min_idle
            .saturating_sub(survey.open_slots)
            .saturating_sub(count(&coming, "coming")? as u32);

        let due_at = now + SignedDuration::from_secs(query.expected_spawn_seconds.into());
        let pending =
            survey.queue.iter_mut().filter(|session| session.spawn == SpawnState::Pending);
        let room = match query.max_machines {
            Some(most) => u64::from(most)
                .saturating_sub(super::machines::counted(&mut transaction, pool).await?),
            None => u64::MAX,
        };
        let most = room.min(query.limit.into()) as usize;
        let wanted: Vec<_> =
            pending.map(Some).chain((0..standby).map(|_| None)).take(most).collect();
        let mut issued = Vec::new();
        for mut session in wanted {
            let id = format!("order-{}", uuid::Uuid::now_v7().simple());
            sqlx::query("INSERT INTO orders (id, pool_id, secret_id, session_id, due_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6)")
                .bind(&id)
                .bind(pool.as_str())
                .bind(admitted.secret.as_str())
                .bind(session.as_ref().map(|session| session.session_id.to_string()))
                .bind(due_at.as_millisecond())
                .bind((due_at + LATENESS).as_millisecond())
                .execute(&mut *transaction)
                .await?;
            if query.max_machines.is_some() {
                super::machines::add(&mut transaction, pool, &id).await?;
            }
            if let Some(session) = &mut session {
                let query = sqlx::query(
                    "INSERT INTO spawns (session_id, attempts, order_id, failures, next_at, blocked) VALUES ($1, 1, $2, 0, $3, 0)
                     ON CONFLICT (session_id) DO UPDATE SET attempts = spawns.attempts + 1, order_id = $2, next_at = $3",
                );
                let query = query
                    .bind(session.session_id.to_string())
                    .bind(&id)
                    .bind(due_at.as_millisecond());
                query.execute(&mut *transaction).await?;
                (session.spawn, session.attempts) = (SpawnState::Ordered, session.attempts + 1);
            }
            issued.push(Issued { id, expires_at: due_at + LATENESS, session: session.cloned() });
        }
        transaction.commit().await?;
        Ok((issued, survey.counts()))
    }

    /// Only the failure of a session's latest order counts, and only once.
    pub(crate) async fn fail_order(
        &self,
        pool: &PoolId,
        order: &str,
        failure: SpawnFailure,
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query("SELECT session_id FROM orders WHERE id = $1 AND pool_id = $2");
        let row = query.bind(order).bind(pool.as_str()).fetch_optional(&self.reader).await?;
        let row = row.ok_or_else(|| ControlError::not_found("the pool has no such order"))?;
        if !failure.may_exist {
            self.forget_machine(pool, order).await?;
        }
        let Some(session) = optional::<SessionId>(&row, "session_id")? else { return Ok(()) };
        let mut log = match self.lock(&session).await {
            Err(deleted) if deleted.kind() == ErrorKind::NotFound => return Ok(()),
            locked => locked?,
        };
        let query =
            sqlx::query("SELECT failures FROM spawns WHERE session_id = $1 AND order_id = $2");
        let row =
            query.bind(session.as_str()).bind(order).fetch_optional(&mut *log.transaction).await?;
        let Some(row) = row.filter(|_| log.session.progress.state == State::Queued) else {
            return Ok(());
        };
        let pause = SignedDuration::from_secs(
            (2 << count(&row, "failures")?.min(16)).min(MAX_BACK_OFF_SECS),
        );
        sqlx::query(
            "UPDATE spawns SET order_id = NULL, failures = failures + 1, next_at = $2, blocked = $3, error = $4 WHERE session_id = $1",
        )
        .bind(session.as_str())
        .bind((now + pause).as_millisecond())
        .bind(i64::from(!failure.retryable))
        .bind(failure.message.replace('\0', ""))
        .execute(&mut *log.transaction)
        .await?;
        let next = match failure.retryable {
            true => format!("The next try is in {} seconds", pause.as_secs()),
            false => format!("Once that is mended, an owner runs: berth pool retry {pool}"),
        };
        log.append(Event::Waiting {
            reason: format!("no runner could be started: {}\n{next}", failure.message),
        })
        .await?;
        log.commit().await.map(drop)
    }

    pub(crate) async fn retry_spawn(&self, pool: &PoolId, session: &SessionId) -> Result<()> {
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
            return Err(ControlError::not_found(format!("{session} is not in the pool's queue")));
        }
        reset(&mut transaction, session).await?;
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await
    }
}
