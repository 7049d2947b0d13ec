//! A session's event log. A session changes only here: under its row lock, by an event that
//! `lifecycle` accepts.

use berth_protocol::egress::EgressRecord;
use berth_protocol::environment::RefusedHost;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::State;
use berth_protocol::{EnvironmentId, ErrorCode, HostRule, SessionId, UserId};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::event_encoding::{Packed, pack};
use super::sessions::SessionRecord;
use crate::identity::access::no_such_session;
use crate::infra::db::{Store, Transaction, count, document, int, parsed, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::lifecycle::{Author, author};
use crate::sessions::log_limits::{Shortage, Verdict};

/// A page of events stops growing at this size, so a reader takes flat memory.
const PAGE_BYTES: usize = 1 << 20;

/// The session's row holds its open prompts, and is written with every event.
const MAX_OPEN_PROMPTS: usize = 100;
const MAX_OPEN_PROMPT_BYTES: usize = 8 << 20;

const MAX_WAITING_EXPORTS: usize = 32;

const DECISIONS_PER_INSERT: usize = 64;

/// A locked session. Dropping it undoes what was appended.
pub(crate) struct Log<'a> {
    pub(crate) store: &'a Store,
    pub(crate) transaction: Transaction,
    pub(crate) session: SessionRecord,
    pub(crate) state_before: State,
    wakes_runner: bool,
    /// Each one's number, wanted rule and JSON. They are inserted together, at the commit.
    decisions: Vec<(u64, Option<String>, String)>,
    /// To signal with the commit, besides the session's own.
    pub(crate) topics: Vec<Topic>,
}

impl Store {
    pub(crate) async fn lock(&self, id: &SessionId) -> Result<Log<'_>> {
        self.lock_in(self.writer.begin().await?, id).await
    }

    pub(super) async fn lock_in(
        &self,
        mut transaction: Transaction,
        id: &SessionId,
    ) -> Result<Log<'_>> {
        let sql = if self.is_postgres {
            "SELECT * FROM sessions WHERE id = $1 FOR UPDATE"
        } else {
            "SELECT * FROM sessions WHERE id = $1"
        };
        let row = sqlx::query(sql)
            .bind(id.as_str())
            .fetch_optional(&mut *transaction)
            .await?
            .ok_or_else(no_such_session)?;
        Ok(Log::new(self, transaction, SessionRecord::from_row(&row)?))
    }

    /// The next stored events, each as its number and its JSON.
    pub(crate) async fn events(&self, id: &SessionId, after: u64) -> Result<Vec<(u64, String)>> {
        let query = sqlx::query(
            "SELECT seq, body, packed FROM events WHERE session_id = $1 AND seq > $2 ORDER BY seq LIMIT 500",
        );
        let mut rows = query.bind(id.as_str()).bind(int(after)).fetch(&self.reader);
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            let body = Packed::from_row(&row)?.into_json()?;
            bytes += body.len();
            page.push((count(&row, "seq")?, body));
        }
        Ok(page)
    }

    /// The events before this number, as JSON and in order. With a kind of output, the others are
    /// passed over.
    pub(crate) async fn history(
        &self,
        id: &SessionId,
        before: u64,
        kind: Option<&str>,
    ) -> Result<Vec<String>> {
        let query = sqlx::query(
            "SELECT body, packed FROM events WHERE session_id = $1 AND seq < $2 AND body LIKE $3 ORDER BY seq DESC LIMIT 200",
        );
        // The kind follows the three fields that every event has.
        let pattern = kind.map_or("%".into(), |kind| format!(r#"{{"seq":%,"type":"{kind}"%"#));
        let mut rows = query.bind(id.as_str()).bind(int(before)).bind(pattern).fetch(&self.reader);
        let (mut page, mut bytes) = (Vec::<String>::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            page.push(Packed::from_row(&row)?.into_json()?);
            bytes += page.last().map_or(0, String::len);
        }
        page.reverse();
        Ok(page)
    }

    /// The next events that the session's runner must act on.
    pub(crate) async fn events_for_runner(
        &self,
        id: &SessionId,
        after: u64,
    ) -> Result<Vec<StoredEvent>> {
        let query = sqlx::query(
            "SELECT body FROM events WHERE session_id = $1 AND seq > $2 AND for_runner = 1 ORDER BY seq LIMIT 16",
        );
        query
            .bind(id.as_str())
            .bind(int(after))
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(|row| document(row, "body"))
            .collect()
    }

    /// What this user's sessions in an environment were refused for want of a rule, the most
    /// frequent first.
    pub(crate) async fn refused_hosts(
        &self,
        environment: &EnvironmentId,
        owner: &UserId,
    ) -> Result<Vec<RefusedHost>> {
        let query = sqlx::query(
            "SELECT wanted_rule, COUNT(*) AS refusals FROM decisions JOIN sessions ON sessions.id = session_id
             WHERE environment_id = $1 AND owner_id = $2 AND wanted_rule IS NOT NULL
             GROUP BY wanted_rule ORDER BY refusals DESC, wanted_rule LIMIT 1000",
        );
        let rows =
            query.bind(environment.as_str()).bind(owner.as_str()).fetch_all(&self.reader).await?;
        rows.iter()
            .map(|row| {
                Ok(RefusedHost {
                    host: parsed(row, "wanted_rule")?,
                    count: count(row, "refusals")?,
                })
            })
            .collect()
    }

    pub(crate) async fn decisions(&self, id: &SessionId, offset: u64) -> Result<Vec<EgressRecord>> {
        let query = sqlx::query(
            "SELECT body FROM decisions WHERE session_id = $1 AND seq > $2 ORDER BY seq LIMIT 5000",
        );
        query
            .bind(id.as_str())
            .bind(int(offset))
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(|row| document(row, "body"))
            .collect()
    }
}

impl<'a> Log<'a> {
    pub(crate) fn new(store: &'a Store, transaction: Transaction, session: SessionRecord) -> Self {
        Self {
            store,
            transaction,
            state_before: session.progress.state,
            session,
            wakes_runner: false,
            decisions: Vec::new(),
            topics: Vec::new(),
        }
    }

    /// Any turn that the event cuts short is first reported lost. Past a limit, output is left out.
    pub(crate) async fn append(&mut self, event: Event) -> Result<()> {
        let mut event = self.session.progress.as_asked(event);
        let verdict = self.admit(&mut event)?;
        if !self.carry_out(verdict).await? {
            return Ok(());
        }
        for lost in self.session.progress.lost_by(&event) {
            let lost = self.append_one(lost).await?;
            self.act_on(&lost, Some(&event)).await?;
        }
        if let (Event::TurnFinished(outcome), Some(limit)) =
            (&mut event, &self.session.progress.limit)
        {
            outcome.error = (outcome.exit_code != 0).then(|| limit.clone());
            outcome.code = (outcome.exit_code != 0).then_some(self.session.progress.limit_code);
        }
        let event = self.append_one(event).await?;
        self.act_on(&event, None).await
    }

    fn admit(&mut self, event: &mut Event) -> Result<Verdict> {
        let (limits, progress) = (&self.store.limits, &self.session.progress);
        let (messages, exports) = progress.waiting_requests();
        match event {
            Event::Message { .. } if messages >= limits.queued_messages => {
                Err(ControlError::conflict(format!(
                    "the session already has {messages} messages waiting, which is the limit. Send this when a turn has \
                 finished, or have the operator raise --message-queue-limit"
                )))
            }
            Event::Export { .. } if exports >= MAX_WAITING_EXPORTS => {
                Err(ControlError::conflict(format!(
                    "the session is already making {exports} diffs, bundles or transcripts. Ask again when one is done"
                )))
            }
            Event::Prompt(prompt)
                if progress.prompts.len() >= MAX_OPEN_PROMPTS
                    || to_json(&(&progress.prompts, &*prompt)).len() > MAX_OPEN_PROMPT_BYTES =>
            {
                Ok(Verdict::Stop(format!(
                    "the agent's unanswered prompts passed the limit of {MAX_OPEN_PROMPTS} prompts or {} MiB. Send a \
                     message to go on",
                    MAX_OPEN_PROMPT_BYTES >> 20
                )))
            }
            _ => {
                let shortage = self.session.log_size.shortage(limits, self.store.disk.is_low());
                self.session.log_size.admit(event, shortage)
            }
        }
    }

    /// Returns whether to store what the verdict is about.
    async fn carry_out(&mut self, verdict: Verdict) -> Result<bool> {
        match verdict {
            Verdict::Store => return Ok(true),
            Verdict::Drop => {}
            Verdict::Notify(message) => drop(self.append_one(Event::Notice { message }).await?),
            Verdict::Stop(reason) => self.stop(ErrorCode::LogLimitReached, reason).await?,
        }
        Ok(false)
    }

    /// Gives the event back.
    pub(crate) async fn append_one(&mut self, event: Event) -> Result<Event> {
        let session = &mut self.session;
        session.progress.apply(&event)?;
        session.last_event += 1;
        let for_runner = author(&event) == Author::User;
        self.wakes_runner |= for_runner;
        let stored = StoredEvent {
            seq: session.last_event,
            time: Timestamp::now(),
            state: session.progress.state,
            event,
        };
        let row = if for_runner {
            Packed { body: to_json(&stored), packed: None }
        } else {
            pack(&stored)
        };
        session.log_size.bytes += row.bytes();
        let query = sqlx::query(
            "INSERT INTO events (session_id, seq, for_runner, body, packed) VALUES ($1, $2, $3, $4, $5)",
        );
        let query =
            query.bind(session.id.as_str()).bind(int(stored.seq)).bind(i64::from(for_runner));
        let query = query.bind(row.body).bind(row.packed);
        Ok(query.execute(&mut *self.transaction).await.map(|_| stored.event)?)
    }

    /// The messages that have had no turn and the exports that have had no answer, oldest first.
    pub(crate) async fn unanswered(&mut self) -> Result<Vec<Event>> {
        let (progress, mut found) = (&self.session.progress, Vec::new());
        let query = sqlx::query(
            "SELECT body FROM events WHERE session_id = $1 AND for_runner = 1 ORDER BY seq DESC",
        );
        let mut rows = query.bind(self.session.id.as_str()).fetch(&mut *self.transaction);
        while found.len() < progress.unanswered()
            && let Some(row) = rows.try_next().await?
        {
            found.extend(
                Some(document::<StoredEvent>(&row, "body")?.event)
                    .filter(|event| progress.awaits(event)),
            );
        }
        found.reverse();
        Ok(found)
    }

    pub(crate) async fn append_decision(&mut self, record: &EgressRecord) -> Result<()> {
        if let Some(message) =
            record.message.clone().filter(|_| record.rule == berth_proxy::OVER_BUDGET)
        {
            self.stop(ErrorCode::CostLimitReached, message).await?;
        }
        let limit = self.store.limits.egress_records;
        let at_limit = (self.session.last_decision >= limit).then_some(Shortage::Egress(limit));
        let verdict = self
            .session
            .log_size
            .admit_egress(at_limit.or(self.store.disk.is_low().then_some(Shortage::Disk)));
        if !self.carry_out(verdict).await? {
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
            let query = rows
                .iter()
                .fold(query.bind(self.session.id.as_str()), |query, (seq, wanted, body)| {
                    query.bind(int(*seq)).bind(wanted.clone()).bind(body)
                });
            query.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// A session that no longer needs its lease loses it in the same transaction.
    pub(crate) async fn commit(mut self) -> Result<SessionRecord> {
        self.insert_decisions().await?;
        let state = self.session.progress.state;
        if state != self.state_before {
            self.close_period(Timestamp::now()).await?;
        }
        let session = self.session;
        sqlx::query(
            "UPDATE sessions SET state = $2, state_since = $3, progress = $4, last_event = $5, last_decision = $6, epoch = $7,
             tally = $8, worked_ms = $9, stop_at = $10, log_size = $11 WHERE id = $1",
        )
        .bind(session.id.as_str())
        .bind(state.as_str())
        .bind(session.state_since.as_millisecond())
        .bind(to_json(&session.progress))
        .bind(int(session.last_event))
        .bind(int(session.last_decision))
        .bind(int(session.epoch))
        .bind(to_json(&session.usage))
        .bind(session.worked.as_millis() as i64)
        .bind(session.deadline().map(Timestamp::as_millisecond))
        .bind(to_json(&session.log_size))
        .execute(&mut *self.transaction)
        .await?;
        let mut topics = self.topics;
        topics.push(Topic::Events(session.id.clone()));
        if state != self.state_before && !session.progress.holds_lease() {
            sqlx::query("DELETE FROM leases WHERE session_id = $1")
                .bind(session.id.as_str())
                .execute(&mut *self.transaction)
                .await?;
            crate::infra::blobs::release_unused_uploads(&mut self.transaction, &session.id).await?;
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
            crate::infra::blobs::release_all_but(&mut self.transaction, &session.id, upload)
                .await?;
        }
        topics.extend(self.wakes_runner.then(|| Topic::Inbox(session.id.clone())));
        let pool = session.plan.environment.pool_id();
        // A sandbox that is no longer busy may bring its user back under their share.
        let frees_share =
            state != self.state_before && matches!(state, State::Idle | State::Suspended);
        topics.extend((state == State::Queued || frees_share).then(|| Topic::Queue(pool.clone())));
        let moves_demand = self.state_before == State::Queued || !session.progress.holds_lease();
        topics.extend(moves_demand.then_some(Topic::Demand(pool)));
        self.store.commit(self.transaction, topics).await.map(|()| session)
    }
}
