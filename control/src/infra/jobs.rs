//! Working through the stored chores.

mod queries;

pub(crate) use self::queries::{Chore, DELIVERY_LIFE, Task};

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use super::error::Result;
use super::signals::Topic;
use crate::Control;

/// Of each kind, on one replica.
const MAX_CONCURRENT: usize = 8;

/// With the pauses of [`pause_after`], about a day.
const MAX_ATTEMPTS: u64 = 30;

/// The longest that a lost signal, or a change of the clock, goes unnoticed.
const MAX_SLEEP: Duration = Duration::from_secs(15);

/// From a second, four times the last, up to an hour.
fn pause_after(attempts: u64) -> SignedDuration {
    SignedDuration::from_secs(4_i64.pow(attempts.clamp(1, 7) as u32 - 1).min(3600))
}

pub(crate) fn sleep_until(time: Option<Timestamp>) -> tokio::time::Sleep {
    let left = time
        .map(|time| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default());
    tokio::time::sleep(left.unwrap_or(MAX_SLEEP).min(MAX_SLEEP))
}

/// When to look again after a pass that failed.
pub(crate) fn after_failure(error: super::error::ControlError) -> Option<Timestamp> {
    tracing::error!(%error, "background work failed, and will be tried again");
    Some(Timestamp::now() + SignedDuration::from_secs(2))
}

impl Control {
    pub(crate) async fn do_chores(self: &Arc<Self>) {
        let chores = [Chore::Feeds, Chore::Deliveries, Chore::AutoFixes, Chore::Notifications];
        let chores =
            chores.into_iter().chain(self.config.prebuild_period.map(|_| Chore::Prebuilds));
        futures_util::future::join_all(chores.map(|chore| self.keep_doing(chore))).await;
    }

    async fn keep_doing(self: &Arc<Self>, chore: Chore) {
        let (mut news, mut working) =
            (self.store.signals.subscribe(Topic::Chore(chore)), JoinSet::new());
        loop {
            let next = self.begin_due(chore, &mut working).await.unwrap_or_else(after_failure);
            tokio::select! {
                () = news.signalled() => {}
                Some(_) = working.join_next() => {}
                () = sleep_until(next), if working.len() < MAX_CONCURRENT => {}
            }
        }
    }

    /// Returns when to look again.
    async fn begin_due(
        self: &Arc<Self>,
        chore: Chore,
        working: &mut JoinSet<()>,
    ) -> Result<Option<Timestamp>> {
        let (next, now) = (self.store.next_chore_time(chore).await?, Timestamp::now());
        if next.is_some_and(|next| next <= now) {
            for task in self.store.take_tasks(chore, MAX_CONCURRENT - working.len(), now).await? {
                working.spawn(self.clone().work_on(chore, task));
            }
        }
        Ok(next)
    }

    async fn work_on(self: Arc<Self>, chore: Chore, task: Task) {
        let outcome = match chore {
            Chore::Feeds => self.poll_feed(&task).await.map(Some),
            Chore::Deliveries => self.trigger(&task).await.map(|()| None),
            Chore::AutoFixes => self.watch_pull_request(&task).await.map(Some),
            Chore::Notifications => self.deliver(&task).await.map(|()| None),
            Chore::Prebuilds => self.prebuild(&task).await,
        };
        let (next, error) = match outcome {
            Ok(next) => (next, None),
            Err(error) => {
                tracing::warn!(%error, ?chore, task.id, task.attempts, "a chore failed");
                let gives_up = matches!(chore, Chore::Deliveries | Chore::Notifications)
                    && task.attempts >= MAX_ATTEMPTS;
                let next = error.retry_at.max(Some(Timestamp::now() + pause_after(task.attempts)));
                (next.filter(|_| !gives_up), Some(error.to_string()))
            }
        };
        if let Err(error) = self.store.put_back(chore, &task, next, error.as_deref()).await {
            tracing::error!(%error, "cannot record a chore's end");
        }
    }
}
