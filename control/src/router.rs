//! Assembles the HTTP API from each feature's routes. The OpenAPI document comes from the same
//! table.

use std::sync::Arc;

use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use berth_protocol::ErrorCode;
use utoipa::openapi::OpenApi;

use crate::Control;
use crate::infra::error::ControlError;
use crate::infra::http::{Routes, console, guard, openapi, trace};

/// Every feature's routes, and the OpenAPI document that describes them.
pub(crate) fn api() -> (axum::Router<Arc<Control>>, OpenApi) {
    let (router, document) = Routes::with_openapi(openapi::base_document())
        .merge(crate::infra::router())
        .merge(crate::sessions::router())
        .merge(crate::scheduling::router())
        .merge(crate::environments::router())
        .merge(crate::agents::router())
        .merge(crate::profiles::router())
        .merge(crate::automation::router())
        .merge(crate::forge::router())
        .merge(crate::forge::github::routes())
        .merge(crate::connectors::router())
        .merge(crate::identity::router())
        .merge(crate::usage::router())
        .merge(crate::models::router())
        .merge(crate::previews::router())
        .merge(crate::tunnel::router())
        .split_for_parts();
    (router, openapi::complete(document))
}

/// The API and the web console, behind the middleware that every request passes.
pub(crate) fn router(control: Arc<Control>) -> axum::Router {
    let (router, document) = api();
    let document = Arc::new(document);
    let api = router
        .route("/openapi.json", get(move || openapi::describe(document)))
        .route(crate::tunnel::REPLICA_ROUTE, get(crate::tunnel::accept_replica))
        .merge(console::router(&control.previews.frame_source()))
        .fallback(async || {
            let message = "there is no such route. /openapi.json lists them";
            ControlError::new(ErrorCode::RouteNotFound, message)
        })
        .method_not_allowed_fallback(async || {
            let message = "this route does not take that method. /openapi.json lists them";
            ControlError::new(ErrorCode::MethodNotAllowed, message)
        })
        // The last layer is the first to see a request.
        .layer(from_fn_with_state(control.clone(), crate::identity::audit::layer))
        .layer(from_fn_with_state(control.clone(), guard::layer))
        .layer(from_fn(trace::layer))
        .with_state(control.clone());
    // A request for a preview is never routed, so no path there can reach the API.
    axum::Router::new()
        .fallback_service(api)
        .layer(from_fn_with_state(control, crate::previews::layer))
}

#[cfg(test)]
mod tests;
