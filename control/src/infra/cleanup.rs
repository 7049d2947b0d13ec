//! Background loops that delete expired records, free storage and maintain the disk's reserve.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::blobs;
use super::error::{ControlError, Result};
use super::signals::Topic;
use super::storage::Storage;
use crate::Control;

/// How often a pass runs when no signal asks for one.
const CLEANUP_PERIOD: Duration = Duration::from_secs(60);
const RESERVE_PERIOD: Duration = Duration::from_secs(1);

/// How long each kind of record is kept. `None` keeps it for ever.
#[derive(Clone, Copy)]
pub struct Retention {
    /// Archived sessions, counted from when they were archived.
    pub archived_sessions: Option<Duration>,
    /// Entries of the audit log.
    pub audit: Option<Duration>,
    /// Routines' runs.
    pub runs: Option<Duration>,
    /// Records of cost and time.
    pub usage: Option<Duration>,
}

/// Repeats a step until it finds nothing to do, and leaves the database to others for two thirds of
/// the time.
async fn in_steps<F: Future<Output = Result<bool>>>(step: impl Fn() -> F) -> Result<()> {
    loop {
        let started = Instant::now();
        if !step().await? {
            return Ok(());
        }
        tokio::time::sleep(started.elapsed() * 2).await;
    }
}

/// Logs a failed step and goes on, so that the other steps can still free space.
fn log_failure(step: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::error!(%error, "cannot {step}");
    }
}

impl Control {
    /// Runs all the cleanup loops. It never returns.
    pub(crate) async fn run_cleanup(&self) {
        tokio::join!(
            self.on_garbage(|| self.expire_records(Timestamp::now())),
            self.on_garbage(|| self.free_blobs(Timestamp::now())),
            self.on_garbage(|| self.free_database()),
            self.on_garbage(|| self.update_search_index()),
            self.watch_disk(),
        );
    }

    /// Runs `pass` now, after each deletion, and periodically.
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
        log_failure("remove old keys", self.remove_old_token_keys(now).await);
        log_failure("remove finished work", store.delete_finished_work(now).await);
        log_failure(
            "archive disabled users' sessions",
            store.archive_sessions_of_disabled_users().await,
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
            self.store.expire_blobs(now, self.config.snapshot_limit).await,
        );
        let collect = async {
            let Storage { folder, blob_url, .. } = &self.config.storage;
            let lock = blob_url.is_none().then(|| blobs::removal_lock(folder)).transpose();
            let lock = lock.map_err(|error| ControlError::internal("lock the blobs", &error))?;
            // A running backup has the lock, and no blob may be removed until it ends.
            if lock.as_ref().is_none_or(|lock| lock.try_lock().is_ok()) {
                self.store.collect(|digest| self.blobs.remove(digest)).await?;
            }
            Ok(())
        };
        log_failure("remove unused layers", collect.await);
    }

    async fn update_search_index(&self) {
        if !self.store.disk.is_low() {
            log_failure("update the search index", in_steps(|| self.store.index_step()).await);
        }
    }

    async fn free_database(&self) {
        let store = &self.store;
        let purged = &AtomicU64::new(0);
        let purge = || async move {
            Ok(store.purge_step().await?.map(|bytes| purged.fetch_add(bytes, Relaxed)).is_some())
        };
        log_failure("remove deleted sessions' events", in_steps(purge).await);
        log_failure("vacuum the database", store.vacuum(purged.load(Relaxed)).await);
        log_failure("shrink the database", in_steps(|| store.shrink_step()).await);
        log_failure("flush the database's log", store.flush_log().await);
        self.maintain_reserve().await;
    }

    /// Maintains the reserve, and logs when the disk becomes full or has space again.
    async fn watch_disk(&self) {
        let mut was_low = false;
        loop {
            self.maintain_reserve().await;
            let problem = self.store.disk.problem();
            match &problem {
                Some(problem) if !was_low => tracing::error!("{problem}"),
                None if was_low => tracing::info!("the disk has space again"),
                _ => {}
            }
            was_low = problem.is_some();
            tokio::time::sleep(RESERVE_PERIOD).await;
        }
    }

    async fn maintain_reserve(&self) {
        let disk = self.store.disk.clone();
        let _ = tokio::task::spawn_blocking(move || disk.maintain()).await;
    }
}
