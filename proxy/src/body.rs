//! Buffers and checks request bodies. If the body decides whether a request is allowed, no byte
//! goes upstream before the check.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody};
use hyper::body::{Body as _, Frame};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::denial::Denial;
use crate::git::pushes::Pushes;
use crate::git::{Branches, check_download_batch, push};
use crate::limits::Limiter;
use crate::permit::BodyRule;

/// The body of a request or a response that passes through the proxy.
pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;

pub(crate) fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static,
{
    body.map_err(std::io::Error::other).boxed_unsync()
}

/// The largest body that is buffered to be checked or signed. The Messages API has the same limit.
pub(crate) const MAX_BUFFERED_BODY: usize = 32 << 20;

/// How long a client has to send a body that must be buffered.
const BUFFER_TIMEOUT: Duration = Duration::from_secs(120);

const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A body that is already in memory.
pub(crate) fn full(bytes: Bytes) -> Body {
    boxed(Full::new(bytes))
}

/// Makes `body` own `slot`, so that the request counts against its limit until the body is dropped.
pub(crate) fn with_slot(
    body: Body,
    slot: OwnedSemaphorePermit,
) -> impl hyper::body::Body<Data = Bytes, Error = std::io::Error> {
    // Unlike `map_frame`, `map_err` preserves the body's size hint.
    body.map_err(move |error| {
        let _owned = &slot;
        error
    })
}

/// Reads and drops the rest of a body, for at most [`DISCARD_TIMEOUT`]. A response before the end
/// of the body resets the stream, and many clients then report the reset and not the denial.
pub(crate) async fn discard(mut body: Body) {
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Bytes that count against the sandbox's memory limit until the last copy is dropped.
struct Buffered {
    bytes: Bytes,
    _memory: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads the whole body, and leaves a copy in its place.
pub(crate) async fn buffer(
    limiter: &Limiter,
    body: &mut Body,
    max_bytes: usize,
) -> Result<Bytes, Denial> {
    let declared = body.size_hint().upper().unwrap_or(u64::MAX);
    let memory = limiter.memory(declared.min(max_bytes as u64) as usize).await;
    let Ok(Ok(collected)) =
        timeout(BUFFER_TIMEOUT, Limited::new(&mut *body, max_bytes).collect()).await
    else {
        let message = format!(
            "cannot check the request: its body is incomplete, took over {} seconds, or is larger \
             than {} MiB",
            BUFFER_TIMEOUT.as_secs(),
            max_bytes >> 20
        );
        return Err(Denial::request("unreadable body", message));
    };
    let bytes = Bytes::from_owner(Buffered { bytes: collected.to_bytes(), _memory: memory });
    *body = full(bytes.clone());
    Ok(bytes)
}

/// A body that takes the place of one from [`buffer`], and keeps its share of the memory limit.
pub(crate) fn in_place_of(buffered: Bytes, edited: Vec<u8>) -> Body {
    struct Edited {
        bytes: Vec<u8>,
        _buffered: Bytes,
    }
    impl AsRef<[u8]> for Edited {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    full(Bytes::from_owner(Edited { bytes: edited, _buffered: buffered }))
}

/// Checks a body against `rule`. On success, `body` holds what may go upstream. After a denial, it
/// holds what the client has not sent yet.
pub(crate) async fn check(
    limiter: &Limiter,
    rule: &BodyRule,
    headers: &HeaderMap,
    body: &mut Body,
    pushes: &Pushes,
    on_push: impl FnOnce(&push::Push),
) -> Result<(), Denial> {
    match rule {
        BodyRule::Any => Ok(()),
        BodyRule::Empty => buffer(limiter, body, 0).await.map(drop).map_err(|_| {
            Denial::request("unreadable body", "a read may not have a body. Use the query string")
        }),
        _ if headers.contains_key(CONTENT_ENCODING) => Err(Denial::request(
            "unreadable body",
            "a write to a git host may not be compressed. Send the request without \
             Content-Encoding",
        )),
        BodyRule::LfsDownload => {
            check_download_batch(&buffer(limiter, body, MAX_BUFFERED_BODY).await?)
        }
        BodyRule::GitHubJson(field) => {
            field.check(&buffer(limiter, body, MAX_BUFFERED_BODY).await?)
        }
        BodyRule::Push(branches) => {
            check_push(limiter, branches, pushes, body).await.map(|push| on_push(&push))
        }
    }
}

fn deny_push(why: &str) -> Denial {
    Denial::request("git push", why)
}

/// Buffers only the push's commands. The pack that follows them is streamed.
async fn check_push(
    limiter: &Limiter,
    branches: &Branches,
    pushes: &Pushes,
    body: &mut Body,
) -> Result<push::Push, Denial> {
    let memory = limiter.memory(2 * push::MAX_BYTES).await;
    let (push, head) = timeout(BUFFER_TIMEOUT, read_commands(body))
        .await
        .map_err(|_| deny_push("the push timed out before its commands arrived. Push again"))??;
    let verdict = match push.check(branches) {
        Ok(()) => push.reject_for(pushes.check(&push).await),
        rejected => rejected,
    };
    if let Err(rejection) = verdict {
        // git reads no response until it has sent its whole pack, however long that takes.
        while let Some(Ok(_)) = body.frame().await {}
        return Err(Denial {
            git_report: rejection.report.map(Bytes::from),
            ..deny_push(&rejection.reason)
        });
    } else if push.is_probe() {
        let has_more = Limited::new(&mut *body, 0).collect().await.is_err();
        if head != "0000" || has_more {
            return Err(deny_push("the push has no commands"));
        }
        *body = full(head);
        return Ok(push);
    }
    let head = stream::iter([Ok(Frame::data(Bytes::from_owner(Buffered {
        bytes: head,
        _memory: memory,
    })))]);
    *body = StreamBody::new(head.chain(BodyStream::new(std::mem::take(body)))).boxed_unsync();
    Ok(push)
}

/// Returns the push's commands, and all the bytes that were read to get them.
async fn read_commands(body: &mut Body) -> Result<(push::Push, Bytes), Denial> {
    let mut head = BytesMut::new();
    let mut parse_at = 0;
    loop {
        let data = body.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
        head.extend_from_slice(data.as_deref().unwrap_or_default());
        // Parse only when the size has doubled, so that a client that sends single bytes cannot
        // cost quadratic time.
        if head.len() >= parse_at || data.is_none() {
            match push::parse(&head).map_err(|error| deny_push(&error.to_string()))? {
                Some(push) => return Ok((push, head.freeze())),
                None if data.is_none() => {
                    return Err(deny_push(
                        "the push ended in the middle of its commands. Push again",
                    ));
                }
                None => parse_at = 2 * head.len(),
            }
        }
    }
}
