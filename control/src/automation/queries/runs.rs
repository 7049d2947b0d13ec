//! Routines' runs. A firing, its run and its session are stored in one transaction, under the
//! routine's row lock.

use berth_protocol::event::Event;
use berth_protocol::routine::{Fault, RoutineSpec, Run, RunStatus};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::webhook::{Notification, WebhookEvent};
use berth_protocol::{Digest, ErrorCode, RoutineId, RunId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::routines::RoutineRecord;
use super::{routines, webhooks};
use crate::automation::schedule::Schedule;
use crate::infra::db::{Count, FromRow, Json, Millis, Store, Transaction, to_json, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::JobKind;
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord};
use crate::usage::{check_limits, to_dollars};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// One request to run a routine.
pub(crate) struct Firing {
    /// Identifies the firing: its time, event id or idempotency key. Each key gets one run.
    pub(crate) key: String,
    pub(crate) origin: Origin,
    /// A summary of the GitHub event, if one caused the firing.
    pub(crate) event: Option<String>,
    /// For a scheduled firing, the time at which it was due.
    pub(crate) due: Option<Timestamp>,
    pub(crate) late: bool,
}

/// Why a firing gets no session.
pub(crate) enum NotStarted {
    Skipped(ControlError),
    Failed(Fault, ControlError),
}

impl Firing {
    /// Tells a repeated request from another one with the same key. The text of a GitHub event is
    /// left out, because it differs between channels.
    fn text_hash(&self) -> String {
        let text = self.origin.text.as_deref().filter(|_| self.origin.source != Source::GitHub);
        Digest::of(text.unwrap_or_default()).hex()
    }
}

#[derive(FromRow)]
struct FiredRow {
    text_hash: String,
    body: Json<Run>,
}

#[derive(FromRow)]
struct RunRow {
    body: Json<Run>,
    cost: Count,
}

impl Store {
    /// Stores a firing's run, and starts its session unless a limit prevents that.
    ///
    /// A firing that gets no session is an error for a caller who is waiting for the response, and
    /// is otherwise stored as a skipped or failed run. Returns `None` if the routine was
    /// deleted or is no longer due.
    pub(crate) async fn fire(
        &self,
        id: &RoutineId,
        firing: Firing,
        session: Result<SessionRecord, NotStarted>,
        now: Timestamp,
    ) -> Result<Option<Run>> {
        let source = firing.origin.source;
        let mut transaction = self.writer.begin().await?;
        let Some(mut routine) = routines::lock(&mut transaction, id).await? else {
            return Ok(None);
        };
        if firing.due.is_some() {
            if routine.next_at != firing.due {
                return Ok(None);
            }
            routine.next_at =
                Schedule::of(&routine.spec).ok().and_then(|schedule| schedule.after(now));
            routines::save_progress(&mut transaction, &routine).await?;
        }
        if let Some(earlier) = find_run(&mut transaction, id, &firing).await? {
            transaction.commit().await?;
            return Ok(Some(earlier));
        }
        let planned = session.as_ref().ok();
        let session = match check_can_run(&mut transaction, &routine, source, planned, now).await {
            Ok(()) => session,
            Err(error) if error.code == ErrorCode::Internal => return Err(error),
            Err(error) => Err(NotStarted::Skipped(error)),
        };
        let mut run = new_run(id, &firing, session.as_ref().ok(), now);
        let (status, fault, error) = match session {
            Ok(session) => {
                insert_run(&mut transaction, &run, &firing, Some(&session.plan.branch)).await?;
                self.start_run(transaction, routine.spec, firing, session).await?;
                return Ok(Some(run));
            }
            Err(NotStarted::Skipped(error)) => (RunStatus::Skipped, None, error),
            Err(NotStarted::Failed(fault, error)) => (RunStatus::Failed, Some(fault), error),
        };
        if matches!(source, Source::Api | Source::Manual) {
            return Err(error);
        }
        set_outcome(&mut run, status, fault, Some((error.code, &error.to_string())));
        insert_run(&mut transaction, &run, &firing, None).await?;
        if status == RunStatus::Failed {
            report_failure(&mut transaction, routine, &run).await?;
        }
        self.commit(transaction, vec![Topic::Jobs(JobKind::Notifications)]).await?;
        Ok(Some(run))
    }

    /// Queues a run's session with the routine's prompt, and commits the transaction.
    async fn start_run(
        &self,
        transaction: Transaction,
        spec: RoutineSpec,
        firing: Firing,
        session: SessionRecord,
    ) -> Result<()> {
        let mut log = self.insert_session(transaction, session).await?;
        if let Some(settings) =
            spec.auto_fix.as_ref().filter(|_| log.session.plan.opens_pull_request)
        {
            log.start_auto_fix(settings).await?;
        }
        log.add_message(spec.prompt, Some(firing.origin)).await?;
        if let Some(due) = firing.due.filter(|_| firing.late) {
            let message = format!(
                "This run is late: it was due at {due}. It replaces any runs missed since."
            );
            log.append(Event::Notice { message }).await?;
        }
        log.explain_wait().await?;
        log.commit().await.map(drop)
    }

    /// Lists a routine's runs, newest first, from the one after `before`.
    pub(crate) async fn runs(
        &self,
        routine: &RoutineId,
        before: Option<&RunId>,
        limit: u32,
    ) -> Result<Vec<Run>> {
        let query = sqlx::query_as::<_, RunRow>(
            "SELECT body, (SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM charges
                           WHERE session_id = runs.session_id) AS cost
             FROM runs WHERE routine_id = $1 AND ($3 = '' OR (created_at, id) <
                 (SELECT created_at, id FROM runs WHERE routine_id = $1 AND id = $3))
             ORDER BY created_at DESC, id DESC LIMIT $2",
        );
        let query = query.bind(routine.as_str()).bind(i64::from(limit));
        let mut runs = Vec::new();
        for row in query.bind(before.map_or("", RunId::as_str)).fetch_all(&self.reader).await? {
            let run = row.body.0;
            let hosts = sqlx::query_scalar(
                "SELECT DISTINCT wanted_rule FROM decisions
                 WHERE session_id = $1 AND wanted_rule IS NOT NULL ORDER BY 1 LIMIT 100",
            );
            let refused_hosts = hosts
                .bind(run.session_id.as_ref().map(ToString::to_string))
                .fetch_all(&self.reader)
                .await?;
            runs.push(Run { cost_usd: to_dollars(row.cost), refused_hosts, ..run });
        }
        Ok(runs)
    }

    /// Returns the URL and branch of the routine's latest pull request, ignoring runs that a GitHub
    /// event started.
    pub(crate) async fn last_pull_request(
        &self,
        routine: &RoutineId,
    ) -> Result<Option<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT pull_request, branch FROM runs
             WHERE routine_id = $1 AND pull_request IS NOT NULL AND source <> 'github'
             ORDER BY created_at DESC LIMIT 1",
        );
        Ok(query.bind(routine.as_str()).fetch_optional(&self.reader).await?)
    }

    /// Whether one of the routine's runs worked on this branch.
    pub(crate) async fn is_branch_of(&self, routine: &RoutineId, branch: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM runs WHERE routine_id = $1 AND branch = $2 LIMIT 1");
        Ok(query
            .bind(routine.as_str())
            .bind(without_nul(branch))
            .fetch_optional(&self.reader)
            .await?
            .is_some())
    }
}

fn new_run(
    routine: &RoutineId,
    firing: &Firing,
    session: Option<&SessionRecord>,
    now: Timestamp,
) -> Run {
    Run {
        run_id: RunId::generate(),
        routine_id: routine.clone(),
        trigger: firing.origin.source,
        event: firing.event.clone(),
        scheduled_for: firing.due,
        late: firing.late,
        status: RunStatus::Running,
        fault: None,
        reason: None,
        code: None,
        session_id: session.map(|session| session.id.clone()),
        url: None,
        pull_request: session.and_then(|session| session.plan.pull_request.clone()),
        refused_hosts: Vec::new(),
        denied_tools: Vec::new(),
        cost_usd: 0.0,
        created_at: now,
        finished_at: None,
    }
}

/// Finds the run of an earlier firing with the same key.
async fn find_run(
    connection: &mut AnyConnection,
    routine: &RoutineId,
    firing: &Firing,
) -> Result<Option<Run>> {
    let query = sqlx::query_as::<_, FiredRow>(
        "SELECT text_hash, body FROM runs WHERE routine_id = $1 AND firing = $2",
    );
    match query.bind(routine.as_str()).bind(&firing.key).fetch_optional(connection).await? {
        Some(row) if row.text_hash != firing.text_hash() => Err(ControlError::new(
            ErrorCode::IdempotencyKeyReused,
            "this Idempotency-Key was used for another request. Send a new key",
        )),
        row => Ok(row.map(|row| row.body.0)),
    }
}

async fn insert_run(
    connection: &mut AnyConnection,
    run: &Run,
    firing: &Firing,
    branch: Option<&str>,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO runs (id, routine_id, firing, text_hash, source, status, session_id, branch,
         pull_request, body, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    )
    .bind(run.run_id.as_str())
    .bind(run.routine_id.as_str())
    .bind(&firing.key)
    .bind(firing.text_hash())
    .bind(run.trigger.as_str())
    .bind(run.status.as_str())
    .bind(run.session_id.as_ref().map(ToString::to_string))
    .bind(branch.map(String::from))
    .bind(run.pull_request.clone())
    .bind(to_json(run))
    .bind(run.created_at.as_millisecond())
    .execute(connection)
    .await?;
    Ok(())
}

/// Fails if the routine is paused, or one of its limits leaves no room for this firing.
async fn check_can_run(
    connection: &mut AnyConnection,
    routine: &RoutineRecord,
    source: Source,
    session: Option<&SessionRecord>,
    now: Timestamp,
) -> Result<()> {
    let RoutineRecord { id, spec, .. } = routine;
    if let Some(reason) = routine.paused.as_ref().filter(|_| source != Source::Manual) {
        let message = format!(
            "the routine is paused: {reason}. Its owner can run: berth routine resume {id}"
        );
        return Err(ControlError::new(ErrorCode::RoutinePaused, message));
    }
    if source == Source::Schedule && !spec.allow_overlap {
        let running =
            sqlx::query("SELECT 1 FROM runs WHERE routine_id = $1 AND status = 'running' LIMIT 1");
        if running.bind(id.as_str()).fetch_optional(&mut *connection).await?.is_some() {
            let message = "the last run is still going, and runs may not overlap";
            return Err(ControlError::new(ErrorCode::RunInProgress, message));
        }
    }
    if matches!(source, Source::Api | Source::GitHub) {
        let limit = spec.max_runs_per_hour;
        let query = sqlx::query_scalar::<_, Millis>(
            "SELECT created_at FROM runs
             WHERE routine_id = $1 AND created_at > $2 AND session_id IS NOT NULL
             AND source IN ('api', 'github') ORDER BY created_at DESC LIMIT 1 OFFSET $3",
        );
        let query =
            query.bind(id.as_str()).bind((now - HOUR).as_millisecond()).bind(i64::from(limit) - 1);
        if let Some(Millis(oldest)) = query.fetch_optional(&mut *connection).await? {
            let message = format!("the routine has reached its limit of {limit} runs in an hour");
            let error = ControlError::new(ErrorCode::RunLimitReached, message);
            return Err(error.with_retry_at(oldest + HOUR));
        }
    }
    match session {
        Some(session) => check_limits(connection, session, now).await,
        None => Ok(()),
    }
}

fn set_outcome(
    run: &mut Run,
    status: RunStatus,
    fault: Option<Fault>,
    cause: Option<(ErrorCode, &str)>,
) {
    run.status = status;
    run.fault = fault;
    run.code = cause.map(|(code, _)| code);
    run.reason = cause.map(|(_, reason)| reason.into());
    run.finished_at = Some(Timestamp::now());
}

/// Counts a run that failed before it had a session, and notifies the owner's webhooks.
async fn report_failure(
    connection: &mut AnyConnection,
    routine: RoutineRecord,
    run: &Run,
) -> Result<()> {
    let owner = routine.owner.clone();
    let title = routine.spec.name.clone();
    let pause_notice = count_outcome(connection, routine, true).await?;
    let notification = Notification {
        event_type: WebhookEvent::Failed,
        time: run.created_at,
        session_id: None,
        url: None,
        routine_id: Some(run.routine_id.clone()),
        title,
        message: run.reason.clone().unwrap_or_default() + pause_notice,
        code: run.code,
        pull_request: None,
        cost_usd: 0.0,
    };
    webhooks::queue_notification(connection, &owner, &notification, true).await.map(drop)
}

/// Updates the routine's count of failures in a row, and pauses the routine at its limit. Returns
/// the text to add to the run's notification, which is empty unless it paused.
async fn count_outcome(
    connection: &mut AnyConnection,
    mut routine: RoutineRecord,
    has_failed: bool,
) -> Result<&'static str> {
    routine.failures = if has_failed { routine.failures + 1 } else { 0 };
    // A limit of 0 means never.
    let limit = u64::from(routine.spec.pause_after_failures);
    let pauses = routine.paused.is_none() && limit > 0 && routine.failures >= limit;
    if pauses {
        routine.paused = Some(format!("its last {} runs failed", routine.failures));
    }
    routines::save_progress(connection, &routine).await?;
    Ok(if pauses { "\nThe routine is now paused, after repeated failures." } else { "" })
}

impl Log<'_> {
    /// Applies `change` to the session's run, if it has one, and saves the run if `change` returns
    /// true. It then returns the routine, whose row stays locked.
    pub(crate) async fn update_run(
        &mut self,
        change: impl FnOnce(&mut Run) -> bool,
    ) -> Result<Option<RoutineRecord>> {
        let Some(id) = &self.session.plan.routine else { return Ok(None) };
        let routine = routines::lock(&mut self.transaction, id).await?;
        let query =
            sqlx::query_scalar::<_, Json<Run>>("SELECT body FROM runs WHERE session_id = $1")
                .bind(self.session.id.as_str());
        let Some(Json(mut run)) = query.fetch_optional(&mut *self.transaction).await? else {
            return Ok(None);
        };

        if !change(&mut run) {
            return Ok(None);
        }
        let query =
            sqlx::query("UPDATE runs SET status = $2, pull_request = $3, body = $4 WHERE id = $1");
        let query = query
            .bind(run.run_id.as_str())
            .bind(run.status.as_str())
            .bind(run.pull_request.as_deref().map(without_nul));
        Ok(query.bind(to_json(&run)).execute(&mut *self.transaction).await.map(|_| routine)?)
    }

    /// Ends the session's run, unless an earlier turn has ended it.
    async fn end_run(
        &mut self,
        status: RunStatus,
        fault: Option<Fault>,
        cause: Option<(ErrorCode, &str)>,
    ) -> Result<Option<RoutineRecord>> {
        self.update_run(|run| {
            let is_running = run.status == RunStatus::Running;
            if is_running {
                set_outcome(run, status, fault, cause);
            }
            is_running
        })
        .await
    }

    /// Ends the session's run as cancelled, which does not count as a failure.
    pub(crate) async fn cancel_run(&mut self, code: ErrorCode, reason: &str) -> Result<()> {
        self.end_run(RunStatus::Cancelled, None, Some((code, reason))).await.map(drop)
    }

    /// Ends the session's run as succeeded or failed. Returns the text to add to its notification.
    pub(crate) async fn finish_run(
        &mut self,
        failure: Option<(Fault, ErrorCode, &str)>,
    ) -> Result<&'static str> {
        let routine = match failure {
            Some((fault, code, reason)) => {
                self.end_run(RunStatus::Failed, Some(fault), Some((code, reason))).await?
            }
            None => self.end_run(RunStatus::Succeeded, None, None).await?,
        };
        match routine {
            // Code from a fork must not be able to pause a routine.
            Some(routine) if self.session.plan.foreign.is_none() => {
                count_outcome(&mut self.transaction, routine, failure.is_some()).await
            }
            _ => Ok(""),
        }
    }
}
