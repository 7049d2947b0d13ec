//! Parses the token usage in a model's response while the response streams to the client.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::model::Api;
use berth_protocol::usage::ModelUsage;
use serde_json::Value;

use super::meter::Bill;
use super::prices::{self, Terms};
use super::usage_formats::{self, Searches};

/// More than any real record. A longer one is dropped.
const MAX_RECORD_BYTES: usize = 16 << 20;

/// Estimates the output of a response that ended before its final count. Prose has about four bytes
/// per token.
const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Whole,
    ServerSentEvents,
    AwsEventStream,
}

/// Collects the usage of one successful response.
pub(super) struct UsageParser {
    bill: Bill,
    framing: Framing,
    pending: Vec<u8>,
    /// The model that the response names.
    model: String,
    tier: String,
    /// The latest value of each count. Counts are totals, so a later record replaces an earlier
    /// one.
    usage: serde_json::Map<String, Value>,
    searches: usize,
    /// How much output has come since the last count.
    uncounted_bytes: usize,
    has_ended: bool,
    has_failed: bool,
}

impl UsageParser {
    pub(super) fn new(bill: Bill, content_type: &str) -> Self {
        let content_type = content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let framing = match content_type.as_str() {
            "text/event-stream" => Framing::ServerSentEvents,
            "application/vnd.amazon.eventstream" => Framing::AwsEventStream,
            _ => Framing::Whole,
        };
        Self {
            bill,
            framing,
            pending: Vec::new(),
            model: String::new(),
            tier: String::new(),
            usage: Default::default(),
            searches: 0,
            uncounted_bytes: 0,
            has_ended: false,
            has_failed: false,
        }
    }

    /// Whether the stream has said that nothing more is to come.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// How long to go on reading after the client has left. Only the Messages API has counts at the
    /// start. With the others, a client could leave just before the end to hide its reasoning tokens.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(match self.bill.api {
            _ if self.bill.budget.is_free => 0,
            _ if self.framing == Framing::Whole => 600,
            Api::Messages if !self.usage.is_empty() => 0,
            _ => 5,
        })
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
        } else {
            self.uncounted_bytes += rest.len();
        }
    }

    fn parse_record(&mut self, record: &Value) {
        let reading = usage_formats::read(self.bill.api, record);
        for (field, text) in [(&mut self.model, reading.model), (&mut self.tier, reading.tier)] {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                text.clone_into(field);
            }
        }
        self.uncounted_bytes += reading.output_bytes;
        if let Some(Value::Object(counts)) = reading.counts {
            self.usage.extend(counts.into_iter().filter(|(_, count)| !count.is_null()));
            if !reading.lacks_output {
                self.uncounted_bytes = 0;
            }
        }
        self.searches = match reading.searches {
            Searches::None => self.searches,
            Searches::OneMore => self.searches + 1,
            Searches::Total(total) => total,
        };
        self.has_ended |= reading.is_last;
        self.has_failed |= reading.is_error;
    }

    /// Parses a body that is not a stream, or a stream's last line if it has no line break.
    fn parse_rest(&mut self) {
        if self.framing == Framing::ServerSentEvents {
            return self.feed(b"\n");
        }
        let rest = std::mem::take(&mut self.pending);
        match serde_json::from_slice(&rest).unwrap_or_default() {
            // Gemini streams an array unless it is asked for events.
            Value::Array(records) => records.iter().for_each(|record| self.parse_record(record)),
            record => self.parse_record(&record),
        }
        if self.usage.is_empty() && !self.has_failed {
            self.uncounted_bytes = self.uncounted_bytes.max(rest.len());
        }
    }

    /// Returns the usage and its cost. What the response has not counted is estimated, so only a
    /// response that failed before any output is free.
    pub(super) fn finish(&mut self) -> Option<ModelUsage> {
        self.parse_rest();
        if self.usage.is_empty() && self.has_failed && self.uncounted_bytes == 0 {
            return None;
        }
        self.usage.entry("input_tokens").or_insert(self.bill.estimated_input.into());
        let mut usage = Value::from(std::mem::take(&mut self.usage));
        let estimated =
            count(&usage, "/output_tokens") + self.uncounted_bytes.div_ceil(BYTES_PER_TOKEN) as f64;
        usage["output_tokens"] = estimated.into();
        let model = if self.model.is_empty() { &self.bill.model } else { &self.model };
        let price = |counts: &Value| {
            let prompt =
                ["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"];
            let terms = Terms {
                is_regional: self.bill.is_regional || usage["inference_geo"] == "us",
                tier: &self.tier,
                prompt_tokens: prompt.iter().map(|pointer| count(counts, pointer)).sum(),
            };
            let names = match counts["model"].as_str() {
                Some(own) => [own, own],
                None => [model.as_str(), self.bill.model.as_str()],
            };
            let prices = prices::for_model(names, &terms, &self.bill.budget.prices);
            let is_fast = usage["speed"] == "fast" && counts["type"] != "advisor_message";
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
        let searches = self.searches as f64 + count(&usage, "/server_tool_use/web_search_requests");
        let fees = ModelUsage {
            cost: nanodollars(prices::for_searches(model, searches)),
            ..ModelUsage::default()
        };
        let total = sum(if is_summed { summed } else { whole }, fees);
        Some(if self.bill.budget.is_free { ModelUsage { cost: 0, ..total } } else { total })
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
            Self::ServerSentEvents => memchr::memchr(b'\n', bytes).map(|end| {
                let record = match bytes[..end].strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                    Some(b"[DONE]") => "[DONE]".into(),
                    data => json(data),
                };
                (record, end + 1)
            }),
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
mod tests;
