//! Noticing that a server has nothing to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Whether users are calling the API. Each request in flight holds a clone of the inner `Arc`.
#[derive(Default)]
pub(crate) struct Activity(Arc<AtomicBool>);

impl Activity {
    pub(crate) fn watch(&self, router: axum::Router) -> axum::Router {
        let activity = Arc::downgrade(&self.0);
        router.layer(axum::middleware::from_fn(move |request, next: axum::middleware::Next| {
            let in_flight =
                activity.upgrade().inspect(|was_used| was_used.store(true, Ordering::Relaxed));
            async move { (next.run(request).await, in_flight).0 }
        }))
    }

    /// Resolves after this many seconds with no request and no work.
    pub(crate) async fn idle(&self, is_busy: impl AsyncFn() -> bool, seconds: Option<u64>) {
        let Some(limit) = seconds.map(Duration::from_secs) else {
            return std::future::pending().await;
        };
        let mut last_use = Instant::now();
        while last_use.elapsed() < limit {
            tokio::time::sleep(limit / 20).await;
            let has_requests =
                self.0.swap(false, Ordering::Relaxed) || Arc::strong_count(&self.0) > 1;
            if has_requests || is_busy().await {
                last_use = Instant::now();
            }
        }
    }
}
