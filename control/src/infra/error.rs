//! What the control plane tells a caller, kept apart from what it logs.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_protocol::{ApiError, ErrorBody, ErrorCode, ErrorKind, Invalid, error_chain};
use jiff::Timestamp;

/// As the kernel and SQLite say it. This is the one fault of the server's whose cause a caller is
/// told.
const FULL_DISK: [&str; 2] = ["No space left on device", "database or disk is full"];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ControlError {
    pub(crate) code: ErrorCode,
    message: String,
    /// When it is worth asking again.
    pub(crate) retry_at: Option<Timestamp>,
}

pub(crate) type Result<T, E = ControlError> = std::result::Result<T, E>;

impl ControlError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retry_at: None }
    }

    pub(crate) fn limited(message: impl Into<String>, retry_at: Timestamp) -> Self {
        Self::new(ErrorCode::RateLimited, message).with_retry_at(retry_at)
    }

    /// Says when to try again. A response carries that as `Retry-After`.
    pub(crate) fn with_retry_at(self, time: Timestamp) -> Self {
        Self { retry_at: Some(time), ..self }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.code.kind()
    }

    /// The same error, said of one of several things.
    pub(crate) fn about(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Conflict, message)
    }

    pub(crate) fn disk_full(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::ServerDiskFull, message)
    }

    /// A fault of the server's. Only its log shows the cause.
    pub(crate) fn internal(step: impl std::fmt::Display, cause: &dyn std::error::Error) -> Self {
        Self::new(ErrorCode::Internal, format!("cannot {step}: {}", error_chain(cause)))
    }
}

impl From<Invalid> for ControlError {
    fn from(error: Invalid) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<sqlx::Error> for ControlError {
    fn from(error: sqlx::Error) -> Self {
        Self::internal("use the database", &error)
    }
}

impl From<object_store::Error> for ControlError {
    fn from(error: object_store::Error) -> Self {
        Self::internal("use the blob store", &error)
    }
}

impl IntoResponse for ControlError {
    fn into_response(self) -> Response {
        let Self { code, mut message, retry_at } = self;
        let kind = code.kind();
        let status = match kind {
            ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
            ErrorKind::Authentication => StatusCode::UNAUTHORIZED,
            ErrorKind::Permission => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::StaleLease => StatusCode::CONFLICT,
            ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => {
                tracing::error!("{message}");
                message = match FULL_DISK.iter().any(|sign| message.contains(sign)) {
                    true => format!("the berth server's disk is full. {}", super::disk::ADVICE),
                    false => "the berth server failed to handle this. Its log has the cause".into(),
                };
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let wait = retry_at.map(|time| {
            [("retry-after", time.duration_since(Timestamp::now()).as_secs().max(0) + 1)]
        });
        (status, wait, axum::Json(ErrorBody::Error { error: ApiError { kind, code, message } }))
            .into_response()
    }
}
