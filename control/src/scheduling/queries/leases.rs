//! Leases: a runner claims a session, renews its lease and reports under it. A write under any
//! other epoch is refused.

use berth_protocol::event::Event;
use berth_protocol::lease::{
    Checkpoint, Inbox, InboxCursor, Lease, LeaseEnd, Report, ReportBatch, TurnStart,
};
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, PoolId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::runners::Runner;
use crate::infra::db::{Count, FromRow, Parsed, Store, sql_int};
use crate::infra::error::{ControlError, Result};
use crate::sessions::{Author, DEADLINES, Log, SessionRecord, author, find_checkpoint};

const IDEMPOTENCY_RETENTION: SignedDuration = SignedDuration::from_hours(24);

/// A session that a runner has just been given.
pub(crate) struct Claim {
    pub(crate) lease: Lease,
    pub(crate) session: SessionRecord,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) inbox: Inbox,
}

fn stale() -> ControlError {
    ControlError::new(ErrorCode::StaleLease, "the lease has ended")
}

#[derive(FromRow)]
struct ClaimRow {
    #[sqlx(flatten)]
    session: SessionRecord,
    /// 1 if a runner was ever ordered for the session.
    spawns: Count,
}

#[derive(FromRow)]
pub(crate) struct LeaseRow {
    /// How many reports have been stored under this lease.
    reports: Count,
    /// Counts the changes that may have altered the session's policy during this lease.
    pub(in crate::scheduling) policy_version: Count,
    pub(in crate::scheduling) link_requests: Count,
}

#[derive(FromRow)]
struct SessionStateRow {
    state: Parsed<State>,
    epoch: Count,
}

impl Store {
    fn expiry(&self, now: Timestamp) -> i64 {
        (now + self.lease_period).as_millisecond()
    }

    /// Whether the pool has a queued session.
    pub(crate) async fn has_queue(&self, pool: &PoolId) -> Result<bool> {
        let query =
            sqlx::query("SELECT 1 FROM sessions WHERE pool_id = $1 AND state = 'queued' LIMIT 1");
        Ok(query.bind(pool.as_str()).fetch_optional(&self.reader).await?.is_some())
    }

    /// Leases a session that this runner may take: the oldest one of the user who is served next.
    pub(crate) async fn claim(&self, runner: &Runner, now: Timestamp) -> Result<Option<Claim>> {
        for owner in self.claimable_owners(runner).await? {
            if let Some(claim) = self.claim_for(runner, &owner, now).await? {
                return Ok(Some(claim));
            }
        }
        Ok(None)
    }

    async fn claim_for(
        &self,
        runner: &Runner,
        owner: &UserId,
        now: Timestamp,
    ) -> Result<Option<Claim>> {
        macro_rules! next {
            () => {
                "SELECT sessions.*,
                     (SELECT COUNT(*) FROM spawns WHERE spawns.session_id = sessions.id) AS spawns
                 FROM sessions JOIN runners ON runners.id = $1
                 WHERE sessions.pool_id = $2 AND state = 'queued'
                 AND sessions.owner_id = $3 AND capacity > 0
                 AND (locked_owner IS NULL OR locked_owner = sessions.owner_id)
                 AND (session_id IS NULL OR session_id = sessions.id)
                 ORDER BY state_since, sessions.id LIMIT 1"
            };
        }
        let sql = if self.is_postgres {
            concat!(next!(), " FOR UPDATE OF sessions SKIP LOCKED")
        } else {
            next!()
        };
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query_as::<_, ClaimRow>(sql)
            .bind(&runner.id)
            .bind(runner.pool.as_str())
            .bind(owner.as_str());
        let Some(row) = query.fetch_optional(&mut *transaction).await? else { return Ok(None) };
        let mut log = Log::new(self, transaction, row.session);
        if runner.locks
            && !super::runners::lock_to(&mut log.transaction, runner, &log.session.owner).await?
        {
            return Ok(None);
        }
        if row.spawns.0 > 0 {
            super::orders::reset_spawn(&mut log.transaction, &log.session.id).await?;
        }
        if let Some(order) = &runner.order {
            let query = sqlx::query(
                "UPDATE machines SET session_id = $2, reason = NULL WHERE order_id = $1",
            );
            query.bind(order).bind(log.session.id.as_str()).execute(&mut *log.transaction).await?;
        }
        log.session.epoch += 1;
        let lease = Lease { session_id: log.session.id.clone(), epoch: log.session.epoch };
        sqlx::query(
            "INSERT INTO leases (session_id, epoch, runner_id, expires_at, reports,
             policy_version) VALUES ($1, $2, $3, $4, 0, 0)",
        )
        .bind(lease.session_id.as_str())
        .bind(sql_int(lease.epoch))
        .bind(runner.id.as_str())
        .bind(self.expiry(now))
        .execute(&mut *log.transaction)
        .await?;
        if log.session.progress.has_failed_setup && !log.session.progress.is_debugging {
            log.discard_failed_setup().await?;
        }
        log.append(Event::Claimed { runner: runner.label.clone(), epoch: lease.epoch }).await?;
        let cursor = InboxCursor {
            event: log.session.last_event,
            policy_version: 0,
            link_requests: Some(0),
        };
        let waiting = log.pending_requests().await?;
        let progress = &log.session.progress;
        let earlier = progress.waiting_interrupt().into_iter().chain(progress.waiting_visit());
        let inbox = Inbox { events: earlier.chain(waiting).collect(), cursor };
        let checkpoint = if progress.has_begun || progress.is_debugging {
            find_checkpoint(&mut log.transaction, &lease.session_id, None).await?
        } else {
            None
        };
        Ok(Some(Claim { lease, session: log.commit().await?, checkpoint, inbox }))
    }

    pub(in crate::scheduling) async fn renew(
        &self,
        runner: &Runner,
        lease: &Lease,
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE leases SET expires_at = $4 WHERE session_id = $1 AND epoch = $2
             AND runner_id = $3",
        );
        let query = query
            .bind(lease.session_id.as_str())
            .bind(sql_int(lease.epoch))
            .bind(runner.id.as_str())
            .bind(self.expiry(now));
        if query.execute(&self.writer).await?.rows_affected() == 1 { Ok(()) } else { Err(stale()) }
    }

    /// The lease's counters. Fails as stale unless the lease is current.
    pub(crate) async fn lease_versions(&self, runner: &Runner, lease: &Lease) -> Result<LeaseRow> {
        current_lease(&mut *self.reader.acquire().await?, runner, lease).await
    }

    /// The session, if the lease is current.
    pub(crate) async fn leased_session(
        &self,
        runner: &Runner,
        lease: &Lease,
    ) -> Result<SessionRecord> {
        self.lease_versions(runner, lease).await?;
        self.session(&lease.session_id).await.map_err(deleted_is_stale)
    }

    /// Locks the session, if the lease is current. Every write of a runner passes here.
    pub(crate) async fn lock_leased(&self, runner: &Runner, lease: &Lease) -> Result<Log<'_>> {
        let mut log = self.lock_session(&lease.session_id).await.map_err(deleted_is_stale)?;
        current_lease(&mut log.transaction, runner, lease).await?;
        Ok(log)
    }

    /// Stores the reports of a batch that are not stored yet, in one transaction. Returns the turn
    /// that the batch started, even if it is a repeat.
    pub(crate) async fn report(
        &self,
        runner: &Runner,
        lease: &Lease,
        batch: ReportBatch,
    ) -> Result<Option<TurnStart>> {
        let mut log = self.lock_leased(runner, lease).await?;
        let stored = current_lease(&mut log.transaction, runner, lease).await?.reports.0;
        let repeated = stored.checked_sub(batch.offset).ok_or_else(|| {
            ControlError::invalid(
                "the batch's offset skips reports that the server has not received",
            )
        })?;
        let total = stored.max(batch.offset + batch.reports.len() as u64);
        let starting = batch.reports.iter().find_map(|report| match report {
            Report::Start { turn } => Some(*turn),
            _ => None,
        });
        for report in batch.reports.into_iter().skip(repeated as usize) {
            match report {
                Report::Start { turn } => log.start_turn(turn).await?,
                // A runner that does not ask would miss the changes. Its next claim has them.
                Report::Event(Event::TurnStarted { turn }) => {
                    if log.session.progress.queue.attached.contains(&turn) {
                        let message = "the runner is too old to take attachments. Upgrade it";
                        let failure = Failure::new(ErrorCode::AttachmentFailed, message);
                        log.append(Event::Failed(failure)).await?;
                        return log.commit().await.and(Err(stale()));
                    }
                    log.adopt_settings(turn).await?;
                    if log.session.progress.queue.since_claim {
                        let cause = "its runner is too old to take a changed message or setting";
                        log.lose_runner(cause).await?;
                        return log.commit().await.and(Err(stale()));
                    }
                    log.append(Event::TurnStarted { turn }).await?
                }
                Report::Event(Event::ModeChanged { permission_mode }) => {
                    log.follow_mode(&permission_mode).await?
                }
                Report::Egress(record) => log.append_decision(&record).await?,
                Report::Usage(usage) => log.charge_for_model(usage).await?,
                Report::Checkpoint { turn, checkpoint } => {
                    log.add_checkpoint(turn, &checkpoint).await?
                }
                Report::Changes(digest) => log.keep_changes(digest).await?,
                Report::Event(event @ Event::Exported { digest: Some(digest), .. }) => {
                    log.finish_export(event, digest).await?
                }
                Report::Event(event) if author(&event) == Author::Runner => {
                    log.append(event).await?
                }
                Report::Event(_) => {
                    return Err(ControlError::new(
                        ErrorCode::Forbidden,
                        "a runner cannot report that event",
                    ));
                }
            }
        }
        let query = sqlx::query("UPDATE leases SET reports = $2 WHERE session_id = $1");
        query
            .bind(lease.session_id.as_str())
            .bind(sql_int(total))
            .execute(&mut *log.transaction)
            .await?;
        let start = match starting {
            Some(turn) => log.turn_start(turn).await?,
            None => None,
        };
        log.commit().await.map(|_| start)
    }

    /// The runner that has this lease, if the lease is current.
    pub(crate) async fn lease_runner(&self, lease: &Lease) -> Result<Option<Runner>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT runner_id FROM leases WHERE session_id = $1 AND epoch = $2",
        );
        match query
            .bind(lease.session_id.as_str())
            .bind(sql_int(lease.epoch))
            .fetch_optional(&self.reader)
            .await?
        {
            Some(id) => self.runner(&id).await,
            None => Ok(None),
        }
    }

    /// Why a lease has ended.
    pub(in crate::scheduling) async fn lease_end(
        &self,
        runner: &Runner,
        lease: &Lease,
    ) -> Result<LeaseEnd> {
        let query = sqlx::query_as::<_, SessionStateRow>(
            "SELECT state, epoch FROM sessions WHERE id = $1 AND pool_id = $2",
        );
        let row = query
            .bind(lease.session_id.as_str())
            .bind(runner.pool.as_str())
            .fetch_optional(&self.reader)
            .await?;
        Ok(match row {
            Some(row) if row.epoch.0 > lease.epoch => LeaseEnd::Taken,
            Some(row) if row.state.0 != State::Archived => LeaseEnd::Withdrawn,
            _ => LeaseEnd::Closed,
        })
    }

    /// Gives every lease, and every runner that was alive, a fresh period.
    pub(crate) async fn extend_leases(&self, now: Timestamp) -> Result<()> {
        sqlx::query("UPDATE leases SET expires_at = $1")
            .bind(self.expiry(now))
            .execute(&self.writer)
            .await?;
        let query = sqlx::query("UPDATE runners SET seen_at = $1 WHERE alive = 1");
        Ok(query.bind(now.as_millisecond()).execute(&self.writer).await.map(drop)?)
    }

    /// Ends all of a runner's leases. Its sessions' events give `cause` as the reason.
    pub(super) async fn end_leases_of(&self, runner: &str, cause: &str) -> Result<()> {
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT session_id FROM leases WHERE runner_id = $1",
        );
        for Parsed(id) in query.bind(runner).fetch_all(&self.reader).await? {
            self.end_lease(&id, i64::MAX, cause).await?;
        }
        Ok(())
    }

    /// One pass over everything with a deadline: runners, time limits, orders, leases, queued and
    /// starting sessions, and idempotency keys.
    pub(crate) async fn enforce_deadlines(&self, now: Timestamp) -> Result<()> {
        self.expire_runners(now).await?;
        self.enforce_time_limits(now).await?;
        sqlx::query("DELETE FROM orders WHERE expires_at < $1")
            .bind(now.as_millisecond())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT session_id FROM leases WHERE expires_at < $1",
        );
        for Parsed(id) in query.bind(now.as_millisecond()).fetch_all(&self.reader).await? {
            self.end_lease(&id, now.as_millisecond(), "the runner stopped answering").await?;
        }
        self.fail_overdue_sessions(now).await?;
        self.review_queues(now).await?;
        let query = sqlx::query("DELETE FROM idempotency_keys WHERE created_at < $1");
        Ok(query
            .bind((now - IDEMPOTENCY_RETENTION).as_millisecond())
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    /// Fails the sessions that have been queued or starting for too long.
    async fn fail_overdue_sessions(&self, now: Timestamp) -> Result<()> {
        for (state, limit, code) in DEADLINES {
            let ids: Vec<Parsed<SessionId>> =
                sqlx::query_scalar("SELECT id FROM sessions WHERE state = $1 AND state_since < $2")
                    .bind(state.as_str())
                    .bind((now - limit).as_millisecond())
                    .fetch_all(&self.reader)
                    .await?;
            for Parsed(id) in ids {
                let Some(mut log) = self.lock_if_present(&id).await? else { continue };
                if log.session.progress.state == state {
                    let hours = limit.as_secs() / 3600;
                    let message = format!("the session was still {state} after {hours} hours");
                    log.append(Event::Failed(Failure::new(code, message))).await?;
                    log.commit().await?;
                }
            }
        }
        Ok(())
    }

    /// Ends a session's lease, unless it has meanwhile been renewed past `expired_before`.
    async fn end_lease(&self, id: &SessionId, expired_before: i64, cause: &str) -> Result<()> {
        let Some(mut log) = self.lock_if_present(id).await? else { return Ok(()) };
        let query = sqlx::query("DELETE FROM leases WHERE session_id = $1 AND expires_at < $2");
        if query
            .bind(id.as_str())
            .bind(expired_before)
            .execute(&mut *log.transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(());
        }
        log.lose_runner(cause).await?;
        log.commit().await.map(drop)
    }
}

/// The lease's row. It fails as stale unless this runner has the lease at this epoch.
async fn current_lease(
    connection: &mut AnyConnection,
    runner: &Runner,
    lease: &Lease,
) -> Result<LeaseRow> {
    sqlx::query_as("SELECT * FROM leases WHERE session_id = $1 AND epoch = $2 AND runner_id = $3")
        .bind(lease.session_id.as_str())
        .bind(sql_int(lease.epoch))
        .bind(runner.id.as_str())
        .fetch_optional(connection)
        .await?
        .ok_or_else(stale)
}

fn deleted_is_stale(error: ControlError) -> ControlError {
    if error.code == ErrorCode::SessionNotFound { stale() } else { error }
}
