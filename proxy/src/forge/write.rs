//! Checks the body of a write to a forge's API. What goes upstream is always JSON that the proxy
//! wrote from the fields it checked, so the server cannot read anything else in it.

use berth_protocol::Repository;
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::request::Parts;
use serde_json::{Map, Value};

use crate::body::{self, Body};
use crate::denial::Denial;
use crate::limits::Limiter;
use crate::permit::Permit;

/// Room for GitLab's longest description, a million characters.
const MAX_BODY_BYTES: usize = 8 << 20;

pub(super) type Fields = Map<String, Value>;

/// A forge's own checks and changes of the fields. The error says why the write is denied.
pub(super) type Adjust = fn(&Write, &mut Fields) -> Result<(), String>;

/// What the body of one write must satisfy.
#[derive(Debug)]
pub(crate) struct Write {
    pub(super) rule: &'static str,
    /// The allowed fields, separated by spaces.
    pub(super) fields: &'static str,
    pub(super) adjust: Adjust,
    pub(super) repository: Repository,
    /// The repository's number on its host, if that is known.
    pub(super) id: Option<u64>,
    /// The line to add to a comment or a description.
    pub(super) signature: Option<String>,
}

impl Write {
    /// Checks the request's body, and replaces it.
    pub(crate) async fn apply(
        &self,
        limiter: &Limiter,
        permit: &mut Permit,
        head: &mut Parts,
        body: &mut Body,
    ) -> Result<(), Denial> {
        if head.headers.contains_key(CONTENT_ENCODING) {
            let why = "a write may not be compressed. Send the request without Content-Encoding";
            return Err(Denial::request(self.rule, why));
        }
        let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_form =
            content_type.is_some_and(|name| name.starts_with(b"application/x-www-form-urlencoded"));
        let json = self.check(&body::buffer(limiter, body, MAX_BODY_BYTES).await?, is_form)?;
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, json.len().into());
        permit.add.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
        *body = body::full(json.into());
        Ok(())
    }

    /// Returns the JSON to send. JSON is accepted under any content type, because `curl -d` calls
    /// it a form.
    pub(crate) fn check(&self, body: &[u8], is_form: bool) -> Result<String, Denial> {
        let deny = |why: String| Denial::request(self.rule, why);
        let mut fields: Fields = match body.trim_ascii_start() {
            [] => Fields::new(),
            [b'{', ..] => serde_json::from_slice(body)
                .map_err(|error| deny(format!("the request's body is not valid JSON: {error}")))?,
            _ if is_form => url::form_urlencoded::parse(body)
                .map(|(name, value)| (name.into_owned(), Value::String(value.into_owned())))
                .collect(),
            _ => return Err(deny("send the request's body as a JSON object".into())),
        };
        let is_allowed = |name: &str| self.fields.split_whitespace().any(|field| field == name);
        // Clients send null for each field that they do not set.
        fields.retain(|name, value| !value.is_null() || is_allowed(name));
        if let Some(name) = fields.keys().find(|name| !is_allowed(name)) {
            let name: String = name.chars().take(60).collect();
            return Err(deny(format!(
                "a session may not set the field {name:?} here. It may set: {}",
                if self.fields.is_empty() { "nothing" } else { self.fields }
            )));
        }
        (self.adjust)(self, &mut fields).map_err(deny)?;
        Ok(Value::Object(fields).to_string())
    }
}
