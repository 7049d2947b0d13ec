//! Checks the body of a request to a model, before any of it goes upstream.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use berth_protocol::model::Api;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::json::Object;
use super::meter::Bill;
use super::{fetch, openai};
use crate::body::{self, Body, MAX_BUFFERED_BODY};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::limits::Limiter;

/// A request to a model whose route is allowed.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) server: Destination,
    pub(crate) tls: bool,
    /// The path and the query that the server gets.
    pub(super) target: String,
    /// The format of the body, if the route takes one.
    pub(super) api: Option<Api>,
    pub(super) may_fetch: bool,
    pub(super) has_cached_search: bool,
    /// Set if the response is billed.
    pub(crate) bill: Option<Bill>,
}

pub(super) fn unreadable() -> Denial {
    Denial::request(
        "model fetch",
        "cannot check the model request: it must be a JSON object of at most 32 MiB with no \
         repeated key, plain or in gzip or zstd",
    )
}

impl Call {
    /// Checks the request's body, and turns the request into the one that the server gets.
    pub(crate) async fn prepare(
        &mut self,
        limiter: &Limiter,
        head: &mut Parts,
        body: &mut Body,
    ) -> Result<(), Denial> {
        head.uri = self.target.parse().map_err(|_| unreadable())?;
        let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
        if !host.is_some_and(|host| self.server.is_named_by(host)) {
            head.headers.remove(HOST);
        }
        let Some(api) = self.api else { return Ok(()) };
        let given = body::buffer(limiter, body, MAX_BUFFERED_BODY).await?;
        // With another type, a server could read the same bytes as a form.
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(edited) = self.check_body(api, &head.headers, &given)? {
            head.headers.remove(http::header::TRANSFER_ENCODING);
            head.headers.insert(CONTENT_LENGTH, edited.len().into());
            *body = body::in_place_of(given, edited);
        }
        Ok(())
    }

    /// Returns the body to send, if it differs from the one that was given.
    pub(super) fn check_body(
        &mut self,
        api: Api,
        headers: &HeaderMap,
        given: &[u8],
    ) -> Result<Option<Vec<u8>>, Denial> {
        let encoding = Encoding::of(headers).ok_or_else(unreadable)?;
        let json = encoding.decode(given).map_err(|_| unreadable())?;
        let summary = fetch::summarise(api, &json).ok_or_else(unreadable)?;
        let mut request: Object = serde_json::from_slice(&json).map_err(|_| unreadable())?;
        if let Some(what) = summary.fetch.filter(|_| !self.may_fetch) {
            return Err(fetch::denial(what));
        }
        if let Some(bill) = &mut self.bill {
            bill.estimated_input = summary.tokens();
            if bill.model.is_empty() {
                bill.model = request.text("model").chars().take(256).collect();
            }
        }
        let is_edited = matches!(api, Api::Responses | Api::ChatCompletions)
            && openai::edit(self, api, &mut request)?;
        let edited = is_edited.then(|| encoding.encode(request.to_json().into_bytes()));
        edited.transpose().map_err(|_| unreadable())
    }
}

#[derive(Clone, Copy)]
enum Encoding {
    Plain,
    Gzip,
    Zstd,
}

impl Encoding {
    fn of(headers: &HeaderMap) -> Option<Self> {
        match headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
            [] => Some(Self::Plain),
            [name] if name == "gzip" => Some(Self::Gzip),
            [name] if name == "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    fn decode(self, bytes: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        let decoder: Box<dyn Read + '_> = match self {
            Self::Plain => return Ok(bytes.into()),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(bytes)?;
                decoder.window_log_max(MAX_BUFFERED_BODY.ilog2())?;
                Box::new(decoder)
            }
        };
        let mut plain = Vec::new();
        if decoder.take(MAX_BUFFERED_BODY as u64 + 1).read_to_end(&mut plain)? > MAX_BUFFERED_BODY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(plain.into())
    }

    fn encode(self, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(plain),
            Self::Gzip => {
                let mut gzip =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                gzip.write_all(&plain)?;
                gzip.finish()
            }
            Self::Zstd => zstd::encode_all(&plain[..], 1),
        }
    }
}
