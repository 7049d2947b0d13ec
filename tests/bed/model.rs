//! A mock of the Messages API. It calls the tool that a prompt from [`use_tool`] names, and
//! otherwise repeats the user's text after `heard: `.
//!
//! A test can also script whole turns, in the file `replies.json` of the scratch folder. It maps a
//! prompt to the model's responses, in order. Each has `text`, or `tool` and `input`, or all three,
//! and may have `thinking`.

use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::web::{RecordedRequest, respond};

pub(crate) const MODEL_KEY: &str = "model-key-90a7c3f2";

pub(crate) fn use_tool(name: &str, input: Value) -> String {
    json!({"tool": name, "input": input}).to_string()
}

impl RecordedRequest {
    pub(crate) fn json(&self) -> Value {
        let mut body = Vec::new();
        match self.header("content-encoding") {
            Some("gzip") => flate2::read::GzDecoder::new(&self.body[..])
                .read_to_end(&mut body)
                .map(drop)
                .unwrap(),
            _ => body.extend(&self.body),
        }
        serde_json::from_slice(&body).unwrap_or_default()
    }
}

/// What the API serves for Claude Code besides the model.
pub(crate) struct Organisation {
    pub(crate) policy_status: u16,
    pub(crate) managed_settings: Option<Value>,
}

impl Default for Organisation {
    fn default() -> Self {
        Self { policy_status: 200, managed_settings: None }
    }
}

pub(super) fn serve(
    scratch: &Path,
    organisation: &Organisation,
    request: &RecordedRequest,
) -> Response<Bytes> {
    let error = |status, kind, message| {
        respond(
            status,
            &[("content-type", "application/json")],
            json!({"type": "error", "error": {"type": kind, "message": message}}).to_string(),
        )
    };
    let is_bedrock = request.path.starts_with("/model/");
    let authorization = request.header("authorization").unwrap_or_default();
    let has_key = request.header("x-api-key") == Some(MODEL_KEY)
        || authorization.strip_prefix("Bearer ") == Some(MODEL_KEY);
    if !(has_key || is_bedrock && authorization.starts_with("AWS4-HMAC-SHA256")) {
        return error(401, "authentication_error", "invalid x-api-key");
    } else if request.path == "/api/claude_code/policy_limits" {
        return match organisation.policy_status {
            200 => respond(200, &[("content-type", "application/json")], r#"{"restrictions": {}}"#),
            status => error(status, "api_error", "no policy"),
        };
    } else if let Some(settings) = organisation
        .managed_settings
        .as_ref()
        .filter(|_| request.path == "/api/claude_code/settings")
    {
        let answer = json!({"uuid": "1", "checksum": "sha256:1", "settings": settings});
        return respond(200, &[("content-type", "application/json")], answer.to_string());
    } else if !is_bedrock && !request.path.split('?').next().unwrap().ends_with("/v1/messages") {
        return error(404, "not_found_error", "no such route");
    }
    let body = request.json();
    let user_text = fix_for(&body).unwrap_or_else(|| last_user_text(&body));
    let id = format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    let call = serde_json::from_str::<Value>(&user_text).ok().filter(|it| it["tool"].is_string());
    let description = description_for(&body).map(|text| json!({"text": text}));
    let reply = match description.or_else(|| scripted_reply(scratch, &body)).or(call) {
        Some(reply) => reply,
        None if user_text == "refuse this" => {
            return error(400, "invalid_request_error", "the mock refuses");
        }
        None => json!({"text": format!("heard: {user_text}")}),
    };
    let stop_reason = if reply["tool"].is_string() { "tool_use" } else { "end_turn" };
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let mut message = json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": body["model"].as_str().or(request.path.split('/').nth(2)), "content": [], "usage": usage});
    if body["stream"] != true && !request.path.ends_with("-stream") {
        (message["content"], message["stop_reason"]) =
            (json!([{"type": "text", "text": "heard"}]), json!("end_turn"));
        return respond(200, &[("content-type", "application/json")], message.to_string());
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
        let stream: Vec<u8> = events.iter().flat_map(bedrock_chunk).collect();
        return respond(200, &[("content-type", "application/vnd.amazon.eventstream")], stream);
    }
    let stream: String = events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect();
    respond(200, &[("content-type", "text/event-stream")], stream)
}

/// Each block of a reply, with its deltas. Text comes in two parts, so that a reader must join them.
fn content_blocks(reply: &Value, id: &str) -> Vec<(Value, Vec<Value>)> {
    let text = reply["text"].as_str().map(|text| {
        let (start, rest) = text.split_at(text.find(' ').map_or(0, |space| space + 1));
        let parts = [start, rest].into_iter().filter(|part| !part.is_empty());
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

/// The next response that `replies.json` has for the user's latest prompt.
fn scripted_reply(scratch: &Path, request: &Value) -> Option<Value> {
    let file = std::fs::read(scratch.join("replies.json")).ok()?;
    let scripts: Value = serde_json::from_slice(&file).unwrap();
    let messages = request["messages"].as_array()?;
    let has_result = |message: &Value| {
        let mut blocks = message["content"].as_array().into_iter().flatten();
        blocks.any(|block| block["type"] == "tool_result")
    };
    let prompt = messages.iter().rposition(|it| it["role"] == "user" && !has_result(it))?;
    let responses = messages[prompt..].iter().filter(|it| it["role"] == "assistant").count();
    let script = scripts.get(last_user_text(&json!({"messages": [messages[prompt]]})))?;
    script.get(responses).cloned()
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

fn last_message(request: &Value) -> String {
    let last = request["messages"]
        .as_array()
        .into_iter()
        .flatten()
        .rfind(|message| message["role"] == "user");
    let content = &last.unwrap_or(&Value::Null)["content"];
    let texts = content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    texts.chain(content.as_str()).collect()
}

/// When berth asks for a fix, this runs the command that the refusal suggests.
fn fix_for(request: &Value) -> Option<String> {
    let message = last_message(request);
    let (command, _) = message.split_once("To fix this, run: `")?.1.split_once('`')?;
    Some(use_tool("Bash", json!({"command": command})))
}

/// When berth asks for a description, the body is the template.
fn description_for(request: &Value) -> Option<String> {
    let message =
        Some(last_message(request)).filter(|message| message.contains("\"commit_message\""))?;
    let template = message
        .split_once("template:\n<data>\n")
        .and_then(|(_, rest)| rest.split("</data>").next());
    let body = format!("{}The model's body", template.unwrap_or_default());
    Some(json!({"commit_message": "The model's subject", "title": "The model's title", "body": body}).to_string())
}

/// The user's last text or tool result, without what Claude Code adds of its own.
fn last_user_text(request: &Value) -> String {
    fn words(content: &Value) -> Option<String> {
        match content {
            Value::String(text) => Some(text.split("<system-reminder>").next()?.trim().to_owned())
                .filter(|text| !text.is_empty() && !text.starts_with("[Image: ")),
            Value::Array(blocks) => blocks
                .iter()
                .rev()
                .find_map(|block| words(&block["text"]).or_else(|| words(&block["content"]))),
            _ => None,
        }
    }
    let last = request["messages"]
        .as_array()
        .into_iter()
        .flatten()
        .rfind(|message| message["role"] == "user");
    last.and_then(|message| words(&message["content"])).unwrap_or_default()
}
