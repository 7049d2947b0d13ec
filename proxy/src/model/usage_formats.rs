//! Reads one record of a response, in each API's format. Counts come out under the names of the
//! Messages API, in which input, cache reads and cache writes do not overlap.

use berth_protocol::model::Api;
use serde_json::{Value, json};

/// What one record says.
#[derive(Default)]
pub(super) struct Reading<'a> {
    pub(super) model: Option<&'a str>,
    /// Totals so far, which replace earlier ones.
    pub(super) counts: Option<Value>,
    /// The size of the output in this record.
    pub(super) output_bytes: usize,
    /// Whether the counts leave out the output so far.
    pub(super) lacks_output: bool,
    /// A tier of service with prices of its own, such as `priority`.
    pub(super) tier: Option<&'a str>,
    /// The web searches that this record reports.
    pub(super) searches: Searches,
    /// Whether nothing that is billed follows.
    pub(super) is_last: bool,
    pub(super) is_error: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Searches {
    #[default]
    None,
    OneMore,
    Total(usize),
}

pub(super) fn read(api: Api, record: &Value) -> Reading<'_> {
    let reading = match api {
        Api::Messages => messages(record),
        Api::Responses => responses(record),
        Api::ChatCompletions => chat(record),
        Api::Gemini => gemini(record),
    };
    let is_error = !record["error"].is_null()
        || matches!(record["type"].as_str(), Some("error" | "response.failed"));
    Reading { is_error, ..reading }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The size of all the strings in a value.
fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields.values().map(text_bytes).sum(),
        _ => 0,
    }
}

fn messages(record: &Value) -> Reading<'_> {
    let message = record.get("message").unwrap_or(record);
    let output = ["text", "thinking", "partial_json"].map(|key| text_bytes(&record["delta"][key]));
    Reading {
        model: message["model"].as_str(),
        counts: Some(&message["usage"]).filter(|usage| usage.is_object()).cloned(),
        output_bytes: output.iter().sum(),
        is_last: record["type"] == "message_stop",
        ..Reading::default()
    }
}

/// OpenAI's input includes what the cache read and wrote, and its output includes reasoning. Some
/// compatible servers have reasoning only in the total.
fn openai_counts(usage: &Value, input: &str, output: &str) -> Option<Value> {
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    let (prompt, details) = (usage[input].as_u64()?, &usage[format!("{input}_details")]);
    let (read, written) =
        (number(&details["cached_tokens"]), number(&details["cache_write_tokens"]));
    let output = number(&usage[output]).max(number(&usage["total_tokens"]).saturating_sub(prompt));
    // Some servers send zeros in every chunk but the last.
    (prompt > 0 || output > 0).then(|| {
        json!({
            "input_tokens": prompt.saturating_sub(read).saturating_sub(written),
            "output_tokens": output,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        })
    })
}

fn responses(record: &Value) -> Reading<'_> {
    let response = record.get("response").unwrap_or(record);
    let kind = record["type"].as_str().unwrap_or_default();
    let is_search = |item: &&Value| item["type"] == "web_search_call";
    let searches = match list(&response["output"]).iter().filter(is_search).count() {
        0 if kind == "response.output_item.done" && is_search(&&record["item"]) => {
            Searches::OneMore
        }
        0 => Searches::None,
        total => Searches::Total(total),
    };
    Reading {
        model: response["model"].as_str(),
        counts: openai_counts(&response["usage"], "input_tokens", "output_tokens"),
        output_bytes: text_bytes(&record["delta"]),
        tier: response["service_tier"].as_str(),
        searches,
        is_last: matches!(kind, "response.completed" | "response.incomplete" | "response.failed"),
        ..Reading::default()
    }
}

fn chat(record: &Value) -> Reading<'_> {
    let choices = list(&record["choices"]).iter();
    Reading {
        model: record["model"].as_str(),
        counts: openai_counts(&record["usage"], "prompt_tokens", "completion_tokens"),
        output_bytes: choices.map(|choice| text_bytes(&choice["delta"])).sum(),
        tier: record["service_tier"].as_str(),
        is_last: record == "[DONE]",
        ..Reading::default()
    }
}

/// Gemini's prompt includes what the cache read. Thoughts and tools' results are counted apart. On
/// Vertex, the chunks before the last have `usageMetadata` with no counts.
fn gemini(record: &Value) -> Reading<'_> {
    let usage = &record["usageMetadata"];
    let number = |key: &str| usage[key].as_u64().unwrap_or_default();
    let counts = usage["promptTokenCount"].as_u64().map(|prompt| {
        let read = number("cachedContentTokenCount");
        let input = prompt.saturating_sub(read).saturating_add(number("toolUsePromptTokenCount"));
        let output = number("candidatesTokenCount").saturating_add(number("thoughtsTokenCount"));
        json!({"input_tokens": input, "output_tokens": output, "cache_read_input_tokens": read})
    });
    let candidates = list(&record["candidates"]);
    let parts = candidates.iter().flat_map(|candidate| list(&candidate["content"]["parts"]));
    let queries = candidates.iter().map(|it| list(&it["groundingMetadata"]["webSearchQueries"]));
    let is_finished = candidates.iter().any(|candidate| candidate["finishReason"].is_string());
    Reading {
        model: record["modelVersion"].as_str(),
        counts,
        output_bytes: parts
            .map(|it| text_bytes(&it["text"]) + text_bytes(&it["functionCall"]))
            .sum(),
        lacks_output: !is_finished && usage["candidatesTokenCount"].is_null(),
        tier: usage["trafficType"].as_str().or(usage["serviceTier"].as_str()),
        searches: match queries.map(<[Value]>::len).sum() {
            0 => Searches::None,
            total => Searches::Total(total),
        },
        ..Reading::default()
    }
}
