//! Serves HTTP/1 and HTTP/2 on a sandbox's connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, TRANSFER_ENCODING};

use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

use crate::body::{self, full};
use crate::connection::while_allowed;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::exchange;
use crate::framing::Framing;
use crate::responses::{bad_gateway, denied};
use crate::rules::Verdict;
use crate::shared::Shared;

/// How long a connection may wait for the head of its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

/// How many bytes of an HTTP/2 upload a client may have in flight. This fits in a new Linux
/// socket's send buffer (85 KiB), so that buffer never fills. When it fills, libcurl 7.88 can send
/// the same bytes twice.
const UPLOAD_WINDOW: u32 = (64 << 10) - 1;

/// What to do with a connection's first request.
#[derive(Clone)]
pub(crate) enum Handling {
    /// Check the request against the rules.
    Check,
    Deny(Denial),
    /// The server could not be reached.
    Fail(String),
}

/// What a client's connection carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tls,
    Plain,
    OnePlainRequest,
}

/// Serves requests until the client closes the connection, or the policy stops allowing the host.
pub(crate) async fn serve(
    shared: Arc<Shared>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    to: Destination,
    transport: Transport,
    handling: Handling,
) -> io::Result<()> {
    let tls = transport == Transport::Tls;
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .preserve_header_case(true)
        .auto_date_header(false);
    server.http1().keep_alive(transport != Transport::OnePlainRequest);
    server.http2().auto_date_header(false).initial_stream_window_size(UPLOAD_WINDOW);
    let is_first_request = AtomicBool::new(true);
    let saw_both_framings = Arc::new(AtomicBool::new(false));
    let mut framing = Framing::default();
    let flag = saw_both_framings.clone();
    let client = InspectReader::new(client, move |bytes: &[u8]| {
        flag.fetch_or(framing.feed(bytes), Ordering::Relaxed);
    });
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        // An HTTP/2 client reuses a denied connection, so later requests are checked against the
        // current policy.
        let handling = if is_first_request.swap(false, Ordering::Relaxed) {
            handling.clone()
        } else {
            Handling::Check
        };
        let is_ambiguous = request.headers().contains_key(TRANSFER_ENCODING)
            && saw_both_framings.swap(false, Ordering::Relaxed);
        let (shared, to) = (shared.clone(), to.clone());
        async move {
            let slot = shared.limiter.request().await;
            let (head, mut body) = request.map(body::boxed).into_parts();
            let is_head = head.method == http::Method::HEAD;
            // GitHub's clients show the reason for a denial only if it has the shape of GitHub's
            // own errors.
            let as_json = head
                .headers
                .get(ACCEPT)
                .is_some_and(|accept| accept.as_bytes().starts_with(b"application/vnd.github"));
            let outcome = match handling {
                Handling::Deny(denial) => Err(denial),
                Handling::Fail(cause) => Ok(bad_gateway(&to, &cause)),
                Handling::Check if is_ambiguous => {
                    let why = "a request may not have both Content-Length and Transfer-Encoding";
                    Err(shared.record_denial(&to, Denial::request("malformed", why)).await)
                }
                Handling::Check => exchange::run(&shared, &to, tls, head, &mut body).await,
            };
            body::discard(body).await;
            let response = outcome.unwrap_or_else(|denial| denied(&denial, as_json));
            // Over HTTP/2, hyper would send a denial's body in response to HEAD, which is a
            // protocol error.
            let response = if is_head { response.map(|_| full(Bytes::new())) } else { response };
            Ok::<_, Infallible>(response.map(|body| body::with_slot(body, slot)))
        }
    });
    let serving = async {
        server
            .serve_connection_with_upgrades(TokioIo::new(client), service)
            .await
            .map_err(io::Error::other)
    };
    // A denied connection stays open, so that the client can read the denial. A connection is
    // closed only if it was allowed and no longer is.
    let allowed = AtomicBool::new(false);
    let stays_open = |verdict| {
        let allows = !matches!(verdict, Verdict::Deny(_));
        !allowed.fetch_or(allows, Ordering::Relaxed) || allows
    };
    while_allowed(&shared, &to, stays_open, serving).await
}
