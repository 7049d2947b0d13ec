//! Detects model requests that would bypass the allowlist, by asking the model's servers to fetch a
//! URL.

use std::fmt;
use std::io::Read;

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::denial::Denial;

/// Denies a request that asks the model's servers to contact another host.
pub(crate) fn check_no_fetch(headers: &HeaderMap, body: &[u8]) -> Result<(), Denial> {
    let unreadable = || {
        Denial::request(
            "model fetch",
            "cannot check the model request: it must be JSON of at most 32 MiB, plain or in gzip",
        )
    };
    let json: JsonSummary =
        match headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
            [] => serde_json::from_slice(body),
            [encoding] if encoding == "gzip" => {
                let inflated = flate2::read::MultiGzDecoder::new(body)
                    .take(crate::body::MAX_BUFFERED_BODY as u64);
                serde_json::from_reader(std::io::BufReader::new(inflated))
            }
            _ => return Err(unreadable()),
        }
        .map_err(|_| unreadable())?;
    match json.fetch {
        None => Ok(()),
        Some(what) => Err(Denial::request(
            "model fetch",
            format!(
                "this model request is not allowed, because {what} would bypass the allowlist. To \
                 allow it: berth env update NAME --allow-model-fetch"
            ),
        )),
    }
}

/// A summary of a JSON value. The check streams the value and stores only this, so it uses almost
/// no memory and sees every repeat of a key.
#[derive(Default)]
struct JsonSummary {
    /// The feature in the value that would fetch, if any.
    fetch: Option<&'static str>,
    /// The feature that the value would name if it were a `type`.
    as_type: Option<&'static str>,
    has_items: bool,
}

impl<'de> Deserialize<'de> for JsonSummary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonSummary::default())
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($type:ty)?),)+) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<JsonSummary, E> {
            Ok(self)
        })+
    };
}

impl<'de> Visitor<'de> for JsonSummary {
    type Value = JsonSummary;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),);

    fn visit_str<E>(self, text: &str) -> Result<JsonSummary, E> {
        let as_type = match text {
            "url" => Some("a URL source"),
            _ => text.starts_with("web_fetch").then_some("the web fetch tool"),
        };
        Ok(JsonSummary { as_type, ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<JsonSummary, A::Error> {
        while let Some(item) = items.next_element::<JsonSummary>()? {
            self.fetch = self.fetch.or(item.fetch);
            self.has_items = true;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<JsonSummary, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, JsonSummary>()? {
            self.fetch = self.fetch.or(match key.as_str() {
                // A tool's arguments and schemas are the user's data, which the servers do not act
                // on.
                "input" | "input_schema" | "input_examples" | "schema" => None,
                "mcp_servers" if value.has_items => Some("mcp_servers"),
                "type" => value.as_type,
                _ => value.fetch,
            });
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_that_fetches_is_refused_plain_or_compressed() {
        for body in [
            r#"{"mcp_servers": [{"url": "https://b.test"}], "mcp_servers": []}"#,
            r#"{"tools": [{"type": "web_fetch_20250910"}]}"#,
            r#"{"messages": [{"content": [{"type": "tool_result",
                "content": [{"source": {"typ\u0065": "url"}}]}]}]}"#,
            "{} trailing",
        ] {
            assert!(check_no_fetch(&HeaderMap::new(), body.as_bytes()).is_err(), "{body}");
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(body.as_bytes()).unwrap();
            let headers = HeaderMap::from_iter([(CONTENT_ENCODING, "gzip".parse().unwrap())]);
            assert!(check_no_fetch(&headers, &gzip.finish().unwrap()).is_err(), "{body}");
        }
    }

    #[test]
    fn a_mention_of_a_url_is_not_a_fetch() {
        let body = json!({
            "mcp_servers": [],
            "tools": [{"name": "web_fetch", "input_schema": {"type": "url"}}],
            "messages": [{"content": [{"type": "text", "text": "url"},
                {"type": "tool_use", "input": {"source": {"type": "url"}}}]}],
        });
        assert_eq!(check_no_fetch(&HeaderMap::new(), body.to_string().as_bytes()), Ok(()));
    }
}
