//! What every feature's routes share: extractors, middleware, long polls and the OpenAPI document.

pub(crate) mod console;
pub(crate) mod extract;
pub(crate) mod guard;
pub(crate) mod openapi;
mod parse_errors;
pub(crate) mod trace;
pub(crate) mod updates;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use tokio::time::Instant;
use utoipa_axum::router::OpenApiRouter;

use super::error::Result;
use super::signals::Topic;
use crate::Control;

/// The extractor that gives a handler the control plane.
pub(crate) type App = State<Arc<Control>>;
/// Routes, with their part of the OpenAPI document.
pub(crate) type Routes = OpenApiRouter<Arc<Control>>;

impl Control {
    /// How long a long poll waits. A runner renews its lease with each poll.
    pub(crate) fn poll_period(&self) -> Duration {
        self.config.lease_period / 6
    }

    /// Like [`Self::poll_until`], for one poll period. Without `wait`, it checks only once.
    pub(crate) async fn poll<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        topic: Topic,
        wait: bool,
        check: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let timeout = if wait { self.poll_period() } else { Duration::ZERO };
        self.poll_until(Instant::now() + timeout, topic, check).await
    }

    /// Calls `check` now and after each signal of `topic`, until it finds something, the deadline
    /// passes or the server closes.
    pub(crate) async fn poll_until<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        deadline: Instant,
        topic: Topic,
        check: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let mut subscription = self.store.signals.subscribe(topic);
        loop {
            if let Some(found) = check().await? {
                return Ok(Some(found));
            }
            let signalled = self
                .closing
                .run_until_cancelled(tokio::time::timeout_at(deadline, subscription.signalled()))
                .await;
            if !matches!(signalled, Some(Ok(()))) {
                return Ok(None);
            }
        }
    }
}
