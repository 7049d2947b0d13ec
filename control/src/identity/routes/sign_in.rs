//! The routes that sign a browser in: with a token, a link from a terminal, or OpenID Connect.
//!
//! A browser sends a cookie to every port of its host, so a cookie alone is not enough. A browser's
//! token has two halves: a cookie that no script can read, and a key in the console's storage that
//! only the console's origin can read.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE, USER_AGENT};
use axum::response::{IntoResponse, Redirect, Response};
use berth_protocol::account::{SignInOptions, Token, TokenKind, User};
use berth_protocol::{Digest, ErrorCode, Secret};
use jiff::SignedDuration;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::audit;
use crate::identity::browser_name::browser_name;
use crate::identity::oidc::{Attempt, Denial, SignInError};
use crate::identity::queries::tokens::{Login, TokenTerms};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Query, bearer};
use crate::infra::http::{App, Routes};
use crate::infra::sealing::new_token;

const BROWSER_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);
const LINK_TTL: SignedDuration = SignedDuration::from_mins(5);
const ATTEMPT_TTL_SECS: i64 = 600;

pub(crate) const KEY_HEADER: &str = "x-berth-console";
const KEY_LENGTHS: std::ops::RangeInclusive<usize> = 32..=128;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_options))
        .routes(routes!(create_link))
        .routes(routes!(sign_in_browser))
        .routes(routes!(begin_oidc))
        .routes(routes!(finish_oidc))
}

fn cookie(headers: &HeaderMap, name: &str) -> Option<Secret> {
    let pairs = headers
        .get_all(COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'));
    pairs
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(key, _)| *key == name)
        .map(|(_, value)| Secret::new(value))
}

fn console_key(headers: &HeaderMap) -> Option<Secret> {
    headers
        .get(KEY_HEADER)?
        .to_str()
        .ok()
        .filter(|key| KEY_LENGTHS.contains(&key.len()))
        .map(Secret::new)
}

fn join_halves(cookie: &Secret, key: &Secret) -> Secret {
    Secret::new(format!("{} {}", cookie.expose(), key.expose()))
}

impl Control {
    /// Returns the browser's token, if the request has both halves.
    pub(crate) fn browser_token(&self, headers: &HeaderMap) -> Option<Secret> {
        Some(join_halves(&cookie(headers, &self.cookie_name("berth"))?, &console_key(headers)?))
    }

    fn is_https(&self) -> bool {
        self.config.public_url.starts_with("https:")
    }

    /// Cookies ignore ports, so the name includes a hash of the server's URL. The prefix `__Host-`
    /// stops other hosts of the domain from setting the cookie.
    fn cookie_name(&self, kind: &str) -> String {
        let url_hash = Digest::of(&self.config.public_url).hex();
        format!("{}{kind}-{url_hash:.8}", if self.is_https() { "__Host-" } else { "" })
    }

    fn set_cookie(
        &self,
        kind: &str,
        value: &Secret,
        same_site: &str,
        seconds: i64,
    ) -> (axum::http::HeaderName, String) {
        let name = self.cookie_name(kind);
        let secure = if self.is_https() { "; Secure" } else { "" };
        (
            SET_COOKIE,
            format!(
                "{name}={}; Path=/; HttpOnly; SameSite={same_site}; Max-Age={seconds}{secure}",
                value.expose()
            ),
        )
    }
}

/// Lists the ways to sign in.
#[utoipa::path(
    get,
    path = "/v1/sign-in",
    security(()),
    responses((status = OK, body = SignInOptions)),
)]
async fn list_options(control: App) -> Json<SignInOptions> {
    Json(SignInOptions { oidc: control.config.oidc.is_some() })
}

/// Makes a token that signs one browser in, within five minutes.
#[utoipa::path(post, path = "/v1/sign-in/links", responses((status = OK, body = Token)))]
async fn create_link(control: App, login: Login) -> Result<Json<Token>> {
    if login.token.kind != TokenKind::Api {
        return Err(ControlError::conflict(
            "a browser cannot create a sign-in link. Run: berth open",
        ));
    }
    control
        .store
        .add_token(
            &login.user.user_id,
            ("link", TokenKind::Link),
            login.terms_for_child(Some(LINK_TTL)),
            None,
        )
        .await
        .map(Json)
}

/// Sets the console's cookie, for an API token or a link's.
///
/// The cookie works only together with a key, which this response and every later request carry in
/// `X-Berth-Console`. A key that the browser already has is kept, so that its other tabs stay
/// signed in.
#[utoipa::path(post, path = "/v1/sign-in/browser", responses((status = OK, body = User)))]
async fn sign_in_browser(control: App, headers: HeaderMap) -> Result<Response> {
    let invalid = || {
        ControlError::new(
            ErrorCode::Unauthenticated,
            "the token or link is not valid here, has expired or has been used. For a new link, \
             run: berth open",
        )
    };
    let login = control
        .store
        .login(&bearer(&headers)?)
        .await?
        .filter(|login| login.token.kind != TokenKind::Browser)
        .ok_or_else(invalid)?;
    control.begin_audit(&login.user, &login.token.token_id).await?;
    if login.token.kind == TokenKind::Link && !control.store.use_link(&login).await? {
        return Err(invalid());
    }
    let cookie = new_token();
    let key = console_key(&headers).unwrap_or_else(new_token);
    let terms = login.terms_for_child(Some(BROWSER_TTL));
    let digest = Digest::of(join_halves(&cookie, &key).expose());
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
    let name = browser_name(agent.unwrap_or_default());
    let token = control
        .store
        .add_token(&login.user.user_id, (&name, TokenKind::Browser), terms, Some(digest))
        .await?;
    audit::set_detail(
        serde_json::json!({"token_id": token.token_id, "name": name, "role": login.user.role}),
    );
    let cookie = control.set_cookie("berth", &cookie, "Strict", BROWSER_TTL.as_secs());
    Ok(([cookie], [(KEY_HEADER, key.expose())], Json(login.user)).into_response())
}

/// Sends the browser back to the sign-in page. The URL has only the kind of failure, so that a
/// crafted link cannot put its own words on that page.
fn redirect_with_error(error: &SignInError) -> Response {
    tracing::warn!("a sign-in failed: {error}");
    let kind = match error {
        SignInError::Denied(_, Denial::NotMember) => "denied",
        SignInError::Denied(_, Denial::NoEmail) => "no-email",
        SignInError::Denied(_, Denial::Unverified) => "unverified",
        SignInError::Denied(_, Denial::Taken) => "taken",
        SignInError::Denied(_, Denial::Disabled) => "disabled",
        SignInError::Protocol(_) => "failed",
    };
    Redirect::to(&format!("/?sign-in={kind}")).into_response()
}

/// Sends a browser to the identity provider.
#[utoipa::path(get, path = "/v1/sign-in/oidc", security(()), responses((status = SEE_OTHER)))]
async fn begin_oidc(control: App) -> Response {
    let attempt = Attempt(new_token());
    match control.authorisation_url(&attempt).await {
        // The cookie is `Lax` because the provider's redirect comes from another site.
        Ok(url) => (
            [control.set_cookie("berth-attempt", &attempt.0, "Lax", ATTEMPT_TTL_SECS)],
            Redirect::to(url.as_str()),
        )
            .into_response(),
        Err(error) => redirect_with_error(&error),
    }
}

#[derive(Deserialize, IntoParams)]
struct Callback {
    code: Option<String>,
    state: Option<String>,
}

/// Finishes a sign-in. The identity provider sends the browser back here.
#[utoipa::path(
    get,
    path = "/v1/sign-in/callback",
    security(()),
    params(Callback),
    responses((status = SEE_OTHER)),
)]
async fn finish_oidc(
    control: App,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<Response> {
    let attempt = cookie(&headers, &control.cookie_name("berth-attempt")).map(Attempt);
    let Some((attempt, code)) =
        attempt.filter(|attempt| callback.state == Some(attempt.state())).zip(callback.code)
    else {
        return Ok(redirect_with_error(&SignInError::Protocol(
            "the callback has no code, or this browser did not start the sign-in".into(),
        )));
    };
    let user = match control.complete_sign_in(&attempt, &code).await {
        Ok(user) => user,
        Err(error) => return Ok(redirect_with_error(&error)),
    };
    // The console exchanges the link as it does one from `berth open`. Only its own origin sees the
    // fragment.
    let link = control
        .store
        .add_token(
            &user.user_id,
            ("link", TokenKind::Link),
            TokenTerms::with_ttl(Some(LINK_TTL)),
            None,
        )
        .await?;
    audit::set_detail(serde_json::json!({"token_id": link.token_id, "role": user.role}));
    let console =
        format!("/#link={}", link.token.expect("a token with no digest is generated").expose());
    Ok(([control.set_cookie("berth-attempt", &Secret::new(""), "Lax", 0)], Redirect::to(&console))
        .into_response())
}
