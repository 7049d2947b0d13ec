//! The routes with which owners manage pools. Each names a pool by its id or its name.

use axum::http::StatusCode;
use berth_protocol::account::User;
use berth_protocol::environment::{EnvironmentSpec, MAX_IDLE_TIMEOUT_SECS, NetworkLevel};
use berth_protocol::pool::{Isolation, NewPool, Pool, PoolDetail, PoolWithSecret};
use berth_protocol::{PoolId, SecretId, SessionId};
use jiff::Timestamp;
use utoipa_axum::routes;

use crate::Control;
use crate::environments::EnvironmentRecord;
use crate::identity::Login;
use crate::identity::access::{Action, Resource, check};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pools, create_pool))
        .routes(routes!(show_pool, delete_pool))
        .routes(routes!(add_secret))
        .routes(routes!(revoke_secret))
        .routes(routes!(retry))
}

impl Control {
    /// Returns the pool, if the user may manage pools.
    async fn managed_pool(&self, user: &User, name: &str) -> Result<Pool> {
        check(user, Action::Change, Resource::Pools)?;
        self.store.pool(name).await
    }
}

/// Lists the pools. Any user can send sessions to any of them.
#[utoipa::path(
    get,
    path = "/v1/code/runners/self-hosted/pools",
    responses((status = OK, body = Vec<Pool>)),
)]
async fn list_pools(control: App, Caller(user): Caller) -> Result<Json<Vec<Pool>>> {
    check(&user, Action::Use, Resource::Pools)?;
    control.store.pools().await.map(Json)
}

/// Creates a pool, with a shared environment of the same name, and shows its secret once. For
/// owners.
#[utoipa::path(
    post,
    path = "/v1/code/runners/self-hosted/pools",
    responses((status = OK, body = PoolWithSecret)),
)]
async fn create_pool(
    control: App,
    login: Login,
    Json(new): Json<NewPool>,
) -> Result<Json<PoolWithSecret>> {
    check(&login.user, Action::Change, Resource::Pools)?;
    let (pool_id, isolation) = (PoolId::generate(), new.isolation.unwrap_or(Isolation::Process));
    let spec = EnvironmentSpec {
        name: new.name.clone(),
        network: if isolation == Isolation::Process {
            NetworkLevel::Full
        } else {
            NetworkLevel::Trusted
        },
        // So that the runners' own --release-idle-session-min decides.
        idle_timeout_secs: MAX_IDLE_TIMEOUT_SECS,
        shared: true,
        pool: Some(pool_id.to_string()),
        ..Default::default()
    };
    let environment = EnvironmentRecord::new(&login.user.user_id, spec.normalised()?);
    let (environment_id, created_at) = (Some(environment.id.clone()), environment.created_at);
    let pool = Pool { pool_id, name: new.name, isolation, environment_id, created_at };
    crate::identity::audit::set_detail(&pool);
    control.store.create_pool(pool, &environment, &login).await.map(Json)
}

/// Shows a pool's secrets, runners and queue. For owners.
#[utoipa::path(
    get,
    path = "/v1/code/runners/self-hosted/pools/{pool}",
    responses((status = OK, body = PoolDetail)),
)]
async fn show_pool(
    control: App,
    Caller(user): Caller,
    Path(pool): Path<String>,
) -> Result<Json<PoolDetail>> {
    control
        .store
        .pool_detail(control.managed_pool(&user, &pool).await?, Timestamp::now())
        .await
        .map(Json)
}

/// Deletes a pool. Its runners store their sessions' files and exit, and those sessions fail and
/// cannot be resumed. For owners.
#[utoipa::path(
    delete,
    path = "/v1/code/runners/self-hosted/pools/{pool}",
    responses((status = NO_CONTENT)),
)]
async fn delete_pool(
    control: App,
    Caller(user): Caller,
    Path(pool): Path<String>,
) -> Result<StatusCode> {
    let pool = control.managed_pool(&user, &pool).await?;
    if pool.pool_id == PoolId::built_in() {
        return Err(ControlError::conflict("the built-in pool cannot be deleted"));
    }
    let stopping = control
        .store
        .stop_pool(&pool.pool_id, &format!("the session's pool {} was deleted", pool.name))
        .await?;
    futures_util::future::join_all(stopping.iter().map(|id| control.wait_until_stopped(id))).await;
    control.store.delete_pool(&pool).await.map(|()| StatusCode::NO_CONTENT)
}

/// Adds a secret, and shows it once. Earlier ones go on working. For owners.
#[utoipa::path(
    post,
    path = "/v1/code/runners/self-hosted/pools/{pool}/secrets",
    responses((status = OK, body = PoolWithSecret)),
)]
async fn add_secret(
    control: App,
    login: Login,
    Path(pool): Path<String>,
) -> Result<Json<PoolWithSecret>> {
    control
        .store
        .add_pool_secret(control.managed_pool(&login.user, &pool).await?, &login)
        .await
        .map(Json)
}

/// Revokes a secret. The runners and orchestrators that use it exit at their next poll. For owners.
#[utoipa::path(
    delete,
    path = "/v1/code/runners/self-hosted/pools/{pool}/secrets/{secret}",
    responses((status = NO_CONTENT)),
)]
async fn revoke_secret(
    control: App,
    Caller(user): Caller,
    Path((pool, secret)): Path<(String, SecretId)>,
) -> Result<StatusCode> {
    let pool = control.managed_pool(&user, &pool).await?;
    control.store.revoke_pool_secret(&pool.pool_id, &secret).await.map(|()| StatusCode::NO_CONTENT)
}

/// Lets a runner be ordered for a queued session at once, whatever became of its earlier orders.
/// For owners.
#[utoipa::path(
    post,
    path = "/v1/code/runners/self-hosted/pools/{pool}/queue/{session}/retry",
    responses((status = NO_CONTENT)),
)]
async fn retry(
    control: App,
    Caller(user): Caller,
    Path((pool, session)): Path<(String, SessionId)>,
) -> Result<StatusCode> {
    let pool = control.managed_pool(&user, &pool).await?;
    control.store.retry_spawn(&pool.pool_id, &session).await.map(|()| StatusCode::NO_CONTENT)
}
