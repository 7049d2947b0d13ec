//! Opening the tunnel's WebSockets: a user's stream, and a runner's link.

use std::time::Duration;

use http::header::{CONNECTION, HOST, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Method, Request, RequestBuilder, StatusCode};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite;
use tower_service::Service;
use url::{Position, Url};

use super::{Client, ClientError, REQUEST_TIMEOUT, Result, base_url};
use crate::lease::Lease;
use crate::tunnel::{MAX_MESSAGE_BYTES, Stream, StreamMessage, StreamRequest, WebSocket};
use crate::{ApiError, ErrorBody, ErrorCode, SessionId};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What to do if a session has no sandbox when a stream is opened.
#[derive(Clone, Copy)]
pub struct OpenOptions<'a> {
    /// Whether to wake the session and wait for it. If not, the error is `session_not_running`.
    pub may_wake: bool,
    /// Gets a sentence for the user each time that the reason for waiting changes.
    pub on_wait: &'a (dyn Fn(&str) + Sync),
}

impl Default for OpenOptions<'_> {
    fn default() -> Self {
        Self { may_wake: true, on_wait: &|_| {} }
    }
}

impl Client {
    /// Opens a stream to the session's sandbox. A suspended session is woken first.
    pub async fn open_stream(&self, id: &SessionId, request: &StreamRequest) -> Result<Stream> {
        self.open_stream_with(id, request, OpenOptions::default()).await
    }

    /// As [`Self::open_stream`], with a choice about waking.
    pub async fn open_stream_with(
        &self,
        id: &SessionId,
        request: &StreamRequest,
        options: OpenOptions<'_>,
    ) -> Result<Stream> {
        if serde_json::to_vec(request).is_ok_and(|json| json.len() > MAX_MESSAGE_BYTES) {
            let message = "the request is over 2 MiB. Send large input on stdin, or as a file";
            return Err(local_error(ErrorCode::TooLarge, message.into()));
        }
        let path = format!("/v1/sessions/{id}/stream?wake={}", options.may_wake);
        let mut socket = self.upgrade(&path).await?;
        socket.send(request).await;
        while let Some(json) = socket.next().await {
            let message = serde_json::from_slice(&json);
            match message.map_err(|error| ClientError::unexpected(self.url(), error))? {
                StreamMessage::Open => return Ok(socket.into_stream()),
                StreamMessage::Error { error } => return Err(error.into()),
                StreamMessage::Waiting { message } => (options.on_wait)(&message),
                StreamMessage::End | StreamMessage::Unknown => {}
            }
        }
        let message = format!("{} closed the connection before it answered. Try again", self.url());
        Err(local_error(ErrorCode::StreamCut, message))
    }

    /// Dials the link over which the server opens the session's streams.
    pub async fn open_link(&self, lease: &Lease) -> Result<Stream> {
        let path = super::runner::lease_path(lease, "link");
        self.upgrade(&path).await.map(WebSocket::into_stream)
    }

    async fn upgrade(&self, path: &str) -> Result<WebSocket> {
        let request = self.request(Method::GET, path).build()?;
        let http = if request.url().scheme() == "https" {
            // HTTP/2 has no upgrade, and TLS could choose it.
            let url = request.url();
            let build = || std::future::ready(super::builder(url).http1_only().build());
            self.http1.get_or_try_init(build).await?
        } else if let Some(connection) = connect_through_proxy(request.url()).await {
            return within_timeout(self.url(), upgrade_over(connection, request)).await;
        } else {
            &self.http
        };
        open_websocket(RequestBuilder::from_parts(http.clone(), request)).await
    }
}

/// Sends a GET request as the opening of a WebSocket. Its client must use HTTP/1.1.
pub async fn open_websocket(request: RequestBuilder) -> Result<WebSocket> {
    let (http, request) = request.build_split();
    let mut request = request?;
    add_upgrade_headers(request.headers_mut());
    let url = base_url(request.url());
    let upgrade = async {
        let response = http.execute(request).await?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                Ok(WebSocket::dialled(response.upgrade().await?).await)
            }
            status => Err(refusal(&url, status, &response.bytes().await?)),
        }
    };
    within_timeout(&url, upgrade).await
}

fn add_upgrade_headers(headers: &mut http::HeaderMap) {
    let key = tungstenite::handshake::client::generate_key();
    for (name, value) in [
        (CONNECTION, "Upgrade"),
        (UPGRADE, "websocket"),
        (SEC_WEBSOCKET_VERSION, "13"),
        (SEC_WEBSOCKET_KEY, key.as_str()),
    ] {
        headers.insert(name, value.parse().expect("the value is ASCII"));
    }
}

/// A company proxy drops the upgrade from a plain HTTP request, so it is asked for a tunnel, as a
/// browser would. `None` if there is no proxy for this URL, or it refuses.
async fn connect_through_proxy(url: &Url) -> Option<TcpStream> {
    if super::is_local(url) {
        return None;
    }
    let target = format!("http://{}:{}", url.host_str()?, url.port_or_known_default()?);
    let target: http::Uri = target.parse().ok()?;
    let proxy = Matcher::from_env().intercept(&target)?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, tunnel.call(target)).await;
    Some(connected.ok()?.ok()?.into_inner())
}

async fn upgrade_over(connection: TcpStream, request: Request) -> Result<WebSocket> {
    let (url, mut headers) = (request.url(), request.headers().clone());
    let base = base_url(url);
    add_upgrade_headers(&mut headers);
    let mut upgrade = http::Request::get(format!("ws://{}", &url[Position::BeforeHost..]))
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .body(())
        .map_err(|error| ClientError::unexpected(&base, error))?;
    upgrade.headers_mut().extend(headers);
    WebSocket::request(connection, upgrade).await.map_err(|error| match error {
        tungstenite::Error::Http(response) => {
            refusal(&base, response.status(), response.body().as_deref().unwrap_or_default())
        }
        other => ClientError::unexpected(&base, other),
    })
}

async fn within_timeout(
    url: &str,
    upgrade: impl Future<Output = Result<WebSocket>>,
) -> Result<WebSocket> {
    tokio::time::timeout(REQUEST_TIMEOUT, upgrade).await.unwrap_or_else(|_| {
        let message = format!(
            "{url} did not answer a WebSocket request in {} seconds. Check that the server is \
             running, and that any proxy in front of it passes WebSockets",
            REQUEST_TIMEOUT.as_secs()
        );
        Err(local_error(ErrorCode::ServerUnreachable, message))
    })
}

fn refusal(url: &str, status: StatusCode, body: &[u8]) -> ClientError {
    match serde_json::from_slice(body) {
        Ok(ErrorBody::Error { error }) if error.code == ErrorCode::RouteNotFound => local_error(
            ErrorCode::ServerTooOld,
            format!("the server at {url} is too old to let you into a session. Upgrade it"),
        ),
        Ok(ErrorBody::Error { error }) => error.into(),
        Err(_) => ClientError::Status { url: url.into(), status },
    }
}

fn local_error(code: ErrorCode, message: String) -> ClientError {
    ApiError { kind: code.kind(), code, message, field: None }.into()
}
