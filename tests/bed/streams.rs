//! Responses that are more than a body: a WebSocket's switch, trailers, and streams that are long
//! or endless.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;

pub(super) fn serve(
    request: &mut Request<UnsyncBoxBody<Bytes, hyper::Error>>,
) -> Option<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let data = |text: &'static str| Ok(Frame::data(Bytes::from(text)));
    let has =
        |name: &str, value: &str| request.headers().get(name).is_some_and(|found| found == value);
    let (head, frames) = match request.uri().path() {
        "/events" => (
            Response::builder().header("content-type", "text/event-stream"),
            stream::iter([data("data: first\n\n")]).chain(stream::pending()).boxed(),
        ),
        "/zeros" => {
            static BLOCK: [u8; 1 << 18] = [0; 1 << 18];
            let blocks = request.uri().query()?.parse::<usize>().ok()? / BLOCK.len();
            let frames =
                stream::iter((0..blocks).map(|_| Ok(Frame::data(Bytes::from_static(&BLOCK)))));
            (Response::builder().header("content-length", blocks * BLOCK.len()), frames.boxed())
        }
        "/test.Echo/Say" if request.version() == http::Version::HTTP_2 && has("te", "trailers") => {
            let trailers = [("grpc-status", "7"), ("grpc-message", "said in the trailers")];
            let trailers = HeaderMap::from_iter(
                trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
            );
            let messages = BodyStream::new(std::mem::take(request.body_mut()))
                .filter_map(async |frame| frame.ok().map(Ok));
            let frames = messages.chain(stream::iter([Ok(Frame::trailers(trailers))]));
            (Response::builder().header("content-type", "application/grpc"), frames.boxed())
        }
        "/socket" if has("upgrade", "websocket") => {
            let upgrade = hyper::upgrade::on(request);
            tokio::spawn(async {
                let (mut reader, mut writer) =
                    tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut reader, &mut writer).await
            });
            (
                Response::builder()
                    .status(101)
                    .header("connection", "upgrade")
                    .header("upgrade", "websocket"),
                stream::empty().boxed(),
            )
        }
        _ => return None,
    };
    Some(head.body(StreamBody::new(frames).boxed_unsync()).unwrap())
}
