//! Detects model requests that would bypass the allowlist, by asking the model's servers to fetch a
//! URL. The same pass estimates the size of the prompt.

use std::fmt;

use berth_protocol::model::Api;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::folded;
use crate::denial::Denial;

/// Prose and code have about this many bytes in a token.
const BYTES_PER_TOKEN: usize = 4;

/// An image costs far fewer tokens than its base64 would as text.
const MAX_MEDIA_BYTES: usize = 2000 * BYTES_PER_TOKEN;

/// The tools of Gemini that contact no host that the request chooses.
const GEMINI_TOOLS: [&str; 6] = [
    "functiondeclarations",
    "computeruse",
    "codeexecution",
    "googlesearch",
    "googlesearchretrieval",
    "enterprisewebsearch",
];

pub(super) fn denial(what: &str) -> Denial {
    Denial::request(
        "model fetch",
        format!(
            "this model request is not allowed, because {what} would bypass the allowlist. To \
             allow it: berth env update NAME --allow-model-fetch"
        ),
    )
}

/// What a request has in it. The check streams the request and stores only this, so it uses almost
/// no memory and sees every repeat of a key.
#[derive(Default)]
pub(super) struct Summary {
    /// The first feature that would fetch.
    pub(super) fetch: Option<&'static str>,
    prompt_bytes: usize,
}

impl Summary {
    /// An estimate of the request's input tokens.
    pub(super) fn tokens(&self) -> u32 {
        self.prompt_bytes.div_ceil(BYTES_PER_TOKEN) as u32
    }
}

/// Returns `None` if the body is not JSON.
pub(super) fn summarise(api: Api, body: &[u8]) -> Option<Summary> {
    let mut summary = Summary::default();
    let mut json = serde_json::Deserializer::from_slice(body);
    Walk { api, key: "", summary: &mut summary }.deserialize(&mut json).ok()?;
    json.end().ok().map(|()| summary)
}

/// Whether a key holds data that the servers do not act on: a tool's arguments and schemas, or the
/// record of an earlier search. Keys are [`folded`].
fn is_inert(api: Api, key: &str) -> bool {
    match api {
        Api::Messages => matches!(key, "input" | "inputschema" | "inputexamples" | "schema"),
        Api::Responses | Api::ChatCompletions => matches!(
            key,
            "parameters"
                | "arguments"
                | "schema"
                | "inputschema"
                | "outputschema"
                | "metadata"
                | "clientmetadata"
                | "annotations"
                | "action"
                | "results"
        ),
        Api::Gemini => {
            matches!(key, "args" | "response" | "parameters" | "labels" | "partmetadata")
                || key.ends_with("schema")
        }
    }
}

/// The feature that would fetch, if a string under this key is one.
fn fetch_by_text(api: Api, key: &str, text: &str) -> Option<&'static str> {
    let is_inline = text.starts_with("data:");
    match (api, key) {
        (Api::Messages, "type") if text == "url" => Some("a URL source"),
        (Api::Messages, "type") => text.starts_with("web_fetch").then_some("the web fetch tool"),
        (Api::Messages, _) => None,
        (Api::Gemini, "cachedcontent") => Some("the tools of cached content"),
        _ if key.ends_with("url") || key.ends_with("uri") => (!is_inline).then_some("a file's URL"),
        // Some servers also take a URL where base64 belongs, and base64 has no colon.
        (_, "data" | "filedata") => {
            let has_scheme = text.bytes().take(64).any(|byte| byte == b':');
            (has_scheme && !is_inline).then_some("a file's URL")
        }
        _ => None,
    }
}

/// The feature that would fetch, if a list or an object under this key has anything at all in it.
fn fetch_by_item(key: &str) -> Option<&'static str> {
    (key == "mcpservers").then_some("a remote MCP server")
}

/// The feature that would fetch, if `key` is one in an object under `parent`.
fn fetch_by_key(api: Api, parent: &str, key: &str) -> Option<&'static str> {
    match (api, parent) {
        (Api::Gemini, "tools") if key == "urlcontext" => Some("the URL context tool"),
        (Api::Gemini, "tools") if !GEMINI_TOOLS.contains(&key) => {
            Some("a tool that the provider runs")
        }
        _ => None,
    }
}

/// Visits the value of `key`, or an item of it.
struct Walk<'a> {
    api: Api,
    key: &'a str,
    summary: &'a mut Summary,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($type:ty)?),)+) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        })+
    };
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),);

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let Self { api, key, summary } = self;
        summary.fetch = summary.fetch.or(fetch_by_text(api, key, text));
        let is_media = key == "data" || key.ends_with("url");
        summary.prompt_bytes += if is_media { text.len().min(MAX_MEDIA_BYTES) } else { text.len() };
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { api, key, summary } = self;
        while items.next_element_seed(Walk { api, key, summary: &mut *summary })?.is_some() {
            summary.fetch = summary.fetch.or(fetch_by_item(key));
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { api, key: parent, summary } = self;
        while let Some(key) = entries.next_key::<String>()? {
            let key = &folded(&key);
            summary.fetch = summary.fetch.or(fetch_by_item(parent));
            summary.fetch = summary.fetch.or(fetch_by_key(api, parent, key));
            if is_inert(api, key) {
                summary.prompt_bytes += entries.next_value::<&'de RawValue>()?.get().len();
            } else {
                entries.next_value_seed(Walk { api, key, summary: &mut *summary })?;
            }
        }
        Ok(())
    }
}
