//! Enforcing limits: whether a turn may start, what it may spend, and when it must stop.

use berth_protocol::egress::Allowance;
use berth_protocol::event::Event;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::State;
use berth_protocol::usage::{Budget, Limits};
use berth_protocol::{ErrorCode, Failure, RoutineId, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::automation::RoutineRecord;
use crate::infra::db::{Count, FromRow, Json, Parsed, Store};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord};
use crate::usage::units::{DAY_MS, next_midnight, start_of, to_dollars};

/// How long a session that is over a limit has to end its turn by itself.
const GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(120);

/// When to try again after reaching a limit on concurrent sessions.
const CONCURRENCY_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// Limits that several sessions share: those of their owner, or of their routine.
pub(super) struct LimitScope {
    /// The routine's id, or empty for the owner's limits.
    routine: String,
    limits: Limits,
    /// "user" or "routine", for messages.
    subject: &'static str,
    /// The command that raises a limit, without the limit's flag.
    advice: String,
}

#[derive(FromRow)]
struct LimitsRow {
    limits: Json<Limits>,
    spec: Option<Json<RoutineSpec>>,
}

pub(super) async fn session_scopes(
    connection: &mut AnyConnection,
    session: &SessionRecord,
) -> Result<Vec<LimitScope>> {
    load_scopes(connection, &session.owner, session.plan.routine.as_ref()).await
}

async fn load_scopes(
    connection: &mut AnyConnection,
    owner: &UserId,
    routine: Option<&RoutineId>,
) -> Result<Vec<LimitScope>> {
    let query = sqlx::query_as::<_, LimitsRow>(
        "SELECT limits, (SELECT spec FROM routines WHERE id = $2) AS spec FROM users WHERE id = $1",
    );
    let routine = routine.map(ToString::to_string).unwrap_or_default();
    let row = query.bind(owner.as_str()).bind(&routine).fetch_one(connection).await?;
    let mut scopes = vec![LimitScope {
        routine: String::new(),
        limits: row.limits.0,
        subject: "user",
        advice: format!("An owner can raise it with: berth user limit {owner}"),
    }];
    if let Some(Json(RoutineSpec { name, limits, .. })) = row.spec {
        let advice = format!("Raise it with: berth routine update '{name}'");
        scopes.push(LimitScope { routine, limits, subject: "routine", advice });
    }
    Ok(scopes)
}

/// What is left today under the tightest daily budget. `None` if no scope has one.
pub(super) async fn daily_allowance(
    connection: &mut AnyConnection,
    owner: &UserId,
    scopes: &[LimitScope],
    now: Timestamp,
) -> Result<Option<Allowance>> {
    let mut tightest = None::<Allowance>;
    for LimitScope { routine, limits, subject, advice } in scopes {
        let Some(limit) = limits.max_daily_cost_usd else { continue };
        let query = sqlx::query_scalar::<_, Count>(
            "SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) AS cost FROM charges
             WHERE owner_id = $1 AND hour_at >= $2 AND ($3 = '' OR routine_id = $3)",
        );
        let query = query.bind(owner.as_str()).bind(start_of(DAY_MS, now)).bind(routine);
        let usd = limit - to_dollars(query.fetch_one(&mut *connection).await?);
        if tightest.as_ref().is_none_or(|tightest| usd < tightest.usd) {
            let refusal = format!(
                "the {subject} has spent the daily budget of ${limit}, which resets at 00:00 UTC. \
                 {advice} --max-daily-usd N"
            );
            tightest = Some(Allowance { usd, refusal });
        }
    }
    Ok(tightest)
}

/// Fails if a limit on cost, time or concurrent sessions leaves no room for another turn.
pub(crate) async fn check_limits(
    connection: &mut AnyConnection,
    session: &SessionRecord,
    now: Timestamp,
) -> Result<()> {
    let is_spent = |allowance: &Allowance| allowance.usd <= 0.0 && session.plan.agent.has_model();
    if let Some(spent) = session.remaining_budget().filter(is_spent) {
        return Err(ControlError::new(ErrorCode::CostLimitReached, spent.refusal));
    }
    if session.time_left().is_some_and(|left| !left.is_positive()) {
        return Err(ControlError::new(ErrorCode::TimeLimitReached, session.time_limit_message()));
    }
    let scopes = session_scopes(connection, session).await?;
    let today = daily_allowance(connection, &session.owner, &scopes, now).await?;
    if let Some(spent) = today.filter(is_spent) {
        let error = ControlError::new(ErrorCode::DailyCostLimitReached, spent.refusal);
        return Err(error.with_retry_at(next_midnight(now)));
    }
    for scope in &scopes {
        check_concurrency(connection, session, scope, now).await?;
    }
    Ok(())
}

/// Fails if a limit on concurrent sessions leaves no room for this one to start.
pub(crate) async fn check_concurrency_limits(
    connection: &mut AnyConnection,
    session: &SessionRecord,
    now: Timestamp,
) -> Result<()> {
    for scope in &session_scopes(connection, session).await? {
        check_concurrency(connection, session, scope, now).await?;
    }
    Ok(())
}

async fn check_concurrency(
    connection: &mut AnyConnection,
    session: &SessionRecord,
    LimitScope { routine, limits, subject, advice }: &LimitScope,
    now: Timestamp,
) -> Result<()> {
    let Some(limit) = limits.max_sessions else { return Ok(()) };
    // Locking the user's row makes sessions that start on different replicas count each other.
    sqlx::query("UPDATE users SET role = role WHERE id = $1")
        .bind(session.owner.as_str())
        .execute(&mut *connection)
        .await?;
    let query = sqlx::query_scalar::<_, Count>(
        "SELECT COUNT(*) AS others FROM sessions
         WHERE state IN ('queued', 'starting', 'running', 'needs_input')
         AND owner_id = $1 AND id <> $2 AND ($3 = '' OR routine_id = $3)
         AND NOT EXISTS (SELECT 1 FROM prebuilds WHERE session_id = sessions.id)",
    );
    let query = query.bind(session.owner.as_str()).bind(session.id.as_str()).bind(routine);
    let Count(others) = query.fetch_one(connection).await?;
    if others < u64::from(limit) {
        return Ok(());
    }
    let plural = if limit == 1 { "" } else { "s" };
    let message = format!(
        "the {subject} has reached the limit of {limit} concurrent session{plural}. Wait for one \
         to finish, or interrupt one (see: berth session list). {advice} --max-sessions N"
    );
    let error = ControlError::new(ErrorCode::ConcurrencyLimitReached, message);
    Err(error.with_retry_at(now + CONCURRENCY_RETRY))
}

impl Log<'_> {
    /// Interrupts the turn and suspends the session because it has reached a limit. Its files are
    /// kept.
    pub(crate) async fn stop_at_limit(&mut self, code: ErrorCode, message: String) -> Result<()> {
        let progress = &self.session.progress;
        if progress.limit.is_none() && progress.stopping.is_none() && progress.has_lease() {
            self.session.stop_at = Some(Timestamp::now() + GRACE_PERIOD);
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

    /// Makes the session's runner fetch its policy again.
    pub(crate) async fn renew_policy(&mut self) -> Result<()> {
        self.topics.push(Topic::Inbox(self.session.id.clone()));
        let query = sqlx::query(
            "UPDATE leases SET policy_version = policy_version + 1 WHERE session_id = $1",
        );
        Ok(query.bind(self.session.id.as_str()).execute(&mut *self.transaction).await.map(drop)?)
    }
}

impl Store {
    /// Returns what the session may still spend under its tightest limit, and for how many seconds
    /// that answer is valid.
    pub(crate) async fn allowance(
        &self,
        session: &SessionRecord,
        now: Timestamp,
    ) -> Result<Option<(Allowance, u64)>> {
        let mut connection = self.reader.acquire().await?;
        let scopes = session_scopes(&mut connection, session).await?;
        let today = daily_allowance(&mut connection, &session.owner, &scopes, now).await?;
        let auto_fix = crate::automation::auto_fix_allowance(&mut connection, session).await?;
        let allowances = [session.remaining_budget(), today, auto_fix];
        let tightest =
            allowances.into_iter().flatten().min_by(|one, other| one.usd.total_cmp(&other.usd));
        Ok(tightest.map(|tightest| {
            (tightest, next_midnight(now).duration_since(now).as_secs() as u64 + 1)
        }))
    }

    /// Returns the message of the daily budget that stops the routine from running, if one does.
    pub(crate) async fn spent_daily_limit(
        &self,
        routine: &RoutineRecord,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let mut connection = self.reader.acquire().await?;
        let scopes = load_scopes(&mut connection, &routine.owner, Some(&routine.id)).await?;
        let left = daily_allowance(&mut connection, &routine.owner, &scopes, now).await?;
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

    /// Stops each session that is over its time limit, and ends each one that was asked to stop and
    /// did not in time.
    pub(crate) async fn enforce_time_limits(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT id FROM sessions WHERE stop_at < $1",
        );
        for Parsed(id) in query.bind(now.as_millisecond()).fetch_all(&self.reader).await? {
            let mut log = self.lock_session(&id).await?;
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
                    log.stop_at_limit(ErrorCode::TimeLimitReached, log.session.time_limit_message())
                        .await?
                }
            }
            log.commit().await?;
        }
        Ok(())
    }
}
