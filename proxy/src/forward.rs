//! Serving HTTP on a sandbox's connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, TRANSFER_ENCODING};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

use crate::answer::{failure, refusal};
use crate::body::{self, full};
use crate::connection::while_allowed;
use crate::denial::Denial;
use crate::exchange::{self, recorded};
use crate::framing::Framing;
use crate::proxy::Shared;
use crate::rules::{Destination, Verdict};

/// How long a connection may wait for the head of its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

/// How much of an HTTP/2 upload a client may have under way. It fits in a new Linux socket's send
/// buffer (85 KiB), so that does not fill. When it does, libcurl 7.88 can send the same bytes
/// twice.
const UPLOAD_WINDOW: u32 = (64 << 10) - 1;

/// What a request gets.
#[derive(Clone)]
pub(crate) enum Handling {
    Judge,
    Refuse(Denial),
    /// The server could not be reached.
    Fail(String),
}

/// What a client's connection carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Tls,
    Plain,
    OnePlainRequest,
}

pub(crate) async fn serve(
    shared: Arc<Shared>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    to: Destination,
    scope: Scope,
    handling: Handling,
) -> io::Result<()> {
    let tls = scope == Scope::Tls;
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .preserve_header_case(true)
        .auto_date_header(false);
    server.http1().keep_alive(scope != Scope::OnePlainRequest);
    server.http2().auto_date_header(false).initial_stream_window_size(UPLOAD_WINDOW);
    let (fresh, saw_both_framings) = (AtomicBool::new(true), Arc::new(AtomicBool::new(false)));
    let (mut framing, seen) = (Framing::default(), saw_both_framings.clone());
    let client = InspectReader::new(client, move |bytes: &[u8]| {
        seen.fetch_or(framing.feed(bytes), Ordering::Relaxed);
    });
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        // An HTTP/2 client keeps a refused connection, and its next try must meet the policy of
        // that moment.
        let handling =
            if fresh.swap(false, Ordering::Relaxed) { handling.clone() } else { Handling::Judge };
        let is_ambiguous = request.headers().contains_key(TRANSFER_ENCODING)
            && saw_both_framings.swap(false, Ordering::Relaxed);
        let (shared, to) = (shared.clone(), to.clone());
        async move {
            let slot = shared.allowance.request().await;
            let (head, mut body) = request.map(body::boxed).into_parts();
            let is_head = head.method == http::Method::HEAD;
            // GitHub's clients show the reason for a refusal only if it comes as GitHub's own
            // would.
            let as_json = head
                .headers
                .get(ACCEPT)
                .is_some_and(|accept| accept.as_bytes().starts_with(b"application/vnd.github"));
            let outcome = match handling {
                Handling::Refuse(denial) => Err(denial),
                Handling::Fail(cause) => Ok(failure(&to, &cause)),
                Handling::Judge if is_ambiguous => {
                    let why = "a request may not have both Content-Length and Transfer-Encoding";
                    Err(recorded(&shared, &to, Denial::request("malformed", why)).await)
                }
                Handling::Judge => exchange::run(&shared, &to, tls, head, &mut body).await,
            };
            body::discard(body).await;
            let response = outcome.unwrap_or_else(|denial| refusal(&denial, as_json));
            // Over HTTP/2, hyper would send the body of a refusal, which is a protocol error.
            let response = if is_head { response.map(|_| full(Bytes::new())) } else { response };
            // The closure makes the body own the slot.
            Ok::<_, Infallible>(response.map(|body| body.map_err(move |error| (&slot, error).1)))
        }
    });
    let serving = async {
        server
            .serve_connection_with_upgrades(TokioIo::new(client), service)
            .await
            .map_err(io::Error::other)
    };
    // A refused connection stays open to say so. It is closed only once it has been allowed and is
    // no longer.
    let allowed = AtomicBool::new(false);
    let keeps = |verdict| {
        let allows = !matches!(verdict, Verdict::Deny(_));
        !allowed.fetch_or(allows, Ordering::Relaxed) || allows
    };
    while_allowed(&shared, &to, keeps, serving).await
}
