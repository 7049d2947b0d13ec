//! Whose queued session is next, why the others wait, and making room for them.

use std::collections::HashMap;

use berth_protocol::event::Event;
use berth_protocol::session::State;
use berth_protocol::{ErrorKind, PoolId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::runners::Runner;
use crate::infra::db::{Store, count, document, parsed, time};
use crate::infra::error::Result;
use crate::scheduling::fairness::{self, Request, Slot, Waiter, Work};
use crate::sessions::{Log, Progress, SessionRecord};

/// A user's busy sessions are counted up to this, so that a claim's cost does not grow with the
/// fleet.
const MAX_COUNTED: u64 = 1000;

/// A session that has been queued for less is probably being claimed.
const CLAIM_TIME: SignedDuration = SignedDuration::from_secs(2);

/// An idle sandbox that a waiting user has not got in this time is not counted on.
const HANDOVER_TIME: SignedDuration = SignedDuration::from_secs(30);

/// How many of a pool's sandboxes each user keeps busy.
pub(crate) async fn held(
    connection: &mut AnyConnection,
    pool: &PoolId,
) -> Result<HashMap<UserId, u64>> {
    let query = sqlx::query(
        "SELECT owner_id, COUNT(*) AS held FROM sessions
         WHERE pool_id = $1 AND state IN ('starting', 'running', 'needs_input') GROUP BY owner_id",
    );
    let rows = query.bind(pool.as_str()).fetch_all(connection).await?;
    rows.iter().map(|row| Ok((parsed(row, "owner_id")?, count(row, "held")?))).collect()
}

async fn has_several_users(connection: &mut AnyConnection) -> Result<bool> {
    let query = sqlx::query("SELECT 1 FROM users WHERE disabled = 0 LIMIT 1 OFFSET 1");
    Ok(query.fetch_optional(connection).await?.is_some())
}

/// Why this queued session cannot start at once, if there is a reason. A runner that does not lock
/// makes room by suspending an idle session.
async fn shortage(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Option<String>> {
    let query = sqlx::query(
        "SELECT capacity, locks, COUNT(sessions.id) AS busy, COUNT(CASE WHEN sessions.owner_id = $2 THEN 1 END) AS own
         FROM runners LEFT JOIN leases ON runner_id = runners.id
         LEFT JOIN sessions ON sessions.id = leases.session_id AND (state <> 'idle' OR locks = 1)
         WHERE runners.pool_id = $1 AND alive = 1 AND capacity > 0 AND runners.session_id IS NULL
         AND (locked_owner IS NULL OR locked_owner = $2) GROUP BY runners.id, capacity, locks",
    );
    let (pool, owner) = (session.plan.environment.pool_id(), session.owner.as_str());
    let (mut slots, mut share, mut busy, mut own) = (0, 0, 0, 0);
    for row in &query.bind(pool.as_str()).bind(owner).fetch_all(&mut *connection).await? {
        let capacity = count(row, "capacity")?;
        share += if count(row, "locks")? == 1 { capacity } else { fairness::max_share(capacity) };
        (slots, busy, own) =
            (slots + capacity, busy + count(row, "busy")?, own + count(row, "own")?);
    }
    if slots == 0 {
        return Ok(Some(format!(
            "no runner of its pool can take it yet. An owner sees why with: berth pool show {pool}"
        )));
    }
    let query = sqlx::query(
        "SELECT COUNT(*) AS queued FROM sessions WHERE pool_id = $1 AND state = 'queued' AND owner_id = $2 AND id <> $3",
    );
    let row = query
        .bind(pool.as_str())
        .bind(owner)
        .bind(session.id.as_str())
        .fetch_one(&mut *connection)
        .await?;
    let queued = count(&row, "queued")?;
    let advice = "See them with `berth session list --state running,needs_input`, and free one with `berth session suspend`";
    Ok(if busy + queued >= slots && own == 0 {
        Some(format!(
            "all {slots} sandboxes are in use. The user with the fewest gets the next one. If you have none, berth \
             frees one for you after {} minutes, unless each is running its user's only turn",
            fairness::MAX_WAIT.as_mins()
        ))
    } else if own + queued >= share
        && busy < slots
        && share < slots
        && has_several_users(connection).await?
    {
        let kept = slots - share;
        Some(format!(
            "your sessions fill {share} of the {slots} sandboxes, and {kept} are kept for other users. {advice}"
        ))
    } else if busy + queued >= slots {
        Some(format!(
            "all {slots} sandboxes are in use, {own} of them by your own sessions. {advice}"
        ))
    } else {
        None
    })
}

fn slot(row: &AnyRow) -> Result<Slot> {
    let progress: Progress = document(row, "progress")?;
    let work = match (progress.state, progress.open_turns()) {
        _ if progress.stopping.is_some() => Work::Stopping,
        (State::Starting, _) => Work::Starting,
        (State::NeedsInput, _) => Work::Asking,
        (_, 0) => Work::Background,
        (_, 1) => Work::Turn,
        _ => Work::Turns,
    };
    let (session, owner, since) =
        (parsed(row, "id")?, parsed(row, "owner_id")?, time(row, "state_since")?);
    Ok(Slot { session, owner, work, since, is_yielding: progress.is_yielding })
}

impl Log<'_> {
    pub(crate) async fn explain_wait(&mut self) -> Result<()> {
        if self.session.progress.state == State::Queued
            && self.session.progress.waiting.is_none()
            && let Some(reason) = shortage(&mut self.transaction, &self.session).await?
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
        let query = sqlx::query(
            "WITH RECURSIVE waiting (waiter) AS (
                 SELECT MIN(owner_id) FROM sessions WHERE pool_id = $1 AND state = 'queued' UNION ALL
                 SELECT (SELECT MIN(owner_id) FROM sessions WHERE pool_id = $1 AND state = 'queued' AND owner_id > waiter)
                 FROM waiting WHERE waiter IS NOT NULL
             ) SELECT waiter,
                 (SELECT MIN(state_since) FROM sessions WHERE pool_id = $1 AND state = 'queued' AND owner_id = waiter) AS since,
                 (SELECT COUNT(*) FROM (SELECT 1 FROM sessions WHERE pool_id = $1
                     AND state IN ('starting', 'running', 'needs_input') AND owner_id = waiter LIMIT $2) AS busy) AS held
             FROM waiting WHERE waiter IS NOT NULL ORDER BY held, since",
        );
        let rows = query
            .bind(pool.as_str())
            .bind(crate::infra::db::int(MAX_COUNTED))
            .fetch_all(&self.reader)
            .await?;
        let waiter = |row| {
            Ok(Waiter {
                owner: parsed(row, "waiter")?,
                held: count(row, "held")?,
                since: time(row, "since")?,
            })
        };
        rows.iter().map(waiter).collect()
    }

    /// The users whose queued sessions this runner may take, in the order in which it tries them.
    pub(crate) async fn claimable_owners(&self, runner: &Runner) -> Result<Vec<UserId>> {
        if let Some(session) = &runner.line.session {
            let query =
                sqlx::query("SELECT owner_id FROM sessions WHERE id = $1 AND state = 'queued'");
            let rows = query.bind(session.as_str()).fetch_all(&self.reader).await?;
            return rows.iter().map(|row| parsed(row, "owner_id")).collect();
        }
        let (mut owners, share) = (Vec::new(), fairness::max_share(runner.capacity));
        for Waiter { owner, held, .. } in self.waiters(&runner.pool).await? {
            let may_be_full =
                !runner.locks && share < runner.capacity && held >= share.min(MAX_COUNTED);
            if runner.line.owner.as_ref().is_none_or(|locked| *locked == owner)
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
        let query = sqlx::query(
            "SELECT COUNT(*) AS held FROM leases JOIN sessions ON id = session_id
             WHERE runner_id = $1 AND owner_id = $2 AND state <> 'idle'",
        );
        Ok(count(
            &query.bind(&runner.id).bind(owner.as_str()).fetch_one(&mut *connection).await?,
            "held",
        )? >= share)
    }

    /// Gives each queued session a reason, and asks users who hold more than their share to make
    /// room.
    pub(crate) async fn review_queues(&self, now: Timestamp) -> Result<()> {
        let before = (now - CLAIM_TIME).as_millisecond();
        let query = sqlx::query(
            r#"SELECT id FROM sessions WHERE state = 'queued' AND state_since < $1
               AND progress LIKE '%"waiting":null%' ORDER BY state_since LIMIT 100"#,
        );
        for row in query.bind(before).fetch_all(&self.reader).await? {
            let Some(mut log) = self.lock_if_present(&parsed(&row, "id")?).await? else { continue };
            log.explain_wait().await?;
            if log.session.progress.state == State::Queued && log.session.progress.waiting.is_none()
            {
                let reason = "it is waiting for other sessions to start, or to store their files and make room".into();
                log.append(Event::Waiting { reason }).await?;
            }
            log.commit().await?;
        }
        // A pool with a runner on order is about to have room.
        let query = sqlx::query(
            "SELECT id FROM pools
             WHERE EXISTS (SELECT 1 FROM sessions WHERE pool_id = pools.id AND state = 'queued' AND state_since < $1)
             AND NOT EXISTS (SELECT 1 FROM orders WHERE pool_id = pools.id AND runner IS NULL AND due_at > $1)",
        );
        for row in query.bind(before).fetch_all(&self.reader).await? {
            self.make_room(&parsed(&row, "id")?, now).await?;
        }
        Ok(())
    }

    /// A runner that locks or is bound to a session would not give a freed slot to another user.
    async fn make_room(&self, pool: &PoolId, now: Timestamp) -> Result<()> {
        let mut runners = super::runners::of_pool(&mut *self.reader.acquire().await?, pool).await?;
        runners
            .retain(|runner| !runner.locks && runner.session_id.is_none() && runner.capacity > 0);
        let query = sqlx::query(
            "SELECT sessions.id, sessions.owner_id, progress, state_since FROM runners
             JOIN leases ON runner_id = runners.id JOIN sessions ON sessions.id = leases.session_id
             WHERE runners.pool_id = $1 AND alive = 1 AND capacity > 0 AND locks = 0 AND runners.session_id IS NULL
             AND state <> 'idle'",
        );
        let slots = query
            .bind(pool.as_str())
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(slot)
            .collect::<Result<Vec<_>>>()?;
        let mut waiters = self.waiters(pool).await?;
        if runners.iter().any(|runner| runner.active_sessions < runner.capacity) {
            return Ok(());
        } else if (slots.len() as u64)
            < runners.iter().map(|runner| u64::from(runner.capacity)).sum()
        {
            waiters.retain(|waiter| now.duration_since(waiter.since) >= HANDOVER_TIME);
        }
        for (id, request) in fairness::make_room(slots, &waiters, now) {
            let Some(mut log) = self.lock_if_present(&id).await? else { continue };
            if log.session.progress.has_unstored_work() {
                let reason =
                    "all sandboxes were busy, and another user was waiting for their share"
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

    /// It may have been deleted since it was listed.
    pub(crate) async fn lock_if_present(&self, id: &SessionId) -> Result<Option<Log<'_>>> {
        match self.lock(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            locked => locked.map(Some),
        }
    }
}
