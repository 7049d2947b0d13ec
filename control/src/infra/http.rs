//! What every feature's routes share: extractors, middleware, long polls and the OpenAPI document.

pub(crate) mod console;
pub(crate) mod extract;
pub(crate) mod guard;
pub(crate) mod openapi;
pub(crate) mod updates;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use tokio::time::Instant;
use utoipa_axum::router::OpenApiRouter;

use super::error::Result;
use super::signals::Topic;
use crate::Control;

pub(crate) type App = State<Arc<Control>>;
pub(crate) type Routes = OpenApiRouter<Arc<Control>>;

impl Control {
    pub(crate) fn poll_period(&self) -> Duration {
        self.config.lease_period / 6
    }

    /// Calls `look` now and after each signal, until it finds something or the poll ends.
    pub(crate) async fn poll<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        topic: Topic,
        wait: bool,
        look: impl Fn() -> F,
    ) -> Result<Option<T>> {
        self.poll_until(
            Instant::now() + if wait { self.poll_period() } else { Duration::ZERO },
            topic,
            look,
        )
        .await
    }

    pub(crate) async fn poll_until<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        deadline: Instant,
        topic: Topic,
        look: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let mut news = self.store.signals.subscribe(topic);
        loop {
            if let Some(found) = look().await? {
                return Ok(Some(found));
            }
            let signalled = self
                .closing
                .run_until_cancelled(tokio::time::timeout_at(deadline, news.signalled()))
                .await;
            if !matches!(signalled, Some(Ok(()))) {
                return Ok(None);
            }
        }
    }
}
