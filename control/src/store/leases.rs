//! Runners, and their leases on sessions.

use berth_protocol::event::Event;
use berth_protocol::lease::{Checkpoint, Inbox, InboxCursor, Lease, Report, ReportBatch};
use berth_protocol::{ErrorKind, RunnerId, Secret, SessionId};
use jiff::{SignedDuration, Timestamp};
use sqlx::{AnyConnection, Row};

use super::blobs::{self, Holder};
use super::log::Log;
use super::{SessionRecord, Store, count, int, parsed};
use crate::error::{ControlError, Result};
use crate::lifecycle::{Author, DEADLINES, author};
use crate::sealing::{new_token, token_hash};

const IDEMPOTENCY_LIFE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub(crate) struct Runner {
    id: RunnerId,
    pub(crate) name: String,
}

/// A session that a runner has just been given.
pub(crate) struct Claim {
    pub(crate) lease: Lease,
    pub(crate) session: SessionRecord,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) inbox: Inbox,
}

fn stale() -> ControlError {
    ControlError::new(ErrorKind::StaleLease, "the lease has ended")
}

/// Why this queued session may not start at once, if there is a reason. An idle session gives up its sandbox.
pub(super) async fn shortage(connection: &mut AnyConnection, id: &SessionId) -> Result<Option<String>> {
    let query = sqlx::query(
        "SELECT (SELECT COUNT(*) FROM sessions WHERE state IN ('queued', 'starting', 'running', 'needs_input') AND id <> $1) AS busy,
         (SELECT CAST(COALESCE(SUM(capacity), 0) AS BIGINT) FROM runners) AS slots",
    );
    let row = query.bind(id.as_str()).fetch_one(connection).await?;
    Ok(match (count(&row, "busy")?, count(&row, "slots")?) {
        (_, 0) => Some("no runner is connected. Start one with: berth self-hosted-runner".into()),
        (busy, slots) => {
            (busy >= slots).then(|| format!("all {slots} sandboxes are in use. It starts when one is idle"))
        }
    })
}

impl Store {
    fn expiry(&self, now: Timestamp) -> i64 {
        (now + self.lease_period).as_millisecond()
    }

    pub(crate) async fn has_queue(&self) -> Result<bool> {
        Ok(sqlx::query("SELECT 1 FROM sessions WHERE state = 'queued' LIMIT 1")
            .fetch_optional(&self.reader)
            .await?
            .is_some())
    }

    /// The runner has stopped, and no longer counts as capacity.
    pub(crate) async fn retire_runner(&self, name: &str) -> Result<()> {
        sqlx::query("UPDATE runners SET capacity = 0 WHERE name = $1").bind(name).execute(&self.writer).await?;
        self.end_leases_of(name, "berth was stopped").await
    }

    /// The runner belongs to the first user. An earlier token of this name stops working.
    pub(crate) async fn enrol_runner(&self, name: &str, capacity: u32) -> Result<Secret> {
        let token = new_token();
        let query = sqlx::query(
            "INSERT INTO runners (id, owner_id, name, token_hash, capacity)
             VALUES ($1, (SELECT id FROM users ORDER BY created_at, id LIMIT 1), $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET token_hash = $3, capacity = $4",
        );
        query
            .bind(RunnerId::generate().to_string())
            .bind(name)
            .bind(token_hash(&token))
            .bind(i64::from(capacity))
            .execute(&self.writer)
            .await?;
        Ok(token)
    }

    pub(crate) async fn runner_by_token(&self, token: &Secret) -> Result<Option<Runner>> {
        let query = sqlx::query("SELECT id, name FROM runners WHERE token_hash = $1").bind(token_hash(token));
        let row = query.fetch_optional(&self.reader).await?;
        row.map(|row| Ok(Runner { id: parsed(&row, "id")?, name: row.try_get("name")? })).transpose()
    }

    /// Leases the session that has waited longest.
    pub(crate) async fn claim(&self, runner: &Runner, now: Timestamp) -> Result<Option<Claim>> {
        let sql = match self.is_postgres {
            true => {
                "SELECT * FROM sessions WHERE state = 'queued' ORDER BY state_since, id LIMIT 1 FOR UPDATE SKIP LOCKED"
            }
            false => "SELECT * FROM sessions WHERE state = 'queued' ORDER BY state_since, id LIMIT 1",
        };
        let mut transaction = self.writer.begin().await?;
        let Some(row) = sqlx::query(sql).fetch_optional(&mut *transaction).await? else { return Ok(None) };
        let mut log = Log::new(self, transaction, SessionRecord::from_row(&row)?);
        log.session.epoch += 1;
        let lease = Lease { session_id: log.session.id.clone(), epoch: log.session.epoch };
        sqlx::query("INSERT INTO leases (session_id, epoch, runner_id, expires_at, reports, policy_version) VALUES ($1, $2, $3, $4, 0, 0)")
            .bind(lease.session_id.as_str())
            .bind(int(lease.epoch))
            .bind(runner.id.as_str())
            .bind(self.expiry(now))
            .execute(&mut *log.transaction)
            .await?;
        log.append(Event::Claimed { runner: runner.name.clone(), epoch: lease.epoch }).await?;
        let cursor = InboxCursor { event: log.session.last_event, policy_version: 0 };
        let inbox = Inbox { events: log.unanswered().await?, cursor };
        let checkpoint = super::checkpoints::find(&mut log.transaction, &lease.session_id, None).await?;
        Ok(Some(Claim { lease, session: log.commit().await?, checkpoint, inbox }))
    }

    pub(crate) async fn renew(&self, runner: &Runner, lease: &Lease, now: Timestamp) -> Result<()> {
        let query =
            sqlx::query("UPDATE leases SET expires_at = $4 WHERE session_id = $1 AND epoch = $2 AND runner_id = $3");
        let query = query
            .bind(lease.session_id.as_str())
            .bind(int(lease.epoch))
            .bind(runner.id.as_str())
            .bind(self.expiry(now));
        if query.execute(&self.writer).await?.rows_affected() == 1 { Ok(()) } else { Err(stale()) }
    }

    /// Counts the changes that may have altered the session's policy during this lease.
    pub(crate) async fn policy_version(&self, runner: &Runner, lease: &Lease) -> Result<u64> {
        lease_counter(&mut *self.reader.acquire().await?, runner, lease, "policy_version").await
    }

    /// The session, if the lease is current.
    pub(crate) async fn leased_session(&self, runner: &Runner, lease: &Lease) -> Result<SessionRecord> {
        self.policy_version(runner, lease).await?;
        self.session(&lease.session_id).await.map_err(deleted_is_stale)
    }

    /// Locks the session, if the lease is current. Every write of a runner passes here.
    pub(super) async fn lock_leased(&self, runner: &Runner, lease: &Lease) -> Result<Log<'_>> {
        let mut log = self.lock(&lease.session_id).await.map_err(deleted_is_stale)?;
        lease_counter(&mut log.transaction, runner, lease, "epoch").await.map(|_| log)
    }

    /// Stores the reports that are new, all or none.
    pub(crate) async fn report(&self, runner: &Runner, lease: &Lease, batch: ReportBatch) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        let stored = lease_counter(&mut log.transaction, runner, lease, "reports").await?;
        let repeated = stored
            .checked_sub(batch.offset)
            .ok_or_else(|| ControlError::invalid("the reports before these are missing"))?;
        let total = stored.max(batch.offset + batch.reports.len() as u64);
        for report in batch.reports.into_iter().skip(repeated as usize) {
            match report {
                Report::Egress(record) => log.append_decision(&record).await?,
                Report::Checkpoint { turn, checkpoint } => log.add_checkpoint(turn, &checkpoint).await?,
                Report::Event(event) if author(&event) == Author::Runner => {
                    if let Event::Exported { digest: Some(digest), .. } = event {
                        blobs::release_soon(&mut log.transaction, Holder::Session(&lease.session_id), digest).await?;
                    }
                    log.append(event).await?
                }
                Report::Event(_) => {
                    return Err(ControlError::new(ErrorKind::Permission, "a runner cannot report that event"));
                }
            }
        }
        let query = sqlx::query("UPDATE leases SET reports = $2 WHERE session_id = $1");
        query.bind(lease.session_id.as_str()).bind(int(total)).execute(&mut *log.transaction).await?;
        log.commit().await.map(drop)
    }

    pub(crate) async fn extend_leases(&self, now: Timestamp) -> Result<()> {
        Ok(sqlx::query("UPDATE leases SET expires_at = $1")
            .bind(self.expiry(now))
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    pub(crate) async fn end_leases_of(&self, runner: &str, cause: &str) -> Result<()> {
        let query = sqlx::query("SELECT session_id FROM leases JOIN runners ON runners.id = runner_id WHERE name = $1");
        for row in query.bind(runner).fetch_all(&self.reader).await? {
            self.end_lease(&parsed(&row, "session_id")?, i64::MAX, cause).await?;
        }
        Ok(())
    }

    /// Ends the leases that have expired, and fails the sessions that have stayed too long in a passing state.
    pub(crate) async fn enforce_deadlines(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query("SELECT session_id FROM leases WHERE expires_at < $1");
        for row in query.bind(now.as_millisecond()).fetch_all(&self.reader).await? {
            self.end_lease(&parsed(&row, "session_id")?, now.as_millisecond(), "the runner stopped answering").await?;
        }
        for (state, limit) in DEADLINES {
            let query = sqlx::query("SELECT id FROM sessions WHERE state = $1 AND state_since < $2");
            for row in query.bind(state.as_str()).bind((now - limit).as_millisecond()).fetch_all(&self.reader).await? {
                let mut log = self.lock(&parsed(&row, "id")?).await?;
                if log.session.progress.state == state {
                    let message = format!("the session was still {state} after {} hours", limit.as_secs() / 3600);
                    log.append(Event::Failed { message }).await?;
                    log.commit().await?;
                }
            }
        }
        let query = sqlx::query("DELETE FROM idempotency_keys WHERE created_at < $1");
        Ok(query.bind((now - IDEMPOTENCY_LIFE).as_millisecond()).execute(&self.writer).await.map(drop)?)
    }

    /// Does nothing if the lease has meanwhile been renewed past `expired_before`.
    async fn end_lease(&self, id: &SessionId, expired_before: i64, cause: &str) -> Result<()> {
        let mut log = self.lock(id).await?;
        let query = sqlx::query("DELETE FROM leases WHERE session_id = $1 AND expires_at < $2");
        if query.bind(id.as_str()).bind(expired_before).execute(&mut *log.transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        log.append(log.session.progress.after_losing_runner(cause)).await?;
        log.commit().await.map(drop)
    }
}

async fn lease_counter(connection: &mut AnyConnection, runner: &Runner, lease: &Lease, column: &str) -> Result<u64> {
    let query = sqlx::query("SELECT * FROM leases WHERE session_id = $1 AND epoch = $2 AND runner_id = $3");
    let query = query.bind(lease.session_id.as_str()).bind(int(lease.epoch)).bind(runner.id.as_str());
    count(&query.fetch_optional(connection).await?.ok_or_else(stale)?, column)
}

fn deleted_is_stale(error: ControlError) -> ControlError {
    if error.kind == ErrorKind::NotFound { stale() } else { error }
}
