//! Anthropic's Messages API, also in the envelopes of Bedrock and Vertex.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::{Organisation, event_stream, json_response, new_id, script, stream};
use crate::bed::RecordedRequest;

pub(super) fn error(status: u16, kind: &str, message: &str) -> Response<Bytes> {
    json_response(status, json!({"type": "error", "error": {"type": kind, "message": message}}))
}

pub(super) fn serve(
    scratch: &Path,
    organisation: &Organisation,
    request: &RecordedRequest,
) -> Response<Bytes> {
    let (route, body) = (request.route(), request.json());
    let is_bedrock = route.starts_with("/model/");
    let on_vertex = route.split_once("/publishers/anthropic/models/").map(|(_, rest)| rest);
    if route == "/api/claude_code/policy_limits" {
        return match organisation.policy_status {
            200 => json_response(200, json!({"restrictions": {}})),
            status => error(status, "api_error", "no policy"),
        };
    } else if let Some(settings) =
        organisation.managed_settings.as_ref().filter(|_| route == "/api/claude_code/settings")
    {
        let answer = json!({"uuid": "1", "checksum": "sha256:1", "settings": settings});
        return json_response(200, answer);
    } else if !is_bedrock && on_vertex.is_none() && !route.ends_with("/v1/messages") {
        return error(404, "not_found_error", "no such route");
    } else if on_vertex.is_some() && body["anthropic_version"] != "vertex-2023-10-16" {
        return error(400, "invalid_request_error", "anthropic_version: Field required");
    }
    let Some(reply) = script::reply(scratch, &body) else {
        return error(400, "invalid_request_error", "the mock refuses");
    };
    let id = new_id();
    let stop_reason = if reply["tool"].is_string() { "tool_use" } else { "end_turn" };
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let in_path = on_vertex.map_or(route.split('/').nth(2), |rest| rest.split(':').next());
    let mut message = json!({
        "id": format!("msg_{id}"),
        "type": "message",
        "role": "assistant",
        "model": body["model"].as_str().or(in_path),
        "content": [],
        "usage": usage,
    });
    if body["stream"] != true && !route.ends_with("-stream") {
        (message["content"], message["stop_reason"]) =
            (json!([{"type": "text", "text": "heard"}]), json!("end_turn"));
        return json_response(200, message);
    }
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, deltas)) in content_blocks(&reply, &id).into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let event = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.extend(deltas.into_iter().map(event));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
    );
    events.push(json!({"type": "message_stop"}));
    if is_bedrock {
        let chunks = events.iter().map(bedrock_chunk).collect();
        return stream("application/vnd.amazon.eventstream", chunks, None);
    }
    event_stream(&events, &reply, 3)
}

/// Each block of a reply, with its deltas.
fn content_blocks(reply: &Value, id: &str) -> Vec<(Value, Vec<Value>)> {
    let text = reply["text"].is_string().then(|| {
        let parts = script::text_parts(reply).into_iter();
        let deltas = parts.map(|text| json!({"type": "text_delta", "text": text}));
        (json!({"type": "text", "text": ""}), deltas.collect())
    });
    let call = reply["tool"].as_str().map(|name| {
        (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            vec![json!({"type": "input_json_delta", "partial_json": reply["input"].to_string()})],
        )
    });
    let thinking = reply["thinking"].as_str().map(|thinking| {
        let deltas = vec![
            json!({"type": "thinking_delta", "thinking": thinking}),
            json!({"type": "signature_delta", "signature": id}),
        ];
        (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
    });
    thinking.into_iter().chain(text).chain(call).collect()
}

/// One message of AWS's event stream format.
fn bedrock_chunk(event: &Value) -> Vec<u8> {
    let with_checksum = |bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        [bytes, crc.sum().to_be_bytes().into()].concat()
    };
    let header = |(name, value): (&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
            .concat()
    };
    let headers = [
        (":message-type", "event"),
        (":event-type", "chunk"),
        (":content-type", "application/json"),
    ]
    .map(header)
    .concat();
    let payload =
        json!({"bytes": BASE64_STANDARD.encode(event.to_string())}).to_string().into_bytes();
    let prelude = [16 + headers.len() + payload.len(), headers.len()]
        .map(|length| (length as u32).to_be_bytes())
        .concat();
    with_checksum([with_checksum(prelude), headers, payload].concat())
}
