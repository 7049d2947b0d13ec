//! Requests whose bodies decide whether they pass. Nothing of one goes upstream before it is judged.

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};

use crate::denial::Denial;
use crate::git::{Branches, push};
use crate::model;
use crate::rules::BodyRule;

pub(crate) type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The most of a body that is held to be read or signed. It is also the Messages API's own limit.
pub(crate) const LARGEST_HELD: usize = 32 << 20;

const DISCARD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

pub(crate) fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// Gives the answer once the client has finished sending, or has had a while to.
/// An earlier answer resets the stream, and many clients then report that in place of the refusal.
pub(crate) async fn after_discarding<T>(body: impl hyper::body::Body, answer: T) -> T {
    let mut body = std::pin::pin!(body);
    let discard = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, discard).await;
    answer
}

pub(crate) async fn hold(body: Body) -> Result<Bytes, Denial> {
    let collected = Limited::new(body, LARGEST_HELD).collect().await;
    collected
        .map(|body| body.to_bytes())
        .map_err(|_| Denial::request("unreadable body", "the request's body is cut short or over 32 MiB"))
}

pub(crate) async fn admit(rule: &BodyRule, headers: &HeaderMap, body: Incoming) -> Result<Body, Denial> {
    let body = body.boxed_unsync();
    match rule {
        BodyRule::Any => Ok(body),
        BodyRule::NoModelFetch => {
            hold(body).await.and_then(|bytes| model::check_no_fetch(headers, &bytes).map(|()| full(bytes)))
        }
        _ if headers.contains_key(CONTENT_ENCODING) => {
            Err(Denial::request("unreadable body", "a write to a git host may not be compressed"))
        }
        BodyRule::GitJson(field) => hold(body).await.and_then(|bytes| field.check(&bytes).map(|()| full(bytes))),
        BodyRule::Push(branches) => admit_push(branches, body).await,
    }
}

/// Holds only the commands. The pack that follows them streams.
async fn admit_push(branches: &Branches, mut body: Body) -> Result<Body, Denial> {
    let refuse = |why: &str| Denial::request("git push", why);
    let (mut start, mut parse_at) = (BytesMut::new(), 0);
    let push = loop {
        let data = body.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
        start.extend_from_slice(data.as_deref().unwrap_or_default());
        // Parsing only as the size doubles keeps a client that sends single bytes from costing quadratic time.
        if start.len() >= parse_at || data.is_none() {
            match push::parse(&start).map_err(refuse)? {
                Some(push) => break push,
                None if data.is_none() => return Err(refuse("the push is cut short")),
                None => parse_at = 2 * start.len(),
            }
        }
    };
    if let Err(rejection) = push.judge(branches) {
        // git reads no answer until it has sent its whole pack.
        while let Some(Ok(_)) = body.frame().await {}
        return Err(Denial { git_report: rejection.report.map(Bytes::from), ..refuse(&rejection.reason) });
    } else if push.is_probe() {
        let rest = hold(body).await?;
        return if start == "0000" && rest.is_empty() {
            Ok(full(start.freeze()))
        } else {
            Err(refuse("the push has no commands"))
        };
    }
    let start = stream::iter([Ok(Frame::data(start.freeze()))]);
    Ok(StreamBody::new(start.chain(BodyStream::new(body))).boxed_unsync())
}
