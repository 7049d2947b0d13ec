//! The rules for the bodies of OpenAI's two APIs: which tools the server may run, and what keeps a
//! response measurable.

use std::borrow::Cow;

use berth_protocol::model::Api;

use super::fetch;
use super::json::{self, Object};
use super::request::{Call, unreadable};
use crate::denial::Denial;

/// The tools that the agent runs itself, or that run with no network and at no charge.
const HARMLESS_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "namespace",
    "tool_search",
    "apply_patch",
    "local_shell",
    "computer",
    "computer_use_preview",
    "programmatic_tool_calling",
];

/// Tools are in the request, in an item of its input, or in a namespace in either.
const MAX_TOOL_DEPTH: u8 = 3;

fn unmetered(what: &str) -> Denial {
    let message =
        format!("this model request is not allowed, because berth cannot count what {what} costs");
    Denial::request("unmetered", message)
}

fn object(json: &str) -> Result<Object<'_>, Denial> {
    serde_json::from_str(json).map_err(|_| unreadable())
}

/// Checks a request, and edits it where that lets it pass. Returns whether it has changed.
pub(super) fn edit(call: &Call, api: Api, request: &mut Object<'_>) -> Result<bool, Denial> {
    if request.is_on("background") {
        return Err(unmetered("a background response"));
    }
    let model = request.text("model").to_lowercase();
    let browses = ["-search", "deep-research", ":online"].iter().any(|it| model.contains(it));
    let options = ["web_search_options", "search_parameters", "plugins"];
    if !call.may_fetch && (browses || options.iter().any(|it| request.is_on(it))) {
        return Err(fetch::denial("a model that searches the web"));
    } else if !call.may_fetch && request.is_on("prompt") {
        return Err(fetch::denial("the tools of a stored prompt"));
    }
    let mut is_edited = edit_tools(call, request, 0)?;
    if request.get("input").is_some_and(|input| input.starts_with('[')) {
        is_edited |= edit_list(request, "input", |item| {
            Ok(if edit_tools(call, item, 1)? { Item::Edited } else { Item::Same })
        })?;
    }
    // This API's stream has no counts unless the request asks for them.
    if api == Api::ChatCompletions && request.is_on("stream") {
        let given = request.get("stream_options").unwrap_or("{}").to_owned();
        let mut options = object(&given)?;
        options.set("include_usage", "true".into());
        request.set("stream_options", options.to_json());
        is_edited = true;
    }
    Ok(is_edited)
}

/// What becomes of an item of a list.
enum Item {
    Same,
    Edited,
    Removed,
}

/// Edits each object in a list. Returns whether the list has changed.
fn edit_list(
    holder: &mut Object<'_>,
    key: &str,
    edit: impl Fn(&mut Object<'_>) -> Result<Item, Denial>,
) -> Result<bool, Denial> {
    let Some(list) = holder.get(key) else { return Ok(false) };
    let (mut kept, mut is_edited) = (Vec::<Cow<'_, str>>::new(), false);
    for json in json::items(list).ok_or_else(unreadable)? {
        let mut item = object(json)?;
        let outcome = edit(&mut item)?;
        is_edited |= !matches!(outcome, Item::Same);
        match outcome {
            Item::Same => kept.push(json.into()),
            Item::Edited => kept.push(item.to_json().into()),
            Item::Removed => {}
        }
    }
    if is_edited {
        let list = format!("[{}]", kept.join(","));
        holder.set(key, list);
    }
    Ok(is_edited)
}

fn edit_tools(call: &Call, holder: &mut Object<'_>, depth: u8) -> Result<bool, Denial> {
    if depth > MAX_TOOL_DEPTH {
        return Err(unreadable());
    }
    edit_list(holder, "tools", |tool| edit_tool(call, tool, depth))
}

fn edit_tool(call: &Call, tool: &mut Object<'_>, depth: u8) -> Result<Item, Denial> {
    let kind = tool.text("type");
    match kind.as_str() {
        // The server lists an MCP server's tools in the history, with no type.
        "" if depth > 0 && tool.get("type").is_none() => Ok(Item::Same),
        kind if HARMLESS_TOOLS.contains(&kind) => {
            Ok(if edit_tools(call, tool, depth + 1)? { Item::Edited } else { Item::Same })
        }
        "shell" => match tool.get("environment").map(object).transpose()? {
            Some(place) if place.text("type") != "local" => Err(unmetered("a hosted shell")),
            _ => Ok(Item::Same),
        },
        "code_interpreter" | "file_search" | "image_generation" => {
            Err(unmetered(&format!("the tool {kind}")))
        }
        _ if call.may_fetch => Ok(Item::Same),
        // Codex offers this in every request, so a denial would stop it altogether.
        "web_search" if call.has_cached_search => {
            tool.set("external_web_access", "false".into());
            Ok(Item::Edited)
        }
        "web_search" => Ok(Item::Removed),
        "mcp" => Err(fetch::denial("a remote MCP server")),
        _ => Err(fetch::denial("a tool that the provider runs")),
    }
}
