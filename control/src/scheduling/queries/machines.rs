//! A pool's pods or instances: counting them against its limit, and acting on each census of them.

use std::collections::HashMap;

use berth_protocol::event::Event;
use berth_protocol::pool::{Census, Machine, MachineState, SpawnFailure};
use berth_protocol::session::State;
use berth_protocol::{ErrorKind, PoolId, SessionId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::infra::db::{Store, count, optional, time};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::scheduling::inventory::{Known, Verdict, judge};

/// How long a waiting machine's order is kept from being made again, after each census.
const MORE_TIME: SignedDuration = SignedDuration::from_secs(60);

struct Record {
    known: Known,
    session: Option<SessionId>,
    runner: Option<String>,
    reason: Option<String>,
}

fn record(row: &AnyRow) -> Result<(String, Record)> {
    let moment =
        |column| row.try_get::<Option<i64>, _>(column)?.map(|_| time(row, column)).transpose();
    let known = Known {
        found_at: moment("found_at")?,
        due_at: moment("due_at")?,
        is_awaited: count(row, "is_awaited")? == 1,
        heard_at: moment("seen_at")?,
    };
    let (session, runner) = (optional(row, "session_id")?, row.try_get("runner_id")?);
    Ok((
        row.try_get("order_id")?,
        Record { known, session, runner, reason: row.try_get("reason")? },
    ))
}

pub(crate) async fn counted(connection: &mut AnyConnection, pool: &PoolId) -> Result<u64> {
    let query = sqlx::query("SELECT COUNT(*) AS machines FROM machines WHERE pool_id = $1");
    count(&query.bind(pool.as_str()).fetch_one(connection).await?, "machines")
}

pub(crate) async fn add(connection: &mut AnyConnection, pool: &PoolId, order: &str) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO machines (order_id, pool_id, session_id)
         VALUES ($1, $2, (SELECT session_id FROM orders WHERE id = $1 AND pool_id = $2)) ON CONFLICT DO NOTHING",
    );
    Ok(query.bind(order).bind(pool.as_str()).execute(connection).await.map(drop)?)
}

impl Store {
    /// Returns the orders whose machines are to be removed.
    pub(crate) async fn take_census(
        &self,
        pool: &PoolId,
        census: &Census,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let listed: HashMap<_, _> =
            census.machines.iter().map(|machine| (&machine.order_id, machine)).collect();
        let mut records = self.machines(pool).await?;
        let is_new = |machine: &&Machine| match records.get(&machine.order_id) {
            Some(record) => record.known.found_at.is_none(),
            None => machine.state != MachineState::Gone,
        };
        let found: Vec<_> = census.machines.iter().filter(is_new).collect();
        if !found.is_empty() {
            let mut transaction = self.writer.begin().await?;
            for Machine { order_id, .. } in found {
                add(&mut transaction, pool, order_id).await?;
                let query = sqlx::query(
                    "UPDATE machines SET found_at = $3 WHERE order_id = $1 AND pool_id = $2",
                );
                query
                    .bind(order_id)
                    .bind(pool.as_str())
                    .bind(now.as_millisecond())
                    .execute(&mut *transaction)
                    .await?;
            }
            transaction.commit().await?;
            records = self.machines(pool).await?;
        }

        let (asked_at, mut orphans) =
            (now - SignedDuration::from_millis(census.age_ms.into()), Vec::new());
        for (order, record) in records {
            let machine = listed.get(&order).copied();
            if let Some(machine) = machine {
                self.tell_of(pool, machine, &record, now).await?;
            }
            match judge(record.known, machine.map(|machine| machine.state), asked_at) {
                Verdict::Keep => {}
                Verdict::Await => self.postpone(&order, now + MORE_TIME).await?,
                Verdict::Remove => orphans.push(order),
                Verdict::Forget => self.forget_machine(pool, &order).await?,
            }
        }
        Ok(orphans)
    }

    async fn machines(&self, pool: &PoolId) -> Result<HashMap<String, Record>> {
        let query = sqlx::query(
            "SELECT machines.*, due_at, seen_at, runners.id AS runner_id, CAST(CASE WHEN machines.session_id IS NULL OR EXISTS
                 (SELECT 1 FROM spawns JOIN sessions ON sessions.id = spawns.session_id
                  WHERE spawns.session_id = machines.session_id AND spawns.order_id = machines.order_id AND state = 'queued')
                 THEN 1 ELSE 0 END AS BIGINT) AS is_awaited
             FROM machines LEFT JOIN orders ON orders.id = machines.order_id AND orders.runner IS NULL
             LEFT JOIN runners ON runners.order_id = machines.order_id WHERE machines.pool_id = $1",
        );
        query.bind(pool.as_str()).fetch_all(&self.reader).await?.iter().map(record).collect()
    }

    /// Tells its session what has become of a machine, once.
    async fn tell_of(
        &self,
        pool: &PoolId,
        machine: &Machine,
        record: &Record,
        now: Timestamp,
    ) -> Result<()> {
        let (order, is_unused) = (&machine.order_id, record.known.due_at.is_some());
        let cause = machine.reason.as_deref().unwrap_or("its machine has ended").replace('\0', "");
        if is_unused && matches!(machine.state, MachineState::Ended | MachineState::Gone) {
            return self
                .fail_order(
                    pool,
                    order,
                    SpawnFailure { retryable: true, message: cause, may_exist: true },
                    now,
                )
                .await;
        }
        if let Some(session) = record
            .session
            .as_ref()
            .filter(|_| machine.reason.is_some() && record.reason.as_ref() != Some(&cause))
        {
            let mut log = match self.lock(session).await {
                Err(deleted) if deleted.kind() == ErrorKind::NotFound => return Ok(()),
                locked => locked?,
            };
            let query = sqlx::query(
                "UPDATE machines SET reason = $2 WHERE order_id = $1 AND COALESCE(reason, '') <> $2",
            );
            let is_news = query
                .bind(order)
                .bind(&cause)
                .execute(&mut *log.transaction)
                .await?
                .rows_affected()
                == 1;
            match log.session.progress.state {
                state if !is_news || state.has_ended() => {}
                State::Queued if is_unused => {
                    log.append(Event::Waiting { reason: cause.clone() }).await?
                }
                _ => {
                    log.append(Event::Notice {
                        message: format!("The session's runner is lost: {cause}"),
                    })
                    .await?
                }
            }
            log.commit().await?;
        }
        // Nothing on it can still act, so its sessions need not wait for their leases to expire.
        match record.runner.as_ref().filter(|_| machine.state == MachineState::Ended) {
            Some(runner) => self.dismiss_runner(runner, pool, &cause).await,
            None => Ok(()),
        }
    }

    async fn postpone(&self, order: &str, until: Timestamp) -> Result<()> {
        for sql in [
            "UPDATE orders SET due_at = $2 WHERE id = $1 AND due_at < $2",
            "UPDATE spawns SET next_at = $2 WHERE session_id = (SELECT session_id FROM orders WHERE id = $1) AND order_id = $1 AND next_at < $2",
        ] {
            sqlx::query(sql).bind(order).bind(until.as_millisecond()).execute(&self.writer).await?;
        }
        Ok(())
    }

    pub(super) async fn forget_machine(&self, pool: &PoolId, order: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for sql in [
            "DELETE FROM machines WHERE order_id = $1 AND pool_id = $2",
            "UPDATE runners SET capacity = 0 WHERE order_id = $1 AND pool_id = $2",
        ] {
            sqlx::query(sql).bind(order).bind(pool.as_str()).execute(&mut *transaction).await?;
        }
        self.commit(transaction, vec![Topic::Demand(pool.clone())]).await
    }
}
