//! Extractors for a request's credentials, path, query and body. Each rejects with a
//! `ControlError`, so that every error has the API's format and a code.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::account::{TokenKind, User};
use berth_protocol::lease::Lease;
use berth_protocol::{ErrorCode, Secret};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::parse_errors;
use crate::Control;
use crate::identity::{Expiry, Login};
use crate::infra::error::{ControlError, Result};
use crate::scheduling::{PoolAccess, Runner};

const MAX_BODY_BYTES: usize = 32 << 20;

/// The authenticated user.
pub(crate) struct Caller(pub(crate) User);

/// The authenticated user of a request that changes nothing, or only records what they have read.
/// Reading is not in the audit log.
pub(crate) struct UnauditedCaller(pub(crate) User);

/// A caller with a pool's secret.
pub(crate) struct PoolAuth(pub(crate) PoolAccess);

/// A registering runner, which has a pool's secret or a work order.
pub(crate) struct RegistrationAuth(pub(crate) PoolAccess);

/// A caller with a session's token. The token is valid only during the lease that it was made
/// under.
pub(crate) struct SessionAuth {
    pub(crate) runner: Runner,
    pub(crate) lease: Lease,
}

fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(value.trim())
}

pub(crate) fn unauthenticated(message: &str) -> ControlError {
    ControlError::new(ErrorCode::Unauthenticated, message)
}

/// The request's bearer token.
pub(crate) fn bearer(headers: &HeaderMap) -> Result<Secret> {
    authorization(headers, "bearer")
        .map(Secret::new)
        .ok_or_else(|| unauthenticated("the request needs the header Authorization: Bearer TOKEN"))
}

impl Control {
    /// Authenticates a user by the bearer token, or else by the console's cookie and key.
    pub(crate) async fn authenticate(&self, headers: &HeaderMap) -> Result<Login> {
        let (token, kind) =
            match self.browser_token(headers).filter(|_| !headers.contains_key(AUTHORIZATION)) {
                Some(token) => (token, TokenKind::Browser),
                None => (bearer(headers)?, TokenKind::Api),
            };
        let login = self.store.login(&token).await?.filter(|login| login.token.kind == kind);
        login.ok_or_else(|| {
            unauthenticated(
                "the token is not valid here: it may have expired or been revoked. Check \
                 BERTH_TOKEN, or run: berth login URL",
            )
        })
    }
}

impl FromRequestParts<Arc<Control>> for Login {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        let login = control.authenticate(&parts.headers).await?;
        if !parts.method.is_safe() {
            control.begin_audit(&login.user, &login.token.token_id).await?;
        }
        Ok(login)
    }
}

impl FromRequestParts<Arc<Control>> for Caller {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        Login::from_request_parts(parts, control).await.map(|login| Self(login.user))
    }
}

impl FromRequestParts<Arc<Control>> for UnauditedCaller {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        control.authenticate(&parts.headers).await.map(|login| Self(login.user))
    }
}

impl FromRequestParts<Arc<Control>> for Runner {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        control.store.runner_by_token(&bearer(&parts.headers)?, Timestamp::now()).await?.ok_or_else(
            || {
                unauthenticated(
                    "the runner's environment secret was revoked or has expired, its pool was \
                     deleted, or another runner took its place",
                )
            },
        )
    }
}

impl FromRequestParts<Arc<Control>> for PoolAuth {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        control.store.admit_secret(&bearer(&parts.headers)?).await?.map(Self).ok_or_else(|| {
            unauthenticated(
                "the environment secret is wrong, revoked or expired. An owner makes a new one \
                 with: berth pool rotate POOL",
            )
        })
    }
}

impl FromRequestParts<Arc<Control>> for RegistrationAuth {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        let token = bearer(&parts.headers)?;
        if !berth_protocol::pool::is_work_order(&token) {
            return PoolAuth::from_request_parts(parts, control).await.map(|auth| Self(auth.0));
        }
        let access = match control.verify_work_order(&token).await? {
            Some(order) => control.store.admit_order(order).await?,
            None => None,
        };
        access.map(Self).ok_or_else(|| {
            unauthenticated(
                "the work order is from another server, has expired, or its pool secret was \
                 revoked",
            )
        })
    }
}

impl FromRequestParts<Arc<Control>> for SessionAuth {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        Self::from_headers(&parts.headers, control, Expiry::Enforced).await
    }
}

impl SessionAuth {
    /// Accepts the token as a bearer token, or as the password of basic authentication, which is
    /// the only way that git can send it.
    pub(crate) async fn from_headers(
        headers: &HeaderMap,
        control: &Control,
        expiry: Expiry,
    ) -> Result<Self> {
        let login =
            authorization(headers, "basic").and_then(|login| BASE64_STANDARD.decode(login).ok());
        let password = login
            .and_then(|login| Some(Secret::new(str::from_utf8(&login).ok()?.split_once(':')?.1)));
        let lease = control
            .verify_session_token(&password.map_or_else(|| bearer(headers), Ok)?, expiry)
            .await?;
        let lease = lease
            .ok_or_else(|| unauthenticated("the token is not a session's token, or has expired"))?;
        let runner = control.store.lease_runner(&lease).await?;
        Ok(Self {
            runner: runner.ok_or_else(|| {
                unauthenticated("the session has left the runner that this token was made on")
            })?,
            lease,
        })
    }
}

macro_rules! from_parts {
    ($name:ident, $describe:path) => {
        pub(crate) struct $name<T>(pub(crate) T);

        impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for $name<T> {
            type Rejection = ControlError;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                extracted
                    .map(|value| Self(value.0))
                    .map_err(|rejection| $describe(&rejection.body_text()))
            }
        }
    };
}

from_parts!(Path, parse_errors::in_path);
from_parts!(Query, parse_errors::in_query);

/// A JSON request or response body.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = ControlError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse_json(&read_body(request).await?).map(Self)
    }
}

/// A body that the caller may leave out.
pub(crate) struct OptionalJson<T>(pub(crate) T);

impl<T: DeserializeOwned + Default, S: Sync> FromRequest<S> for OptionalJson<T> {
    type Rejection = ControlError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = read_body(request).await?;
        let value = if body.is_empty() { None } else { parse_json(&body)? };
        Ok(Self(value.unwrap_or_default()))
    }
}

/// Reads the whole body, up to [`MAX_BODY_BYTES`].
pub(crate) async fn read_body(request: Request) -> Result<axum::body::Bytes> {
    axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES).await.map_err(|_| {
        let message = "the request is cut short or over 32 MiB. A prompt may be 1 MiB; a script \
                       and the variables, 256 KiB each";
        ControlError::new(ErrorCode::TooLarge, message)
    })
}

pub(super) fn not_json(error: serde_json::Error) -> ControlError {
    let message = format!(
        "the request is not JSON. The mistake is at line {}, column {}",
        error.line(),
        error.column()
    );
    ControlError::new(ErrorCode::InvalidJson, message)
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        if error.inner().is_data() {
            parse_errors::in_body(&error)
        } else {
            not_json(error.into_inner())
        }
    })?;
    deserializer.end().map_err(not_json)?;
    Ok(value)
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::session::NewSession;

    use super::*;

    #[test]
    fn a_bad_body_names_its_field_or_says_that_it_is_not_json() {
        let error = |body: &str| parse_json::<NewSession>(body.as_bytes()).err().unwrap();
        let message = error(r#"{"prompt": "hi", "repositories": ["app"]}"#).to_string();
        assert!(message.starts_with("repositories[0]: the repository URL"), "{message}");
        assert!(message.ends_with("https://host/owner/name"), "{message}");
        for body in ["", "{", r#"{"prompt": "hi"} more"#] {
            assert_eq!(error(body).code, ErrorCode::InvalidJson, "{body}");
        }
    }
}
