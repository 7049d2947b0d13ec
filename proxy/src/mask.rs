//! Replaces a secret with asterisks when a response contains it. Lengths never change, so the
//! framing stays valid.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use berth_protocol::Secret;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::{Body, Frame};
use memchr::memmem::Finder;

/// A shorter secret would match ordinary content by chance, and corrupt it.
const MIN_LENGTH: usize = 8;

/// Finds and hides a set of secrets in one response.
pub(crate) struct Mask {
    secrets: Vec<Finder<'static>>,
    /// The end of the last chunk, if a secret may start in it.
    pending: Vec<u8>,
}

impl Mask {
    /// Returns `None` if no secret is long enough to mask.
    pub(crate) fn new(secrets: &[Secret]) -> Option<Self> {
        let long = secrets.iter().map(Secret::expose).filter(|secret| secret.len() >= MIN_LENGTH);
        let secrets: Vec<_> = long.map(|secret| Finder::new(secret).into_owned()).collect();
        (!secrets.is_empty()).then_some(Self { secrets, pending: Vec::new() })
    }

    fn hide(&self, bytes: Bytes) -> Bytes {
        let mut copy = None;
        for secret in &self.secrets {
            for at in secret.find_iter(&bytes) {
                copy.get_or_insert_with(|| bytes.to_vec())[at..at + secret.needle().len()]
                    .fill(b'*');
            }
        }
        copy.map_or(bytes, Bytes::from)
    }

    pub(crate) fn hide_in_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if self.secrets.iter().any(|secret| secret.find(value.as_bytes()).is_some()) {
                let hidden = self.hide(Bytes::copy_from_slice(value.as_bytes()));
                *value = HeaderValue::from_maybe_shared(hidden)
                    .expect("asterisks keep a header value valid");
            }
        }
    }

    /// Returns the bytes that can be sent now. Only bytes that may start a secret are delayed, so
    /// streams stay live.
    fn feed(&mut self, chunk: Bytes) -> Bytes {
        let chunk = if self.pending.is_empty() {
            chunk
        } else {
            [&self.pending[..], &chunk].concat().into()
        };
        let mut chunk = self.hide(chunk);
        let starts = self.secrets.iter().filter_map(|secret| {
            let from = chunk.len().saturating_sub(secret.needle().len() - 1);
            (from..chunk.len()).find(|at| secret.needle().starts_with(&chunk[*at..]))
        });
        self.pending = chunk.split_off(starts.min().unwrap_or(chunk.len())).to_vec();
        chunk
    }
}

/// A body whose data and trailers pass through a [`Mask`].
pub(crate) struct MaskedBody<B> {
    body: B,
    mask: Mask,
    /// Set once the data has ended: the trailers that are still to be passed on.
    ending: Option<Option<HeaderMap>>,
}

impl<B> MaskedBody<B> {
    pub(crate) fn new(body: B, mask: Mask) -> Self {
        Self { body, mask, ending: None }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for MaskedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = &mut *self;
        loop {
            if let Some(trailers) = &mut this.ending {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let data = match ready!(Pin::new(&mut this.body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => this.mask.feed(data),
                end => {
                    let mut trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    trailers.iter_mut().for_each(|trailers| this.mask.hide_in_headers(trailers));
                    this.ending = Some(trailers);
                    std::mem::take(&mut this.mask.pending).into()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.mask.pending.is_empty()
            && self.ending.as_ref().map_or(self.body.is_end_stream(), Option::is_none)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECRET: &str = "sk-secret-1";

    #[test]
    fn an_ordinary_chunk_is_not_delayed() {
        let mut mask = Mask::new(&[Secret::new(SECRET)]).unwrap();
        assert_eq!(mask.feed(Bytes::from("data: hello\n\n")), "data: hello\n\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_result_does_not_depend_on_where_chunks_end(
            text in "(sk-secret-1|sk-sec|s|x){0,12}",
            size in 1..20usize,
        ) {
            let mut mask = Mask::new(&[Secret::new(SECRET)]).unwrap();
            let chunks = text.as_bytes().chunks(size);
            let mut out: Vec<u8> =
                chunks.flat_map(|chunk| mask.feed(chunk.to_vec().into())).collect();
            out.extend(mask.pending);
            prop_assert_eq!(String::from_utf8(out).unwrap(), text.replace(SECRET, "***********"));
        }
    }
}
