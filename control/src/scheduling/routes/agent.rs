//! The server's public keys, and the routes that take a session's own token. The agent can read
//! that token.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use berth_protocol::identity::{SessionToken, Signable, Signature, SigningKey};

use utoipa_axum::routes;

use crate::identity::access::{Action, Resource, check};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, SessionAuth};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(key_set))
        .routes(routes!(commit_key))
        .routes(routes!(rotate_key))
        .routes(routes!(refresh))
        .routes(routes!(sign))
}

/// The keys that verify session tokens and work orders.
#[utoipa::path(
    get,
    path = "/v1/code/.well-known/jwks.json",
    security(()),
    responses((status = OK, body = Object)),
)]
async fn key_set(control: App) -> Result<impl IntoResponse> {
    Ok(([(header::CACHE_CONTROL, "public, max-age=300")], Json(control.key_set().await?)))
}

/// The key that verifies sessions' commits.
#[utoipa::path(
    get,
    path = "/v1/code/.well-known/commit-key.json",
    security(()),
    responses((status = OK, body = SigningKey)),
)]
async fn commit_key(control: App) -> Result<Json<SigningKey>> {
    Ok(Json(SigningKey { public_key: control.commit_key().await?.public_line() }))
}

/// Signs tokens with a new key from now on. The old one stays in the set until its tokens have
/// expired. For owners.
#[utoipa::path(post, path = "/v1/code/keys/rotate", responses((status = NO_CONTENT)))]
async fn rotate_key(control: App, Caller(user): Caller) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::Pools)?;
    control.rotate_token_key().await.map(|()| StatusCode::NO_CONTENT)
}

/// Gives a session a fresh token, for one that has not expired.
#[utoipa::path(post, path = "/v1/session/token", responses((status = OK, body = SessionToken)))]
async fn refresh(
    control: App,
    SessionAuth { runner, lease }: SessionAuth,
) -> Result<Json<SessionToken>> {
    control
        .session_token(&control.store.session(&lease.session_id).await?, &runner, lease.epoch)
        .await
        .map(Json)
}

/// Signs a session's commit or tag. It takes the session's token.
#[utoipa::path(post, path = "/v1/session/signatures", responses((status = OK, body = Signature)))]
async fn sign(
    control: App,
    _: SessionAuth,
    Json(signable): Json<Signable>,
) -> Result<Json<Signature>> {
    let digest = hex::FromHex::from_hex(signable.sha512)
        .map_err(|_| ControlError::invalid("sha512 must be 128 hexadecimal digits"))?;
    Ok(Json(Signature { signature: control.commit_key().await?.sign(&digest) }))
}
