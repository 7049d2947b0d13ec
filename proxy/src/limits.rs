//! Limits how much of its runner one sandbox's traffic may use. A sandbox that is over a limit
//! waits, and other sandboxes are not affected.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

const MAX_CONNECTIONS: usize = 1024;

/// Intercepted requests in flight. Each counts until its response has ended.
const MAX_REQUESTS: usize = 1024;

/// Model requests in flight. This bounds how far a session can exceed its budget.
const MAX_MODEL_REQUESTS: usize = 32;

/// The total size of the bodies that are buffered to be checked or signed.
const MAX_BUFFERED_BYTES: usize = 128 << 20;

/// A client that has been quiet may use this much time's worth of the rate at once.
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

/// Enforces the limits for one sandbox. Each method waits until the sandbox is under the limit, and
/// returns a slot that counts until it is dropped.
pub(crate) struct Limiter {
    pub(crate) limits: Limits,
    /// The time at which everything requested so far would have passed at the steady rate.
    due: Mutex<Instant>,
    connections: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    model_requests: Arc<Semaphore>,
    buffered_bytes: Arc<Semaphore>,
}

impl Limiter {
    pub(crate) fn new(limits: Limits) -> Self {
        let [connections, requests, model_requests, buffered_bytes] =
            [MAX_CONNECTIONS, MAX_REQUESTS, MAX_MODEL_REQUESTS, MAX_BUFFERED_BYTES]
                .map(|max| Arc::new(Semaphore::new(max)));
        Self {
            limits,
            due: Mutex::new(Instant::now()),
            connections,
            requests,
            model_requests,
            buffered_bytes,
        }
    }

    pub(crate) async fn connection(&self) -> OwnedSemaphorePermit {
        self.throttle().await;
        acquire(&self.connections, 1).await
    }

    pub(crate) async fn request(&self) -> OwnedSemaphorePermit {
        self.throttle().await;
        acquire(&self.requests, 1).await
    }

    pub(crate) async fn model_request(&self) -> OwnedSemaphorePermit {
        acquire(&self.model_requests, 1).await
    }

    pub(crate) async fn memory(&self, bytes: usize) -> OwnedSemaphorePermit {
        acquire(&self.buffered_bytes, bytes.min(MAX_BUFFERED_BYTES)).await
    }

    async fn throttle(&self) {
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

async fn acquire(semaphore: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(count as u32).await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_a_flood_at_the_steady_rate() {
        let (limiter, start) = (Limiter::new(Limits::default()), Instant::now());
        for _ in 0..10_000 {
            drop((limiter.connection().await, limiter.request().await));
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..40_500 {
            drop(limiter.request().await);
        }
        assert_eq!(start.elapsed().as_secs(), 10);
    }

    #[tokio::test]
    async fn memory_is_waited_for_until_some_is_given_back() {
        let limiter = Limiter::new(Limits::default());
        let all = limiter.memory(MAX_BUFFERED_BYTES).await;
        assert!(limiter.memory(1).now_or_never().is_none());
        drop(all);
        assert!(limiter.memory(1).now_or_never().is_some());
    }
}
