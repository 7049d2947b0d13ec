//! Reading the usage that an answer of the model reports, while the answer streams past.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::usage::{ModelUsage, Price};
use serde_json::Value;

use super::prices;

/// No answer has a longer record.
const LONGEST_RECORD: usize = 16 << 20;

const USD_PER_SEARCH: f64 = 0.01;

/// For the output of an answer that was cut short before its count. Prose has about four.
const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Copy)]
enum Framing {
    Whole,
    ServerSentEvents,
    AwsEventStream,
}

pub(super) struct Reading {
    framing: Framing,
    pending: Vec<u8>,
    model: String,
    /// The latest of each count. Later records repeat them, and never add to them.
    usage: serde_json::Map<String, Value>,
    /// How much output has come since the last count.
    uncounted_bytes: usize,
}

impl Reading {
    pub(super) fn new(content_type: &str) -> Self {
        let framing = match content_type.split(';').next().unwrap_or_default().trim() {
            "text/event-stream" => Framing::ServerSentEvents,
            "application/vnd.amazon.eventstream" => Framing::AwsEventStream,
            _ => Framing::Whole,
        };
        Self { framing, pending: Vec::new(), model: String::new(), usage: Default::default(), uncounted_bytes: 0 }
    }

    pub(super) fn has_counts(&self) -> bool {
        !self.usage.is_empty()
    }

    pub(super) fn feed(&mut self, chunk: &[u8]) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend(chunk);
        let mut rest = &pending[..];
        while let Some((record, length)) = self.framing.next(rest) {
            self.hear(&record);
            rest = &rest[length..];
        }
        if rest.len() <= LONGEST_RECORD {
            pending.drain(..pending.len() - rest.len());
            self.pending = pending;
        }
    }

    fn hear(&mut self, record: &Value) {
        let message = record.get("message").unwrap_or(record);
        message["model"].as_str().inspect(|model| self.model = model.to_string());
        if let Some(counts) = message["usage"].as_object() {
            self.usage.extend(counts.clone().into_iter().filter(|(_, count)| !count.is_null()));
            self.uncounted_bytes = 0;
        }
        let output = ["text", "thinking", "partial_json"].into_iter().filter_map(|key| record["delta"][key].as_str());
        self.uncounted_bytes += output.map(str::len).sum::<usize>();
    }

    pub(super) fn finish(&mut self, operators: &[Price]) -> Option<ModelUsage> {
        if let Framing::Whole = self.framing {
            self.hear(&serde_json::from_slice(&self.pending).ok()?);
        }
        let usage = Value::from(Some(std::mem::take(&mut self.usage)).filter(|usage| !usage.is_empty())?);
        let count = |path: &str| usage.pointer(path).and_then(Value::as_f64).unwrap_or_default();
        let (input, read) = (count("/input_tokens"), count("/cache_read_input_tokens"));
        let output = count("/output_tokens") + self.uncounted_bytes.div_ceil(BYTES_PER_TOKEN) as f64;
        // A write to the cache costs 1.25 times the input, and twice the input if it lasts an hour.
        let written = count("/cache_creation_input_tokens");
        let as_input = input + 1.25 * written + 0.75 * count("/cache_creation/ephemeral_1h_input_tokens");
        let [per_input, per_output, per_read] = prices::of(&self.model, operators);
        let speed = if usage["speed"] == "fast" { 2.0 } else { 1.0 };
        let usd = speed * (as_input * per_input + output * per_output + read * per_read) / 1e6
            + count("/server_tool_use/web_search_requests") * USD_PER_SEARCH;
        Some(ModelUsage {
            cost: (usd * 1e9).round() as u64,
            input_tokens: input as u32,
            output_tokens: output as u32,
            cache_write_tokens: written as u32,
            cache_read_tokens: read as u32,
        })
    }
}

impl Framing {
    /// The first whole record, and the bytes that it takes.
    fn next(self, bytes: &[u8]) -> Option<(Value, usize)> {
        let json =
            |bytes: Option<&[u8]>| serde_json::from_slice::<Value>(bytes.unwrap_or_default()).unwrap_or_default();
        match self {
            Self::Whole => None,
            Self::ServerSentEvents => {
                memchr::memchr(b'\n', bytes).map(|end| (json(bytes[..end].strip_prefix(b"data:")), end + 1))
            }
            // Two lengths and a checksum, then headers, the payload and another checksum.
            Self::AwsEventStream => {
                let length = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
                let (whole, headers) = (length(0)?.max(16), length(4)?);
                let payload = json(bytes.get(..whole)?.get(12 + headers..whole - 4));
                Some((
                    json(BASE64_STANDARD.decode(payload["bytes"].as_str().unwrap_or_default()).ok().as_deref()),
                    whole,
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "event: message_start\r\ndata: {\"message\": {\"model\": \"claude-sonnet-4-6\", \"usage\": {\"input_tokens\": \
        1000, \"output_tokens\": 1, \"cache_read_input_tokens\": 10000, \"cache_creation_input_tokens\": 400}}}\r\n\r\n\
        data: {\"delta\": {\"text\": \"data: {\\\"usage\\\": 0}\"}}\n\n";
    const END: &str = "data: {\"usage\": {\"input_tokens\": null, \"output_tokens\": 100}}\n\n";

    fn read(content_type: &str, text: &str, size: usize, prices: &[Price]) -> Option<(u64, u32)> {
        let mut reading = Reading::new(content_type);
        text.as_bytes().chunks(size).for_each(|chunk| reading.feed(chunk));
        reading.finish(prices).map(|usage| (usage.cost, usage.output_tokens))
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
    fn an_answer_that_is_cut_short_is_estimated() {
        assert_eq!(read("text/event-stream", START, 50, &[]).unwrap().1, 1 + 18 / 3);
    }

    #[test]
    fn an_unknown_model_is_the_dearest_until_the_operator_prices_it() {
        let answer = r#"{"model": "House-1", "usage": {"input_tokens": 1000}}"#;
        assert_eq!(read("application/json", answer, 9, &[]), Some((15_000_000, 0)));
        assert_eq!(read("application/json", answer, 9, &["house=1,2".parse().unwrap()]), Some((1_000_000, 0)));
        assert_eq!(read("application/json", r#"{"type": "error"}"#, 9, &[]), None);
    }
}
