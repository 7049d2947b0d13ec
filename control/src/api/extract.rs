//! Reading a request. Every refusal is in the API's own error format.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use berth_protocol::account::User;
use berth_protocol::{ErrorKind, Secret};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Control;
use crate::error::{ControlError, Result};
use crate::sealing::token_hash;
use crate::store::Runner;

const LARGEST_BODY: usize = 32 << 20;

/// The user whose token the request carries.
pub(super) struct Caller(pub(super) User);

/// Whoever has the server's secret for runners.
pub(super) struct SecretHolder;

fn bearer(headers: &HeaderMap) -> Result<Secret> {
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| Secret::new(token.trim()));
    token.ok_or_else(|| {
        ControlError::new(ErrorKind::Authentication, "the request needs the header Authorization: Bearer TOKEN")
    })
}

fn unknown_token() -> ControlError {
    ControlError::new(
        ErrorKind::Authentication,
        "the token is not valid here. Check BERTH_TOKEN, or ask an owner for one",
    )
}

impl FromRequestParts<Arc<Control>> for Caller {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        control.store.user_by_token(&bearer(&parts.headers)?).await?.map(Self).ok_or_else(unknown_token)
    }
}

impl FromRequestParts<Arc<Control>> for Runner {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        control.store.runner_by_token(&bearer(&parts.headers)?).await?.ok_or_else(unknown_token)
    }
}

impl FromRequestParts<Arc<Control>> for SecretHolder {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<Control>) -> Result<Self> {
        if control.config.runner_secret.as_ref().map(token_hash) != Some(token_hash(&bearer(&parts.headers)?)) {
            let message = "that is not this server's secret for runners. `berth server` keeps it in its data folder";
            return Err(ControlError::new(ErrorKind::Authentication, message));
        }
        Ok(Self)
    }
}

macro_rules! from_parts {
    ($name:ident) => {
        pub(super) struct $name<T>(pub(super) T);

        impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for $name<T> {
            type Rejection = ControlError;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                extracted.map(|value| Self(value.0)).map_err(|rejection| ControlError::invalid(rejection.body_text()))
            }
        }
    };
}

from_parts!(Path);
from_parts!(Query);

pub(super) struct Json<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = ControlError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = axum::body::to_bytes(request.into_body(), LARGEST_BODY).await.map_err(|_| {
            let message = "the request is cut short or over 32 MiB. A prompt may be 1 MiB; a script and the variables, 256 KiB each";
            ControlError::new(ErrorKind::TooLarge, message)
        })?;
        axum::Json::from_bytes(&body)
            .map(|value| Self(value.0))
            .map_err(|rejection| ControlError::invalid(rejection.body_text()))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}
