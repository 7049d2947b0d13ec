//! Requests to the model that would fetch around the allowlist.

use std::fmt;
use std::io::Read;

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::denial::Denial;

/// Refuses a request that asks the model's servers to contact another host.
pub(crate) fn check_no_fetch(headers: &HeaderMap, body: &[u8]) -> Result<(), Denial> {
    let unreadable =
        || Denial::request("model fetch", "the request to the model is not JSON of at most 32 MiB");
    let json: Json = match headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
        [] => serde_json::from_slice(body),
        [encoding] if encoding == "gzip" => {
            let inflated =
                flate2::read::MultiGzDecoder::new(body).take(crate::body::LARGEST_HELD as u64);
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
                "{what} would reach hosts that the allowlist cannot see. To permit it: berth env update NAME --allow-model-fetch"
            ),
        )),
    }
}

/// All that the check keeps of a JSON value, so that it takes no memory. Every repeat of a key is
/// seen.
#[derive(Default)]
struct Json {
    /// What in it asks for a fetch.
    fetch: Option<&'static str>,
    /// Whether it is a string that, as a `type`, would ask for one.
    as_type: Option<&'static str>,
    has_items: bool,
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Json::default())
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($type:ty)?),)+) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Json, E> {
            Ok(self)
        })+
    };
}

impl<'de> Visitor<'de> for Json {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),);

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        let as_type = match text {
            "url" => Some("a URL source"),
            _ => text.starts_with("web_fetch").then_some("the web fetch tool"),
        };
        Ok(Json { as_type, ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Json, A::Error> {
        while let Some(item) = items.next_element::<Json>()? {
            self.fetch = self.fetch.or(item.fetch);
            self.has_items = true;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Json, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, Json>()? {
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
            r#"{"messages": [{"content": [{"type": "tool_result", "content": [{"source": {"typ\u0065": "url"}}]}]}]}"#,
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
    fn talk_of_urls_is_no_fetch() {
        let body = json!({
            "mcp_servers": [],
            "tools": [{"name": "web_fetch", "input_schema": {"type": "url"}}],
            "messages": [{"content": [{"type": "text", "text": "url"}, {"type": "tool_use", "input": {"source": {"type": "url"}}}]}],
        });
        assert_eq!(check_no_fetch(&HeaderMap::new(), body.to_string().as_bytes()), Ok(()));
    }
}
