//! A pool's pods or instances: counting them against its limit, and acting on each inventory of
//! them.

use std::collections::HashMap;

use berth_protocol::event::Event;
use berth_protocol::pool::{Inventory, Machine, MachineState, SpawnFailure};
use berth_protocol::session::State;
use berth_protocol::{PoolId, SessionId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::infra::db::{Count, Flag, FromRow, Millis, Parsed, Store};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::scheduling::inventory::{MachineStatus, Verdict, decide};

/// After each inventory, how long a waiting machine's order is not made again.
const POSTPONEMENT: SignedDuration = SignedDuration::from_secs(60);

struct MachineRecord {
    status: MachineStatus,
    session: Option<SessionId>,
    runner: Option<String>,
    reason: Option<String>,
}

#[derive(FromRow)]
struct MachineRow {
    order_id: String,
    session_id: Option<Parsed<SessionId>>,
    runner_id: Option<String>,
    reason: Option<String>,
    found_at: Option<Millis>,
    due_at: Option<Millis>,
    seen_at: Option<Millis>,
    is_awaited: Flag,
}

impl From<MachineRow> for MachineRecord {
    fn from(row: MachineRow) -> Self {
        let status = MachineStatus {
            found_at: row.found_at.map(|time| time.0),
            due_at: row.due_at.map(|time| time.0),
            is_awaited: row.is_awaited.0,
            seen_at: row.seen_at.map(|time| time.0),
        };
        Self {
            status,
            session: row.session_id.map(|id| id.0),
            runner: row.runner_id,
            reason: row.reason,
        }
    }
}

/// How many machines count against the pool's limit.
pub(super) async fn count(connection: &mut AnyConnection, pool: &PoolId) -> Result<u64> {
    let query = sqlx::query_scalar("SELECT COUNT(*) AS machines FROM machines WHERE pool_id = $1");
    let Count(machines) = query.bind(pool.as_str()).fetch_one(connection).await?;
    Ok(machines)
}

/// Counts an order's machine against the pool's limit.
pub(super) async fn add(connection: &mut AnyConnection, pool: &PoolId, order: &str) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO machines (order_id, pool_id, session_id)
         VALUES ($1, $2, (SELECT session_id FROM orders WHERE id = $1 AND pool_id = $2))
         ON CONFLICT DO NOTHING",
    );
    Ok(query.bind(order).bind(pool.as_str()).execute(connection).await.map(drop)?)
}

impl Store {
    /// Compares an orchestrator's inventory with the stored machines. Returns the orders whose
    /// machines must be removed.
    pub(in crate::scheduling) async fn apply_inventory(
        &self,
        pool: &PoolId,
        inventory: &Inventory,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let listed: HashMap<_, _> =
            inventory.machines.iter().map(|machine| (&machine.order_id, machine)).collect();
        let mut records = self.machines(pool).await?;
        let is_new = |machine: &&Machine| match records.get(&machine.order_id) {
            Some(record) => record.status.found_at.is_none(),
            None => machine.state != MachineState::Gone,
        };
        let found: Vec<_> = inventory.machines.iter().filter(is_new).collect();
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

        let listed_at = now - SignedDuration::from_millis(inventory.age_ms.into());
        let mut orphans = Vec::new();
        for (order, record) in records {
            let machine = listed.get(&order).copied();
            if let Some(machine) = machine {
                self.handle_machine_state(pool, machine, &record, now).await?;
            }
            match decide(record.status, machine.map(|machine| machine.state), listed_at) {
                Verdict::Keep => {}
                Verdict::Postpone => self.postpone(&order, now + POSTPONEMENT).await?,
                Verdict::Remove => orphans.push(order),
                Verdict::Release => self.release_machine(pool, &order).await?,
            }
        }
        Ok(orphans)
    }

    async fn machines(&self, pool: &PoolId) -> Result<HashMap<String, MachineRecord>> {
        let query = sqlx::query_as::<_, MachineRow>(
            "SELECT machines.*, due_at, seen_at, runners.id AS runner_id, CAST(CASE WHEN
             machines.session_id IS NULL OR EXISTS
             (SELECT 1 FROM spawns JOIN sessions ON sessions.id = spawns.session_id
             WHERE spawns.session_id = machines.session_id
             AND spawns.order_id = machines.order_id AND state = 'queued')
             THEN 1 ELSE 0 END AS BIGINT) AS is_awaited
             FROM machines LEFT JOIN orders ON orders.id = machines.order_id
             AND orders.runner IS NULL
             LEFT JOIN runners ON runners.order_id = machines.order_id
             WHERE machines.pool_id = $1",
        );
        let rows = query.bind(pool.as_str()).fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(|row| (row.order_id.clone(), row.into())).collect())
    }

    /// Acts on a machine's state: fails its order, adds an event to its session once, or removes
    /// its runner.
    async fn handle_machine_state(
        &self,
        pool: &PoolId,
        machine: &Machine,
        record: &MachineRecord,
        now: Timestamp,
    ) -> Result<()> {
        let (order, is_unused) = (&machine.order_id, record.status.due_at.is_some());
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
            let Some(mut log) = self.lock_if_present(session).await? else { return Ok(()) };
            let query = sqlx::query(
                "UPDATE machines SET reason = $2 WHERE order_id = $1
                 AND COALESCE(reason, '') <> $2",
            );
            let is_new = query
                .bind(order)
                .bind(&cause)
                .execute(&mut *log.transaction)
                .await?
                .rows_affected()
                == 1;
            match log.session.progress.state {
                state if !is_new || state.has_ended() => {}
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
        // Nothing on an ended machine can still act, so its sessions need not wait for their leases
        // to expire.
        match record.runner.as_ref().filter(|_| machine.state == MachineState::Ended) {
            Some(runner) => self.remove_runner(runner, pool, &cause).await,
            None => Ok(()),
        }
    }

    /// Gives an order's runner more time to register.
    async fn postpone(&self, order: &str, until: Timestamp) -> Result<()> {
        for sql in [
            "UPDATE orders SET due_at = $2 WHERE id = $1 AND due_at < $2",
            "UPDATE spawns SET next_at = $2 WHERE session_id = (SELECT session_id FROM orders
             WHERE id = $1) AND order_id = $1 AND next_at < $2",
        ] {
            sqlx::query(sql).bind(order).bind(until.as_millisecond()).execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Stops counting an order's machine, and drains its runner.
    pub(super) async fn release_machine(&self, pool: &PoolId, order: &str) -> Result<()> {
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
