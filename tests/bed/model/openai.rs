//! OpenAI's Responses and Chat Completions APIs.

use std::path::Path;

use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::{event_stream, json_response, new_id, script};
use crate::bed::RecordedRequest;

pub(super) fn error(status: u16, message: &str) -> Response<Bytes> {
    let error = json!({"message": message, "type": "invalid_request_error", "param": null});
    json_response(status, json!({"error": error}))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn serve(scratch: &Path, request: &RecordedRequest) -> Response<Bytes> {
    let body = request.json();
    let route = request.route().rsplit_once("/v1/").map(|(_, route)| route);
    let answer = match (request.method.as_str(), route) {
        ("GET", Some("models")) => {
            let model = json!({"id": "house-model", "object": "model", "meta": {"n_ctx": 65_536}});
            Ok(json_response(200, json!({"object": "list", "data": [model]})))
        }
        ("POST", Some("responses" | "chat/completions")) if !body["model"].is_string() => {
            Err("you must provide a model parameter")
        }
        ("POST", Some("responses")) => responses(scratch, &body),
        ("POST", Some("chat/completions")) => chat(scratch, &body),
        _ => return error(404, "Invalid URL"),
    };
    answer.unwrap_or_else(|message| error(400, message))
}

fn responses(scratch: &Path, body: &Value) -> Result<Response<Bytes>, &'static str> {
    let input = match &body["input"] {
        Value::String(text) => vec![json!({"role": "user", "content": text})],
        Value::Array(items) => items.clone(),
        _ => return Err("Missing required parameter: 'input'."),
    };
    let mut messages: Vec<Value> = Vec::new();
    for item in &input {
        let kind = item["type"].as_str().unwrap_or("message");
        let answers = |call: &Value| call["call_id"] == item["call_id"] && call != item;
        if kind.ends_with("_call_output") && !input.iter().any(answers) {
            return Err("No tool call found for function call output.");
        } else if kind.ends_with("_call_output") {
            messages.push(script::tool_result(&item["output"]));
        } else if kind == "message" && item["role"] != "assistant" {
            messages.push(item.clone());
        } else if messages.last().is_none_or(|last| last["role"] != "assistant") {
            messages.push(json!({"role": "assistant"}));
        }
    }
    // Tools can also come in an item of the input, and in a namespace.
    let offered = input.iter().chain([body]).flat_map(|holder| list(&holder["tools"]));
    let tools: Vec<_> =
        offered.flat_map(|tool| list(&tool["tools"]).iter().chain([tool])).collect();
    let reply = script::reply(scratch, &json!({"messages": messages, "tools": tools}))
        .ok_or("the mock refuses")?;

    let id = new_id();
    let mut response = json!({
        "id": format!("resp_{id}"), "object": "response", "created_at": 1, "model": body["model"],
        "status": "in_progress", "output": [], "usage": null,
    });
    let mut events = vec![json!({"type": "response.created", "response": response})];
    let items = output_items(&reply, &id);
    for (index, (empty, deltas, whole)) in items.iter().enumerate() {
        let added = json!({"type": "response.output_item.added", "item": empty});
        let done = json!({"type": "response.output_item.done", "item": whole});
        for mut event in [vec![added], deltas.clone(), vec![done]].concat() {
            (event["output_index"], event["item_id"]) = (index.into(), whole["id"].clone());
            events.push(event);
        }
    }
    response["status"] = "completed".into();
    response["output"] = items.into_iter().map(|(_, _, whole)| whole).collect();
    response["usage"] = json!({
        "input_tokens": 1000, "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 40},
        "total_tokens": 1100,
    });
    if body["stream"] != true {
        return Ok(json_response(200, response));
    }
    events.push(json!({"type": "response.completed", "response": response}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    Ok(event_stream(&events, &reply, 3))
}

/// Each item of a reply: as it starts, its deltas, and as it ends. A tool whose input is a string
/// is a custom tool.
fn output_items(reply: &Value, id: &str) -> Vec<(Value, Vec<Value>, Value)> {
    let mut items = Vec::new();
    let mut add = |mut item: Value, field: &str, whole: Value, deltas: Vec<Value>| {
        item["status"] = "in_progress".into();
        let empty = item.clone();
        (item[field], item["status"]) = (whole, "completed".into());
        items.push((empty, deltas, item));
    };
    if let Some(thinking) = reply["thinking"].as_str() {
        let kind = "response.reasoning_summary_text.delta";
        add(
            json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": []}),
            "summary",
            json!([{"type": "summary_text", "text": thinking}]),
            vec![json!({"type": kind, "summary_index": 0, "delta": thinking})],
        );
    }
    if let Some(text) = reply["text"].as_str() {
        let kind = "response.output_text.delta";
        let delta = |part| json!({"type": kind, "content_index": 0, "delta": part});
        add(
            json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": []}),
            "content",
            json!([{"type": "output_text", "text": text, "annotations": []}]),
            script::text_parts(reply).into_iter().map(delta).collect(),
        );
    }
    if let Some(name) = reply["tool"].as_str() {
        let (kind, field, input) = match &reply["input"] {
            Value::String(text) => ("custom_tool_call", "input", text.clone()),
            other => ("function_call", "arguments", other.to_string()),
        };
        let (id, call) = (format!("fc_{id}"), format!("call_{id}"));
        let delta = json!({"type": format!("response.{kind}_{field}.delta"), "delta": input});
        let item = json!({"type": kind, "id": id, "call_id": call, "name": name, field: ""});
        add(item, field, input.into(), vec![delta]);
    }
    items
}

fn chat(scratch: &Path, body: &Value) -> Result<Response<Bytes>, &'static str> {
    let given = body["messages"].as_array().ok_or("Missing required parameter: 'messages'.")?;
    if body["stream"] != true && !body["stream_options"].is_null() {
        return Err("The 'stream_options' parameter is only allowed when 'stream' is enabled.");
    }
    let messages = given.iter().map(|message| match message["role"].as_str() {
        Some("tool") => script::tool_result(&message["content"]),
        _ => message.clone(),
    });
    let tools = Vec::from_iter(list(&body["tools"]).iter().map(|tool| &tool["function"]));
    let request = json!({"messages": Vec::from_iter(messages), "tools": tools});
    let reply = script::reply(scratch, &request).ok_or("the mock refuses")?;

    let id = new_id();
    let calls = reply["tool"].as_str().map(|name| {
        let function = json!({"name": name, "arguments": reply["input"].to_string()});
        json!([{"index": 0, "id": format!("call_{id}"), "type": "function", "function": function}])
    });
    let finish = if calls.is_some() { "tool_calls" } else { "stop" };
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100});
    let wrap = |object: &str, choices: Value, usage: Value| {
        json!({
            "id": format!("chatcmpl-{id}"), "object": object, "created": 1, "model": body["model"],
            "choices": choices, "usage": usage,
        })
    };
    if body["stream"] != true {
        let message = json!({"role": "assistant", "content": reply["text"], "tool_calls": calls});
        let choices = json!([{"index": 0, "message": message, "finish_reason": finish}]);
        return Ok(json_response(200, wrap("chat.completion", choices, usage)));
    }
    let chunk = |delta: Value, finish: Option<&str>| {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        wrap("chat.completion.chunk", choices, Value::Null)
    };
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(reply["thinking"].as_str().map(|text| json!({"reasoning_content": text})));
    deltas.extend(script::text_parts(&reply).into_iter().map(|part| json!({"content": part})));
    deltas.extend(calls.map(|calls| json!({"tool_calls": calls})));
    let mut events = Vec::from_iter(deltas.into_iter().map(|delta| chunk(delta, None)));
    events.push(chunk(json!({}), Some(finish)));
    // A stream has counts only if the request asks for them.
    if body["stream_options"]["include_usage"] == true {
        events.push(wrap("chat.completion.chunk", json!([]), usage));
    }
    events.push("[DONE]".into());
    Ok(event_stream(&events, &reply, 2))
}
