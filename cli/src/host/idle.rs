//! Detecting that a server is idle, for `--exit-when-idle`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Tracks API requests. The flag says that one has arrived since the last check, and each request
/// in flight has a clone of the `Arc`.
#[derive(Default)]
pub(crate) struct IdleTracker(Arc<AtomicBool>);

impl IdleTracker {
    /// Makes the router's requests count as activity.
    pub(crate) fn track(&self, router: axum::Router) -> axum::Router {
        let activity = Arc::downgrade(&self.0);
        router.layer(axum::middleware::from_fn(move |request, next: axum::middleware::Next| {
            let in_flight =
                activity.upgrade().inspect(|was_used| was_used.store(true, Ordering::Relaxed));
            async move {
                let _in_flight = in_flight;
                next.run(request).await
            }
        }))
    }

    /// Returns after this many seconds with no request and no work. With `None` it never returns.
    pub(crate) async fn wait_until_idle(
        &self,
        is_busy: impl AsyncFn() -> bool,
        seconds: Option<u64>,
    ) {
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
