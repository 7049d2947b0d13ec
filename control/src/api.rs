//! The HTTP API. Its OpenAPI document is generated from the same table as its routes.

mod accounts;
mod declarations;
mod deliveries;
mod environments;
mod events;
mod exports;
mod extract;
mod github;
mod identity;
mod images;
mod leases;
mod metrics;
mod orders;
mod pools;
mod routines;
mod runners;
mod sessions;
mod usage;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use berth_protocol::ErrorBody;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Control;
use crate::error::{ControlError, Result};
use crate::signals::Topic;

type App = State<Arc<Control>>;
type Routes = OpenApiRouter<Arc<Control>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "berth", description = "Sessions of coding agents in sandboxes."),
    security(("token" = [])),
    components(schemas(ErrorBody)),
    paths(describe),
)]
struct Document;

pub(crate) fn router(control: Arc<Control>) -> axum::Router {
    let (router, mut document) = Routes::with_openapi(<Document as utoipa::OpenApi>::openapi())
        .routes(routes!(health))
        .merge(accounts::routes())
        .merge(environments::routes())
        .merge(github::routes())
        .merge(images::routes())
        .merge(sessions::routes())
        .merge(events::routes())
        .merge(exports::routes())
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
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let error = ContentBuilder::new().schema(Some(Ref::from_schema_name("ErrorBody"))).build();
    let error = ResponseBuilder::new().description("An error.").content("application/json", error).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    let document = Arc::new(document);
    router
        .route("/openapi.json", get(move || describe(document)))
        .fallback(async || ControlError::not_found("there is no such route. /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            (
                StatusCode::METHOD_NOT_ALLOWED,
                ControlError::invalid("this route does not take that method. /openapi.json lists them"),
            )
        })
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
        let deadline = tokio::time::Instant::now() + if wait { self.poll_period() } else { Duration::ZERO };
        let mut news = self.store.signals.subscribe(topic);
        loop {
            if let Some(found) = look().await? {
                return Ok(Some(found));
            }
            let signalled = self.closing.run_until_cancelled(tokio::time::timeout_at(deadline, news.signalled())).await;
            if !matches!(signalled, Some(Ok(()))) {
                return Ok(None);
            }
        }
    }
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", security(()), responses((status = OK, body = Object)))]
async fn describe(document: Arc<utoipa::openapi::OpenApi>) -> axum::response::Response {
    axum::Json(&*document).into_response()
}

/// Answers 200 while the server can reach its database.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = Object)))]
async fn health(control: App) -> Result<axum::Json<serde_json::Value>> {
    control.store.check_health().await?;
    Ok(axum::Json(serde_json::json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")})))
}
