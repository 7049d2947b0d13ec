//! Errors that are sent from one process to another.

mod code;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::code::ErrorCode;

/// Invalid input. The message gives the reason, and says what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    message: String,
    field: Option<String>,
    code: ErrorCode,
}

impl Invalid {
    /// Creates the error from its message.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), field: None, code: ErrorCode::InvalidRequest }
    }

    /// Gives it a more exact code than `invalid_request`.
    #[must_use]
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
    }

    /// The code of the API error that it becomes.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The path of the field that is invalid, if the error is about one field.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }
}

/// Says which field of a request an error is about.
pub trait AtField {
    /// Names the field. If the error already names one, that one is inside `field`.
    #[must_use]
    fn at(self, field: impl Display) -> Self;
}

impl AtField for Option<String> {
    fn at(self, field: impl Display) -> Self {
        Some(self.map_or_else(|| field.to_string(), |inner| format!("{field}.{inner}")))
    }
}

impl AtField for Invalid {
    fn at(self, field: impl Display) -> Self {
        Self { field: self.field.at(field), ..self }
    }
}

impl<T, E: AtField> AtField for Result<T, E> {
    fn at(self, field: impl Display) -> Self {
        self.map_err(|error| error.at(field))
    }
}

/// The broad class of an API error. It determines the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub enum ErrorKind {
    #[serde(rename = "invalid_request_error")]
    InvalidRequest,
    #[serde(rename = "authentication_error")]
    Authentication,
    #[serde(rename = "permission_error")]
    Permission,
    #[serde(rename = "not_found_error")]
    NotFound,
    #[serde(rename = "conflict_error")]
    Conflict,
    #[serde(rename = "request_too_large")]
    TooLarge,
    /// A limit on rate, cost or concurrent sessions has been reached. Try again later.
    #[serde(rename = "rate_limit_error")]
    RateLimited,
    /// The runner's lease has ended, or a newer epoch has replaced it.
    #[serde(rename = "stale_lease_error")]
    StaleLease,
    /// The server's disk is full or nearly so. Sessions can still be stopped and deleted.
    #[serde(rename = "disk_full_error")]
    DiskFull,
    /// The server failed, or the kind is from a newer version.
    #[serde(rename = "api_error", other)]
    Internal,
}

/// Why a request failed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    #[serde(rename = "type")]
    pub kind: ErrorKind,
    #[serde(default)]
    #[schema(required)]
    pub code: ErrorCode,
    /// What failed, why, and what to do next. The wording can change, so programs should use
    /// `code`.
    pub message: String,
    /// The path of the request's field that was refused, such as `allow[2]` or
    /// `budget.max_cost_usd`. Absent if the error is not about one field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub field: Option<String>,
}

/// Why a session, turn or command failed: a code for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    #[serde(default)]
    #[schema(required)]
    pub code: ErrorCode,
    /// What failed, why, and what to do next.
    pub message: String,
}

impl Failure {
    /// Creates a failure from its code and message.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// The body of every error response.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ErrorBody {
    Error { error: ApiError },
}

/// Formats an error and its causes on one line, without repeating a cause.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(error) = cause {
        let message = error.to_string();
        if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
        cause = error.source();
    }
    text
}
