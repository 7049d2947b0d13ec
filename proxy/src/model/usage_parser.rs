//! Parses the token usage in a model's response while the response streams to the client.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::usage::{ModelUsage, Price};
use serde_json::Value;

use super::prices;

/// More than any real record. A longer one is dropped.
const MAX_RECORD_BYTES: usize = 16 << 20;

const USD_PER_SEARCH: f64 = 0.01;

/// Estimates the output of a response that ended before its final count. Prose has about four bytes
/// per token.
const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Copy)]
enum Framing {
    Whole,
    ServerSentEvents,
    AwsEventStream,
}

/// Collects the usage of one response.
pub(super) struct UsageParser {
    framing: Framing,
    pending: Vec<u8>,
    model: String,
    /// Whether the request's route pins inference to a region. The response can say so too.
    is_regional: bool,
    /// The latest value of each count. Counts are totals, so a later record replaces an earlier
    /// one.
    usage: serde_json::Map<String, Value>,
    /// How much output has come since the last count.
    uncounted_bytes: usize,
}

impl UsageParser {
    pub(super) fn new(content_type: &str, is_regional: bool) -> Self {
        let framing = match content_type.split(';').next().unwrap_or_default().trim() {
            "text/event-stream" => Framing::ServerSentEvents,
            "application/vnd.amazon.eventstream" => Framing::AwsEventStream,
            _ => Framing::Whole,
        };
        Self {
            framing,
            pending: Vec::new(),
            model: String::new(),
            is_regional,
            usage: Default::default(),
            uncounted_bytes: 0,
        }
    }

    /// Whether the response has reported any usage yet.
    pub(super) fn has_counts(&self) -> bool {
        !self.usage.is_empty()
    }

    /// Parses the next chunk of the response.
    pub(super) fn feed(&mut self, chunk: &[u8]) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend(chunk);
        let mut rest = &pending[..];
        while let Some((record, length)) = self.framing.next(rest) {
            self.parse_record(&record);
            rest = &rest[length..];
        }
        if rest.len() <= MAX_RECORD_BYTES {
            pending.drain(..pending.len() - rest.len());
            self.pending = pending;
        }
    }

    fn parse_record(&mut self, record: &Value) {
        let message = record.get("message").unwrap_or(record);
        if let Some(model) = message["model"].as_str() {
            self.model = model.to_owned();
        }
        if let Some(counts) = message["usage"].as_object() {
            self.usage.extend(counts.clone().into_iter().filter(|(_, count)| !count.is_null()));
            self.uncounted_bytes = 0;
        }
        let output = ["text", "thinking", "partial_json"]
            .into_iter()
            .filter_map(|key| record["delta"][key].as_str());
        self.uncounted_bytes += output.map(str::len).sum::<usize>();
    }

    /// Returns the usage and its cost, or `None` if the response reported no usage.
    pub(super) fn finish(&mut self, operator_prices: &[Price]) -> Option<ModelUsage> {
        if let Framing::Whole = self.framing {
            self.parse_record(&serde_json::from_slice(&self.pending).ok()?);
        }
        if self.usage.is_empty() {
            return None;
        }
        let mut usage = Value::from(std::mem::take(&mut self.usage));
        let estimated =
            count(&usage, "/output_tokens") + self.uncounted_bytes.div_ceil(BYTES_PER_TOKEN) as f64;
        usage["output_tokens"] = estimated.into();
        let is_regional = self.is_regional || usage["inference_geo"] == "us";
        let price = |counts: &Value| {
            let is_fast = usage["speed"] == "fast" && counts["type"] != "advisor_message";
            let prices = prices::for_model(
                counts["model"].as_str().unwrap_or(&self.model),
                is_regional,
                operator_prices,
            );
            charge(counts, prices.map(|price| if is_fast { 2.0 * price } else { price }))
        };
        // The top-level counts leave out compaction, an advisor and a model that declined.
        // `iterations` has them all, but a stream that is cut short may have only an early
        // copy of it.
        let iterations = usage["iterations"].as_array().map_or(&[][..], Vec::as_slice);
        let fell_back = iterations.iter().any(|iteration| iteration["type"] == "fallback_message");
        // A model that declines before it writes anything is not billed.
        let billed =
            iterations.iter().filter(|iteration| !fell_back || iteration["output_tokens"] != 0);
        let whole = price(&usage);
        let summed = billed.map(price).fold(ModelUsage::default(), sum);
        let is_summed = fell_back || summed.cost >= whole.cost && !iterations.is_empty();
        let searches =
            nanodollars(count(&usage, "/server_tool_use/web_search_requests") * USD_PER_SEARCH);
        Some(sum(
            if is_summed { summed } else { whole },
            ModelUsage { cost: searches, ..ModelUsage::default() },
        ))
    }
}

fn count(counts: &Value, pointer: &str) -> f64 {
    counts.pointer(pointer).and_then(Value::as_f64).unwrap_or_default()
}

fn nanodollars(usd: f64) -> u64 {
    (usd * 1e9).round() as u64
}

fn charge(counts: &Value, [per_input, per_output, per_read]: [f64; 3]) -> ModelUsage {
    let [input, output, read, written] = [
        "/input_tokens",
        "/output_tokens",
        "/cache_read_input_tokens",
        "/cache_creation_input_tokens",
    ]
    .map(|pointer| count(counts, pointer));
    // A write to the cache costs 1.25 times the input, and twice the input if it lasts an hour.
    let as_input =
        input + 1.25 * written + 0.75 * count(counts, "/cache_creation/ephemeral_1h_input_tokens");
    ModelUsage {
        cost: nanodollars((as_input * per_input + output * per_output + read * per_read) / 1e6),
        input_tokens: input as u32,
        output_tokens: output as u32,
        cache_write_tokens: written as u32,
        cache_read_tokens: read as u32,
    }
}

fn sum(a: ModelUsage, b: ModelUsage) -> ModelUsage {
    ModelUsage {
        cost: a.cost.saturating_add(b.cost),
        input_tokens: a.input_tokens.saturating_add(b.input_tokens),
        output_tokens: a.output_tokens.saturating_add(b.output_tokens),
        cache_write_tokens: a.cache_write_tokens.saturating_add(b.cache_write_tokens),
        cache_read_tokens: a.cache_read_tokens.saturating_add(b.cache_read_tokens),
    }
}

impl Framing {
    /// Parses the first complete record, and returns it with its length in bytes.
    fn next(self, bytes: &[u8]) -> Option<(Value, usize)> {
        let json = |bytes: Option<&[u8]>| {
            serde_json::from_slice::<Value>(bytes.unwrap_or_default()).unwrap_or_default()
        };
        match self {
            Self::Whole => None,
            Self::ServerSentEvents => memchr::memchr(b'\n', bytes)
                .map(|end| (json(bytes[..end].strip_prefix(b"data:")), end + 1)),
            // Two lengths and a checksum, then headers, the payload and another checksum.
            Self::AwsEventStream => {
                let length =
                    |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
                let (whole, headers) = (length(0)?.max(16), length(4)?);
                let payload = json(bytes.get(..whole)?.get(12 + headers..whole - 4));
                let record = BASE64_STANDARD.decode(payload["bytes"].as_str().unwrap_or_default());
                Some((json(record.ok().as_deref()), whole))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: &str = "event: message_start\r\ndata: {\"message\": {\"model\": \
                         \"claude-sonnet-4-6\", \"usage\": {\"input_tokens\": 1000, \
                         \"output_tokens\": 1, \"cache_read_input_tokens\": 10000, \
                         \"cache_creation_input_tokens\": 400}}}\r\n\r\ndata: {\"delta\": \
                         {\"text\": \"data: {\\\"usage\\\": 0}\"}}\n\n";
    const END: &str = "data: {\"usage\": {\"input_tokens\": null, \"output_tokens\": 100}}\n\n";

    fn read(content_type: &str, text: &str, size: usize, prices: &[Price]) -> Option<(u64, u32)> {
        let mut parser = UsageParser::new(content_type, false);
        text.as_bytes().chunks(size).for_each(|chunk| parser.feed(chunk));
        parser.finish(prices).map(|usage| (usage.cost, usage.output_tokens))
    }

    #[test]
    fn a_stream_costs_the_same_wherever_its_chunks_end() {
        for size in [1, 7, 1000] {
            assert_eq!(
                read("text/event-stream; charset=utf-8", &[START, END].concat(), size, &[]),
                Some((9_000_000, 100))
            );
        }
    }

    #[test]
    fn an_incomplete_response_is_estimated() {
        assert_eq!(read("text/event-stream", START, 50, &[]).unwrap().1, 1 + 18 / 3);
    }

    fn usd(model: &str, path: &str, usage: Value) -> f64 {
        let mut parser = UsageParser::new("application/json", prices::is_regional_route(path));
        parser.feed(json!({"model": model, "usage": usage}).to_string().as_bytes());
        parser.finish(&[]).unwrap().cost as f64 / 1e9
    }

    #[test]
    fn each_iteration_counts_once_at_its_own_models_price() {
        let step = |kind: &str, model: Option<&str>, output: u32| {
            json!({
                "type": kind,
                "model": model,
                "input_tokens": 1000,
                "output_tokens": output,
            })
        };
        let (own, opus) = (step("message", None, 100), Some("claude-opus-4-6"));
        for (iterations, expected) in [
            (json!([]), 0.0045),
            (json!([own]), 0.0045),
            (json!([step("compaction", None, 1000), own]), 0.0045 + 0.018),
            (json!([step("advisor_message", opus, 1000), own]), 0.0045 + 0.03),
            (json!([step("message", opus, 0), step("fallback_message", None, 100)]), 0.0045),
            (
                json!([step("message", opus, 1000), step("fallback_message", None, 100)]),
                0.0045 + 0.03,
            ),
            (json!([step("message", None, 1)]), 0.0045),
        ] {
            let usage =
                json!({"input_tokens": 1000, "output_tokens": 100, "iterations": iterations});
            assert!(
                (usd("claude-sonnet-4-6", "/v1/messages", usage) - expected).abs() < 1e-9,
                "{iterations}"
            );
        }
    }

    #[test]
    fn inference_in_one_region_costs_a_tenth_more() {
        for (model, path, geo, expected) in [
            ("claude-sonnet-4-6", "/v1/messages", "global", 3.0),
            ("claude-sonnet-4-6", "/v1/messages", "not_available", 3.0),
            ("claude-sonnet-4-6", "/v1/messages", "us", 3.3),
            (
                "claude-sonnet-4-6",
                "/model/eu.anthropic.claude-sonnet-4-6/invoke-with-response-stream",
                "",
                3.3,
            ),
            ("claude-sonnet-4-6", "/model/global.anthropic.claude-sonnet-4-6/invoke", "", 3.0),
            (
                "claude-sonnet-4-20250514",
                "/model/us.anthropic.claude-sonnet-4-20250514-v1%3A0/invoke",
                "",
                3.0,
            ),
        ] {
            assert_eq!(
                usd(model, path, json!({"input_tokens": 1_000_000, "inference_geo": geo})),
                expected,
                "{path} {geo}"
            );
        }
    }

    #[test]
    fn an_unknown_model_has_the_highest_price_until_the_operator_sets_one() {
        let response = r#"{"model": "House-1", "usage": {"input_tokens": 1000}}"#;
        assert_eq!(read("application/json", response, 9, &[]), Some((15_000_000, 0)));
        assert_eq!(
            read("application/json", response, 9, &["house=1,2".parse().unwrap()]),
            Some((1_000_000, 0))
        );
        assert_eq!(read("application/json", r#"{"type": "error"}"#, 9, &[]), None);
    }
}
