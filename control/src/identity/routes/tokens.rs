//! Users' tokens.

use axum::http::StatusCode;
use berth_protocol::account::{Dependent, NewToken, Token, TokenKind};
use berth_protocol::limits;
use jiff::SignedDuration;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::identity::queries::tokens::Login;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_dependents))
}

/// Lists the caller's tokens and signed-in browsers.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Vec<Token>)))]
async fn list_tokens(control: App, Caller(user): Caller) -> Result<Json<Vec<Token>>> {
    let tokens = control.store.tokens(&user.user_id).await?;
    Ok(Json(tokens.into_iter().filter(|token| token.kind != TokenKind::Link).collect()))
}

/// Makes an API token, and shows it once.
#[utoipa::path(post, path = "/v1/tokens", responses((status = OK, body = Token)))]
async fn create_token(
    control: App,
    login: Login,
    Json(new): Json<NewToken>,
) -> Result<Json<Token>> {
    limits::check_name("a token", &new.name)?;
    let life = match new.expires_in_secs {
        Some(seconds @ 1..=315_360_000) => Some(SignedDuration::from_secs(seconds as i64)),
        Some(_) => {
            return Err(ControlError::invalid("a token can expire after a second to ten years"));
        }
        None => None,
    };
    let user = match &new.user {
        Some(name) => {
            check(&login.user, Action::Change, Resource::Users)?;
            control.named_user(name).await?
        }
        None => login.user.clone(),
    };
    let is_for_another = user.user_id != login.user.user_id;
    if new.replace && !is_for_another {
        return Err(ControlError::invalid(
            "only another user's tokens can be replaced. Revoke your own with: berth token revoke ID",
        ));
    } else if new.replace && user.user_id == control.store.first_user().await?.user_id {
        return Err(ControlError::conflict(
            "the first owner is the server's own account, so nobody else can replace its tokens",
        ));
    } else if is_for_another
        && !new.replace
        && !control.store.tokens(&user.user_id).await?.is_empty()
    {
        // It is for someone who is locked out, and no quiet way into an account.
        return Err(ControlError::conflict(format!(
            "{} still has a token. If it is lost, add --replace, which revokes all their tokens and browsers, and the \
             routine tokens and pool secrets made with those",
            user.email
        )));
    } else if user.disabled {
        return Err(ControlError::conflict(format!("{} is disabled", user.email)));
    }
    let (id, term) = (&user.user_id, login.term_of_new(life));
    let (token, revoked) = match new.replace {
        true => control.store.replace_tokens(&login, id, &new.name, term, new.digest).await?,
        false => (
            control.store.add_token(id, (&new.name, TokenKind::Api), term, new.digest).await?,
            Vec::new(),
        ),
    };
    audit::note(serde_json::json!({
        "token_id": token.token_id, "name": token.name, "user": user.email, "expires_at": token.expires_at, "revoked": revoked,
    }));
    Ok(Json(token))
}

fn named<'a>(login: &'a Login, id: &'a str) -> &'a str {
    if id == "current" { &login.token.token_id } else { id }
}

/// Lists what revoking this token would also revoke: all that was made with it, or with a token
/// that was.
#[utoipa::path(get, path = "/v1/tokens/{id}/dependents", responses((status = OK, body = Vec<Dependent>)))]
async fn list_dependents(
    control: App,
    login: Login,
    Path(id): Path<String>,
) -> Result<Json<Vec<Dependent>>> {
    control.store.dependents(&login, named(&login, &id)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
struct Revocation {
    /// Whether what was made with the token goes on working. Only for a token that has not leaked.
    #[serde(default)]
    keep_dependents: bool,
}

/// Revokes one of the caller's tokens with its dependents, and ends their streams. The id `current`
/// names the request's own.
///
/// If the request's token was made with the revoked one, it and its own dependents go on working.
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(Revocation), responses((status = NO_CONTENT)))]
async fn revoke_token(
    control: App,
    login: Login,
    Path(id): Path<String>,
    Query(Revocation { keep_dependents }): Query<Revocation>,
) -> Result<StatusCode> {
    let revoked = control.store.revoke_token(&login, named(&login, &id), keep_dependents).await?;
    let ids: Vec<_> = revoked.into_iter().map(|dependent| dependent.id).collect();
    audit::note(serde_json::json!({"keep_dependents": keep_dependents, "dependents": ids}));
    Ok(StatusCode::NO_CONTENT)
}
