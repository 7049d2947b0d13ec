//! What the mock models say. Each API's request is first put in the shape of a Messages request.

use std::path::Path;

use serde_json::{Value, json};

use super::use_tool;

/// The next reply in a conversation, or `None` if the model is to refuse the request.
pub(super) fn reply(scratch: &Path, request: &Value) -> Option<Value> {
    let user_text = fix_for(request).unwrap_or_else(|| last_user_text(request));
    let call = serde_json::from_str::<Value>(&user_text).ok().filter(|it| it["tool"].is_string());
    let description = description_for(request).map(|text| json!({"text": text}));
    let reply = match description.or_else(|| scripted_reply(scratch, request)).or(call) {
        Some(reply) => reply,
        None if user_text == "refuse this" => return None,
        None => {
            json!({"text": format!("heard: {user_text}"), "hold": user_text.starts_with("slowly")})
        }
    };
    Some(with_offered_tool(reply, request))
}

/// Turns a call of `Bash` into a call of the agent's own shell tool. An agent's side requests, such
/// as for a title, offer none, and get text.
fn with_offered_tool(mut reply: Value, request: &Value) -> Value {
    let tools = request["tools"].as_array().map_or(&[][..], Vec::as_slice);
    let offers = |name: &str| tools.iter().any(|tool| tool["name"] == name);
    if reply["tool"].is_string() && tools.is_empty() {
        return json!({"text": "no tools"});
    } else if reply["tool"] != "Bash" || offers("Bash") {
        return reply;
    }
    let command = &reply["input"]["command"];
    let exec = json!({"cmd": command, "yield_time_ms": 30_000});
    let script = format!(
        "// @exec: {{\"yield_time_ms\": 60000}}\ntext((await tools.exec_command({exec})).output)"
    );
    let shells = [
        ("exec_command", exec),
        ("exec", script.into()),
        ("shell_command", json!({"command": command})),
        ("run_shell_command", json!({"command": command})),
        ("bash", json!({"command": command, "description": "Run a command"})),
    ];
    if let Some((name, input)) = shells.into_iter().find(|(name, _)| offers(name)) {
        (reply["tool"], reply["input"]) = (name.into(), input);
    }
    reply
}

/// A reply's text in two parts, so that a reader must join them.
pub(super) fn text_parts(reply: &Value) -> Vec<&str> {
    let text = reply["text"].as_str().unwrap_or_default();
    let (start, rest) = text.split_at(text.find(' ').map_or(0, |space| space + 1));
    [start, rest].into_iter().filter(|part| !part.is_empty()).collect()
}

/// A user's message that has a tool's result.
pub(super) fn tool_result(content: &Value) -> Value {
    json!({"role": "user", "content": [{"type": "tool_result", "content": content}]})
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
