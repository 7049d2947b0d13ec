//! The HTTP API. Its OpenAPI document is generated from the same table as its routes.

mod accounts;
mod connections;
mod console;
mod declarations;
mod deliveries;
mod document;
mod environments;
mod events;
mod exports;
mod extract;
mod github;
mod guard;
mod health;
mod identity;
mod images;
mod leases;
mod metrics;
mod orders;
mod pools;
mod pull_requests;
mod retry;
mod routines;
mod runners;
mod sessions;
mod sign_in;
mod team;
mod tokens;
mod updates;
mod usage;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tokio::time::Instant;
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::accounts::check_email;
use crate::Control;
use crate::error::{ControlError, Result};
use crate::signals::Topic;

type App = State<Arc<Control>>;
type Routes = OpenApiRouter<Arc<Control>>;

pub(crate) fn router(control: Arc<Control>) -> axum::Router {
    let (router, described) = Routes::with_openapi(document::begin())
        .merge(health::routes())
        .merge(accounts::routes())
        .merge(connections::routes())
        .merge(environments::routes())
        .merge(github::routes())
        .merge(images::routes())
        .merge(sessions::routes())
        .merge(retry::routes())
        .merge(events::routes())
        .merge(exports::routes())
        .merge(pull_requests::routes())
        .merge(sign_in::routes())
        .merge(tokens::routes())
        .merge(team::routes())
        .merge(routines::routes())
        .merge(declarations::routes())
        .merge(deliveries::routes())
        .merge(usage::routes())
        .merge(webhooks::routes())
        .merge(pools::routes())
        .merge(orders::routes())
        .merge(identity::routes())
        .merge(metrics::routes())
        .merge(runners::routes())
        .merge(leases::routes())
        .split_for_parts();
    let described = Arc::new(document::finish(described));
    router
        .route("/openapi.json", get(move || document::describe(described)))
        .merge(console::router())
        .fallback(async || {
            ControlError::not_found("there is no such route. /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            (
                StatusCode::METHOD_NOT_ALLOWED,
                ControlError::invalid(
                    "this route does not take that method. /openapi.json lists them",
                ),
            )
        })
        .layer(from_fn_with_state(control.clone(), crate::audit::layer))
        .layer(from_fn_with_state(control.clone(), guard::layer))
        .with_state(control)
}

impl Control {
    fn poll_period(&self) -> Duration {
        self.config.lease_period / 6
    }

    /// Calls `look` now and after each signal, until it finds something or the poll ends.
    async fn poll<T, F: Future<Output = Result<Option<T>>>>(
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

    async fn poll_until<T, F: Future<Output = Result<Option<T>>>>(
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
