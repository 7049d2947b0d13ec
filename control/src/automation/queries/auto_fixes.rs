//! The sessions that have auto-fix on. Each change is made under the session's row lock.

use berth_protocol::egress::Allowance;
use berth_protocol::event::Event;
use berth_protocol::session::{AutoFix, AutoFixStatus, State};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::webhook::WebhookEvent;
use berth_protocol::{ErrorCode, SessionId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use crate::automation::auto_fix::AutoFixState;
use crate::forge::repository_key;
use crate::infra::db::{
    Count, FromRow, Json, Parsed, Store, now_ms, sql_int, to_json, without_nul,
};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::{Job, JobKind};
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord};
use crate::usage::{to_dollars, to_nanodollars};

/// The longest reply, in characters. It leaves room for the link under GitHub's limit on a comment.
const MAX_REPLY_CHARS: usize = 60_000;

/// A session's stored auto-fix.
pub(crate) struct AutoFixRecord {
    pub(crate) session: SessionId,
    /// The pull request's number, once it has been found.
    pub(crate) number: Option<u64>,
    /// The pull request's head commit at the last poll.
    pub(crate) head: Option<String>,
    pub(crate) state: AutoFixState,
    /// The cost of auto-fix's turns.
    pub(crate) cost_usd: f64,
    /// The turn that auto-fix started, until its reply has been posted.
    pub(crate) turn: Option<i64>,
    /// The reply of that turn, once the turn has ended.
    pub(crate) reply: Option<String>,
    /// The JSON of `state` as it was read. A save succeeds only if the row still has it.
    stored: String,
}

#[derive(FromRow)]
struct AutoFixRow {
    id: Parsed<SessionId>,
    number: Option<Count>,
    head: Option<String>,
    state: Json<AutoFixState>,
    #[sqlx(rename = "state")]
    state_text: String,
    cost: Count,
    turn: Option<i64>,
    answer: Option<Json<String>>,
}

#[derive(FromRow)]
struct StateRow {
    state: Json<AutoFixState>,
    cost: Count,
}

impl AutoFixRecord {
    /// Decodes the row of an auto-fix job.
    pub(crate) fn from_job(job: &Job) -> Result<Self> {
        let row: AutoFixRow = job.decode()?;
        Ok(Self {
            session: row.id.0,
            number: row.number.map(|number| number.0),
            head: row.head,
            state: row.state.0,
            cost_usd: to_dollars(row.cost),
            turn: row.turn,
            reply: row.answer.map(|reply| reply.0),
            stored: row.state_text,
        })
    }
}

async fn status(connection: &mut AnyConnection, id: &SessionId) -> Result<AutoFixStatus> {
    let query = sqlx::query_as::<_, StateRow>("SELECT state, cost FROM auto_fixes WHERE id = $1")
        .bind(id.as_str());
    let Some(row) = query.fetch_optional(connection).await? else {
        let message = format!("auto-fix is off. Switch it on with: berth auto-fix on {id}");
        return Err(ControlError::new(ErrorCode::AutoFixOff, message));
    };
    Ok(row.state.0.status(to_dollars(row.cost)))
}

/// What auto-fix may still spend, if the session's current turn is one that it began.
pub(crate) async fn auto_fix_allowance(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Option<Allowance>> {
    if !session.progress.auto_fix {
        return Ok(None);
    }
    let query = sqlx::query_as::<_, StateRow>(
        "SELECT state, cost FROM auto_fixes WHERE id = $1 AND latest_turn = $2",
    );
    let query = query.bind(session.id.as_str()).bind(i64::from(session.progress.latest_turn()));
    let Some(row) = query.fetch_optional(connection).await? else { return Ok(None) };
    Ok(row.state.0.allowance(&session.id, to_dollars(row.cost)))
}

impl Log<'_> {
    /// Counts a model response against auto-fix's limit, if auto-fix started the current turn.
    pub(crate) async fn charge_auto_fix(&mut self, cost_usd: f64) -> Result<()> {
        if self.session.progress.auto_fix {
            let query = sqlx::query(
                "UPDATE auto_fixes SET cost = cost + $3 WHERE id = $1 AND latest_turn = $2",
            );
            let query = query
                .bind(self.session.id.as_str())
                .bind(i64::from(self.session.progress.latest_turn()));
            query.bind(to_nanodollars(cost_usd)).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Switches auto-fix on. If it is already on, its counts of attempts and cost restart.
    pub(crate) async fn start_auto_fix(&mut self, settings: &AutoFix) -> Result<()> {
        let repository =
            self.session.plan.repositories.first().map(repository_key).unwrap_or_default();
        let query = sqlx::query(
            "INSERT INTO auto_fixes (id, next_at, owner_id, repository, state)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET next_at = $2, state = $5, number = NULL, cost = 0",
        );
        let query = query
            .bind(self.session.id.as_str())
            .bind(now_ms())
            .bind(self.session.owner.as_str())
            .bind(repository);
        query
            .bind(to_json(&AutoFixState::new(settings.clone(), Timestamp::now())))
            .execute(&mut *self.transaction)
            .await?;
        self.topics.push(Topic::Jobs(JobKind::AutoFixes));
        let message = format!("Auto-fix is on, for {}.", settings.describe_limits());
        self.append_raw(Event::AutoFix { on: true, message, code: None }).await?;
        self.renew_policy().await
    }

    /// Schedules a poll because a turn has ended. If auto-fix started that turn, the poll posts
    /// `reply` on the pull request.
    pub(crate) async fn record_auto_fix_reply(&mut self, turn: u32, reply: &str) -> Result<()> {
        if self.session.progress.auto_fix {
            let query = sqlx::query(
                "UPDATE auto_fixes SET next_at = $2, answer = CASE WHEN turn = $3
                 THEN $4 ELSE answer END WHERE id = $1",
            );
            let query = query.bind(self.session.id.as_str()).bind(now_ms()).bind(i64::from(turn));
            query
                .bind(to_json(&format!("{reply:.MAX_REPLY_CHARS$}")))
                .execute(&mut *self.transaction)
                .await?;
            self.topics.push(Topic::Jobs(JobKind::AutoFixes));
        }
        Ok(())
    }
}

impl Store {
    pub(crate) async fn start_auto_fix(
        &self,
        id: &SessionId,
        settings: &AutoFix,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        if log.session.progress.state == State::Archived {
            return Err(ControlError::new(
                ErrorCode::SessionArchived,
                format!("the session is archived. Restore it with: berth session unarchive {id}"),
            ));
        }
        log.start_auto_fix(settings).await?;
        log.commit().await
    }

    /// Returns auto-fix's settings and what it has used. Fails if it is off.
    pub(crate) async fn auto_fix(&self, id: &SessionId) -> Result<AutoFixStatus> {
        status(&mut *self.reader.acquire().await?, id).await
    }

    /// Restarts auto-fix with the settings that `change` returns.
    pub(crate) async fn change_auto_fix(
        &self,
        id: &SessionId,
        change: impl FnOnce(AutoFix) -> Result<AutoFix>,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        let old = status(&mut log.transaction, id).await?.settings;
        let settings = change(old)?;
        log.start_auto_fix(&settings).await?;
        log.commit().await
    }

    /// Switches auto-fix off. A `code` means that it failed, and the owner's webhooks are then
    /// notified.
    pub(crate) async fn end_auto_fix(
        &self,
        id: &SessionId,
        reason: &str,
        code: Option<ErrorCode>,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        let query = sqlx::query("DELETE FROM auto_fixes WHERE id = $1").bind(id.as_str());
        if query.execute(&mut *log.transaction).await?.rows_affected() == 1 {
            let message = format!("Auto-fix is off: {reason}.");
            log.append(Event::AutoFix { on: false, message: message.clone(), code }).await?;
            log.renew_policy().await?;
            if code.is_some() {
                log.notify_owner(WebhookEvent::NeedsInput, code, message).await?;
            }
        }
        log.commit().await
    }

    /// Lists the same user's other sessions that have auto-fix on for this pull request.
    pub(crate) async fn other_auto_fix_sessions(
        &self,
        id: &SessionId,
        number: u64,
    ) -> Result<Vec<SessionId>> {
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT other.id FROM auto_fixes AS own JOIN auto_fixes AS other USING (owner_id, \
             repository)
             WHERE own.id = $1 AND other.id <> $1 AND other.number = $2",
        );
        let ids = query.bind(id.as_str()).bind(sql_int(number)).fetch_all(&self.reader).await?;
        Ok(ids.into_iter().map(|Parsed(id)| id).collect())
    }

    /// Records that a turn's reply has been posted.
    pub(crate) async fn clear_auto_fix_reply(&self, id: &SessionId, turn: i64) -> Result<()> {
        let query = sqlx::query(
            "UPDATE auto_fixes SET turn = NULL, answer = NULL WHERE id = $1 AND turn = $2",
        );
        Ok(query.bind(id.as_str()).bind(turn).execute(&self.writer).await.map(drop)?)
    }

    /// Saves the record and, given a prompt and its data, starts a turn. Does neither if another
    /// replica saved the record first.
    pub(crate) async fn save_auto_fix(
        &self,
        record: &AutoFixRecord,
        message: Option<(String, String)>,
    ) -> Result<()> {
        let mut log = self.lock_session(&record.session).await?;
        let turn = message.as_ref().map(|_| i64::from(log.session.progress.turns_sent) + 1);
        let query = sqlx::query(
            "UPDATE auto_fixes SET state = $3, number = $4, head = $5, turn = COALESCE($6, turn),
             latest_turn = COALESCE($6, latest_turn) WHERE id = $1 AND state = $2",
        );
        let query =
            query.bind(record.session.as_str()).bind(&record.stored).bind(to_json(&record.state));
        let query = query
            .bind(record.number.map(sql_int))
            .bind(record.head.as_deref().map(without_nul))
            .bind(turn);
        if query.execute(&mut *log.transaction).await?.rows_affected() == 1
            && let Some((text, data)) = message
        {
            crate::usage::check_limits(&mut log.transaction, &log.session, Timestamp::now())
                .await?;
            log.add_message(text, Some(Origin::new(Source::AutoFix, Some(data)))).await?;
            log.explain_wait().await?;
        }
        log.commit().await.map(drop)
    }

    /// Adds an event that says why auto-fix could not read the pull request.
    pub(crate) async fn report_auto_fix_retry(
        &self,
        id: &SessionId,
        cause: &ControlError,
    ) -> Result<()> {
        let mut log = self.lock_session(id).await?;
        if log.session.progress.auto_fix {
            log.append(Event::AutoFix {
                on: true,
                message: format!("Auto-fix will try again: {cause}."),
                code: Some(cause.code),
            })
            .await?;
        }
        log.commit().await.map(drop)
    }
}
