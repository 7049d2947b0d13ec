//! Limits how many waiting runners query the queue at once.
//!
//! Runners that may take the same sessions share a semaphore. So a new session costs a few queries,
//! however many runners wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use berth_protocol::{PoolId, SessionId, UserId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many runners of one scope query at once: enough for claims on PostgreSQL to share their
/// flushes.
const MAX_CONCURRENT_CLAIMS: usize = 6;

/// Which sessions a runner may take.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimScope {
    pub(crate) pool: PoolId,
    pub(crate) owner: Option<UserId>,
    pub(crate) session: Option<SessionId>,
    pub(crate) is_draining: bool,
}

/// One semaphore for each scope that has a waiting runner.
#[derive(Default)]
pub(crate) struct ClaimLimiter(Mutex<HashMap<ClaimScope, Weak<Semaphore>>>);

impl ClaimLimiter {
    /// Waits for the runner's turn to query the queue. The turn lasts until the permit is dropped.
    pub(crate) async fn acquire(&self, scope: &ClaimScope) -> OwnedSemaphorePermit {
        self.semaphore(scope).acquire_owned().await.expect("the semaphore is never closed")
    }

    fn semaphore(&self, scope: &ClaimScope) -> Arc<Semaphore> {
        let mut semaphores = self.0.lock().expect("no panic holds this lock");
        semaphores.get(scope).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(MAX_CONCURRENT_CLAIMS));
            semaphores.retain(|_, other| other.strong_count() > 0);
            semaphores.insert(scope.clone(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_scope_with_no_permits_left_blocks_no_other_scope() {
        let (limiter, free) = (
            ClaimLimiter::default(),
            ClaimScope { pool: PoolId::built_in(), owner: None, session: None, is_draining: false },
        );
        let mut permits: Vec<_> =
            std::iter::from_fn(|| limiter.acquire(&free).now_or_never()).collect();
        assert_eq!(permits.len(), MAX_CONCURRENT_CLAIMS);
        assert!(
            limiter
                .acquire(&ClaimScope { owner: Some(UserId::generate()), ..free.clone() })
                .now_or_never()
                .is_some()
        );
        permits.pop();
        assert!(limiter.acquire(&free).now_or_never().is_some());
    }
}
