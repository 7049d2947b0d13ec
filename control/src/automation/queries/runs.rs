//! Routines' runs. A firing, its run and its session are stored in one transaction, under the
//! routine's row lock.

use berth_protocol::event::Event;
use berth_protocol::routine::{Fault, Run, RunStatus};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::webhook::{Notification, WebhookEvent};
use berth_protocol::{Digest, ErrorKind, RoutineId, RunId};
use jiff::{SignedDuration, Timestamp};
use sqlx::{AnyConnection, Row};

use super::routines::{self, RoutineRecord};
use super::webhooks;
use crate::automation::schedule::Schedule;
use crate::infra::db::{Store, document, time, to_json, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::JobKind;
use crate::infra::signals::Topic;
use crate::sessions::{Log, SessionRecord};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

pub(crate) struct Firing {
    /// A routine answers each key once.
    pub(crate) key: String,
    pub(crate) origin: Origin,
    pub(crate) event: Option<String>,
    /// For a schedule, the routine's next time.
    pub(crate) due: Option<Timestamp>,
    pub(crate) late: bool,
}

/// Why a firing gets no session.
pub(crate) enum Miss {
    Skipped(ControlError),
    Failed(Fault, ControlError),
}

impl Store {
    /// Returns nothing if the routine is gone, or is no longer due. A caller who waits is told of a
    /// miss, and any other miss is stored as a run.
    pub(crate) async fn fire(
        &self,
        id: &RoutineId,
        firing: Firing,
        session: Result<SessionRecord, Miss>,
        now: Timestamp,
    ) -> Result<Option<Run>> {
        let (mut transaction, source) = (self.writer.begin().await?, firing.origin.source);
        let routine = routines::lock(&mut transaction, id).await?;
        let Some(mut routine) =
            routine.filter(|routine| firing.due.is_none_or(|due| routine.next_at == Some(due)))
        else {
            return Ok(None);
        };
        if firing.due.is_some() {
            routine.next_at =
                Schedule::of(&routine.spec).ok().and_then(|schedule| schedule.after(now));
            routines::save_progress(&mut transaction, &routine).await?;
        }
        let text_hash = Digest::of(
            firing.origin.text.as_deref().filter(|_| source != Source::GitHub).unwrap_or_default(),
        )
        .hex();
        let earlier =
            sqlx::query("SELECT text_hash, body FROM runs WHERE routine_id = $1 AND firing = $2");
        if let Some(row) =
            earlier.bind(id.as_str()).bind(&firing.key).fetch_optional(&mut *transaction).await?
        {
            transaction.commit().await?;
            return match row.try_get::<String, _>("text_hash")? == text_hash {
                true => document(&row, "body").map(Some),
                false => {
                    Err(ControlError::conflict("this Idempotency-Key was used for another request"))
                }
            };
        }
        let session =
            match hindrance(&mut transaction, &routine, source, session.as_ref().ok(), now).await {
                Ok(()) => session,
                Err(error) if error.kind() == ErrorKind::Internal => return Err(error),
                Err(error) => Err(Miss::Skipped(error)),
            };
        let mut run = Run {
            run_id: RunId::generate(),
            routine_id: id.clone(),
            trigger: source,
            event: firing.event,
            scheduled_for: firing.due,
            late: firing.late,
            status: RunStatus::Running,
            fault: None,
            reason: None,
            session_id: session.as_ref().ok().map(|session| session.id.clone()),
            url: None,
            pull_request: session
                .as_ref()
                .ok()
                .and_then(|session| session.plan.pull_request.clone()),
            refused_hosts: Vec::new(),
            denied_tools: Vec::new(),
            cost_usd: 0.0,
            created_at: now,
            finished_at: None,
        };
        match &session {
            Err(Miss::Skipped(_) | Miss::Failed(..))
                if matches!(source, Source::Api | Source::Manual) => {}
            Err(Miss::Skipped(why)) => {
                end(&mut run, RunStatus::Skipped, None, Some(why.to_string()))
            }
            Err(Miss::Failed(fault, why)) => {
                end(&mut run, RunStatus::Failed, Some(*fault), Some(why.to_string()))
            }
            Ok(_) => {}
        }
        let session = match session {
            Err(Miss::Skipped(error) | Miss::Failed(_, error)) if run.finished_at.is_none() => {
                return Err(error);
            }
            other => other.ok(),
        };
        sqlx::query(
            "INSERT INTO runs (id, routine_id, firing, text_hash, source, status, session_id, branch, pull_request, body, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(run.run_id.as_str())
        .bind(id.as_str())
        .bind(firing.key)
        .bind(text_hash)
        .bind(source.as_str())
        .bind(run.status.as_str())
        .bind(run.session_id.as_ref().map(ToString::to_string))
        .bind(session.as_ref().map(|session| session.plan.branch.clone()))
        .bind(run.pull_request.clone())
        .bind(to_json(&run))
        .bind(now.as_millisecond())
        .execute(&mut *transaction)
        .await?;

        let Some(session) = session else {
            if run.status == RunStatus::Failed {
                let (owner, title) = (routine.owner.clone(), routine.spec.name.clone());
                let pause = count(&mut transaction, routine, true).await?;
                let notification = Notification {
                    event_type: WebhookEvent::Failed,
                    time: now,
                    session_id: None,
                    url: None,
                    routine_id: Some(id.clone()),
                    title,
                    message: run.reason.clone().unwrap_or_default() + pause,
                    pull_request: None,
                    cost_usd: 0.0,
                };
                webhooks::notify(&mut transaction, &owner, &notification, true).await?;
            }
            return self
                .commit(transaction, vec![Topic::Jobs(JobKind::Notifications)])
                .await
                .map(|()| Some(run));
        };
        let mut log = self.insert_session(transaction, session).await?;
        if let Some(settings) =
            routine.spec.auto_fix.as_ref().filter(|_| log.session.plan.opens_pull_request)
        {
            log.start_auto_fix(settings).await?;
        }
        log.add_message(routine.spec.prompt, Some(firing.origin)).await?;
        if let Some(due) = firing.due.filter(|_| firing.late) {
            let message = format!(
                "This run is late: it was due at {due}. It stands for any times missed since."
            );
            log.append(Event::Notice { message }).await?;
        }
        log.explain_wait().await?;
        log.commit().await.map(|_| Some(run))
    }

    /// The newest first.
    pub(crate) async fn runs(&self, routine: &RoutineId, limit: u32) -> Result<Vec<Run>> {
        let query = sqlx::query(
            "SELECT body, (SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM charges WHERE session_id = runs.session_id) AS cost
             FROM runs WHERE routine_id = $1 ORDER BY created_at DESC, id DESC LIMIT $2",
        );
        let mut runs = Vec::new();
        for row in
            query.bind(routine.as_str()).bind(i64::from(limit)).fetch_all(&self.reader).await?
        {
            let run: Run = document(&row, "body")?;
            let hosts = sqlx::query_scalar(
                "SELECT DISTINCT wanted_rule FROM decisions WHERE session_id = $1 AND wanted_rule IS NOT NULL ORDER BY 1 LIMIT 100",
            );
            let refused_hosts = hosts
                .bind(run.session_id.as_ref().map(ToString::to_string))
                .fetch_all(&self.reader)
                .await?;
            runs.push(Run { cost_usd: crate::usage::dollars(&row, "cost")?, refused_hosts, ..run });
        }
        Ok(runs)
    }

    /// The address and the branch of the last one that a run with no GitHub event worked on.
    pub(crate) async fn last_pull_request(
        &self,
        routine: &RoutineId,
    ) -> Result<Option<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT pull_request, branch FROM runs WHERE routine_id = $1 AND pull_request IS NOT NULL AND source <> 'github'
             ORDER BY created_at DESC LIMIT 1",
        );
        Ok(query.bind(routine.as_str()).fetch_optional(&self.reader).await?)
    }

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

/// Refuses a firing that the routine's state or limits leave no room for.
async fn hindrance(
    connection: &mut AnyConnection,
    routine: &RoutineRecord,
    source: Source,
    session: Option<&SessionRecord>,
    now: Timestamp,
) -> Result<()> {
    let RoutineRecord { id, spec, .. } = routine;
    if let Some(reason) = routine.paused.as_ref().filter(|_| source != Source::Manual) {
        return Err(ControlError::invalid(format!(
            "the routine is paused: {reason}. Its owner can run: berth routine resume {id}"
        )));
    } else if source == Source::Schedule && !spec.allow_overlap {
        let going =
            sqlx::query("SELECT 1 FROM runs WHERE routine_id = $1 AND status = 'running' LIMIT 1");
        if going.bind(id.as_str()).fetch_optional(&mut *connection).await?.is_some() {
            return Err(ControlError::conflict(
                "the last run is still going, and runs may not overlap",
            ));
        }
    } else if matches!(source, Source::Api | Source::GitHub) {
        let oldest = sqlx::query(
            "SELECT created_at FROM runs WHERE routine_id = $1 AND created_at > $2 AND session_id IS NOT NULL
             AND source IN ('api', 'github') ORDER BY created_at DESC LIMIT 1 OFFSET $3",
        );
        let oldest = oldest
            .bind(id.as_str())
            .bind((now - HOUR).as_millisecond())
            .bind(i64::from(spec.max_runs_per_hour) - 1);
        if let Some(row) = oldest.fetch_optional(&mut *connection).await? {
            let message = format!(
                "the routine has reached its limit of {} runs in an hour",
                spec.max_runs_per_hour
            );
            return Err(ControlError::limited(message, time(&row, "created_at")? + HOUR));
        }
    }
    match session {
        Some(session) => crate::usage::admit(connection, session, now).await,
        None => Ok(()),
    }
}

fn end(run: &mut Run, status: RunStatus, fault: Option<Fault>, reason: Option<String>) {
    (run.status, run.fault, run.reason, run.finished_at) =
        (status, fault, reason, Some(Timestamp::now()));
}

/// Counts a run's end toward a pause. Returns what its notification should add.
async fn count(
    connection: &mut AnyConnection,
    mut routine: RoutineRecord,
    has_failed: bool,
) -> Result<&'static str> {
    routine.failures = if has_failed { routine.failures + 1 } else { 0 };
    let pauses = routine.paused.is_none()
        && (1..=routine.failures).contains(&routine.spec.pause_after_failures.into());
    if pauses {
        routine.paused = Some(format!("its last {} runs failed", routine.failures));
    }
    routines::save_progress(connection, &routine).await?;
    Ok(if pauses { "\nThe routine is now paused, after repeated failures." } else { "" })
}

impl Log<'_> {
    /// Changes the session's run, if it has one. Returns its routine, which stays locked, if
    /// `change` says that it did.
    pub(crate) async fn amend_run(
        &mut self,
        change: impl FnOnce(&mut Run) -> bool,
    ) -> Result<Option<RoutineRecord>> {
        let Some(id) = &self.session.plan.routine else { return Ok(None) };
        let routine = routines::lock(&mut self.transaction, id).await?;
        let query = sqlx::query("SELECT body FROM runs WHERE session_id = $1")
            .bind(self.session.id.as_str());
        let Some(row) = query.fetch_optional(&mut *self.transaction).await? else {
            return Ok(None);
        };
        let mut run: Run = document(&row, "body")?;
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

    async fn end_run(
        &mut self,
        status: RunStatus,
        fault: Option<Fault>,
        reason: Option<String>,
    ) -> Result<Option<RoutineRecord>> {
        self.amend_run(|run| {
            (run.status == RunStatus::Running).then(|| end(run, status, fault, reason)).is_some()
        })
        .await
    }

    pub(crate) async fn cancel_run(&mut self, reason: &str) -> Result<()> {
        self.end_run(RunStatus::Cancelled, None, Some(reason.into())).await.map(drop)
    }

    /// Returns what its notification should add.
    pub(crate) async fn settle_run(
        &mut self,
        failure: Option<(Fault, &str)>,
    ) -> Result<&'static str> {
        let status = if failure.is_some() { RunStatus::Failed } else { RunStatus::Succeeded };
        match self
            .end_run(status, failure.map(|(fault, _)| fault), failure.map(|(_, why)| why.into()))
            .await?
        {
            // A stranger's code must not be able to pause a routine.
            Some(routine) if self.session.plan.foreign.is_none() => {
                count(&mut self.transaction, routine, failure.is_some()).await
            }
            _ => Ok(""),
        }
    }
}
