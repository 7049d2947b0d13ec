//! What sessions use, and holding them to their limits.

mod reports;

use berth_protocol::egress::Allowance;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::State;
use berth_protocol::usage::{Budget, Limits, ModelUsage, Usage};
use berth_protocol::webhook::WebhookEvent;
use berth_protocol::{ErrorCode, Failure, RoutineId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::automation::RoutineRecord;
use crate::infra::db::{Store, count, document, parsed, sql_int};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord, has_lease};

pub(super) const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// How long a session that is past a limit has to end its turn by itself.
const GRACE: SignedDuration = SignedDuration::from_secs(120);

pub(crate) fn dollars(row: &AnyRow, column: &str) -> Result<f64> {
    Ok(count(row, column)? as f64 / 1e9)
}

pub(super) fn start_of(period_ms: i64, time: Timestamp) -> i64 {
    time.as_millisecond().div_euclid(period_ms) * period_ms
}

fn tomorrow(now: Timestamp) -> Timestamp {
    now + SignedDuration::from_millis(start_of(DAY_MS, now) + DAY_MS - now.as_millisecond())
}

/// The limits that a session shares with others: its owner's, or its routine's.
struct Shared {
    /// Empty for the owner's.
    routine: String,
    limits: Limits,
    holder: &'static str,
    /// How to raise a limit, up to its flag.
    advice: String,
}

async fn shared_limits(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Vec<Shared>> {
    limits_of(connection, &session.owner, session.plan.routine.as_ref()).await
}

async fn limits_of(
    connection: &mut AnyConnection,
    owner: &UserId,
    routine: Option<&RoutineId>,
) -> Result<Vec<Shared>> {
    let query = sqlx::query(
        "SELECT limits, (SELECT spec FROM routines WHERE id = $2) AS spec FROM users WHERE id = $1",
    );
    let routine = routine.map(ToString::to_string).unwrap_or_default();
    let row = query.bind(owner.as_str()).bind(&routine).fetch_one(connection).await?;
    let limits = document(&row, "limits")?;
    let advice = format!("An owner can raise it with: berth user limit {owner}");
    let mut all = vec![Shared { routine: String::new(), limits, holder: "user", advice }];
    if row.try_get::<Option<String>, _>("spec")?.is_some() {
        let RoutineSpec { name, limits, .. } = document(&row, "spec")?;
        let advice = format!("Raise it with: berth routine update '{name}'");
        all.push(Shared { routine, limits, holder: "routine", advice });
    }
    Ok(all)
}

/// What is left today under the tighter of the daily limits.
async fn left_today(
    connection: &mut AnyConnection,
    owner: &UserId,
    all: &[Shared],
    now: Timestamp,
) -> Result<Option<Allowance>> {
    let mut least = None::<Allowance>;
    for Shared { routine, limits, holder, advice } in all {
        let Some(limit) = limits.max_daily_cost_usd else { continue };
        let query = sqlx::query(
            "SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) AS cost FROM charges
             WHERE owner_id = $1 AND hour_at >= $2 AND ($3 = '' OR routine_id = $3)",
        );
        let row = query
            .bind(owner.as_str())
            .bind(start_of(DAY_MS, now))
            .bind(routine)
            .fetch_one(&mut *connection)
            .await?;
        let usd = limit - dollars(&row, "cost")?;
        if least.as_ref().is_none_or(|least| usd < least.usd) {
            let refusal = format!(
                "the {holder} has spent the daily budget of ${limit}, which begins again at 00:00 UTC. {advice} --max-daily-usd N"
            );
            least = Some(Allowance { usd, refusal });
        }
    }
    Ok(least)
}

/// Refuses a turn that a limit leaves no room for.
pub(crate) async fn admit(
    connection: &mut AnyConnection,
    session: &SessionRecord,
    now: Timestamp,
) -> Result<()> {
    let is_spent =
        |allowance: &Allowance| allowance.usd <= 0.0 && session.plan.agent == AgentKind::Claude;
    if let Some(spent) = session.left_of_budget().filter(is_spent) {
        return Err(ControlError::conflict(spent.refusal));
    } else if session.time_left().is_some_and(|left| !left.is_positive()) {
        return Err(ControlError::conflict(session.time_refusal()));
    }
    let all = shared_limits(connection, session).await?;
    if let Some(spent) = left_today(connection, &session.owner, &all, now).await?.filter(is_spent) {
        return Err(ControlError::limited(spent.refusal, tomorrow(now)));
    }
    for Shared { routine, limits, holder, advice } in &all {
        let Some(limit) = limits.max_sessions else { continue };
        // The lock makes starts on several replicas count each other.
        sqlx::query("UPDATE users SET role = role WHERE id = $1")
            .bind(session.owner.as_str())
            .execute(&mut *connection)
            .await?;
        let query = sqlx::query(
            "SELECT COUNT(*) AS others FROM sessions WHERE state IN ('queued', 'starting', 'running', 'needs_input')
             AND owner_id = $1 AND id <> $2 AND ($3 = '' OR routine_id = $3)
             AND NOT EXISTS (SELECT 1 FROM prebuilds WHERE session_id = sessions.id)",
        );
        let row = query
            .bind(session.owner.as_str())
            .bind(session.id.as_str())
            .bind(routine)
            .fetch_one(&mut *connection)
            .await?;
        if count(&row, "others")? >= limit.into() {
            let message = format!(
                "the {holder} has reached the limit of {limit} concurrent session{}. Wait for one to finish, or interrupt one \
                 (see: berth session list). {advice} --max-sessions N",
                if limit == 1 { "" } else { "s" }
            );
            return Err(ControlError::limited(message, now + SignedDuration::from_secs(30)));
        }
    }
    Ok(())
}

impl SessionRecord {
    fn left_of_budget(&self) -> Option<Allowance> {
        self.plan.budget.max_cost_usd.map(|limit| Allowance {
            usd: limit - self.usage.cost_usd,
            refusal: format!(
                "the session has spent its budget of ${limit}. To raise it: berth session limit {}",
                self.id
            ),
        })
    }

    /// As of the start of its present state.
    fn time_left(&self) -> Option<SignedDuration> {
        self.plan
            .budget
            .max_time_secs
            .map(|seconds| SignedDuration::from_secs(sql_int(seconds)) - self.worked)
    }

    fn time_refusal(&self) -> String {
        let limit =
            SignedDuration::from_secs(sql_int(self.plan.budget.max_time_secs.unwrap_or_default()));
        format!(
            "the session has run for its limit of {limit:#}. To raise it: berth session limit {}",
            self.id
        )
    }

    /// When it is to be stopped, or if it has been asked to stop, when it is to be ended.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        match self.progress.state {
            _ if self.progress.limit.is_some() || self.progress.stopping.is_some() => self.stop_at,
            State::Running => self.time_left().map(|left| self.state_since + left),
            _ => None,
        }
    }

    /// With the time of its present state.
    pub(crate) fn usage_at(&self, now: Timestamp) -> Usage {
        let mut usage = self.usage;
        usage += held(self.progress.state, now.duration_since(self.state_since));
        usage
    }
}

fn held(state: State, time: SignedDuration) -> Usage {
    Usage {
        sandbox_seconds: if has_lease(state) { time.as_secs_f64().max(0.0) } else { 0.0 },
        ..Usage::default()
    }
}

impl Log<'_> {
    /// Accounts for the state that the session is leaving.
    pub(crate) async fn close_period(&mut self, now: Timestamp) -> Result<()> {
        let time = now.duration_since(std::mem::replace(&mut self.session.state_since, now));
        if self.state_before == State::Running {
            self.session.worked += time;
        }
        if has_lease(self.state_before) {
            self.charge(held(self.state_before, time), now).await
        } else {
            Ok(())
        }
    }

    /// Once a daily limit is reached, the owner's other sessions are told. Their webhooks are told
    /// the first time.
    pub(crate) async fn charge_for_model(&mut self, usage: ModelUsage) -> Result<()> {
        let now = Timestamp::now();
        let usage = Usage::from(usage);
        self.charge(usage, now).await?;
        self.charge_auto_fix(usage.cost_usd).await?;
        let (owner, all) =
            (&self.session.owner, shared_limits(&mut self.transaction, &self.session).await?);
        if let Some(left) = left_today(&mut self.transaction, owner, &all, now)
            .await?
            .filter(|left| left.usd <= 0.0)
        {
            let query = sqlx::query(
                "UPDATE leases SET policy_version = policy_version + 1
                 WHERE (SELECT owner_id FROM sessions WHERE id = session_id) = $1 RETURNING session_id",
            );
            for row in query.bind(owner.as_str()).fetch_all(&mut *self.transaction).await? {
                self.topics.push(Topic::Inbox(parsed(&row, "session_id")?));
            }
            if left.usd + usage.cost_usd > 0.0 {
                self.notify_owner(
                    WebhookEvent::NeedsInput,
                    format!("No more turns start today: {}.", left.refusal),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn charge(&mut self, usage: Usage, now: Timestamp) -> Result<()> {
        self.session.usage += usage;
        sqlx::query(
            "INSERT INTO charges VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT (session_id, hour_at) DO UPDATE
             SET cost = charges.cost + $6, input_tokens = charges.input_tokens + $7, output_tokens = charges.output_tokens + $8,
             cache_write_tokens = charges.cache_write_tokens + $9, cache_read_tokens = charges.cache_read_tokens + $10,
             sandbox_ms = charges.sandbox_ms + $11",
        )
        .bind(self.session.id.as_str())
        .bind(start_of(HOUR_MS, now))
        .bind(self.session.owner.as_str())
        .bind(self.session.environment_id.as_str())
        .bind(self.session.plan.routine.as_ref().map(ToString::to_string))
        .bind((usage.cost_usd * 1e9).round() as i64)
        .bind(sql_int(usage.input_tokens))
        .bind(sql_int(usage.output_tokens))
        .bind(sql_int(usage.cache_write_tokens))
        .bind(sql_int(usage.cache_read_tokens))
        .bind((usage.sandbox_seconds * 1e3).round() as i64)
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Ends the turn and suspends the session, which keeps its files.
    pub(crate) async fn stop(&mut self, code: ErrorCode, message: String) -> Result<()> {
        let progress = &self.session.progress;
        if progress.limit.is_none() && progress.stopping.is_none() && progress.has_lease() {
            self.session.stop_at = Some(Timestamp::now() + GRACE);
            for event in [
                Event::LimitReached(Failure { code, message }),
                Event::Interrupt { turn: None },
                Event::Suspend,
            ] {
                self.append_raw(event).await?;
            }
        }
        Ok(())
    }

    /// Has the session's runner fetch its policy again.
    pub(crate) async fn renew_policy(&mut self) -> Result<()> {
        self.topics.push(Topic::Inbox(self.session.id.clone()));
        let query = sqlx::query(
            "UPDATE leases SET policy_version = policy_version + 1 WHERE session_id = $1",
        );
        Ok(query.bind(self.session.id.as_str()).execute(&mut *self.transaction).await.map(drop)?)
    }
}

impl Store {
    /// What the session may still spend, and for how many seconds that holds.
    pub(crate) async fn allowance(
        &self,
        session: &SessionRecord,
        now: Timestamp,
    ) -> Result<Option<(Allowance, u64)>> {
        let mut connection = self.reader.acquire().await?;
        let all = shared_limits(&mut connection, session).await?;
        let today = left_today(&mut connection, &session.owner, &all, now).await?;
        let fixing = crate::automation::allowance(&mut connection, session).await?;
        let all = [session.left_of_budget(), today, fixing];
        let least = all.into_iter().flatten().min_by(|one, other| one.usd.total_cmp(&other.usd));
        Ok(least.map(|least| (least, tomorrow(now).duration_since(now).as_secs() as u64 + 1)))
    }

    /// Says which daily limit keeps the routine from running, if one does.
    pub(crate) async fn spent_daily_limit(
        &self,
        routine: &RoutineRecord,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let mut connection = self.reader.acquire().await?;
        let all = limits_of(&mut connection, &routine.owner, Some(&routine.id)).await?;
        let left = left_today(&mut connection, &routine.owner, &all, now).await?;
        Ok(left.filter(|left| left.usd <= 0.0).map(|left| left.refusal))
    }

    pub(crate) async fn change_budget(
        &self,
        id: &SessionId,
        change: impl FnOnce(Budget) -> Result<Budget>,
    ) -> Result<SessionRecord> {
        let mut log = self.lock_session(id).await?;
        log.session.plan.budget = change(log.session.plan.budget)?;
        log.save_plan().await?;
        log.renew_policy().await?;
        log.commit().await
    }

    pub(crate) async fn enforce_time_limits(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query("SELECT id FROM sessions WHERE stop_at < $1");
        for row in query.bind(now.as_millisecond()).fetch_all(&self.reader).await? {
            let mut log = self.lock_session(&parsed(&row, "id")?).await?;
            let progress = log.session.progress.clone();
            match (progress.stopping.clone(), progress.limit.clone()) {
                _ if log.session.deadline().is_none_or(|deadline| deadline > now) => continue,
                (Some(stopping), _) => log.end_without_checkpoint(stopping.reason).await?,
                (_, Some(message)) if progress.has_unstored_work() => {
                    log.store_and_end(message, State::Failed, Some(progress.limit_code)).await?
                }
                (_, Some(message)) => {
                    log.append(Event::Failed(Failure::new(progress.limit_code, message))).await?
                }
                (None, None) => {
                    log.stop(ErrorCode::TimeLimitReached, log.session.time_refusal()).await?
                }
            }
            log.commit().await?;
        }
        Ok(())
    }
}
