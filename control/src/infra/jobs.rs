//! Runs background jobs. A job is a row with a next time, which one replica claims, runs, and
//! retries if it fails.

mod queries;

pub(crate) use self::queries::{DELIVERY_RETENTION, Job, JobKind};

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::error::{ControlError, Result};
use super::signals::Topic;
use crate::Control;

/// How many jobs of each kind one replica runs at once.
const MAX_CONCURRENT: usize = 8;

/// After this many attempts, which take about a day, a delivery or a notification is dropped.
const MAX_ATTEMPTS: u64 = 30;

/// The longest that a lost signal, or a change of the clock, goes unnoticed.
const MAX_SLEEP: Duration = Duration::from_secs(15);

/// The delay before a retry: one second at first, then four times the last, up to an hour.
fn retry_delay(attempts: u64) -> SignedDuration {
    SignedDuration::from_secs(4_i64.pow(attempts.clamp(1, 7) as u32 - 1).min(3600))
}

/// Sleeps until `time`, or for [`MAX_SLEEP`] if that is sooner.
pub(crate) fn sleep_until(time: Option<Timestamp>) -> tokio::time::Sleep {
    let left = time
        .map(|time| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default());
    tokio::time::sleep(left.unwrap_or(MAX_SLEEP).min(MAX_SLEEP))
}

/// Logs a failed pass of a background loop, and returns when to try again.
pub(crate) fn after_failure(error: ControlError) -> Option<Timestamp> {
    tracing::error!(%error, "background work failed, and will be tried again");
    Some(Timestamp::now() + SignedDuration::from_secs(2))
}

/// The tracing span of a background job or loop. A job that has a row also records its `id`.
pub(crate) fn job_span(kind: &'static str) -> Span {
    // At the highest level, so that a log of only errors has these fields too.
    tracing::error_span!(parent: None, "job", job = %kind, id = tracing::field::Empty)
}

impl Control {
    /// Runs the jobs of every kind as they become due. It never returns.
    pub(crate) async fn run_jobs(self: &Arc<Self>) {
        let kinds =
            [JobKind::Feeds, JobKind::Deliveries, JobKind::AutoFixes, JobKind::Notifications];
        let kinds =
            kinds.into_iter().chain(self.config.prebuild_period.map(|_| JobKind::Prebuilds));
        futures_util::future::join_all(
            kinds.map(|kind| self.run_jobs_of_kind(kind).instrument(job_span(kind.table()))),
        )
        .await;
    }

    async fn run_jobs_of_kind(self: &Arc<Self>, kind: JobKind) {
        let mut subscription = self.store.signals.subscribe(Topic::Jobs(kind));
        let mut running = JoinSet::new();
        loop {
            let next = self.start_due_jobs(kind, &mut running).await.unwrap_or_else(after_failure);
            tokio::select! {
                () = subscription.signalled() => {}
                Some(_) = running.join_next() => {}
                () = sleep_until(next), if running.len() < MAX_CONCURRENT => {}
            }
        }
    }

    /// Starts the jobs that are due. Returns when the next one is.
    async fn start_due_jobs(
        self: &Arc<Self>,
        kind: JobKind,
        running: &mut JoinSet<()>,
    ) -> Result<Option<Timestamp>> {
        let next = self.store.next_job_time(kind).await?;
        let now = Timestamp::now();
        if next.is_some_and(|next| next <= now) {
            for job in self.store.claim_jobs(kind, MAX_CONCURRENT - running.len(), now).await? {
                let span = job_span(kind.table());
                span.record("id", tracing::field::display(&job.id));
                running.spawn(self.clone().run_job(kind, job).instrument(span));
            }
        }
        Ok(next)
    }

    async fn run_job(self: Arc<Self>, kind: JobKind, job: Job) {
        let outcome = match kind {
            JobKind::Feeds => self.poll_feed(&job).await.map(Some),
            JobKind::Deliveries => self.process_delivery(&job).await.map(|()| None),
            JobKind::AutoFixes => self.run_auto_fix(&job).await.map(Some),
            JobKind::Notifications => self.deliver_notification(&job).await.map(|()| None),
            JobKind::Prebuilds => self.run_prebuild(&job).await,
        };
        let (next, error) = match outcome {
            Ok(next) => (next, None),
            Err(error) => {
                tracing::warn!(%error, attempts = job.attempts, "a background job failed");
                let gives_up = matches!(kind, JobKind::Deliveries | JobKind::Notifications)
                    && job.attempts >= MAX_ATTEMPTS;
                let next = error.retry_at.max(Some(Timestamp::now() + retry_delay(job.attempts)));
                (next.filter(|_| !gives_up), Some(error.to_string()))
            }
        };
        if let Err(error) = self.store.finish_job(kind, &job, next, error.as_deref()).await {
            tracing::error!(%error, "cannot store the result of a background job");
        }
    }
}
