//! Turning a request into a WebSocket, and signing in a browser that opens one.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{
    AUTHORIZATION, CONNECTION, HOST, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use berth_protocol::tunnel::{WebSocket, accept_key};
use berth_protocol::{ErrorCode, Host};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tracing::Instrument;
use url::{Position, Url};

use crate::Control;
use crate::identity::{KEY_HEADER, Login};
use crate::infra::error::{ControlError, Result};

/// A browser that offers subprotocols must be answered with one of them.
const PROTOCOL: &str = "berth";

/// A browser can set no header on a WebSocket. So it offers the console's key as a subprotocol,
/// after this. Unlike a query, that is not in a proxy's log.
const KEY_PREFIX: &str = "key.";

/// A request for a WebSocket.
pub(crate) struct Upgrade {
    accept: String,
    names_protocol: bool,
    connection: OnUpgrade,
}

fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    lines.filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(',')).map(str::trim)
}

impl<S: Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let headers = &parts.headers;
        let is_websocket =
            headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        match (headers.get(SEC_WEBSOCKET_KEY), parts.extensions.remove::<OnUpgrade>()) {
            (Some(key), Some(connection)) if is_websocket => Ok(Self {
                accept: accept_key(key.as_bytes()),
                names_protocol: protocols(headers).any(|offered| offered == PROTOCOL),
                connection,
            }),
            _ => Err(ControlError::new(
                ErrorCode::UpgradeRequired,
                "this needs a WebSocket, but the request arrived without its Upgrade header. A \
                 proxy in front of the berth server must pass WebSockets. In nginx: \
                 proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header \
                 Connection $http_connection",
            )),
        }
    }
}

impl Upgrade {
    /// The response that switches protocols. `serve` then runs as a task of its own.
    pub(super) fn respond<F: Future<Output = ()> + Send + 'static>(
        self,
        serve: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Response {
        let Self { accept, names_protocol, connection } = self;
        let task = async move {
            if let Ok(connection) = connection.await {
                let socket = WebSocket::accepted(TokioIo::new(connection)).await;
                serve(socket).await;
            }
        };
        tokio::spawn(task.in_current_span());
        let mut response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_ACCEPT, accept);
        if names_protocol {
            response = response.header(SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
        }
        response.body(Body::empty()).expect("the headers are ASCII")
    }
}

/// Whether a page at `origin` is the console. A proxy may have changed the request's `host`.
fn is_console(origin: &str, host: Option<&str>, public_url: &str, names: &[Host]) -> bool {
    let Ok(origin) = Url::parse(origin) else { return false };
    let name = origin.host_str().and_then(|name| name.parse::<Host>().ok());
    Some(&origin[Position::BeforeHost..Position::AfterPort]) == host
        || Url::parse(public_url).is_ok_and(|public| public.origin() == origin.origin())
        || (origin.port().is_none() && name.is_some_and(|name| names.contains(&name)))
}

impl Control {
    /// As [`Self::authenticate`]. Any site's page may open a WebSocket, so a browser's origin is
    /// checked too.
    pub(super) async fn authenticate_websocket(&self, headers: &HeaderMap) -> Result<Login> {
        if headers.contains_key(AUTHORIZATION) {
            return self.authenticate(headers).await;
        }
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or(""));
        let config = &self.config;
        if text(ORIGIN)
            .is_some_and(|at| !is_console(at, text(HOST), &config.public_url, &config.hosts))
        {
            let message = "only the console's own pages may open a stream. If this is the console, \
                           the server's --public-url must be the address that it is at";
            return Err(ControlError::new(ErrorCode::Forbidden, message));
        }
        let mut with_key = headers.clone();
        let key = protocols(headers).find_map(|offered| offered.strip_prefix(KEY_PREFIX));
        if let Some(key) = key.and_then(|key| HeaderValue::from_str(key).ok()) {
            with_key.insert(KEY_HEADER, key);
        }
        self.authenticate(&with_key).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_origins_are_the_console() {
        let names = ["berth.test".parse().unwrap(), "other.test".parse().unwrap()];
        for (origin, expected) in [
            ("http://localhost:7000", true),
            ("https://berth.test:8443", true),
            ("https://other.test", true),
            ("http://localhost:7001", false),
            ("http://3000-abc.localhost:7000", false),
            ("https://berth.test:3000", false),
            ("https://preview.berth.test:8443", false),
            ("null", false),
            ("", false),
        ] {
            let host = Some("localhost:7000");
            assert_eq!(
                is_console(origin, host, "https://berth.test:8443", &names),
                expected,
                "{origin}"
            );
        }
    }
}
