//! Sessions: creating, finding, sending to and deleting them.

use berth_protocol::event::Event;
use berth_protocol::lease::Plan;
use berth_protocol::session::{AutoFix, NewMessage, PullRequestOptions, State};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::usage::Usage;
use berth_protocol::{Digest, EnvironmentId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::log::Log;
use crate::identity::access::no_such_session;
use crate::infra::blobs::{self, Holder};
use crate::infra::db::{
    Store, Transaction, count, document, int, now_ms, optional_time, parsed, time, to_json,
};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::lifecycle::Progress;
use crate::sessions::log_limits::LogSize;

#[derive(Clone, Debug)]
pub(crate) struct SessionRecord {
    pub(crate) id: SessionId,
    pub(crate) owner: UserId,
    pub(crate) environment_id: EnvironmentId,
    pub(crate) title: String,
    pub(crate) plan: Plan,
    pub(crate) progress: Progress,
    pub(crate) last_event: u64,
    pub(super) last_decision: u64,
    pub(super) log_size: LogSize,
    pub(crate) epoch: u64,
    pub(crate) shared: bool,
    pub(crate) usage: Usage,
    pub(crate) worked: SignedDuration,
    pub(crate) state_since: Timestamp,
    pub(crate) stop_at: Option<Timestamp>,
    pub(crate) created_at: Timestamp,
}

impl SessionRecord {
    pub(crate) fn new(
        id: SessionId,
        owner: UserId,
        environment_id: EnvironmentId,
        title: String,
        plan: Plan,
    ) -> Self {
        let (progress, created_at) = (Progress::default(), Timestamp::now());
        Self {
            id,
            owner,
            environment_id,
            title,
            plan,
            progress,
            last_event: 0,
            last_decision: 0,
            log_size: LogSize::default(),
            epoch: 0,
            shared: false,
            usage: Usage::default(),
            worked: SignedDuration::ZERO,
            state_since: created_at,
            stop_at: None,
            created_at,
        }
    }

    /// Its pull request in each repository that has one, with that repository's position.
    pub(crate) fn pull_requests(&self) -> impl Iterator<Item = (usize, String)> + use<> {
        let first = self.progress.pull_request.clone().or(self.plan.pull_request.clone());
        first.map(|url| (0, url)).into_iter().chain(self.progress.other_pull_requests.clone())
    }

    pub(crate) fn from_row(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: parsed(row, "id")?,
            owner: parsed(row, "owner_id")?,
            environment_id: parsed(row, "environment_id")?,
            title: row.try_get("title")?,
            plan: document(row, "plan")?,
            progress: document(row, "progress")?,
            last_event: count(row, "last_event")?,
            last_decision: count(row, "last_decision")?,
            log_size: document(row, "log_size")?,
            epoch: count(row, "epoch")?,
            shared: count(row, "shared")? == 1,
            usage: document(row, "tally")?,
            worked: SignedDuration::from_millis(row.try_get("worked_ms")?),
            state_since: time(row, "state_since")?,
            stop_at: optional_time(row, "stop_at")?,
            created_at: time(row, "created_at")?,
        })
    }
}

/// A caller's `Idempotency-Key`, and the request that it came with.
pub(crate) struct Idempotency {
    pub(crate) key: Digest,
    pub(crate) request: Digest,
}

/// A message that is stored.
#[derive(Debug)]
pub(crate) struct Posted {
    pub(crate) session: SessionRecord,
    pub(crate) turn: u32,
    pub(crate) seq: u64,
}

impl Log<'_> {
    pub(crate) async fn add_message(&mut self, text: String, origin: Option<Origin>) -> Result<()> {
        self.append(Event::Message {
            turn: self.session.progress.turns_sent + 1,
            text,
            origin,
            stdin: None,
        })
        .await
    }

    pub(crate) async fn save_plan(&mut self) -> Result<()> {
        let query = sqlx::query("UPDATE sessions SET plan = $2 WHERE id = $1");
        Ok(query
            .bind(self.session.id.as_str())
            .bind(to_json(&self.session.plan))
            .execute(&mut *self.transaction)
            .await
            .map(drop)?)
    }
}

impl Store {
    /// Queues a session, with its first message if it has one.
    pub(crate) async fn create_session(
        &self,
        session: SessionRecord,
        prompt: Option<NewMessage>,
        auto_fix: Option<&AutoFix>,
        once: Option<&Idempotency>,
    ) -> Result<Posted> {
        let transaction = self.writer.begin().await?;
        let mut log = self.insert_session(transaction, session).await?;
        if let Some(upload) = &log.session.plan.upload {
            blobs::hold(
                &mut log.transaction,
                Holder::Session(&log.session.id),
                upload.digest,
                true,
            )
            .await?;
            blobs::release_soon(
                &mut log.transaction,
                Holder::User(&log.session.owner),
                upload.digest,
            )
            .await?;
        }
        if let Some(settings) = auto_fix {
            log.start_auto_fix(settings).await?;
            if prompt.is_none() {
                log.append(Event::Suspended {
                    reason: "it waits for a failed check or a comment".into(),
                })
                .await?;
            }
        }
        self.post(log, prompt, once).await
    }

    pub(crate) async fn insert_session(
        &self,
        mut transaction: Transaction,
        session: SessionRecord,
    ) -> Result<Log<'_>> {
        self.disk.require_space()?;
        sqlx::query(
            "INSERT INTO sessions (id, owner_id, environment_id, title, plan, state, state_since, progress, last_event,
             last_decision, epoch, created_at, pool_id, routine_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, 0, 0, $7, $9, $10)",
        )
        .bind(session.id.as_str())
        .bind(session.owner.as_str())
        .bind(session.environment_id.as_str())
        .bind(&session.title)
        .bind(to_json(&session.plan))
        .bind(session.progress.state.as_str())
        .bind(session.created_at.as_millisecond())
        .bind(to_json(&session.progress))
        .bind(session.plan.environment.pool_id().to_string())
        .bind(session.plan.routine.as_ref().map(ToString::to_string))
        .execute(&mut *transaction)
        .await?;
        Ok(Log::new(self, transaction, session))
    }

    pub(crate) async fn send_message(
        &self,
        id: &SessionId,
        message: NewMessage,
        once: Option<&Idempotency>,
    ) -> Result<Posted> {
        self.post(self.lock(id).await?, Some(message), once).await
    }

    async fn post(
        &self,
        mut log: Log<'_>,
        message: Option<NewMessage>,
        once: Option<&Idempotency>,
    ) -> Result<Posted> {
        let (turn, seq) = (log.session.progress.turns_sent + 1, log.session.last_event + 1);
        if let Some(once) = once {
            let inserted = sqlx::query(
                "INSERT INTO idempotency_keys (owner_id, key_hash, request_hash, session_id, turn, seq, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
            )
            .bind(log.session.owner.as_str())
            .bind(once.key.hex())
            .bind(once.request.hex())
            .bind(log.session.id.as_str())
            .bind(i64::from(turn))
            .bind(int(seq))
            .bind(now_ms())
            .execute(&mut *log.transaction)
            .await?;
            if inserted.rows_affected() == 0 {
                let owner = log.session.owner.clone();
                drop(log);
                return self.earlier_post(&owner, once).await;
            }
        }
        if let Some(NewMessage { text, stdin }) = message {
            crate::usage::admit(&mut log.transaction, &log.session, Timestamp::now()).await?;
            log.append(Event::Message { turn, text, origin: None, stdin }).await?;
        }
        log.explain_wait().await?;
        Ok(Posted { session: log.commit().await?, turn, seq })
    }

    async fn earlier_post(&self, owner: &UserId, once: &Idempotency) -> Result<Posted> {
        let query = sqlx::query(
            "SELECT * FROM idempotency_keys WHERE owner_id = $1 AND key_hash = $2 AND request_hash = $3",
        );
        let row = query
            .bind(owner.as_str())
            .bind(once.key.hex())
            .bind(once.request.hex())
            .fetch_optional(&self.reader)
            .await?;
        let row = row.ok_or_else(|| {
            ControlError::conflict("this Idempotency-Key was used for another request")
        })?;
        let session = self.session(&parsed(&row, "session_id")?).await?;
        Ok(Posted { session, turn: count(&row, "turn")? as u32, seq: count(&row, "seq")? })
    }

    pub(crate) async fn session(&self, id: &SessionId) -> Result<SessionRecord> {
        let row = sqlx::query("SELECT * FROM sessions WHERE id = $1")
            .bind(id.as_str())
            .fetch_optional(&self.reader)
            .await?;
        SessionRecord::from_row(&row.ok_or_else(no_such_session)?)
    }

    pub(crate) async fn rename_session(
        &self,
        id: &SessionId,
        title: String,
    ) -> Result<SessionRecord> {
        let mut log = self.lock(id).await?;
        let query = sqlx::query("UPDATE sessions SET title = $2 WHERE id = $1");
        query.bind(id.as_str()).bind(&title).execute(&mut *log.transaction).await?;
        log.session.title = title;
        log.commit().await
    }

    pub(crate) async fn share_session(
        &self,
        id: &SessionId,
        shared: bool,
    ) -> Result<SessionRecord> {
        let mut log = self.lock(id).await?;
        let query = sqlx::query("UPDATE sessions SET shared = $2 WHERE id = $1");
        query.bind(id.as_str()).bind(i64::from(shared)).execute(&mut *log.transaction).await?;
        log.session.shared = shared;
        log.topics.push(Topic::Access);
        log.commit().await
    }

    /// Queues the turn that opens its pull request.
    pub(crate) async fn propose(
        &self,
        id: &SessionId,
        options: PullRequestOptions,
    ) -> Result<Posted> {
        let mut log = self.lock(id).await?;
        let (turn, seq) = (log.session.progress.turns_sent + 1, log.session.last_event + 1);
        crate::usage::admit(&mut log.transaction, &log.session, Timestamp::now()).await?;
        let plan = &mut log.session.plan;
        plan.opens_pull_request = true;
        plan.pull_request_options = options.clone().over(plan.pull_request_options.clone());
        log.save_plan().await?;
        let origin =
            Origin { source: Source::PullRequest, text: None, pull_request: Some(options) };
        log.add_message("Push the branch, and open a pull request.".into(), Some(origin)).await?;
        log.explain_wait().await?;
        Ok(Posted { session: log.commit().await?, turn, seq })
    }

    /// Its checkpoints and lease go with it. Its events and decisions follow, by
    /// [`Self::purge_step`].
    pub(crate) async fn delete_session(&self, id: &SessionId) -> Result<()> {
        self.delete(self.lock(id).await?).await
    }

    pub(crate) async fn delete_archived_before(&self, time: Timestamp) -> Result<()> {
        let query =
            sqlx::query("SELECT id FROM sessions WHERE state = 'archived' AND state_since < $1");
        for row in query.bind(time.as_millisecond()).fetch_all(&self.reader).await? {
            let log = self.lock(&parsed(&row, "id")?).await?;
            if log.session.progress.state == State::Archived {
                self.delete(log).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, mut log: Log<'_>) -> Result<()> {
        log.close_period(Timestamp::now()).await?;
        log.cancel_run("its session was deleted").await?;
        let Log { mut transaction, session: SessionRecord { id, plan, .. }, .. } = log;
        sqlx::query("DELETE FROM sessions WHERE id = $1")
            .bind(id.as_str())
            .execute(&mut *transaction)
            .await?;
        sqlx::query("INSERT INTO deleted_sessions VALUES ($1)")
            .bind(id.as_str())
            .execute(&mut *transaction)
            .await?;
        blobs::release_all(&mut transaction, &id).await?;
        let demand = Topic::Demand(plan.environment.pool_id());
        self.commit(
            transaction,
            vec![
                Topic::Events(id.clone()),
                Topic::Inbox(id),
                Topic::Builds,
                Topic::Garbage,
                demand,
            ],
        )
        .await
    }
}
