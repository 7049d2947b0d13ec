//! The queue: whose session is next, why the others wait, and freeing sandboxes for them.

use std::collections::HashMap;

use berth_protocol::event::Event;
use berth_protocol::session::State;
use berth_protocol::{PoolId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::runners::Runner;
use crate::infra::db::{Count, Flag, FromRow, Json, Millis, Parsed, Store, sql_int};
use crate::infra::error::Result;
use crate::scheduling::fairness;
use crate::scheduling::fairness::{Request, Slot, Waiter, Work};
use crate::sessions::{Log, Progress, SessionRecord};

/// A user's busy sessions are counted up to this, so that a claim's cost does not grow with the
/// fleet.
const MAX_COUNTED: u64 = 1000;

/// A session that has been queued for less than this is probably being claimed.
const CLAIM_TIME: SignedDuration = SignedDuration::from_secs(2);

/// How long a waiting user may expect an idle sandbox, before a busy one is freed instead.
const HANDOVER_TIME: SignedDuration = SignedDuration::from_secs(30);

#[derive(FromRow)]
struct BusyRow {
    owner_id: Parsed<UserId>,
    #[sqlx(rename = "held")]
    busy: Count,
}

/// One runner's slots, how many are busy, and how many of those with one user's sessions.
#[derive(FromRow)]
struct LoadRow {
    capacity: Count,
    locks: Flag,
    busy: Count,
    #[sqlx(rename = "own")]
    by_owner: Count,
}

#[derive(FromRow)]
struct WaiterRow {
    waiter: Parsed<UserId>,
    since: Millis,
    #[sqlx(rename = "held")]
    busy: Count,
}

#[derive(FromRow)]
struct SlotRow {
    id: Parsed<SessionId>,
    owner_id: Parsed<UserId>,
    progress: Json<Progress>,
    state_since: Millis,
}

/// How many of a pool's sandboxes each user keeps busy.
pub(super) async fn busy_sandboxes(
    connection: &mut AnyConnection,
    pool: &PoolId,
) -> Result<HashMap<UserId, u64>> {
    let query = sqlx::query_as::<_, BusyRow>(
        "SELECT owner_id, COUNT(*) AS held FROM sessions
         WHERE pool_id = $1 AND state IN ('starting', 'running', 'needs_input') GROUP BY owner_id",
    );
    let rows = query.bind(pool.as_str()).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|row| (row.owner_id.0, row.busy.0)).collect())
}

async fn has_several_users(connection: &mut AnyConnection) -> Result<bool> {
    let query = sqlx::query("SELECT 1 FROM users WHERE disabled = 0 LIMIT 1 OFFSET 1");
    Ok(query.fetch_optional(connection).await?.is_some())
}

/// Why this queued session cannot start at once, if it cannot. Idle sandboxes count as free on a
/// runner that does not lock, since it suspends them to make room.
async fn wait_reason(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Option<String>> {
    let query = sqlx::query_as::<_, LoadRow>(
        "SELECT capacity, locks, COUNT(sessions.id) AS busy,
         COUNT(CASE WHEN sessions.owner_id = $2 THEN 1 END) AS own
         FROM runners LEFT JOIN leases ON runner_id = runners.id
         LEFT JOIN sessions ON sessions.id = leases.session_id AND (state <> 'idle' OR locks = 1)
         WHERE runners.pool_id = $1 AND alive = 1 AND capacity > 0 AND runners.session_id IS NULL
         AND (locked_owner IS NULL OR locked_owner = $2) GROUP BY runners.id, capacity, locks",
    );
    let (pool, owner) = (session.plan.environment.pool_id(), session.owner.as_str());
    let (mut slots, mut share, mut busy, mut by_owner) = (0, 0, 0, 0);
    for row in &query.bind(pool.as_str()).bind(owner).fetch_all(&mut *connection).await? {
        let Count(capacity) = row.capacity;
        share += if row.locks.0 { capacity } else { fairness::max_share(capacity) };
        slots += capacity;
        busy += row.busy.0;
        by_owner += row.by_owner.0;
    }
    if slots == 0 {
        return Ok(Some(format!(
            "no runner of its pool can take the session yet. An owner sees why with: berth pool \
             show {pool}"
        )));
    }
    let query = sqlx::query_scalar(
        "SELECT COUNT(*) AS queued FROM sessions WHERE pool_id = $1 AND state = 'queued'
         AND owner_id = $2 AND id <> $3",
    );
    let Count(queued) = query
        .bind(pool.as_str())
        .bind(owner)
        .bind(session.id.as_str())
        .fetch_one(&mut *connection)
        .await?;

    let advice = "See them with `berth session list --state running,needs_input`, and free one \
                  with `berth session suspend`";
    Ok(if busy + queued >= slots && by_owner == 0 {
        Some(format!(
            "all {slots} sandboxes are in use. The user with the fewest gets the next one. If you \
             have none, berth frees one for you after {} minutes, unless each is running its \
             user's only turn",
            fairness::MAX_WAIT.as_mins()
        ))
    } else if by_owner + queued >= share
        && busy < slots
        && share < slots
        && has_several_users(connection).await?
    {
        let reserved = slots - share;
        Some(format!(
            "your sessions fill {share} of the {slots} sandboxes, and {reserved} are kept for \
             other users. {advice}"
        ))
    } else if busy + queued >= slots {
        Some(format!(
            "all {slots} sandboxes are in use, {by_owner} of them by your own sessions. {advice}"
        ))
    } else {
        None
    })
}

fn slot(row: SlotRow) -> Slot {
    let Json(progress) = row.progress;
    let work = match (progress.state, progress.open_turns()) {
        _ if progress.stopping.is_some() => Work::Stopping,
        (State::Starting, _) => Work::Starting,
        (State::NeedsInput, _) => Work::NeedsInput,
        (State::Idle, _) => Work::Visited,
        (_, 0) => Work::Background,
        (_, 1) => Work::Turn,
        _ => Work::TurnWithBacklog,
    };
    Slot {
        session: row.id.0,
        owner: row.owner_id.0,
        work,
        since: row.state_since.0,
        is_yielding: progress.is_yielding,
    }
}

impl Log<'_> {
    /// Appends the reason why a queued session must wait, unless it already has one.
    pub(crate) async fn explain_wait(&mut self) -> Result<()> {
        if self.session.progress.state == State::Queued
            && self.session.progress.waiting.is_none()
            && let Some(reason) = wait_reason(&mut self.transaction, &self.session).await?
        {
            self.append(Event::Waiting { reason }).await?;
        }
        Ok(())
    }
}

impl Store {
    /// The users who have queued sessions, in the order in which they are served.
    async fn waiters(&self, pool: &PoolId) -> Result<Vec<Waiter>> {
        // The recursion skips through the index from user to user, however long the queue is.
        let query = sqlx::query_as::<_, WaiterRow>(
            "WITH RECURSIVE waiting (waiter) AS (
                 SELECT MIN(owner_id) FROM sessions WHERE pool_id = $1 AND state = 'queued'
                 UNION ALL
                 SELECT (SELECT MIN(owner_id) FROM sessions
                         WHERE pool_id = $1 AND state = 'queued' AND owner_id > waiter)
                 FROM waiting WHERE waiter IS NOT NULL
             ) SELECT waiter,
                 (SELECT MIN(state_since) FROM sessions
                  WHERE pool_id = $1 AND state = 'queued' AND owner_id = waiter) AS since,
                 (SELECT COUNT(*) FROM (SELECT 1 FROM sessions
                     WHERE pool_id = $1 AND state IN ('starting', 'running', 'needs_input')
                     AND owner_id = waiter LIMIT $2) AS busy) AS held
             FROM waiting WHERE waiter IS NOT NULL ORDER BY held, since",
        );
        let rows =
            query.bind(pool.as_str()).bind(sql_int(MAX_COUNTED)).fetch_all(&self.reader).await?;
        let waiter =
            |row: WaiterRow| Waiter { owner: row.waiter.0, busy: row.busy.0, since: row.since.0 };
        Ok(rows.into_iter().map(waiter).collect())
    }

    /// The users whose queued sessions this runner may take, in the order in which it tries them.
    pub(in crate::scheduling) async fn claimable_owners(
        &self,
        runner: &Runner,
    ) -> Result<Vec<UserId>> {
        if let Some(session) = &runner.scope.session {
            let query = sqlx::query_scalar::<_, Parsed<UserId>>(
                "SELECT owner_id FROM sessions WHERE id = $1 AND state = 'queued'",
            );
            let owners = query.bind(session.as_str()).fetch_all(&self.reader).await?;
            return Ok(owners.into_iter().map(|owner| owner.0).collect());
        }
        let (mut owners, share) = (Vec::new(), fairness::max_share(runner.capacity));
        for Waiter { owner, busy, .. } in self.waiters(&runner.pool).await? {
            let may_be_full =
                !runner.locks && share < runner.capacity && busy >= share.min(MAX_COUNTED);
            if runner.scope.owner.as_ref().is_none_or(|locked| *locked == owner)
                && !(may_be_full && self.has_filled_share(runner, &owner, share).await?)
            {
                owners.push(owner);
            }
        }
        Ok(owners)
    }

    async fn has_filled_share(&self, runner: &Runner, owner: &UserId, share: u64) -> Result<bool> {
        let mut connection = self.reader.acquire().await?;
        if !has_several_users(&mut connection).await? {
            return Ok(false);
        }
        let query = sqlx::query_scalar(
            "SELECT COUNT(*) AS held FROM leases JOIN sessions ON id = session_id
             WHERE runner_id = $1 AND owner_id = $2 AND state <> 'idle'",
        );
        let Count(busy) =
            query.bind(&runner.id).bind(owner.as_str()).fetch_one(&mut *connection).await?;
        Ok(busy >= share)
    }

    /// Gives each queued session a reason for its wait, and asks users with more than their share
    /// to make room.
    pub(in crate::scheduling) async fn review_queues(&self, now: Timestamp) -> Result<()> {
        let before = (now - CLAIM_TIME).as_millisecond();
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            r#"SELECT id FROM sessions WHERE state = 'queued' AND state_since < $1
               AND progress LIKE '%"waiting":null%' ORDER BY state_since LIMIT 100"#,
        );
        for Parsed(id) in query.bind(before).fetch_all(&self.reader).await? {
            let Some(mut log) = self.lock_if_present(&id).await? else { continue };
            log.explain_wait().await?;
            if log.session.progress.state == State::Queued && log.session.progress.waiting.is_none()
            {
                let reason = "the session is waiting for other sessions to start, or to store \
                              their files and make room"
                    .into();
                log.append(Event::Waiting { reason }).await?;
            }
            log.commit().await?;
        }
        // A pool with a runner on order is about to have room.
        let query = sqlx::query_scalar::<_, Parsed<PoolId>>(
            "SELECT id FROM pools
             WHERE EXISTS (SELECT 1 FROM sessions WHERE pool_id = pools.id AND state = 'queued'
             AND state_since < $1)
             AND NOT EXISTS (SELECT 1 FROM orders WHERE pool_id = pools.id AND runner IS NULL
             AND due_at > $1)",
        );
        for Parsed(pool) in query.bind(before).fetch_all(&self.reader).await? {
            self.make_room(&pool, now).await?;
        }
        Ok(())
    }

    /// Frees sandboxes for the pool's waiting users. Runners that lock or are bound to a session
    /// are left alone, since they would not give a freed slot to another user.
    async fn make_room(&self, pool: &PoolId, now: Timestamp) -> Result<()> {
        let mut runners = super::runners::of_pool(&mut *self.reader.acquire().await?, pool).await?;
        runners
            .retain(|runner| !runner.locks && runner.session_id.is_none() && runner.capacity > 0);
        let query = sqlx::query_as::<_, SlotRow>(
            "SELECT sessions.id, sessions.owner_id, progress, state_since FROM runners
             JOIN leases ON runner_id = runners.id
             JOIN sessions ON sessions.id = leases.session_id
             WHERE runners.pool_id = $1 AND alive = 1 AND capacity > 0 AND locks = 0
             AND runners.session_id IS NULL",
        );
        let mut slots = query
            .bind(pool.as_str())
            .fetch_all(&self.reader)
            .await?
            .into_iter()
            .map(slot)
            .collect::<Vec<_>>();
        let mut waiters = self.waiters(pool).await?;
        if runners.iter().any(|runner| runner.active_sessions < runner.capacity) {
            return Ok(());
        }
        let busy = slots.iter().filter(|slot| slot.work != Work::Visited).count() as u64;
        if busy < runners.iter().map(|runner| u64::from(runner.capacity)).sum() {
            waiters.retain(|waiter| now.duration_since(waiter.since) >= HANDOVER_TIME);
        }
        // A runner hands over an idle sandbox by itself, unless someone is working in it.
        slots.retain(|slot| {
            slot.work != Work::Visited || now.duration_since(slot.since) >= HANDOVER_TIME
        });
        for (id, request) in fairness::make_room(slots, &waiters, now) {
            let Some(mut log) = self.lock_if_present(&id).await? else { continue };
            if log.session.progress.has_unstored_work() {
                let reason = "all sandboxes were busy, and another user was waiting for their \
                              share"
                    .to_owned();
                match request {
                    Request::Yield => log.append(Event::Yield { reason }).await?,
                    Request::Stop => log.store_and_end(reason, State::Suspended, None).await?,
                }
                log.commit().await?;
            }
        }
        Ok(())
    }
}
