//! The HTTP client of the control plane.

mod pools;
mod routines;
mod runner;
mod team;
mod user;

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::io::ReaderStream;
use url::Url;

use crate::{ApiError, ErrorBody, ErrorCode, ErrorKind, Host, Invalid, Secret, version};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot talk to the berth server")]
    Transport(#[from] reqwest::Error),
    #[error("the server's answer is not berth's: {0}")]
    Unexpected(String),
    /// An error from something that stands before the server.
    #[error("{}", explain_status(*.0))]
    Status(StatusCode),
}

fn explain_status(status: StatusCode) -> String {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            "a proxy in front of the berth server refused the request as too large (HTTP 413). \
            Its operator must lift its limit on request bodies (in nginx: client_max_body_size 0)"
                .into()
        }
        _ => format!("the server's answer is not berth's: HTTP {status}"),
    }
}

impl ClientError {
    /// The server's code, or one that says why there was no answer from the server.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Api(error) => error.code,
            Self::Transport(_) => ErrorCode::ServerUnreachable,
            Self::Status(StatusCode::PAYLOAD_TOO_LARGE) => ErrorCode::TooLarge,
            Self::Unexpected(_) | Self::Status(_) => ErrorCode::UnexpectedResponse,
        }
    }

    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Api(error) => Some(error.kind),
            _ => None,
        }
    }

    /// Whether the same request may succeed later. An ingress answers 404 while its routes are
    /// being replaced.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status(status) if status.is_client_error() => {
                matches!(status.as_u16(), 404 | 408 | 421 | 425 | 429)
            }
            _ => self.kind().is_none_or(|kind| kind == ErrorKind::Internal),
        }
    }

    /// Whether the server, or a proxy in front of it, refused the request for its size.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Status(StatusCode::PAYLOAD_TOO_LARGE))
            || self.kind() == Some(ErrorKind::TooLarge)
    }

    /// Whether this content is refused for good: for its size, or by a proxy in front of the
    /// server.
    pub fn is_refusal(&self) -> bool {
        self.is_too_large() || (self.kind().is_none() && !self.is_transient())
    }
}

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// A connection to one server, as one user or one runner. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Arc<str>,
    token: Secret,
}

impl Client {
    pub fn new(url: &str, token: Secret) -> Result<Self, Invalid> {
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.ok_or_else(|| {
            Invalid::new(format!("{url:?} is not an http:// or https:// address"))
        })?;
        token.validate()?;
        let mut builder = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if parsed.scheme() == "http" {
            // Reading the system's roots would cost more than the rest of a local command.
            builder = builder.tls_certs_only([]);
        }
        let host = parsed.host_str().and_then(|host| host.parse::<Host>().ok());
        if host.is_some_and(|host| {
            host.name() == Some("localhost") || host.address().is_some_and(|a| a.is_loopback())
        }) {
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(|error| Invalid::new(crate::error_chain(&error)))?;
        Ok(Self { http, base: url.trim_end_matches('/').into(), token })
    }

    pub fn url(&self) -> &str {
        &self.base
    }

    /// The same connection, with another token.
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token, ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.base));
        request.bearer_auth(self.token.expose()).header(version::HEADER, version::VERSION)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        json(self.request(Method::GET, path)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        json(self.request(method, path).json(body)).await
    }

    /// A request whose answer has no body.
    async fn tell(&self, method: Method, path: &str, body: &impl Serialize) -> Result<()> {
        send(self.request(method, path).json(body).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    /// A request with no body, whose answer has none.
    async fn signal(&self, method: Method, path: &str) -> Result<()> {
        send(self.request(method, path).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    async fn upload(&self, path: &str, file: tokio::fs::File) -> Result<()> {
        // With its length known, the server can refuse it before it is sent.
        let length = file
            .metadata()
            .await
            .ok()
            .map(|file| (reqwest::header::CONTENT_LENGTH, file.len().into()));
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
        send(self.request(Method::PUT, path).headers(length.into_iter().collect()).body(body))
            .await
            .map(drop)
    }
}

/// Longer than any long poll. Blobs and event streams have no deadline.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let body = send(request.timeout(REQUEST_TIMEOUT)).await?.bytes().await?;
    serde_json::from_slice(&body).map_err(|error| ClientError::Unexpected(error.to_string()))
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    match serde_json::from_slice(&response.bytes().await?) {
        Ok(ErrorBody::Error { error }) => Err(error.into()),
        Err(_) => Err(ClientError::Status(status)),
    }
}

/// A user's text as one segment of a path.
fn segment(text: &str) -> impl std::fmt::Display + '_ {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}
