//! The background work that frees storage, and that keeps the disk's reserve.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::blobs;
use super::error::{ControlError, Result};
use super::signals::Topic;
use super::storage::Storage;
use crate::Control;

/// How often a pass runs when nothing asks for it.
const CLEANUP_PERIOD: Duration = Duration::from_secs(60);
const RESERVE_PERIOD: Duration = Duration::from_secs(1);

/// How long each kind of record is kept. For ever when absent.
#[derive(Clone, Copy)]
pub struct Retention {
    pub archived_sessions: Option<Duration>,
    pub audit: Option<Duration>,
    pub runs: Option<Duration>,
    pub usage: Option<Duration>,
}

/// Repeats a step until it finds nothing to do, and leaves the database to others for two thirds of
/// the time.
async fn in_steps<F: Future<Output = Result<bool>>>(step: impl Fn() -> F) -> Result<()> {
    loop {
        let began = Instant::now();
        if !step().await? {
            return Ok(());
        }
        tokio::time::sleep(began.elapsed() * 2).await;
    }
}

/// One part's failure must not keep the others from freeing space.
fn log_failure(task: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::error!(%error, "cannot {task}");
    }
}

impl Control {
    pub(crate) async fn run_cleanup(&self) {
        tokio::join!(
            self.on_garbage(|| self.expire_records(Timestamp::now())),
            self.on_garbage(|| self.free_blobs(Timestamp::now())),
            self.on_garbage(|| self.free_database()),
            self.keep_reserve(),
        );
    }

    async fn on_garbage<F: Future<Output = ()>>(&self, pass: impl Fn() -> F) {
        let Retention { archived_sessions, audit, runs, usage } = self.config.retention;
        let period = [archived_sessions, audit, runs, usage]
            .into_iter()
            .flatten()
            .fold(CLEANUP_PERIOD, Duration::min);
        let mut garbage = self.store.signals.subscribe(Topic::Garbage);
        loop {
            pass().await;
            let _ = tokio::time::timeout(period, garbage.signalled()).await;
        }
    }

    async fn expire_records(&self, now: Timestamp) {
        let (store, retention) = (&self.store, self.config.retention);
        let oldest = |period: Option<Duration>| now.checked_sub(period?).ok();
        if let Some(oldest) = oldest(retention.archived_sessions) {
            log_failure("delete archived sessions", store.delete_archived_before(oldest).await);
        }
        log_failure("remove old keys", self.forget_old_token_keys(now).await);
        log_failure("remove finished work", store.forget_old_work(now).await);
        log_failure(
            "archive disabled users' sessions",
            store.archive_sessions_of_the_disabled().await,
        );
        if let Some(oldest) = oldest(retention.runs) {
            log_failure("remove old runs", in_steps(|| store.expire_runs(oldest)).await);
        }
        if let Some(oldest) = oldest(retention.audit) {
            log_failure("remove old audit entries", in_steps(|| store.expire_audit(oldest)).await);
        }
        if let Some(oldest) = oldest(retention.usage) {
            log_failure("remove old usage records", in_steps(|| store.expire_usage(oldest)).await);
        }
    }

    async fn free_blobs(&self, now: Timestamp) {
        log_failure(
            "expire uploads and snapshots",
            self.store.expire(now, self.config.snapshot_limit).await,
        );
        let collect = async {
            let Storage { folder, blob_url, .. } = &self.config.storage;
            let lock = blob_url.is_none().then(|| blobs::removal_lock(folder)).transpose();
            let lock = lock.map_err(|error| ControlError::internal("lock the blobs", &error))?;
            // Otherwise a backup is reading them.
            if lock.as_ref().is_none_or(|lock| lock.try_lock().is_ok()) {
                self.store.collect(|digest| self.blobs.remove(digest)).await?;
            }
            Ok(())
        };
        log_failure("remove unused layers", collect.await);
    }

    async fn free_database(&self) {
        let (store, purged) = (&self.store, &std::sync::atomic::AtomicU64::new(0));
        let order = std::sync::atomic::Ordering::Relaxed;
        let purge = || async move {
            Ok(store.purge_step().await?.map(|bytes| purged.fetch_add(bytes, order)).is_some())
        };
        log_failure("remove deleted sessions' events", in_steps(purge).await);
        log_failure("vacuum the database", store.vacuum(purged.load(order)).await);
        log_failure("shrink the database", in_steps(|| store.shrink_step()).await);
        log_failure("flush the database's log", store.flush_log().await);
        self.maintain_reserve().await;
    }

    async fn keep_reserve(&self) {
        let mut was_short = false;
        loop {
            self.maintain_reserve().await;
            let problem = self.store.disk.problem();
            match &problem {
                Some(problem) if !was_short => tracing::error!("{problem}"),
                None if was_short => tracing::info!("the disk has space again"),
                _ => {}
            }
            was_short = problem.is_some();
            tokio::time::sleep(RESERVE_PERIOD).await;
        }
    }

    pub(crate) async fn maintain_reserve(&self) {
        let disk = self.store.disk.clone();
        let _ = tokio::task::spawn_blocking(move || disk.maintain()).await;
    }
}
