//! The routes for users' tokens.

use axum::http::StatusCode;
use berth_protocol::account::{Dependent, NewToken, Token, TokenKind};
use berth_protocol::{AtField, ErrorCode, limits};
use jiff::SignedDuration;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::identity::queries::tokens::Login;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Path, Query};
use crate::infra::http::{App, Routes};

/// Ten years.
const MAX_TTL_SECS: u64 = 315_360_000;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_dependents))
}

/// Lists the caller's tokens and signed-in browsers.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Vec<Token>)))]
async fn list_tokens(control: App, login: Login) -> Result<Json<Vec<Token>>> {
    let mark = |token: Token| Token {
        current: token.token_id == login.token.token_id,
        made_current: login.made_with.split(' ').any(|hash| hash.starts_with(&token.token_id)),
        ..token
    };
    let tokens = control.store.tokens(&login.user.user_id).await?.into_iter();
    Ok(Json(tokens.filter(|token| token.kind != TokenKind::Link).map(mark).collect()))
}

/// Makes an API token, and shows it once.
#[utoipa::path(post, path = "/v1/tokens", responses((status = OK, body = Token)))]
async fn create_token(
    control: App,
    login: Login,
    Json(new): Json<NewToken>,
) -> Result<Json<Token>> {
    limits::check_name("a token", &new.name).at("name")?;
    let ttl = match new.expires_in_secs {
        Some(seconds @ 1..=MAX_TTL_SECS) => Some(SignedDuration::from_secs(seconds as i64)),
        Some(_) => {
            return Err(ControlError::invalid(
                "a token's expiry must be from one second to ten years",
            )
            .at("expires_in_secs"));
        }
        None => None,
    };
    let user = match &new.user {
        Some(name) => {
            check(&login.user, Action::Change, Resource::Users)?;
            control.require_user(name).await.at("user")?
        }
        None => login.user.clone(),
    };
    let is_for_another = user.user_id != login.user.user_id;
    if new.replace && !is_for_another {
        return Err(ControlError::invalid(
            "only another user's tokens can be replaced. Revoke your own with: berth token revoke \
             ID",
        ));
    }
    if new.replace && user.user_id == control.store.first_user().await?.user_id {
        let message =
            "the first owner is the server's own account, so nobody else can replace its tokens";
        return Err(ControlError::new(ErrorCode::FirstOwnerProtected, message));
    }
    // An owner may help a user who is locked out, but may not enter an account unnoticed.
    if is_for_another && !new.replace && !control.store.tokens(&user.user_id).await?.is_empty() {
        let message = format!(
            "{} still has a token. If it is lost, add --replace. That revokes all their tokens, \
             signs out their browsers, and revokes the routine tokens and pool secrets made with \
             those",
            user.email
        );
        return Err(ControlError::new(ErrorCode::UserHasTokens, message));
    }
    if user.disabled {
        let message =
            format!("{0} is disabled. Enable them with: berth user enable {0}", user.email);
        return Err(ControlError::new(ErrorCode::UserDisabled, message));
    }
    let id = &user.user_id;
    let terms = login.terms_for_child(ttl);
    let (token, revoked) = if new.replace {
        control.store.replace_tokens(&login, id, &new.name, terms, new.digest).await?
    } else {
        let token =
            control.store.add_token(id, (&new.name, TokenKind::Api), terms, new.digest).await?;
        (token, Vec::new())
    };
    audit::set_detail(serde_json::json!({
        "token_id": token.token_id, "name": token.name, "user": user.email,
        "expires_at": token.expires_at, "revoked": revoked,
    }));
    Ok(Json(token))
}

/// Resolves the id `current` to the id of the request's own token.
fn resolve_id<'a>(login: &'a Login, id: &'a str) -> &'a str {
    if id == "current" { &login.token.token_id } else { id }
}

/// Lists what revoking a token would also revoke: everything that was made with it, directly or
/// through other tokens.
#[utoipa::path(
    get,
    path = "/v1/tokens/{id}/dependents",
    responses((status = OK, body = Vec<Dependent>)),
)]
async fn list_dependents(
    control: App,
    login: Login,
    Path(id): Path<String>,
) -> Result<Json<Vec<Dependent>>> {
    control.store.dependents(&login, resolve_id(&login, &id)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
struct RevokeQuery {
    /// Whether the token's dependents keep working. Use this only for a token that has not leaked.
    #[serde(default)]
    keep_dependents: bool,
}

/// Revokes one of the caller's tokens with its dependents, and ends their streams. The id `current`
/// names the request's own.
///
/// If the request's token was made with the revoked one, it and its own dependents keep working.
#[utoipa::path(
    delete,
    path = "/v1/tokens/{id}",
    params(RevokeQuery),
    responses((status = NO_CONTENT)),
)]
async fn revoke_token(
    control: App,
    login: Login,
    Path(id): Path<String>,
    Query(RevokeQuery { keep_dependents }): Query<RevokeQuery>,
) -> Result<StatusCode> {
    let revoked =
        control.store.revoke_token(&login, resolve_id(&login, &id), keep_dependents).await?;
    let ids: Vec<_> = revoked.into_iter().map(|dependent| dependent.id).collect();
    audit::set_detail(serde_json::json!({"keep_dependents": keep_dependents, "dependents": ids}));
    Ok(StatusCode::NO_CONTENT)
}
