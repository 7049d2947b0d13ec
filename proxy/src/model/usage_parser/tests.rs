use berth_protocol::usage::Price;
use serde_json::json;

use super::*;
use crate::model::meter::Budget;

fn bill(api: Api, model: &str, prices: &[Price]) -> Bill {
    let budget = Budget::new(prices.to_vec(), false, None).into();
    Bill { budget, api, model: model.into(), is_regional: false, estimated_input: 500 }
}

const START: &str = "event: message_start\r\ndata: {\"message\": {\"model\": \
                         \"claude-sonnet-4-6\", \"usage\": {\"input_tokens\": 1000, \
                         \"output_tokens\": 1, \"cache_read_input_tokens\": 10000, \
                         \"cache_creation_input_tokens\": 400}}}\r\n\r\ndata: {\"delta\": \
                         {\"text\": \"data: {\\\"usage\\\": 0}\"}}\n\n";
const END: &str = "data: {\"usage\": {\"input_tokens\": null, \"output_tokens\": 100}}\n\n";

fn read(content_type: &str, text: &str, size: usize, prices: &[Price]) -> Option<(u64, u32)> {
    let mut parser = UsageParser::new(bill(Api::Messages, "", prices), content_type);
    text.as_bytes().chunks(size).for_each(|chunk| parser.feed(chunk));
    parser.finish().map(|usage| (usage.cost, usage.output_tokens))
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
    let is_regional = path.starts_with("/model/") && !path.contains("global.");
    let bill = Bill { is_regional, ..bill(Api::Messages, "", &[]) };
    let mut parser = UsageParser::new(bill, "application/json");
    parser.feed(json!({"model": model, "usage": usage}).to_string().as_bytes());
    parser.finish().unwrap().cost as f64 / 1e9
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
        (json!([step("message", opus, 1000), step("fallback_message", None, 100)]), 0.0045 + 0.03),
        (json!([step("message", None, 1)]), 0.0045),
    ] {
        let usage = json!({"input_tokens": 1000, "output_tokens": 100, "iterations": iterations});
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

/// The cost in millionths of a dollar, and the tokens: in, out, and read from the cache.
fn metered(bill: Bill, records: &[Value]) -> Option<(u64, [u32; 3])> {
    let mut parser = UsageParser::new(bill, "text/event-stream");
    let lines = Vec::from_iter(records.iter().map(|record| format!("data: {record}")));
    lines.join("\r\n\r\n").as_bytes().chunks(7).for_each(|chunk| parser.feed(chunk));
    let usage = parser.finish()?;
    Some((usage.cost / 1000, [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens]))
}

#[test]
fn openai_counts_cached_and_reasoning_tokens_once() {
    let completed = |input: u32, more: Value| {
        let mut response = json!({"model": "gpt-6.2-sol-2026-11-01", "usage": {
            "input_tokens": input, "output_tokens": 100, "total_tokens": input + 100,
            "input_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 100},
            "output_tokens_details": {"reasoning_tokens": 60},
        }});
        response.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        let created = json!({"type": "response.created", "response": {"usage": null}});
        let delta = json!({"type": "response.output_text.delta", "delta": "Hello"});
        let end = json!({"type": "response.completed", "response": response});
        metered(bill(Api::Responses, "my-deployment", &[]), &[created, delta, end]).unwrap()
    };
    // 100 at $2, 100 written at $2.50, 800 read at $0.10, and 100 out at $10.
    assert_eq!(completed(1000, json!({})), (1530, [100, 100, 800]));
    assert_eq!(completed(1000, json!({"service_tier": "priority"})).0, 3060);
    assert_eq!(completed(1000, json!({"output": [{"type": "web_search_call"}]})).0, 11_530);
    assert_eq!(completed(300_900, json!({})).0, 300_000 * 4 + 500 + 160 + 1500);
}

#[test]
fn a_chat_stream_from_llama_cpp_is_priced_by_either_name_or_is_free() {
    let chunk = json!({"model": "smol.gguf", "choices": [{"delta": {"content": "Hey there"}}]});
    let end = json!({"model": "smol.gguf", "choices": [], "usage": {
        "completion_tokens": 2, "prompt_tokens": 32, "total_tokens": 34,
        "prompt_tokens_details": {"cached_tokens": 31},
    }});
    let records = [chunk, end];
    let cost = |bill| metered(bill, &records).unwrap();
    let asked = |prices: &[&str]| {
        let prices = Vec::from_iter(prices.iter().map(|price| price.parse().unwrap()));
        bill(Api::ChatCompletions, "house", &prices)
    };
    assert_eq!(cost(asked(&[])), (211, [1, 2, 31]));
    assert_eq!(cost(asked(&["house=1,1,1"])).0, 34);
    assert_eq!(cost(asked(&["house=1,1,1", "s=9,9", "smol=2,2,2"])).0, 68);
    let budget = Budget::new(Vec::new(), true, None).into();
    assert_eq!(cost(Bill { budget, ..asked(&[]) }), (0, [1, 2, 31]));
}

#[test]
fn gemini_counts_are_totals_and_thoughts_are_output() {
    let chunk = |usage: Value| json!({"candidates": [{"content": {"parts": [{"text": "abcdef"}]}}], "usageMetadata": usage});
    let counts = |prompt: u32, written: u32| {
        chunk(json!({"promptTokenCount": prompt, "cachedContentTokenCount": 200,
            "candidatesTokenCount": written, "thoughtsTokenCount": 40}))
    };
    let read =
        |records: &[Value]| metered(bill(Api::Gemini, "gemini-2.5-pro", &[]), records).unwrap();
    let on_vertex = chunk(json!({"trafficType": "ON_DEMAND"}));
    let records = [on_vertex, counts(1000, 10), counts(1000, 60)];
    assert_eq!(read(&records), (1000 + 25 + 1000, [800, 100, 200]));
    assert_eq!(read(&[counts(200_200, 60)]).0, 500_000 + 50 + 1500);
    let early = chunk(json!({"promptTokenCount": 1000}));
    assert_eq!(read(&[early.clone(), early]).1, [1000, 4, 0]);

    let mut parser = UsageParser::new(bill(Api::Gemini, "", &[]), "application/json");
    parser.feed(json!(records).to_string().as_bytes());
    assert_eq!(parser.finish().unwrap().output_tokens, 100);
}

#[test]
fn a_response_with_no_counts_is_estimated_unless_it_failed_at_once() {
    let text = "abcdefghi";
    for (api, record) in [
        (Api::Messages, json!({"delta": {"text": text}})),
        (Api::Responses, json!({"type": "response.output_text.delta", "delta": text})),
        (Api::ChatCompletions, json!({"choices": [{"delta": {"reasoning_content": text}}]})),
        (Api::Gemini, json!({"candidates": [{"content": {"parts": [{"text": text}]}}]})),
    ] {
        let error = json!({"error": {"message": "overloaded"}});
        let read = |records: &[Value]| metered(bill(api, "gpt-5", &[]), records);
        assert_eq!(read(&[record, error.clone()]), Some((655, [500, 3, 0])), "{api:?}");
        assert_eq!(read(&[error]), None);
        let mut compressed = UsageParser::new(bill(api, "gpt-5", &[]), "application/json");
        compressed.feed(&[0x1f; 30]);
        assert_eq!(compressed.finish().unwrap().output_tokens, 10);
    }
}
