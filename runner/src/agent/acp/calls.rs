//! Gathers a tool call from its updates, and names it as Claude Code would. So the log has one
//! vocabulary, whatever the agent: `Bash`, `Edit`, `Write`, `Read`, `Grep`, `TodoWrite` and so on.

use berth_protocol::environment::AgentKind;
use berth_protocol::{Binary, attachment};
use bytes::Bytes;
use serde_json::{Value, json};

use super::diff;
use crate::agent::untrusted::{MAX_TOOL_RESULT_BYTES, items, limit_depth, text, truncated};

/// What a call may hold of its input, of its edits and of its images.
const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_IMAGE_BYTES: usize = 8 << 20;

/// Larger files are not compared, since that would hold up other sessions.
const MAX_COMPARED_BYTES: usize = 4 << 20;

const MAX_FILES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ToolUse {
    pub(super) tool: String,
    pub(super) input: Value,
}

impl ToolUse {
    pub(super) fn new(tool: impl Into<String>, input: Value) -> Self {
        Self { tool: tool.into(), input }
    }
}

#[derive(Default)]
pub(super) struct Call {
    /// The agent's own name for the tool, or else the call's first title.
    pub(super) name: String,
    pub(super) kind: String,
    status: String,
    title: String,
    input: Value,
    path: Option<String>,
    edits: Vec<ToolUse>,
    /// The MCP server and its tool.
    pub(super) mcp: Option<(String, String)>,
    /// The text of the plan that it asks the user to approve.
    pub(super) plan: Option<String>,
    /// Whether some of its input was too large to keep.
    pub(super) is_cut: bool,
    content: String,
    terminal: String,
    raw_output: String,
    exit_code: Option<i64>,
    pub(super) images: Vec<Bytes>,
}

fn short(value: &Value) -> Option<String> {
    value.as_str().filter(|it| !it.is_empty()).map(|it| format!("{it:.4096}"))
}

impl Call {
    pub(super) fn new(agent: AgentKind, id: &str, update: &Value) -> Self {
        // Gemini CLI names the tool only in the id.
        let in_id = id.split_once("__").filter(|_| agent == AgentKind::Gemini);
        let name = short(&update["name"]).or(in_id.map(|(name, _)| name.to_owned()));
        let name = name.or(short(&update["title"])).unwrap_or_default();
        Self { name: format!("{name:.200}"), ..Self::default() }
    }

    /// An update has only the fields that have changed.
    pub(super) fn merge(&mut self, update: &Value) {
        self.kind = short(&update["kind"]).unwrap_or(std::mem::take(&mut self.kind));
        self.status = short(&update["status"]).unwrap_or(std::mem::take(&mut self.status));
        self.path = short(&update["locations"][0]["path"]).or(self.path.take());
        if let Some(title) = update["title"].as_str() {
            self.title = title[..title.floor_char_boundary(MAX_INPUT_BYTES)].to_owned();
            self.is_cut |= title.len() > MAX_INPUT_BYTES;
        }
        let (input, meta) = (&update["rawInput"], &update["_meta"]);
        if input.to_string().len() > MAX_INPUT_BYTES {
            self.is_cut = true;
        } else if !input.is_null() {
            self.input = limit_depth(input);
        }
        let gemini = &meta["gemini-cli"]["mcp"];
        let named =
            [(&input["server"], &input["tool"]), (&gemini["server_name"], &gemini["tool_name"])];
        let mcp = named.into_iter().find_map(|(server, tool)| short(server).zip(short(tool)));
        self.mcp = mcp.or(self.mcp.take());
        if self.kind == "switch_mode" {
            self.plan = self.input["plan"].as_str().map(str::to_owned).or(self.plan.take());
        }
        if update["content"].is_array() {
            self.set_edits(&update["content"]);
            self.content = self.read_blocks(items(&update["content"]).map(|it| &it["content"]));
        }
        if !update["rawOutput"].is_null() {
            self.set_raw_output(&update["rawOutput"]);
        }
        for key in ["terminal_output_delta", "terminal_output"] {
            self.terminal.push_str(meta[key]["data"].as_str().unwrap_or_default());
        }
        let excess = self.terminal.len().saturating_sub(MAX_TOOL_RESULT_BYTES);
        if excess > 0 {
            self.terminal = self.terminal[self.terminal.ceil_char_boundary(excess)..].to_owned();
        }
        let exits = [&meta["terminal_exit"]["exit_code"], &update["rawOutput"]["metadata"]["exit"]];
        self.exit_code = exits.into_iter().find_map(Value::as_i64).or(self.exit_code);
    }

    fn set_edits(&mut self, content: &Value) {
        let (mut edits, mut room) = (Vec::new(), MAX_INPUT_BYTES);
        let mut diffs = items(content).filter(|item| item["type"] == "diff");
        for item in diffs.by_ref().take(MAX_FILES) {
            let path = short(&item["path"]).unwrap_or_default();
            let [old, new] = ["oldText", "newText"].map(|key| item[key].as_str().unwrap_or(""));
            let edit = (old.len() + new.len() <= MAX_COMPARED_BYTES)
                .then(|| diff::edit(&path, old, new))
                .and_then(|edit| Some((room.checked_sub(edit.input.to_string().len())?, edit)));
            self.is_cut |= edit.is_none();
            let (left, edit) =
                edit.unwrap_or((room, ToolUse::new("Edit", json!({"file_path": path}))));
            room = left;
            edits.push(edit);
        }
        self.is_cut |= diffs.next().is_some();
        if !edits.is_empty() {
            self.edits = edits;
        }
    }

    /// Keeps the blocks' images, and returns their text.
    fn read_blocks<'a>(&mut self, blocks: impl Iterator<Item = &'a Value>) -> String {
        let (mut texts, mut images, mut room) = (Vec::new(), Vec::new(), MAX_IMAGE_BYTES);
        for block in blocks {
            texts.extend(block["text"].as_str().or(block["resource"]["text"].as_str()));
            if block["type"] == "image"
                && images.len() < attachment::MAX_COUNT
                && let Ok(Binary(image)) = serde_json::from_value(block["data"].clone())
                && image.len() <= room
            {
                room -= image.len();
                images.push(image);
            }
        }
        if !images.is_empty() {
            self.images = images;
        }
        truncated(texts.join("\n"))
    }

    fn set_raw_output(&mut self, output: &Value) {
        let blocks = &output["result"]["content"];
        let plain = [output, &output["output"], &output["error"], &output["error"]["message"]];
        self.raw_output = match plain.into_iter().find(|it| it.is_string()) {
            _ if blocks.is_array() => self.read_blocks(items(blocks)),
            Some(plain) => truncated(text(plain)),
            None => truncated(output.to_string()),
        };
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.status.as_str(), "completed" | "failed")
    }

    /// Whether enough is known to show it. Some agents send an edit's text only when it is done.
    pub(super) fn can_be_shown(&self) -> bool {
        let lacks_edits = self.kind == "edit" && self.edits.is_empty();
        self.is_finished() || (self.status == "in_progress" && !lacks_edits)
    }

    /// One for each file that it edits, and else one.
    pub(super) fn uses(&self) -> Vec<ToolUse> {
        if self.edits.is_empty() { vec![self.as_one_use()] } else { self.edits.clone() }
    }

    fn as_one_use(&self) -> ToolUse {
        let (input, title) = (&self.input, &self.title);
        let has_input = input.as_object().is_some_and(|fields| !fields.is_empty());
        let general = if has_input { input.clone() } else { json!({"description": title}) };
        let with = |key: &str, value: &str| {
            let mut fields = if has_input { input.clone() } else { json!({}) };
            fields[key] = json!(value);
            fields
        };
        if let Some((server, tool)) = &self.mcp {
            let arguments = input.get("arguments").cloned().unwrap_or(general);
            return ToolUse::new(format!("mcp__{server}__{tool}"), arguments);
        } else if let Some(plan) = &self.plan {
            return ToolUse::new("ExitPlanMode", json!({"plan": plan}));
        }
        let command = match &input["command"] {
            Value::Array(words) => Some(words.iter().map(text).collect::<Vec<_>>().join(" ")),
            other => other.as_str().or((!has_input).then_some(title.as_str())).map(str::to_owned),
        };
        let (tool, input) = match (self.kind.as_str(), self.name.as_str(), &self.path, command) {
            _ if input["todos"].is_array() => ("TodoWrite", general),
            ("execute", _, _, Some(command)) => ("Bash", with("command", &command)),
            ("edit", _, Some(path), _) if input["content"].is_string() => {
                ("Write", json!({"file_path": path, "content": input["content"]}))
            }
            ("read", _, Some(path), _) => ("Read", json!({"file_path": path})),
            ("read", ..) | (_, "glob" | "list_directory", ..) => ("Glob", general),
            (_, "google_web_search", ..) => ("WebSearch", general),
            ("search", ..) if input["query"].is_string() => ("WebSearch", general),
            ("search", ..) => ("Grep", general),
            ("fetch", ..) => ("WebFetch", general),
            (_, "task" | "invoke_agent", ..) => ("Agent", general),
            (_, "enter_plan_mode", ..) => ("EnterPlanMode", general),
            (_, name, ..) => (name, general),
        };
        ToolUse::new(tool, input)
    }

    /// Its output, and whether it failed.
    pub(super) fn result(&self) -> (String, bool) {
        let outputs = [&self.terminal, &self.content, &self.raw_output];
        let output = outputs.into_iter().find(|it| !it.is_empty()).cloned().unwrap_or_default();
        match self.exit_code.filter(|code| *code != 0) {
            Some(code) => (format!("Exit code {code}\n{output}"), true),
            None => (output, self.status == "failed"),
        }
    }
}
