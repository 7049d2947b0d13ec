//! Creating, finding, sending messages to and deleting sessions.

use berth_protocol::event::Event;
use berth_protocol::lease::Plan;
use berth_protocol::session::{AgentSettings, AutoFix, NewMessage, PullRequestOptions, State};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::usage::Usage;
use berth_protocol::{Digest, EnvironmentId, ErrorCode, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;

use super::log::Log;
use crate::identity::access::no_such_session;
use crate::infra::blobs;
use crate::infra::blobs::Referrer;
use crate::infra::db::{
    Count, Flag, FromRow, Json, Millis, Parsed, Store, Transaction, now_ms, sql_int, to_json,
};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::lifecycle::Progress;
use crate::sessions::log_limits::LogSize;

/// A session as it is stored.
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
    /// The number of the session's latest lease.
    pub(crate) epoch: u64,
    pub(crate) shared: bool,
    pub(crate) usage: Usage,
    pub(crate) worked: SignedDuration,
    pub(crate) state_since: Timestamp,
    /// When the session is ended by force, if it has been asked to stop.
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

    /// The session's pull request in each repository that has one, with that repository's position.
    pub(crate) fn pull_requests(&self) -> impl Iterator<Item = (usize, String)> + use<> {
        let first = self.progress.pull_request.clone().or(self.plan.pull_request.clone());
        first.map(|url| (0, url)).into_iter().chain(self.progress.other_pull_requests.clone())
    }
}

#[derive(FromRow)]
struct SessionRow {
    id: Parsed<SessionId>,
    owner_id: Parsed<UserId>,
    environment_id: Parsed<EnvironmentId>,
    title: String,
    plan: Json<Plan>,
    progress: Json<Progress>,
    last_event: Count,
    last_decision: Count,
    log_size: Json<LogSize>,
    epoch: Count,
    shared: Flag,
    tally: Json<Usage>,
    worked_ms: i64,
    state_since: Millis,
    stop_at: Option<Millis>,
    created_at: Millis,
}

impl FromRow<'_, AnyRow> for SessionRecord {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let row = SessionRow::from_row(row)?;
        Ok(Self {
            id: row.id.0,
            owner: row.owner_id.0,
            environment_id: row.environment_id.0,
            title: row.title,
            plan: row.plan.0,
            progress: row.progress.0,
            last_event: row.last_event.0,
            last_decision: row.last_decision.0,
            log_size: row.log_size.0,
            epoch: row.epoch.0,
            shared: row.shared.0,
            usage: row.tally.0,
            worked: SignedDuration::from_millis(row.worked_ms),
            state_since: row.state_since.0,
            stop_at: row.stop_at.map(|time| time.0),
            created_at: row.created_at.0,
        })
    }
}

#[derive(FromRow)]
struct IdempotencyRow {
    session_id: Parsed<SessionId>,
    turn: Count,
    seq: Count,
}

/// A caller's `Idempotency-Key`, and the request that it came with.
pub(crate) struct Idempotency {
    pub(crate) key: Digest,
    pub(crate) request: Digest,
}

/// A message that was stored: its session, its turn, and its event's number.
#[derive(Debug)]
pub(crate) struct StoredMessage {
    pub(crate) session: SessionRecord,
    pub(crate) turn: u32,
    pub(crate) seq: u64,
}

impl Log<'_> {
    /// Appends a message as the session's next turn.
    pub(crate) async fn add_message(&mut self, text: String, origin: Option<Origin>) -> Result<()> {
        self.append(Event::Message {
            turn: self.session.progress.turns_sent + 1,
            text,
            origin,
            stdin: None,
            attachments: Vec::new(),
            settings: None,
        })
        .await
    }

    /// Records that the key stands for this session's next message. Returns false if it is taken.
    pub(super) async fn claim_key(&mut self, idempotency: &Idempotency) -> Result<bool> {
        let (turn, seq) = (self.session.progress.turns_sent + 1, self.session.last_event + 1);
        let inserted = sqlx::query(
            "INSERT INTO idempotency_keys (owner_id, key_hash, request_hash, session_id,
                 turn, seq, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        )
        .bind(self.session.owner.as_str())
        .bind(idempotency.key.hex())
        .bind(idempotency.request.hex())
        .bind(self.session.id.as_str())
        .bind(i64::from(turn))
        .bind(sql_int(seq))
        .bind(now_ms())
        .execute(&mut *self.transaction)
        .await?;
        Ok(inserted.rows_affected() > 0)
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
        idempotency: Option<&Idempotency>,
    ) -> Result<StoredMessage> {
        let transaction = self.writer.begin().await?;
        let mut log = self.insert_session(transaction, session).await?;
        if let Some(upload) = &log.session.plan.upload {
            blobs::add_reference(
                &mut log.transaction,
                Referrer::Session(&log.session.id),
                upload.digest,
                true,
            )
            .await?;
            blobs::release_soon(
                &mut log.transaction,
                Referrer::User(&log.session.owner),
                upload.digest,
            )
            .await?;
        }
        if let Some(settings) = auto_fix {
            log.start_auto_fix(settings).await?;
            if prompt.is_none() {
                log.append(Event::Suspended {
                    reason: "auto-fix waits for a failed check or a comment".into(),
                })
                .await?;
            }
        }
        self.commit_message(log, prompt, idempotency).await
    }

    /// Inserts a new session in `transaction`, and returns its log for the caller to commit.
    pub(crate) async fn insert_session(
        &self,
        mut transaction: Transaction,
        session: SessionRecord,
    ) -> Result<Log<'_>> {
        self.disk.require_space()?;
        sqlx::query(
            "INSERT INTO sessions (id, owner_id, environment_id, title, plan, state,
             state_since, progress, last_event,
             last_decision, epoch, created_at, pool_id, routine_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, 0, 0, $7, $9, $10)",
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
        idempotency: Option<&Idempotency>,
    ) -> Result<StoredMessage> {
        self.commit_message(self.lock_session(id).await?, Some(message), idempotency).await
    }

    /// Appends the message and commits. If its idempotency key was already used, it rolls back and
    /// returns the earlier result.
    async fn commit_message(
        &self,
        mut log: Log<'_>,
        message: Option<NewMessage>,
        idempotency: Option<&Idempotency>,
    ) -> Result<StoredMessage> {
        let (turn, seq) = (log.session.progress.turns_sent + 1, log.session.last_event + 1);
        if let Some(idempotency) = idempotency
            && !log.claim_key(idempotency).await?
        {
            let owner = log.session.owner.clone();
            drop(log);
            return self.earlier_message(&owner, idempotency).await;
        }
        if let Some(NewMessage { text, stdin, attachments, model, permission_mode }) = message {
            let settings = AgentSettings { model, permission_mode };
            let settings =
                crate::sessions::agent_settings::for_next_turns(log.session.plan.agent, settings)?;
            let settings = Some(settings).filter(|settings| !settings.is_empty());
            crate::usage::check_limits(&mut log.transaction, &log.session, Timestamp::now())
                .await?;
            let attachments = log.attach(attachments).await?;
            log.append(Event::Message { turn, text, origin: None, stdin, attachments, settings })
                .await?;
        }
        log.explain_wait().await?;
        Ok(StoredMessage { session: log.commit().await?, turn, seq })
    }

    pub(super) async fn earlier_message(
        &self,
        owner: &UserId,
        idempotency: &Idempotency,
    ) -> Result<StoredMessage> {
        let query = sqlx::query_as::<_, IdempotencyRow>(
            "SELECT * FROM idempotency_keys WHERE owner_id = $1 AND key_hash = $2
             AND request_hash = $3",
        );
        let row = query
            .bind(owner.as_str())
            .bind(idempotency.key.hex())
            .bind(idempotency.request.hex())
            .fetch_optional(&self.reader)
            .await?;
        let row = row.ok_or_else(|| {
            ControlError::new(
                ErrorCode::IdempotencyKeyReused,
                "this Idempotency-Key was used for another request. Use a new key",
            )
        })?;
        let session = self.session(&row.session_id.0).await?;
        Ok(StoredMessage { session, turn: row.turn.0 as u32, seq: row.seq.0 })
    }

    pub(crate) async fn session(&self, id: &SessionId) -> Result<SessionRecord> {
        let query = sqlx::query_as("SELECT * FROM sessions WHERE id = $1").bind(id.as_str());
        query.fetch_optional(&self.reader).await?.ok_or_else(no_such_session)
    }

    pub(in crate::sessions) async fn rename_session(
        &self,
        id: &SessionId,
        title: String,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        let query = sqlx::query("UPDATE sessions SET title = $2 WHERE id = $1");
        query.bind(id.as_str()).bind(&title).execute(&mut *log.transaction).await?;
        log.session.title = title;
        log.list_changes.has_new_text = true;
        log.commit().await
    }

    pub(in crate::sessions) async fn share_session(
        &self,
        id: &SessionId,
        shared: bool,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        let query = sqlx::query("UPDATE sessions SET shared = $2 WHERE id = $1");
        query.bind(id.as_str()).bind(i64::from(shared)).execute(&mut *log.transaction).await?;
        log.session.shared = shared;
        log.topics.push(Topic::Access);
        log.commit().await
    }

    /// Queues the turn that opens the session's pull request.
    pub(crate) async fn request_pull_request(
        &self,
        id: &SessionId,
        options: PullRequestOptions,
    ) -> Result<StoredMessage> {
        let mut log = self.lock_session(id).await?;
        let (turn, seq) = (log.session.progress.turns_sent + 1, log.session.last_event + 1);
        crate::usage::check_limits(&mut log.transaction, &log.session, Timestamp::now()).await?;
        let plan = &mut log.session.plan;
        plan.opens_pull_request = true;
        plan.pull_request_options = options.clone().over(plan.pull_request_options.clone());
        log.save_plan().await?;
        let origin =
            Origin { pull_request: Some(options), ..Origin::new(Source::PullRequest, None) };
        log.add_message("Push the branch, and open a pull request.".into(), Some(origin)).await?;
        log.explain_wait().await?;
        Ok(StoredMessage { session: log.commit().await?, turn, seq })
    }

    /// Deletes a session with its checkpoints and lease. [`Self::purge_step`] deletes its events
    /// and decisions later.
    pub(crate) async fn delete_session(&self, id: &SessionId) -> Result<()> {
        self.delete(self.lock_session(id).await?).await
    }

    pub(crate) async fn delete_archived_before(&self, time: Timestamp) -> Result<()> {
        let ids: Vec<Parsed<SessionId>> = sqlx::query_scalar(
            "SELECT id FROM sessions WHERE state = 'archived' AND state_since < $1",
        )
        .bind(time.as_millisecond())
        .fetch_all(&self.reader)
        .await?;
        for Parsed(id) in ids {
            let Some(log) = self.lock_if_present(&id).await? else { continue };
            if log.session.progress.state == State::Archived {
                self.delete(log).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, mut log: Log<'_>) -> Result<()> {
        log.charge_elapsed_time(Timestamp::now()).await?;
        log.cancel_run(ErrorCode::SessionDeleted, "its session was deleted").await?;
        let Log { mut transaction, session: SessionRecord { id, owner, plan, .. }, .. } = log;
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
                Topic::Overview(owner),
                demand,
            ],
        )
        .await
    }
}
