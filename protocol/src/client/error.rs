//! Why a request to the server failed, and whether to retry it.

use reqwest::StatusCode;

use crate::{ApiError, ErrorCode, ErrorKind};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server rejected the request.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The connection failed or timed out.
    #[error("{}", transport_message(.0))]
    Transport(reqwest::Error),
    /// The response had a success status, but its body could not be parsed.
    #[error(
        "{url} did not answer like a berth server ({cause}). Check BERTH_URL, and that the server \
         has the same version as this program"
    )]
    Unexpected { url: String, cause: String },
    /// An error status without berth's error body, usually from a proxy in front of the server.
    #[error("{}", status_message(url, *status))]
    Status { url: String, status: StatusCode },
}

impl From<reqwest::Error> for ClientError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(error)
    }
}

/// Gives only the innermost cause. The others name the HTTP library's layers.
fn transport_message(error: &reqwest::Error) -> String {
    let first: &dyn std::error::Error = error;
    let cause = std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first);
    let at = error.url().map(|url| format!(" at {}", super::base_url(url))).unwrap_or_default();
    format!(
        "cannot talk to the berth server{at}: {cause}. Check BERTH_URL, and that the server is \
         running"
    )
}

fn status_message(url: &str, status: StatusCode) -> String {
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        return "a proxy in front of the berth server refused the request as too large (HTTP \
                413). The operator must remove the proxy's limit on request bodies (in nginx: \
                client_max_body_size 0)"
            .into();
    }
    format!(
        "{url} did not answer like a berth server (HTTP {}). Check BERTH_URL, and any proxy in \
         front of the server",
        status.as_u16()
    )
}

impl ClientError {
    pub(super) fn unexpected(url: &str, cause: impl std::fmt::Display) -> Self {
        Self::Unexpected { url: url.into(), cause: cause.to_string() }
    }

    /// The server's error code, or a code that says why the server did not answer.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Api(error) => error.code,
            Self::Transport(_) => ErrorCode::ServerUnreachable,
            Self::Status { status: StatusCode::PAYLOAD_TOO_LARGE, .. } => ErrorCode::TooLarge,
            Self::Unexpected { .. } | Self::Status { .. } => ErrorCode::UnexpectedResponse,
        }
    }

    /// The kind of the server's error. `None` if the server itself did not answer.
    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Api(error) => Some(error.kind),
            _ => None,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            // An ingress answers 404 while its routes are being replaced.
            Self::Status { status, .. } if status.is_client_error() => {
                matches!(status.as_u16(), 404 | 408 | 421 | 425 | 429)
            }
            _ => self.kind().is_none_or(|kind| kind == ErrorKind::Internal),
        }
    }

    /// Whether the server, or a proxy in front of it, rejected the request as too large.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::PAYLOAD_TOO_LARGE, .. })
            || self.kind() == Some(ErrorKind::TooLarge)
    }

    /// Whether this request body will never be accepted, because it is too large or because a
    /// proxy in front of the server blocks it.
    pub fn is_refusal(&self) -> bool {
        self.is_too_large() || (self.kind().is_none() && !self.is_transient())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_proxy(status: u16) -> ClientError {
        ClientError::Status { url: "https://berth.test".into(), status: status.try_into().unwrap() }
    }

    fn from_server(code: ErrorCode) -> ClientError {
        ApiError { kind: code.kind(), code, message: String::new(), field: None }.into()
    }

    #[test]
    fn an_error_from_a_proxy_names_the_url_the_status_and_what_to_check() {
        let error = from_proxy(502);
        let expected = "https://berth.test did not answer like a berth server (HTTP 502). Check";
        assert!(error.to_string().starts_with(expected), "{error}");
        assert_eq!(error.code(), ErrorCode::UnexpectedResponse);
        assert_eq!(from_proxy(413).code(), ErrorCode::TooLarge);
    }

    #[test]
    fn only_errors_that_may_pass_are_transient() {
        for (error, is_transient, is_refusal) in [
            (from_proxy(502), true, false),
            (from_proxy(404), true, false),
            (from_proxy(429), true, false),
            (from_proxy(403), false, true),
            (from_proxy(413), false, true),
            (from_server(ErrorCode::Internal), true, false),
            (from_server(ErrorCode::NotFound), false, false),
            (from_server(ErrorCode::StaleLease), false, false),
            (from_server(ErrorCode::TooLarge), false, true),
        ] {
            assert_eq!(error.is_transient(), is_transient, "{error:?}");
            assert_eq!(error.is_refusal(), is_refusal, "{error:?}");
        }
    }
}
