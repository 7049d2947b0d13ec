//! The sessions that have auto-fix on. Each change is made under the session's row lock.

use berth_protocol::SessionId;
use berth_protocol::egress::Allowance;
use berth_protocol::event::Event;
use berth_protocol::session::{AutoFix, AutoFixStatus, State};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::webhook::WebhookEvent;
use jiff::Timestamp;
use sqlx::{AnyConnection, Row};

use crate::automation::auto_fix::Watch;
use crate::infra::db::{Store, document, now_ms, parsed, sql_int, to_json, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::{Job, JobKind};
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord};
use crate::usage::dollars;

/// GitHub's limit on a comment leaves room for the link.
const MAX_ANSWER: usize = 60_000;

pub(crate) struct FixRecord {
    pub(crate) session: SessionId,
    pub(crate) number: Option<u64>,
    pub(crate) head: Option<String>,
    pub(crate) watch: Watch,
    /// Of its turns.
    pub(crate) cost_usd: f64,
    /// The turn that has not been answered for, and once it has ended the answer.
    pub(crate) turn: Option<(i64, Option<String>)>,
    /// The watch as it is stored. A save succeeds only while that is so.
    stored: String,
}

impl Job {
    pub(crate) fn auto_fix(&self) -> Result<FixRecord> {
        let row = &self.row;
        let answer = row
            .try_get::<Option<String>, _>("answer")?
            .map(|_| document(row, "answer"))
            .transpose()?;
        Ok(FixRecord {
            session: parsed(row, "id")?,
            number: row.try_get::<Option<i64>, _>("number")?.map(|number| number as u64),
            head: row.try_get("head")?,
            watch: document(row, "state")?,
            cost_usd: dollars(row, "cost")?,
            turn: row.try_get::<Option<i64>, _>("turn")?.map(|turn| (turn, answer)),
            stored: row.try_get("state")?,
        })
    }
}

async fn status(connection: &mut AnyConnection, id: &SessionId) -> Result<AutoFixStatus> {
    let query = sqlx::query("SELECT state, cost FROM auto_fixes WHERE id = $1").bind(id.as_str());
    let off = || {
        ControlError::not_found(format!(
            "auto-fix is off. Switch it on with: berth auto-fix on {id}"
        ))
    };
    let row = query.fetch_optional(connection).await?.ok_or_else(off)?;
    Ok(document::<Watch>(&row, "state")?.status(dollars(&row, "cost")?))
}

/// What auto-fix may still spend, if the session's current turn is one that it began.
pub(crate) async fn allowance(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Option<Allowance>> {
    if !session.progress.auto_fix {
        return Ok(None);
    }
    let query =
        sqlx::query("SELECT state, cost FROM auto_fixes WHERE id = $1 AND latest_turn = $2");
    let query = query.bind(session.id.as_str()).bind(i64::from(session.progress.latest_turn()));
    let Some(row) = query.fetch_optional(connection).await? else { return Ok(None) };
    Ok(document::<Watch>(&row, "state")?.allowance(&session.id, dollars(&row, "cost")?))
}

impl Log<'_> {
    /// Counts an answer of the model against auto-fix's limit, if auto-fix began the current turn.
    pub(crate) async fn charge_auto_fix(&mut self, cost_usd: f64) -> Result<()> {
        if self.session.progress.auto_fix {
            let query = sqlx::query(
                "UPDATE auto_fixes SET cost = cost + $3 WHERE id = $1 AND latest_turn = $2",
            );
            let query = query
                .bind(self.session.id.as_str())
                .bind(i64::from(self.session.progress.latest_turn()));
            query.bind((cost_usd * 1e9).round() as i64).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Begins anew if it is on already.
    pub(crate) async fn start_auto_fix(&mut self, settings: &AutoFix) -> Result<()> {
        let repository = self
            .session
            .plan
            .repositories
            .first()
            .map(crate::automation::github::key)
            .unwrap_or_default();
        let query = sqlx::query(
            "INSERT INTO auto_fixes (id, next_at, owner_id, repository, state) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET next_at = $2, state = $5, number = NULL, cost = 0",
        );
        let query = query
            .bind(self.session.id.as_str())
            .bind(now_ms())
            .bind(self.session.owner.as_str())
            .bind(repository);
        query
            .bind(to_json(&Watch::new(settings.clone(), Timestamp::now())))
            .execute(&mut *self.transaction)
            .await?;
        self.topics.push(Topic::Jobs(JobKind::AutoFixes));
        let message = format!("Auto-fix is on, for {}.", settings.describe_limits());
        self.append_raw(Event::AutoFix { on: true, message }).await?;
        self.renew_policy().await
    }

    /// A turn has ended. If auto-fix began it, this is what to answer.
    pub(crate) async fn answer_for(&mut self, turn: u32, answer: &str) -> Result<()> {
        if self.session.progress.auto_fix {
            let query = sqlx::query(
                "UPDATE auto_fixes SET next_at = $2, answer = CASE WHEN turn = $3 THEN $4 ELSE answer END WHERE id = $1",
            );
            let query = query.bind(self.session.id.as_str()).bind(now_ms()).bind(i64::from(turn));
            query
                .bind(to_json(&format!("{answer:.MAX_ANSWER$}")))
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
            return Err(ControlError::conflict(
                "the session is archived. Bring it back with: berth session unarchive",
            ));
        }
        log.start_auto_fix(settings).await?;
        log.commit().await
    }

    pub(crate) async fn auto_fix(&self, id: &SessionId) -> Result<AutoFixStatus> {
        status(&mut *self.reader.acquire().await?, id).await
    }

    /// Begins anew, with the settings that `change` makes of the present ones.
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

    /// With `needs_person`, the owner's webhooks are told.
    pub(crate) async fn end_auto_fix(
        &self,
        id: &SessionId,
        reason: &str,
        needs_person: bool,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        let query = sqlx::query("DELETE FROM auto_fixes WHERE id = $1").bind(id.as_str());
        if query.execute(&mut *log.transaction).await?.rows_affected() == 1 {
            let message = format!("Auto-fix is off: {reason}.");
            log.append(Event::AutoFix { on: false, message: message.clone() }).await?;
            log.renew_policy().await?;
            if needs_person {
                log.notify_owner(WebhookEvent::NeedsInput, message).await?;
            }
        }
        log.commit().await
    }

    /// The same user's other sessions that watch this pull request.
    pub(crate) async fn fixers(&self, id: &SessionId, number: u64) -> Result<Vec<SessionId>> {
        let query = sqlx::query(
            "SELECT other.id FROM auto_fixes AS own JOIN auto_fixes AS other USING (owner_id, repository)
             WHERE own.id = $1 AND other.id <> $1 AND other.number = $2",
        );
        query
            .bind(id.as_str())
            .bind(sql_int(number))
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(|row| parsed(row, "id"))
            .collect()
    }

    pub(crate) async fn note_answered(&self, id: &SessionId, turn: i64) -> Result<()> {
        let query = sqlx::query(
            "UPDATE auto_fixes SET turn = NULL, answer = NULL WHERE id = $1 AND turn = $2",
        );
        Ok(query.bind(id.as_str()).bind(turn).execute(&self.writer).await.map(drop)?)
    }

    /// Saves the record, and with a message and its data begins a turn. Does neither if another
    /// replica was first.
    pub(crate) async fn save_fix(
        &self,
        record: &FixRecord,
        message: Option<(String, String)>,
    ) -> Result<()> {
        let mut log = self.lock_session(&record.session).await?;
        let turn = message.as_ref().map(|_| i64::from(log.session.progress.turns_sent) + 1);
        let query = sqlx::query(
            "UPDATE auto_fixes SET state = $3, number = $4, head = $5, turn = COALESCE($6, turn),
             latest_turn = COALESCE($6, latest_turn) WHERE id = $1 AND state = $2",
        );
        let query =
            query.bind(record.session.as_str()).bind(&record.stored).bind(to_json(&record.watch));
        let query = query
            .bind(record.number.map(sql_int))
            .bind(record.head.as_deref().map(without_nul))
            .bind(turn);
        if query.execute(&mut *log.transaction).await?.rows_affected() == 1
            && let Some((text, data)) = message
        {
            crate::usage::admit(&mut log.transaction, &log.session, Timestamp::now()).await?;
            log.add_message(text, Some(Origin::new(Source::AutoFix, Some(data)))).await?;
            log.explain_wait().await?;
        }
        log.commit().await.map(drop)
    }

    /// Tells the session why its auto-fix cannot look.
    pub(crate) async fn note_fix_trouble(
        &self,
        id: &SessionId,
        cause: &ControlError,
    ) -> Result<()> {
        let mut log = self.lock_session(id).await?;
        if log.session.progress.auto_fix {
            log.append(Event::AutoFix {
                on: true,
                message: format!("Auto-fix will try again: {cause}."),
            })
            .await?;
        }
        log.commit().await.map(drop)
    }
}
