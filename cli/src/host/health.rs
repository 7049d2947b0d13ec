//! `/healthz` and `/metrics` for a process that has no API.

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use berth_worker::Metrics;
use tokio::net::TcpListener;

/// Serves both routes in the background until the process exits.
pub(crate) fn serve(
    listener: TcpListener,
    health: impl Fn() -> serde_json::Value + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> String + Clone + Send + Sync + 'static,
) {
    let routes = axum::Router::new()
        .route("/healthz", get(move || std::future::ready(axum::Json(health()))))
        .route(
            "/metrics",
            get(move || std::future::ready(([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], metrics()))),
        );
    tokio::spawn(axum::serve(listener, routes).into_future());
}
