//! Requests whose bodies decide whether they pass. Nothing of one goes upstream before it is
//! judged.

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
use crate::git::{Branches, push};
use crate::limits::Allowance;
use crate::model;
use crate::rules::BodyRule;

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;

pub(crate) fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static,
{
    body.map_err(std::io::Error::other).boxed_unsync()
}

/// The most of a body that is held to be read or signed. It is also the Messages API's own limit.
pub(crate) const LARGEST_HELD: usize = 32 << 20;

/// How long a client has to send what must be held.
const HOLD_TIMEOUT: Duration = Duration::from_secs(120);

const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn full(bytes: Bytes) -> Body {
    boxed(Full::new(bytes))
}

/// Returns once the client has finished sending, or has had a while to.
/// An earlier answer resets the stream, and many clients then report that in place of the refusal.
pub(crate) async fn discard(mut body: Body) {
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Bytes that count against the sandbox's allowance until the last copy is dropped.
struct Held {
    bytes: Bytes,
    _memory: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads the whole body, and leaves a copy in its place.
pub(crate) async fn hold(
    allowance: &Allowance,
    body: &mut Body,
    largest: usize,
) -> Result<Bytes, Denial> {
    let declared = body.size_hint().upper().unwrap_or(u64::MAX);
    let memory = allowance.memory(declared.min(largest as u64) as usize).await;
    let Ok(Ok(collected)) =
        timeout(HOLD_TIMEOUT, Limited::new(&mut *body, largest).collect()).await
    else {
        let message =
            format!("the request's body is cut short, too slow or over {} MiB", largest >> 20);
        return Err(Denial::request("unreadable body", message));
    };
    let bytes = Bytes::from_owner(Held { bytes: collected.to_bytes(), _memory: memory });
    *body = full(bytes.clone());
    Ok(bytes)
}

/// Leaves in `body` what may go upstream, or after a denial what the client has yet to send.
pub(crate) async fn admit(
    allowance: &Allowance,
    rule: &BodyRule,
    headers: &HeaderMap,
    body: &mut Body,
    pushes: &Pushes,
    on_push: impl FnOnce(&push::Push),
) -> Result<(), Denial> {
    match rule {
        BodyRule::Any => Ok(()),
        BodyRule::NoModelFetch => {
            model::check_no_fetch(headers, &hold(allowance, body, LARGEST_HELD).await?)
        }
        _ if headers.contains_key(CONTENT_ENCODING) => {
            Err(Denial::request("unreadable body", "a write to a git host may not be compressed"))
        }
        BodyRule::GitJson(field) => field.check(&hold(allowance, body, LARGEST_HELD).await?),
        BodyRule::Push(branches) => {
            admit_push(allowance, branches, pushes, body).await.map(|push| on_push(&push))
        }
    }
}

fn refuse_push(why: &str) -> Denial {
    Denial::request("git push", why)
}

/// Holds only the commands. The pack that follows them streams.
async fn admit_push(
    allowance: &Allowance,
    branches: &Branches,
    pushes: &Pushes,
    body: &mut Body,
) -> Result<push::Push, Denial> {
    let memory = allowance.memory(2 * push::MAX_BYTES).await;
    let (push, start) = timeout(HOLD_TIMEOUT, read_commands(body))
        .await
        .map_err(|_| refuse_push("the push is too slow"))??;
    let verdict = match push.judge(branches) {
        Ok(()) => push.reject_for(pushes.refusal(&push).await),
        rejected => rejected,
    };
    if let Err(rejection) = verdict {
        // git reads no answer until it has sent its whole pack, however long that takes.
        while let Some(Ok(_)) = body.frame().await {}
        return Err(Denial {
            git_report: rejection.report.map(Bytes::from),
            ..refuse_push(&rejection.reason)
        });
    } else if push.is_probe() {
        let has_more = Limited::new(&mut *body, 0).collect().await.is_err();
        if start != "0000" || has_more {
            return Err(refuse_push("the push has no commands"));
        }
        *body = full(start);
        return Ok(push);
    }
    let start =
        stream::iter([Ok(Frame::data(Bytes::from_owner(Held { bytes: start, _memory: memory })))]);
    *body = StreamBody::new(start.chain(BodyStream::new(std::mem::take(body)))).boxed_unsync();
    Ok(push)
}

/// Also returns all that was read.
async fn read_commands(body: &mut Body) -> Result<(push::Push, Bytes), Denial> {
    let (mut start, mut parse_at) = (BytesMut::new(), 0);
    loop {
        let data = body.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
        start.extend_from_slice(data.as_deref().unwrap_or_default());
        // Parsing only as the size doubles keeps a client that sends single bytes from costing
        // quadratic time.
        if start.len() >= parse_at || data.is_none() {
            match push::parse(&start).map_err(refuse_push)? {
                Some(push) => return Ok((push, start.freeze())),
                None if data.is_none() => return Err(refuse_push("the push is cut short")),
                None => parse_at = 2 * start.len(),
            }
        }
    }
}
