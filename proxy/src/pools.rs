//! Pools of HTTP connections to upstream servers.

use std::sync::Arc;
use std::time::Duration;

use berth_protocol::error_chain;
use bytes::Bytes;
use http::header::ACCEPT;
use http::request::Builder;
use http::{Request, Response, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde_json::Value;

use crate::body::{Body, full};
use crate::upstream::{Connector, Upstream};

const JSON_TIMEOUT: Duration = Duration::from_secs(30);

/// Common servers close an idle connection after five seconds, which could hit a new request. The
/// pool closes it first.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// One sandbox's connections to servers. A request is forwarded in the HTTP version that it arrived
/// in, if the server supports that.
pub(crate) struct Pools {
    http1: Client<Connector, Body>,
    negotiated: Client<Connector, Body>,
    cleartext_http2: Client<Connector, Body>,
    /// Reaches only the addresses that the operator has opened.
    opened: Client<Connector, Body>,
}

impl Pools {
    pub(crate) fn new(upstream: &Arc<Upstream>) -> Self {
        let pool = |connector: Connector, http2_only: bool| {
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(POOL_IDLE_TIMEOUT)
                .http1_preserve_header_case(true)
                .http2_only(http2_only)
                .build(connector)
        };
        Self {
            http1: pool(upstream.connector(&["http/1.1"]), false),
            negotiated: pool(upstream.connector(&["h2", "http/1.1"]), false),
            cleartext_http2: pool(upstream.connector(&[]), true),
            opened: pool(upstream.connector(&[]).only_to_opened(), false),
        }
    }

    /// Forwards a request, whose URL must be absolute.
    pub(crate) async fn send(
        &self,
        tls: bool,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Error> {
        let pool = match (request.version(), tls) {
            (Version::HTTP_2, true) => &self.negotiated,
            (Version::HTTP_2, false) => &self.cleartext_http2,
            _ => &self.http1,
        };
        // The server may speak only HTTP/1.1. A pool that has HTTP/2 uses it anyway.
        *request.version_mut() = request.version().min(Version::HTTP_11);
        pool.request(request).await
    }

    /// Forwards a request to a model or a connector. Without TLS, its key and its content go only to
    /// an address that the operator has opened.
    pub(crate) async fn send_private(
        &self,
        tls: bool,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Error> {
        if tls {
            return self.send(true, request).await;
        }
        *request.version_mut() = Version::HTTP_11;
        self.opened.request(request).await
    }

    /// Makes a request of the proxy's own, and parses the response as JSON. An error never quotes
    /// the response, which may contain a secret.
    pub(crate) async fn fetch_json(&self, head: Builder, body: Bytes) -> Result<Value, String> {
        let request = head.header(ACCEPT, "application/json").body(full(body)).ok();
        let request = request.filter(|request| request.uri().scheme_str() == Some("https"));
        let request = request.ok_or("the URL does not start with https://")?;
        let exchange = async {
            let response =
                self.http1.request(request).await.map_err(|error| error_chain(&error))?;
            if !response.status().is_success() {
                return Err(format!("the server answered {}", response.status()));
            }
            let body = Limited::new(response.into_body(), 1 << 20).collect().await;
            Ok(serde_json::from_slice(
                &body.map_err(|_| "the response is incomplete or too long")?.to_bytes(),
            )
            .unwrap_or_default())
        };
        tokio::time::timeout(JSON_TIMEOUT, exchange)
            .await
            .unwrap_or(Err("the request timed out".into()))
    }
}
