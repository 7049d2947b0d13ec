//! What one sandbox may take of its runner. Past a limit it waits, and no other sandbox does.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

const MAX_CONNECTIONS: usize = 1024;

/// Requests that the proxy reads, each counted until its response has ended.
const MAX_REQUESTS: usize = 1024;

/// Requests that the model is working on. They bound how far a session can pass its budget.
const MAX_ANSWERS: usize = 32;

/// The bodies that are in memory, to be judged or signed.
const MAX_HELD_BYTES: usize = 128 << 20;

/// How much of the rate a client that has been quiet may use at once.
const BURST: Duration = Duration::from_secs(10);

/// The limits that an operator can set.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// New connections and requests a second, counted together.
    pub rate: NonZeroU32,
    /// How long a connection may go without a byte in either direction.
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            rate: NonZeroU32::new(3000).expect("it is not zero"),
            idle: Duration::from_secs(3600),
        }
    }
}

/// What is left under the limits.
pub(crate) struct Allowance {
    pub(crate) limits: Limits,
    /// When all that has been asked for so far would have passed at the steady rate.
    due: Mutex<Instant>,
    connections: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    answers: Arc<Semaphore>,
    held_bytes: Arc<Semaphore>,
}

impl Allowance {
    pub(crate) fn new(limits: Limits) -> Self {
        let [connections, requests, answers, held_bytes] =
            [MAX_CONNECTIONS, MAX_REQUESTS, MAX_ANSWERS, MAX_HELD_BYTES]
                .map(|most| Arc::new(Semaphore::new(most)));
        Self { limits, due: Mutex::new(Instant::now()), connections, requests, answers, held_bytes }
    }

    pub(crate) async fn connection(&self) -> OwnedSemaphorePermit {
        self.pace().await;
        take(&self.connections, 1).await
    }

    pub(crate) async fn request(&self) -> OwnedSemaphorePermit {
        self.pace().await;
        take(&self.requests, 1).await
    }

    pub(crate) async fn answer(&self) -> OwnedSemaphorePermit {
        take(&self.answers, 1).await
    }

    pub(crate) async fn memory(&self, bytes: usize) -> OwnedSemaphorePermit {
        take(&self.held_bytes, bytes.min(MAX_HELD_BYTES)).await
    }

    async fn pace(&self) {
        let now = Instant::now();
        let ahead = {
            let mut due = self.due.lock().expect("no panic holds this lock");
            *due = now.max(*due) + Duration::from_secs(1) / self.limits.rate.get();
            *due - now
        };
        if ahead > BURST {
            tokio::time::sleep(ahead - BURST).await;
        }
    }
}

async fn take(semaphore: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(count as u32).await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_a_flood_at_the_steady_rate() {
        let (allowance, start) = (Allowance::new(Limits::default()), Instant::now());
        for _ in 0..10_000 {
            drop((allowance.connection().await, allowance.request().await));
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..40_500 {
            drop(allowance.request().await);
        }
        assert_eq!(start.elapsed().as_secs(), 10);
    }

    #[tokio::test]
    async fn memory_is_waited_for_until_some_is_given_back() {
        let allowance = Allowance::new(Limits::default());
        let all = allowance.memory(MAX_HELD_BYTES).await;
        assert!(allowance.memory(1).now_or_never().is_none());
        drop(all);
        assert!(allowance.memory(1).now_or_never().is_some());
    }
}
