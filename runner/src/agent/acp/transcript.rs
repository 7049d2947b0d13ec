//! Turns the agent's updates into a session's events.

use std::collections::{HashMap, VecDeque};

use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use bytes::Bytes;
use serde_json::{Value, json};

use super::calls::{Call, ToolUse};
use crate::agent::untrusted::{MAX_TOOL_RESULT_BYTES, items, limit_depth, text, truncated};

/// Past this, the oldest call is taken to have ended.
const MAX_OPEN_CALLS: usize = 64;
const MAX_REPLY_BYTES: usize = 4 << 20;

struct OpenCall {
    id: String,
    call: Call,
    /// The ids of its `tool_use` events, once they are sent.
    shown: Vec<String>,
}

pub(super) struct Transcript {
    agent: AgentKind,
    events: VecDeque<Event>,
    /// The images of each tool call's result, until they are taken.
    pub(super) images: HashMap<String, Vec<Bytes>>,
    /// Whether the agent's words are kept out of the log. Its tool calls never are.
    pub(super) is_quiet: bool,
    calls: VecDeque<OpenCall>,
    /// The latest calls to end, whose late updates must not open them again.
    ended: VecDeque<String>,
    /// The agent's latest message. A tool call ends it.
    reply: String,
    is_reply_open: bool,
    message_id: Option<String>,
    thought: String,
    mid_line: bool,
    /// Gemini CLI writes a plan in a file, and names only that file when it asks for approval.
    plan_file: Option<String>,
}

impl Transcript {
    pub(super) fn new(agent: AgentKind) -> Self {
        Self {
            agent,
            events: VecDeque::new(),
            images: HashMap::new(),
            is_quiet: false,
            calls: VecDeque::new(),
            ended: VecDeque::new(),
            reply: String::new(),
            is_reply_open: false,
            message_id: None,
            thought: String::new(),
            mid_line: false,
            plan_file: None,
        }
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn push(&mut self, event: Event) {
        self.end_thought();
        if std::mem::take(&mut self.mid_line) {
            self.events.push_back(Event::Output { text: "\n".into(), bytes: None });
        }
        self.events.push_back(event);
    }

    pub(super) fn notice(&mut self, message: String) {
        self.push(Event::Notice { message: format!("{message:.4096}") });
    }

    pub(super) fn handle_update(&mut self, update: &Value) {
        let words = update["content"]["text"].as_str().unwrap_or_default();
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "agent_message_chunk" => self.add_words(words, update["messageId"].as_str()),
            "agent_thought_chunk" if self.is_quiet => {}
            "agent_thought_chunk" if self.agent == AgentKind::Gemini => match words {
                retry if retry.starts_with("[Retry ") => {
                    self.notice(format!("The model API failed. {retry}"))
                }
                // Each is a whole paragraph.
                paragraph => self.add_thought(&format!("{paragraph}\n\n")),
            },
            "agent_thought_chunk" => self.add_thought(words),
            "tool_call" | "tool_call_update" => self.handle_call(update),
            "plan" => {
                let todo = |it: &Value| {
                    let [content, status] = ["content", "status"].map(|key| text(&it[key]));
                    json!({"content": content, "status": status})
                };
                let todos: Vec<_> = items(&update["entries"]).take(1000).map(todo).collect();
                let id = uuid::Uuid::new_v4().to_string();
                self.push_use(&id, ToolUse::new("TodoWrite", json!({"todos": todos})));
                self.push_result(id, String::new(), false);
            }
            "notice" => {
                let [title, details] = ["title", "description"].map(|key| text(&update[key]));
                self.notice(format!("{}: {title}\n{details}", self.agent.title()).trim().into());
            }
            "session_info_update" => {
                let error = &update["_meta"]["codex"]["error"];
                if error["willRetry"] == true {
                    let cause = text(&error["additionalDetails"]);
                    self.notice(format!("The model API failed ({cause}). Trying again."));
                }
            }
            "user_message_chunk"
            | "available_commands_update"
            | "usage_update"
            | "current_mode_update"
            | "config_option_update" => {}
            _ => self.push(Event::Agent { data: limit_depth(update) }),
        }
    }

    fn add_words(&mut self, words: &str, message_id: Option<&str>) {
        if words.is_empty() {
            return;
        }
        self.end_thought();
        let message_id = message_id.map(|id| format!("{id:.200}"));
        if !self.is_reply_open || message_id != self.message_id {
            self.reply.clear();
            if std::mem::take(&mut self.mid_line) {
                self.events.push_back(Event::Output { text: "\n".into(), bytes: None });
            }
        }
        (self.is_reply_open, self.message_id) = (true, message_id);
        let room = MAX_REPLY_BYTES.saturating_sub(self.reply.len());
        self.reply.push_str(&words[..words.floor_char_boundary(room)]);
        if !self.is_quiet {
            self.mid_line = !words.ends_with('\n');
            self.events.push_back(Event::Output { text: words.to_owned(), bytes: None });
        }
    }

    fn add_thought(&mut self, words: &str) {
        self.thought.push_str(words);
        if self.thought.len() >= MAX_TOOL_RESULT_BYTES {
            self.end_thought();
        }
    }

    fn end_thought(&mut self) {
        let text = truncated(std::mem::take(&mut self.thought).trim().to_owned());
        if !text.is_empty() {
            self.events.push_back(Event::Thinking { text });
        }
    }

    fn handle_call(&mut self, update: &Value) {
        let id = call_id(update);
        let is_new = update["sessionUpdate"] == "tool_call"
            || (update["title"].is_string() && !self.ended.contains(&id));
        if is_new || self.calls.iter().any(|open| open.id == id) {
            let at = self.merge(update);
            if self.calls[at].call.is_finished() {
                self.end_call(at, None);
            } else if self.calls[at].call.can_be_shown() {
                self.show(at);
            }
        }
    }

    /// Returns the call that the agent asks permission for, which is in the log by then.
    pub(super) fn call_to_approve(&mut self, update: &Value) -> &Call {
        let at = self.merge(update);
        let call = &self.calls[at].call;
        if call.kind != "edit" || call.uses()[0].input["file_path"].is_string() {
            self.show(at);
        }
        &self.calls[at].call
    }

    /// Returns the call's position.
    fn merge(&mut self, update: &Value) -> usize {
        let id = call_id(update);
        let at = self.calls.iter().position(|open| open.id == id).unwrap_or_else(|| {
            if self.calls.len() == MAX_OPEN_CALLS {
                self.end_call(0, Some(false));
            }
            let call = Call::new(self.agent, &id, update);
            self.calls.push_back(OpenCall { id, call, shown: Vec::new() });
            self.calls.len() - 1
        });
        let (call, file) = (&mut self.calls[at].call, &update["content"][0]);
        call.merge(update);
        if self.agent == AgentKind::Gemini {
            if text(&file["path"]).contains("/plans/") {
                self.plan_file = Some(truncated(text(&file["newText"])));
            } else if call.name == "exit_plan_mode" {
                call.plan = self.plan_file.clone().or(Some(text(&update["title"])));
            }
        }
        at
    }

    fn show(&mut self, at: usize) {
        let OpenCall { id, call, shown } = &mut self.calls[at];
        if !shown.is_empty() {
            return;
        }
        self.is_reply_open = false;
        let uses = call.uses();
        shown.push(id.clone());
        shown.extend((2..=uses.len()).map(|number| format!("{id}#{number}")));
        for (id, tool_use) in shown.clone().iter().zip(uses) {
            self.push_use(id, tool_use);
        }
    }

    /// `is_cut_short` is `None` for a call that the agent has ended itself.
    fn end_call(&mut self, at: usize, is_cut_short: Option<bool>) {
        self.show(at);
        let Some(OpenCall { id, call, shown }) = self.calls.remove(at) else { return };
        let (output, has_failed) = call.result();
        for part in shown {
            self.push_result(part, output.clone(), is_cut_short.unwrap_or(has_failed));
        }
        if !call.images.is_empty() {
            self.images.insert(id.clone(), call.images);
        }
        self.ended.truncate(MAX_OPEN_CALLS);
        self.ended.push_front(id);
    }

    fn push_use(&mut self, id: &str, ToolUse { tool, input }: ToolUse) {
        self.push(Event::ToolUse { id: id.to_owned(), tool, input, parent: None });
    }

    fn push_result(&mut self, id: String, text: String, is_error: bool) {
        self.push(Event::ToolResult { id, text, is_error, images: Vec::new() });
    }

    pub(super) fn has_running_command(&self) -> bool {
        self.calls.iter().any(|open| open.call.kind == "execute" && !open.shown.is_empty())
    }

    /// Ends the calls that are still open, and returns the agent's last message.
    pub(super) fn end_exchange(&mut self, is_cut_short: bool) -> String {
        while !self.calls.is_empty() {
            self.end_call(0, Some(is_cut_short));
        }
        self.end_thought();
        (self.is_quiet, self.is_reply_open) = (false, false);
        std::mem::take(&mut self.reply)
    }
}

fn call_id(update: &Value) -> String {
    format!("{:.300}", update["toolCallId"].as_str().unwrap_or_default())
}
