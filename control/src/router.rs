//! Assembles the HTTP API from each feature's routes. The OpenAPI document comes from the same table.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;

use crate::Control;
use crate::infra::error::ControlError;
use crate::infra::http::{Routes, console, guard, openapi};

pub(crate) fn router(control: Arc<Control>) -> axum::Router {
    let (router, described) = Routes::with_openapi(openapi::begin())
        .merge(crate::infra::router())
        .merge(crate::sessions::router())
        .merge(crate::scheduling::router())
        .merge(crate::environments::router())
        .merge(crate::automation::router())
        .merge(crate::identity::router())
        .merge(crate::usage::router())
        .split_for_parts();
    let described = Arc::new(openapi::finish(described));
    router
        .route("/openapi.json", get(move || openapi::describe(described)))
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
        .layer(from_fn_with_state(control.clone(), crate::identity::audit::layer))
        .layer(from_fn_with_state(control.clone(), guard::layer))
        .with_state(control)
}
