//! An HTTP client for URLs that users chose, such as webhooks. The control plane uses it. It blocks
//! private addresses, as a sandbox's proxy does.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::{HostRule, Invalid, error_chain};
use bytes::{Buf, Bytes, BytesMut};
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;

use crate::body::full;
use crate::destination::Destination;
use crate::pools::Pools;
use crate::upstream::{DialError, Upstream};

const TIMEOUT: Duration = Duration::from_secs(15);

/// Of a longer response, such as a log, only the end is returned.
const MAX_RESPONSE_BYTES: usize = 8 << 20;

/// Why a request got no response. The message never quotes a path, which may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The URL is invalid or its address is blocked. A retry does not help.
    #[error("{0}")]
    Refused(String),
    /// The server could not be reached, or timed out. A retry may help.
    #[error("{0}")]
    Failed(String),
}

/// An HTTP client that blocks private addresses and follows no redirect.
pub struct GuardedClient {
    upstream: Arc<Upstream>,
    pools: Pools,
}

impl GuardedClient {
    /// Creates a client with its own connection pools.
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self { pools: Pools::new(&upstream), upstream }
    }

    /// Returns the URL's host, unless a request to it would be blocked now. A name that does not
    /// resolve is accepted.
    pub async fn check(&self, url: &str) -> Result<HostRule, RequestError> {
        let url = url.parse().ok().filter(|url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|at| !at.as_str().contains('@'))
        });
        let url = url.ok_or(RequestError::Refused(
            "the URL must start with https:// or http://, and have no user name or password".into(),
        ))?;
        let (to, _) = Destination::from_url(&url).map_err(invalid_url)?;
        match self
            .upstream
            .resolve(&to)
            .await
            .map(|addresses| self.upstream.permitted(&to, addresses))
        {
            Ok(Err(DialError::Denied(denial))) => Err(RequestError::Refused(denial.message)),
            _ => Ok(HostRule::for_destination(to.host, to.port)),
        }
    }

    /// Sends a request and reads the response. It times out after 15 seconds.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, RequestError> {
        self.exchange(request, false, |_| false).await
    }

    /// As [`Self::send`], but without TLS it goes only to an address that the operator has opened.
    /// It stops reading as soon as the body so far `is_complete`.
    pub async fn send_private(
        &self,
        request: Request<Bytes>,
        is_complete: impl Fn(&[u8]) -> bool,
    ) -> Result<Response<Bytes>, RequestError> {
        self.exchange(request, true, is_complete).await
    }

    async fn exchange(
        &self,
        mut request: Request<Bytes>,
        is_private: bool,
        is_complete: impl Fn(&[u8]) -> bool,
    ) -> Result<Response<Bytes>, RequestError> {
        let (to, tls) = Destination::from_url(request.uri()).map_err(invalid_url)?;
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("berth"));
        let proxy_login = self.upstream.proxy_login(&to, tls).filter(|_| !is_private);
        request.headers_mut().extend(proxy_login.map(|login| (PROXY_AUTHORIZATION, login)));
        let failed = |cause: &dyn Error| {
            RequestError::Failed(format!("cannot reach {to}: {}", error_chain(cause)))
        };
        let exchange = async {
            let sent = match is_private {
                true => self.pools.send_private(tls, request.map(full)).await,
                false => self.pools.send(tls, request.map(full)).await,
            };
            let response = sent.map_err(|error| {
                match error.source().and_then(|cause| cause.downcast_ref()) {
                    Some(DialError::Denied(denial)) => {
                        RequestError::Refused(denial.message.clone())
                    }
                    _ => failed(error.source().unwrap_or(&error)),
                }
            })?;
            let (head, mut body) = response.into_parts();
            let mut tail = BytesMut::new();
            while !is_complete(&tail)
                && let Some(frame) = body.frame().await
            {
                tail.extend_from_slice(
                    &frame.map_err(|error| failed(&error))?.into_data().unwrap_or_default(),
                );
                tail.advance(tail.len().saturating_sub(MAX_RESPONSE_BYTES));
            }
            Ok(Response::from_parts(head, tail.freeze()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|elapsed| failed(&elapsed))?
    }
}

fn invalid_url(error: Invalid) -> RequestError {
    RequestError::Refused(error.to_string())
}
