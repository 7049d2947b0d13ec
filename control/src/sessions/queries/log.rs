//! Appending to a session's event log. A session changes only here: under its row lock, by an event
//! that `lifecycle` accepts.

use berth_protocol::egress::EgressRecord;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, HostRule, SessionId};
use futures_util::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use sqlx::AssertSqlSafe;

use super::event_encoding::{Packed, pack};
use super::messages::Revisions;
use super::overview::ListChanges;
use super::sessions::SessionRecord;
use crate::identity::access::no_such_session;
use crate::infra::blobs;
use crate::infra::db::{Json, Store, Transaction, sql_int, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::lifecycle::{Author, author};
use crate::sessions::log_limits::{Limit, Verdict};

/// Open prompts are limited because they are in the session's row, which every event rewrites.
const MAX_OPEN_PROMPTS: usize = 100;
const MAX_OPEN_PROMPT_BYTES: usize = 8 << 20;

const MAX_WAITING_EXPORTS: usize = 32;

const DECISIONS_PER_INSERT: usize = 64;

/// How long what a failed setup script left is kept, after the failure or the last look at it.
const FAILED_SETUP_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A locked session. Dropping it without a commit undoes what was appended.
pub(crate) struct Log<'a> {
    pub(crate) store: &'a Store,
    pub(crate) transaction: Transaction,
    pub(crate) session: SessionRecord,
    pub(crate) state_before: State,
    wakes_runner: bool,
    pub(super) list_changes: ListChanges,
    /// New egress decisions, each as its number, wanted rule and JSON. They are inserted together,
    /// at the commit.
    decisions: Vec<(u64, Option<String>, String)>,
    /// Topics to signal at the commit, besides the session's own.
    pub(crate) topics: Vec<Topic>,
}

impl Store {
    /// Begins a transaction that has the session's row lock.
    pub(crate) async fn lock_session(&self, id: &SessionId) -> Result<Log<'_>> {
        let sql = if self.is_postgres {
            "SELECT * FROM sessions WHERE id = $1 FOR UPDATE"
        } else {
            "SELECT * FROM sessions WHERE id = $1"
        };
        let mut transaction = self.writer.begin().await?;
        let session =
            sqlx::query_as(sql).bind(id.as_str()).fetch_optional(&mut *transaction).await?;
        Ok(Log::new(self, transaction, session.ok_or_else(no_such_session)?))
    }

    /// Like [`Self::lock_session`], for a session that may have been deleted since it was listed.
    pub(crate) async fn lock_if_present(&self, id: &SessionId) -> Result<Option<Log<'_>>> {
        match self.lock_session(id).await {
            Err(error) if error.code == ErrorCode::SessionNotFound => Ok(None),
            locked => locked.map(Some),
        }
    }
}

impl<'a> Log<'a> {
    pub(crate) fn new(store: &'a Store, transaction: Transaction, session: SessionRecord) -> Self {
        Self {
            store,
            transaction,
            state_before: session.progress.state,
            list_changes: ListChanges::new(&session),
            session,
            wakes_runner: false,
            decisions: Vec::new(),
            topics: Vec::new(),
        }
    }

    /// Appends an event and applies its effects. Any turn that it cuts short is first reported
    /// lost. At a storage limit, output is left out.
    pub(crate) async fn append(&mut self, event: Event) -> Result<()> {
        let mut event = self.session.progress.redirect_if_stopping(event);
        let verdict = self.admit(&mut event)?;
        if !self.apply_verdict(verdict).await? {
            return Ok(());
        }
        self.keep_images(&mut event).await?;
        for lost in self.session.progress.turns_lost_by(&event) {
            let lost = self.append_raw(lost).await?;
            self.apply_effects(&lost).await?;
        }
        if let (Event::TurnFinished(outcome), Some(limit)) =
            (&mut event, &self.session.progress.limit)
        {
            outcome.error = (outcome.exit_code != 0).then(|| limit.clone());
            outcome.code = (outcome.exit_code != 0).then_some(self.session.progress.limit_code);
        }
        let event = self.append_raw(event).await?;
        self.apply_effects(&event).await
    }

    /// Applies the limits on pending requests, open prompts and storage.
    fn admit(&mut self, event: &mut Event) -> Result<Verdict> {
        let (limits, progress) = (&self.store.limits, &self.session.progress);
        let (messages, exports) = progress.pending_counts();
        match event {
            Event::Message { .. } if messages >= limits.queued_messages => Err(ControlError::new(
                ErrorCode::SessionQueueFull,
                format!(
                    "the session already has {messages} messages waiting, which is the limit. \
                     Send the message when a turn has finished, or have the operator raise \
                     --message-queue-limit"
                ),
            )),
            Event::Export { .. } if exports >= MAX_WAITING_EXPORTS => Err(ControlError::new(
                ErrorCode::SessionQueueFull,
                format!(
                    "the session is already making {exports} diffs, bundles or transcripts. Ask \
                     again when one is done"
                ),
            )),
            Event::Prompt(prompt)
                if progress.prompts.len() >= MAX_OPEN_PROMPTS
                    || to_json(&(&progress.prompts, &*prompt)).len() > MAX_OPEN_PROMPT_BYTES =>
            {
                Ok(Verdict::Stop(Failure::new(
                    ErrorCode::PromptLimitReached,
                    format!(
                        "the agent's unanswered prompts passed the limit of {MAX_OPEN_PROMPTS} \
                         prompts or {} MiB. Send a message to go on",
                        MAX_OPEN_PROMPT_BYTES >> 20
                    ),
                )))
            }
            _ => {
                let limit = self.session.log_size.reached_limit(limits, self.store.disk.is_low());
                self.session.log_size.admit(event, limit)
            }
        }
    }

    /// Acts on a verdict. Returns whether to store the event or decision that it is about.
    async fn apply_verdict(&mut self, verdict: Verdict) -> Result<bool> {
        match verdict {
            Verdict::Store => return Ok(true),
            Verdict::Drop => {}
            Verdict::Notify(message) => {
                self.append_raw(Event::Notice { message }).await?;
            }
            Verdict::Stop(Failure { code, message }) => self.stop_at_limit(code, message).await?,
        }
        Ok(false)
    }

    /// Appends an event with no limits and no effects, and returns it.
    pub(crate) async fn append_raw(&mut self, event: Event) -> Result<Event> {
        let session = &mut self.session;
        if let Err(error) = session.progress.apply(&event) {
            return Err(add_next_step(error, session));
        }
        session.last_event += 1;
        self.list_changes.observe(&event);
        let for_runner = author(&event) == Author::User;
        self.wakes_runner |= for_runner;
        let stored = StoredEvent {
            seq: session.last_event,
            time: Timestamp::now(),
            state: session.progress.shown_state(),
            event,
        };
        let row = if for_runner {
            Packed { body: to_json(&stored), packed: None }
        } else {
            pack(&stored)
        };
        session.log_size.bytes += row.bytes();
        let query = sqlx::query(
            "INSERT INTO events (session_id, seq, for_runner, body, packed)
             VALUES ($1, $2, $3, $4, $5)",
        );
        let query =
            query.bind(session.id.as_str()).bind(sql_int(stored.seq)).bind(i64::from(for_runner));
        let query = query.bind(row.body).bind(row.packed);
        Ok(query.execute(&mut *self.transaction).await.map(|_| stored.event)?)
    }

    /// The pending messages and exports, oldest first.
    pub(crate) async fn pending_requests(&mut self) -> Result<Vec<Event>> {
        let (progress, mut found) = (&self.session.progress, Vec::new());
        let query = sqlx::query_scalar::<_, Json<StoredEvent>>(
            "SELECT body FROM events WHERE session_id = $1 AND for_runner = 1 ORDER BY seq DESC",
        );
        let mut rows = query.bind(self.session.id.as_str()).fetch(&mut *self.transaction);
        let (count, mut revisions) = (progress.pending_requests(), Revisions::default());
        while found.len() < count
            && let Some(Json(mut stored)) = rows.try_next().await?
        {
            if revisions.apply(&mut stored.event) && progress.is_pending(&stored.event) {
                found.push(stored.event);
            }
        }
        found.reverse();
        Ok(found)
    }

    /// Appends an egress decision, and stops the session if the proxy found it over budget.
    pub(crate) async fn append_decision(&mut self, record: &EgressRecord) -> Result<()> {
        if let Some(message) =
            record.message.clone().filter(|_| record.rule == berth_proxy::OVER_BUDGET)
        {
            self.stop_at_limit(ErrorCode::CostLimitReached, message).await?;
        }
        // A call is an event too, so the limit on decisions cannot hide it.
        if let Some(call) = &record.connector
            && !self.session.progress.state.has_ended()
        {
            self.append(Event::ConnectorCall((**call).clone())).await?;
        }
        let limit = self.store.limits.egress_records;
        let at_limit = (self.session.last_decision >= limit).then_some(Limit::Egress(limit));
        let verdict = self
            .session
            .log_size
            .admit_egress(at_limit.or(self.store.disk.is_low().then_some(Limit::Disk)));
        if !self.apply_verdict(verdict).await? {
            return Ok(());
        }
        self.session.last_decision += 1;
        let wanted = (record.rule == berth_proxy::UNLISTED)
            .then(|| HostRule::for_destination(record.host.clone(), record.port).to_string());
        self.decisions.push((self.session.last_decision, wanted, to_json(record)));
        Ok(())
    }

    async fn insert_decisions(&mut self) -> Result<()> {
        for rows in self.decisions.chunks(DECISIONS_PER_INSERT) {
            let values = (0..rows.len())
                .map(|row| format!("($1, ${}, ${}, ${})", 3 * row + 2, 3 * row + 3, 3 * row + 4));
            let sql = format!(
                "INSERT INTO decisions (session_id, seq, wanted_rule, body) VALUES {}",
                values.collect::<Vec<_>>().join(", ")
            );
            // The rarer sizes would push other statements out of the connection's cache.
            let query = sqlx::query(AssertSqlSafe(sql))
                .persistent(matches!(rows.len(), 1..=4 | DECISIONS_PER_INSERT));
            let query = rows.iter().fold(
                query.bind(self.session.id.as_str()),
                |query, (seq, wanted, body)| {
                    query.bind(sql_int(*seq)).bind(wanted.clone()).bind(body)
                },
            );
            query.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Commits, and wakes whoever waits for the change. A session that no longer needs its lease
    /// loses it in the same transaction.
    pub(crate) async fn commit(mut self) -> Result<SessionRecord> {
        self.insert_decisions().await?;
        self.update_lists().await?;
        let state = self.session.progress.state;
        if state != self.state_before {
            self.charge_elapsed_time(Timestamp::now()).await?;
        }
        let session = self.session;
        sqlx::query(
            "UPDATE sessions SET state = $2, state_since = $3, progress = $4, last_event = $5,
             last_decision = $6, epoch = $7,
             tally = $8, worked_ms = $9, stop_at = $10, log_size = $11 WHERE id = $1",
        )
        .bind(session.id.as_str())
        .bind(state.as_str())
        .bind(session.state_since.as_millisecond())
        .bind(to_json(&session.progress))
        .bind(sql_int(session.last_event))
        .bind(sql_int(session.last_decision))
        .bind(sql_int(session.epoch))
        .bind(to_json(&session.usage))
        .bind(session.worked.as_millis() as i64)
        .bind(session.deadline().map(Timestamp::as_millisecond))
        .bind(to_json(&session.log_size))
        .execute(&mut *self.transaction)
        .await?;
        let mut topics = self.topics;
        topics.push(Topic::Events(session.id.clone()));
        if state != self.state_before && !session.progress.has_lease() {
            sqlx::query("DELETE FROM leases WHERE session_id = $1")
                .bind(session.id.as_str())
                .execute(&mut *self.transaction)
                .await?;
            let changes = session.progress.changes.digest;
            blobs::release_unused_uploads(&mut self.transaction, &session.id, changes).await?;
            self.wakes_runner = true;
            topics.push(Topic::Builds);
        }
        if state.has_ended() && !session.progress.has_begun {
            // A retry needs the upload.
            let upload = session
                .plan
                .upload
                .as_ref()
                .filter(|_| state == State::Failed)
                .map(|upload| upload.digest);
            if state == State::Failed && session.progress.has_failed_setup {
                let time = Timestamp::now() + FAILED_SETUP_RETENTION;
                blobs::expire_all_but(&mut self.transaction, &session.id, upload, time).await?;
            } else {
                blobs::release_all_but(&mut self.transaction, &session.id, upload).await?;
            }
        }
        topics.extend(self.wakes_runner.then(|| Topic::Inbox(session.id.clone())));
        let pool = session.plan.environment.pool_id();
        // A sandbox that is no longer busy may bring its user back under their share.
        let frees_share =
            state != self.state_before && matches!(state, State::Idle | State::Suspended);
        topics.extend((state == State::Queued || frees_share).then(|| Topic::Queue(pool.clone())));
        let moves_demand = self.state_before == State::Queued || !session.progress.has_lease();
        topics.extend(moves_demand.then_some(Topic::Demand(pool)));
        self.store.commit(self.transaction, topics).await.map(|()| session)
    }
}

/// The state machine does not know the session's id, so it cannot say which command to run.
fn add_next_step(error: ControlError, session: &SessionRecord) -> ControlError {
    let id = &session.id;
    match (error.code, session.progress.has_begun) {
        (ErrorCode::SessionArchived, true) => {
            error.followed_by(format!(". Bring it back with: berth session unarchive {id}"))
        }
        (ErrorCode::SessionFailed, true) => error.followed_by("\nSend a message to start it again"),
        (ErrorCode::SessionFailed, false) => {
            error.followed_by(format!("\nTry it again with: berth session retry {id}"))
        }
        _ => error,
    }
}
