//! Signing a browser in: with a token, a link from a terminal, or OpenID Connect.
//!
//! A browser sends a cookie to every port of its host. So its token has two halves: the cookie,
//! which no script can read, and a key in the console's storage, which only the console's origin
//! can read.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::response::{IntoResponse, Redirect, Response};
use berth_protocol::account::{SignInOptions, Token, TokenKind, User};
use berth_protocol::{Digest, Secret};
use jiff::SignedDuration;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::audit;
use crate::identity::oidc::{Attempt, Denial, Failure};
use crate::identity::queries::tokens::{Login, Term};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Query, bearer, unauthenticated};
use crate::infra::http::{App, Routes};
use crate::infra::sealing::new_token;

const BROWSER_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);
const LINK_LIFE: SignedDuration = SignedDuration::from_mins(5);
const ATTEMPT_SECS: i64 = 600;

const KEY_HEADER: &str = "x-berth-console";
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
    /// `None` unless the request has both halves.
    pub(crate) fn browser_token(&self, headers: &HeaderMap) -> Option<Secret> {
        Some(join_halves(&cookie(headers, &self.cookie_name("berth"))?, &console_key(headers)?))
    }

    fn is_https(&self) -> bool {
        self.config.public_url.starts_with("https:")
    }

    /// Cookies ignore ports, so the name has the address's mark. With `__Host-`, no other host of
    /// the domain can set one.
    fn cookie_name(&self, kind: &str) -> String {
        let mark = Digest::of(&self.config.public_url).hex();
        format!("{}{kind}-{mark:.8}", if self.is_https() { "__Host-" } else { "" })
    }

    fn set_cookie(
        &self,
        kind: &str,
        value: &Secret,
        same_site: &str,
        seconds: i64,
    ) -> (axum::http::HeaderName, String) {
        let (name, secure) =
            (self.cookie_name(kind), if self.is_https() { "; Secure" } else { "" });
        (
            SET_COOKIE,
            format!(
                "{name}={}; Path=/; HttpOnly; SameSite={same_site}; Max-Age={seconds}{secure}",
                value.expose()
            ),
        )
    }
}

/// The ways to sign in.
#[utoipa::path(get, path = "/v1/sign-in", security(()), responses((status = OK, body = SignInOptions)))]
async fn list_options(control: App) -> Json<SignInOptions> {
    Json(SignInOptions { oidc: control.config.oidc.is_some() })
}

/// Makes a token that signs one browser in, within five minutes.
#[utoipa::path(post, path = "/v1/sign-in/links", responses((status = OK, body = Token)))]
async fn create_link(control: App, login: Login) -> Result<Json<Token>> {
    if login.token.kind != TokenKind::Api {
        return Err(ControlError::conflict("a browser cannot sign another in. Run: berth open"));
    }
    control
        .store
        .add_token(
            &login.user.user_id,
            ("link", TokenKind::Link),
            login.term_of_new(Some(LINK_LIFE)),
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
        unauthenticated(
            "the token or link is not valid here, has expired or has been used. For a new link, run: berth open",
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
    let (cookie, key) = (new_token(), console_key(&headers).unwrap_or_else(new_token));
    let (term, digest) =
        (login.term_of_new(Some(BROWSER_LIFE)), Digest::of(join_halves(&cookie, &key).expose()));
    let made = control
        .store
        .add_token(&login.user.user_id, ("browser", TokenKind::Browser), term, Some(digest))
        .await?;
    audit::note(serde_json::json!({"token_id": made.token_id, "role": login.user.role}));
    let cookie = control.set_cookie("berth", &cookie, "Strict", BROWSER_LIFE.as_secs());
    Ok(([cookie], [(KEY_HEADER, key.expose())], Json(login.user)).into_response())
}

/// Only the kind of a failure goes in the address, so that a link cannot put words on the sign-in
/// page.
fn turn_back(failure: &Failure) -> Response {
    tracing::warn!("a sign-in failed: {failure}");
    let kind = match failure {
        Failure::Denied(_, Denial::NotMember) => "denied",
        Failure::Denied(_, Denial::NoEmail) => "no-email",
        Failure::Denied(_, Denial::Unverified) => "unverified",
        Failure::Denied(_, Denial::Taken) => "taken",
        Failure::Denied(_, Denial::Disabled) => "disabled",
        Failure::Broken(_) => "failed",
    };
    Redirect::to(&format!("/?sign-in={kind}")).into_response()
}

/// Sends a browser to the identity provider.
#[utoipa::path(get, path = "/v1/sign-in/oidc", security(()), responses((status = SEE_OTHER)))]
async fn begin_oidc(control: App) -> Response {
    let attempt = Attempt(new_token());
    match control.authorisation_url(&attempt).await {
        // The provider's redirect comes from another site.
        Ok(url) => (
            [control.set_cookie("berth-attempt", &attempt.0, "Lax", ATTEMPT_SECS)],
            Redirect::to(url.as_str()),
        )
            .into_response(),
        Err(failure) => turn_back(&failure),
    }
}

#[derive(Deserialize, IntoParams)]
struct Callback {
    code: Option<String>,
    state: Option<String>,
}

/// Where the identity provider sends the browser back to.
#[utoipa::path(get, path = "/v1/sign-in/callback", security(()), params(Callback), responses((status = SEE_OTHER)))]
async fn finish_oidc(
    control: App,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<Response> {
    let attempt = cookie(&headers, &control.cookie_name("berth-attempt")).map(Attempt);
    let Some((attempt, code)) =
        attempt.filter(|attempt| callback.state == Some(attempt.state())).zip(callback.code)
    else {
        return Ok(turn_back(&Failure::Broken(
            "the browser came back with no code, or from a sign-in that it had not begun".into(),
        )));
    };
    let user = match control.user_of(&attempt, &code).await {
        Ok(user) => user,
        Err(failure) => return Ok(turn_back(&failure)),
    };
    // The console exchanges the link as it does one from `berth open`. Only its own origin sees the
    // fragment.
    let link = control
        .store
        .add_token(&user.user_id, ("link", TokenKind::Link), Term::lasting(Some(LINK_LIFE)), None)
        .await?;
    audit::note(serde_json::json!({"token_id": link.token_id, "role": user.role}));
    let console = format!("/#link={}", link.token.expect("it was made here").expose());
    Ok(([control.set_cookie("berth-attempt", &Secret::new(""), "Lax", 0)], Redirect::to(&console))
        .into_response())
}
