//! The control plane's error type, and the HTTP response that it becomes.
//!
//! A caller sees the message of every error except an internal one, whose cause is only logged.

use std::error::Error;
use std::io;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_protocol::{
    ApiError, AtField, ErrorBody, ErrorCode, ErrorKind, Failure, Invalid, error_chain,
};
use jiff::Timestamp;

use super::disk;
use super::http::trace::request_id;

const SQLITE_FULL: &str = "13";
const POSTGRES_DISK_FULL: &str = "53100";

/// Why a request or an operation of the control plane failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ControlError {
    pub(crate) code: ErrorCode,
    /// The code's own kind, except for [`Self::session_failure`].
    kind: ErrorKind,
    message: String,
    /// The path of the request's field that was refused.
    pub(crate) field: Option<String>,
    /// When to try again.
    pub(crate) retry_at: Option<Timestamp>,
    /// Whether a full disk caused this internal error. It is the one cause that a caller sees.
    is_disk_full: bool,
}

pub(crate) type Result<T, E = ControlError> = std::result::Result<T, E>;

impl ControlError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            kind: code.kind(),
            message: message.into(),
            field: None,
            retry_at: None,
            is_disk_full: false,
        }
    }

    /// The stable code of this error.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The broad class of this error, which decides its HTTP status.
    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says when to try again. A response carries that as `Retry-After`.
    pub(crate) fn with_retry_at(self, time: Timestamp) -> Self {
        Self { retry_at: Some(time), ..self }
    }

    /// Prefixes the message with `what`, to say which of several things failed.
    pub(crate) fn about(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }.without_field()
    }

    /// For an error about something other than the request, such as a stored record.
    pub(crate) fn without_field(self) -> Self {
        Self { field: None, ..self }
    }

    /// Adds text to the end of the message.
    pub(crate) fn followed_by(self, text: impl std::fmt::Display) -> Self {
        Self { message: format!("{}{text}", self.message), ..self }
    }

    pub(crate) fn limited(message: impl Into<String>, retry_at: Timestamp) -> Self {
        Self::new(ErrorCode::RateLimited, message).with_retry_at(retry_at)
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

    /// A failure in a session that prevents a request. It is a conflict whatever its code, so a
    /// runner cannot choose the status of a user's request.
    pub(crate) fn session_failure(failure: Failure) -> Self {
        Self { kind: ErrorKind::Conflict, ..Self::new(failure.code, failure.message) }
    }

    /// A fault of the server's during `step`. Only the server's log shows the cause.
    pub(crate) fn internal(step: impl std::fmt::Display, cause: &(dyn Error + 'static)) -> Self {
        let message = format!("cannot {step}: {}", error_chain(cause));
        Self { is_disk_full: is_disk_full(cause), ..Self::new(ErrorCode::Internal, message) }
    }

    fn status(&self) -> StatusCode {
        match self.kind {
            ErrorKind::InvalidRequest if self.code == ErrorCode::MethodNotAllowed => {
                StatusCode::METHOD_NOT_ALLOWED
            }
            ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
            ErrorKind::Authentication => StatusCode::UNAUTHORIZED,
            ErrorKind::Permission => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::StaleLease => StatusCode::CONFLICT,
            ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// As [`Self::into_public`], and logs the cause that the caller does not see.
    pub(crate) fn into_logged(self) -> ApiError {
        if self.kind == ErrorKind::Internal {
            tracing::error!("{self}");
        }
        self.into_public()
    }

    /// What the caller may see of this error.
    fn into_public(self) -> ApiError {
        let Self { code, kind, message, field, .. } = self;
        if kind != ErrorKind::Internal {
            return ApiError { kind, code, message, field };
        }
        let id = request_id().map(|id| format!(" (request id {id})")).unwrap_or_default();
        if self.is_disk_full {
            let message = format!("the berth server's disk is full. {}{id}", disk::ADVICE);
            return ApiError { kind, code: ErrorCode::ServerDiskFull, message, field: None };
        }
        let message =
            format!("the berth server failed to handle this request. Its log has the cause{id}");
        ApiError { kind, code, message, field: None }
    }
}

/// Whether the kernel or the database reports a full disk, in this error or any of its causes.
fn is_disk_full(error: &(dyn Error + 'static)) -> bool {
    if let Some(sqlx::Error::Database(error)) = error.downcast_ref() {
        return matches!(error.code().as_deref(), Some(SQLITE_FULL | POSTGRES_DISK_FULL));
    }
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::StorageFull => true,
        // `source` would skip the error that an `io::Error` wraps.
        Some(error) => error.get_ref().is_some_and(|inner| is_disk_full(inner)),
        None => error.source().is_some_and(is_disk_full),
    }
}

impl AtField for ControlError {
    fn at(self, field: impl std::fmt::Display) -> Self {
        Self { field: self.field.at(field), ..self }
    }
}

impl From<Invalid> for ControlError {
    fn from(error: Invalid) -> Self {
        Self { field: error.field().map(Into::into), ..Self::new(error.code(), error.to_string()) }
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
        let retry_after = self.retry_at.map(|time| {
            [("retry-after", time.duration_since(Timestamp::now()).as_secs().max(0) + 1)]
        });
        let status = self.status();
        let body = ErrorBody::Error { error: self.into_logged() };
        (status, retry_after, axum::Json(body)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_found_by_its_type_however_it_is_wrapped() {
        let source = Box::new(io::Error::from(rustix::io::Errno::NOSPC));
        let wrapped = io::Error::other(object_store::Error::Generic { store: "local", source });
        let error = ControlError::internal("write", &wrapped);
        assert_eq!(error.status(), 500);
        assert_eq!(error.into_public().code, ErrorCode::ServerDiskFull);
        assert!(!is_disk_full(&io::Error::other("No space left on device")));
    }

    #[tokio::test]
    async fn a_full_sqlite_database_is_a_full_disk() {
        sqlx::any::install_default_drivers();
        let folder = tempfile::tempdir().unwrap();
        let pool = crate::infra::db::sqlite(&folder.path().join("a.db"), 1).await.unwrap();
        let fill = "PRAGMA max_page_count = 4; CREATE TABLE big AS SELECT zeroblob(1000000)";
        assert!(is_disk_full(&sqlx::raw_sql(fill).execute(&pool).await.unwrap_err()));
        assert!(!is_disk_full(&sqlx::raw_sql("NOT SQL").execute(&pool).await.unwrap_err()));
    }

    #[test]
    fn a_sessions_failure_is_a_conflict_whatever_its_code() {
        for code in ErrorCode::ALL {
            let error = ControlError::session_failure(Failure::new(*code, "why"));
            assert_eq!(error.status(), 409, "{code}");
            assert_eq!(error.into_public().code, *code);
        }
    }
}
