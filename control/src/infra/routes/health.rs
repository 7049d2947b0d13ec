//! Whether the server can do its work, and the state of its storage.

use berth_protocol::storage::StorageStatus;
use berth_protocol::version::VERSION;
use serde_json::{Value, json};
use utoipa_axum::routes;

use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(readiness)).routes(routes!(storage))
}

/// Answers 200 while the server can reach its database and has disk space. It is for monitoring.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = Object)))]
async fn health(control: App) -> Result<Json<Value>> {
    control.store.disk.require_space()?;
    readiness(control).await
}

/// Answers 200 while the server can reach its database. It is for load balancers: a server whose
/// disk is full must still get the requests that delete sessions.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, body = Object)))]
async fn readiness(control: App) -> Result<Json<Value>> {
    control.store.check_health().await?;
    Ok(Json(json!({"status": "ok", "version": VERSION})))
}

/// Shows the server's free disk space, and the limits on what one session can store.
#[utoipa::path(get, path = "/v1/storage", responses((status = OK, body = StorageStatus)))]
async fn storage(control: App, _: Caller) -> Json<StorageStatus> {
    let (disk, limits) = (&control.store.disk, control.store.limits);
    Json(StorageStatus {
        problem: disk.problem(),
        free_bytes: disk.free_bytes(),
        reserve_bytes: disk.reserve_bytes(),
        limits,
    })
}
