//! The HTTP client for berth's API. Each submodule adds the methods for one group of routes.

mod agents;
mod connections;
mod connectors;
mod environments;
mod error;
mod pools;
mod ports;
mod profiles;
mod routines;
mod runner;
mod sessions;
mod team;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::io::ReaderStream;
use url::Url;

pub use self::error::ClientError;
pub use self::tunnel::{OpenOptions, open_websocket};
use crate::{ErrorBody, Host, Invalid, Secret, version};

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// A client for one server, authenticated as one user or runner. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    /// For WebSockets over TLS.
    http1: Arc<tokio::sync::OnceCell<reqwest::Client>>,
    base: Arc<str>,
    token: Secret,
}

impl Client {
    /// Validates the URL and the token. It does not connect yet.
    pub fn new(url: &str, token: Secret) -> Result<Self, Invalid> {
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.ok_or_else(|| {
            Invalid::new(format!("{url:?} is not an http:// or https:// address"))
        })?;
        token.validate()?;
        let http =
            builder(&parsed).build().map_err(|error| Invalid::new(crate::error_chain(&error)))?;
        Ok(Self { http, http1: Arc::default(), base: url.trim_end_matches('/').into(), token })
    }

    /// The server's URL, without a trailing slash.
    pub fn url(&self) -> &str {
        &self.base
    }

    /// A client that shares this one's connections, but uses another token.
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

    /// Sends a JSON body, and parses the JSON response.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        json(self.request(method, path).json(body)).await
    }

    /// Sends a JSON body to a route whose response has none.
    async fn send_json(&self, method: Method, path: &str, body: &impl Serialize) -> Result<()> {
        send(self.request(method, path).json(body).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    /// Calls a route that has neither a request body nor a response body.
    async fn send_empty(&self, method: Method, path: &str) -> Result<()> {
        send(self.request(method, path).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    async fn upload(&self, path: &str, file: tokio::fs::File) -> Result<()> {
        // With the length, the server can reject a file that is too large before it is sent.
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

fn builder(url: &Url) -> reqwest::ClientBuilder {
    let mut builder = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // Loading the system's CA certificates takes longer than the rest of a local command.
        builder = builder.tls_certs_only([]);
    }
    if is_local(url) { builder.no_proxy() } else { builder }
}

fn is_local(url: &Url) -> bool {
    url.host_str().and_then(|host| host.parse::<Host>().ok()).is_some_and(|host| {
        host.name() == Some("localhost") || host.address().is_some_and(|a| a.is_loopback())
    })
}

/// Longer than any long poll. Blob transfers and event streams have no timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends a request, and parses its JSON response.
async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = send(request.timeout(REQUEST_TIMEOUT)).await?;
    let url = origin(&response);
    serde_json::from_slice(&response.bytes().await?)
        .map_err(|error| ClientError::unexpected(&url, error))
}

/// Sends a request, and turns an error status into a [`ClientError`].
async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let url = origin(&response);
    match serde_json::from_slice(&response.bytes().await?) {
        Ok(ErrorBody::Error { error }) => Err(error.into()),
        Err(_) => Err(ClientError::Status { url, status }),
    }
}

/// The server's URL for an error message. It has no user name, password or query.
fn origin(response: &Response) -> String {
    base_url(response.url())
}

/// What comes before the API's own path in a request's URL.
fn base_url(url: &Url) -> String {
    let prefix = url.path().split_once("/v1/").map_or("", |(prefix, _)| prefix);
    url.origin().ascii_serialization() + prefix
}

/// Escapes a user's text, so that it stays one segment of a path.
fn segment(text: &str) -> impl std::fmt::Display + '_ {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}
