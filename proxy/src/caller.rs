//! The control plane's requests to addresses that users chose. They obey the rule on private
//! addresses.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::{HostRule, error_chain};
use bytes::{Buf, Bytes, BytesMut};
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;

use crate::body::full;
use crate::exchange::destination;
use crate::pools::Pools;
use crate::upstream::{DialError, Upstream};

const TIMEOUT: Duration = Duration::from_secs(15);

/// Of a longer answer, such as a log, the end is kept.
const KEPT: usize = 8 << 20;

/// It never quotes a path, which may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// It follows no redirect.
pub struct Caller {
    upstream: Arc<Upstream>,
    pools: Pools,
}

impl Caller {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self { pools: Pools::new(&upstream), upstream }
    }

    /// Refuses an address that would be refused now, and returns its host. A name that does not
    /// resolve passes.
    pub async fn check(&self, url: &str) -> Result<HostRule, CallError> {
        let url = url.parse().ok().filter(|url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|at| !at.as_str().contains('@'))
        });
        let url = url.ok_or(CallError::Refused(
            "the address must start with https:// or http://, and hold no user".into(),
        ))?;
        let (to, _) = destination(&url).map_err(CallError::Refused)?;
        match self
            .upstream
            .resolve(&to)
            .await
            .map(|addresses| self.upstream.permitted(&to, addresses))
        {
            Ok(Err(DialError::Denied(denial))) => Err(CallError::Refused(denial.message)),
            _ => Ok(HostRule::for_destination(to.host, to.port)),
        }
    }

    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, CallError> {
        let (to, tls) = destination(request.uri()).map_err(CallError::Refused)?;
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("berth"));
        request
            .headers_mut()
            .extend(self.upstream.proxy_login(&to, tls).map(|login| (PROXY_AUTHORIZATION, login)));
        let failed = |cause: &dyn Error| {
            CallError::Failed(format!("cannot reach {to}: {}", error_chain(cause)))
        };
        let calling = async {
            let response = self.pools.send(tls, request.map(full)).await.map_err(|error| {
                match error.source().and_then(|cause| cause.downcast_ref()) {
                    Some(DialError::Denied(denial)) => CallError::Refused(denial.message.clone()),
                    _ => failed(error.source().unwrap_or(&error)),
                }
            })?;
            let ((head, mut body), mut end) = (response.into_parts(), BytesMut::new());
            while let Some(frame) = body.frame().await {
                end.extend_from_slice(
                    &frame.map_err(|error| failed(&error))?.into_data().unwrap_or_default(),
                );
                end.advance(end.len().saturating_sub(KEPT));
            }
            Ok(Response::from_parts(head, end.freeze()))
        };
        tokio::time::timeout(TIMEOUT, calling).await.map_err(|late| failed(&late))?
    }
}
