//! Claude Code's stream-json protocol as a pure state machine: records in, events and input lines
//! out.
//!
//! Records come from the sandbox, so they are read loosely, and none can make an event that the
//! session's log refuses.

use std::collections::{HashMap, VecDeque};

use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::{Answer, Prompt};
use berth_protocol::{Binary, ErrorCode, Failure, attachment};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::settings::Settings;
use crate::agent::AgentStatus;
use crate::agent::context::text_block;
use crate::agent::untrusted::{MAX_PROMPTS, limit_depth, text, truncated};

const INITIALIZE_ID: &str = "initialise";
const SWITCH_ID: &str = "switch-";

#[derive(Default)]
pub(super) struct Conversation {
    /// What the proxy saw of Claude Code's request for its organisation's policy, if that failed.
    pub(super) policy_check_failure: Option<String>,
    /// Whether it has refused a turn because it lacks that policy. Only a new process asks for the
    /// policy again.
    pub(super) needs_restart: bool,
    pub(super) settings: Settings,
    /// How many requests to change a setting it has not yet accepted.
    switches: usize,
    was_switch_refused: bool,
    /// The turn's message, while it waits for those.
    held: Option<Value>,
    /// The images of each tool call's result, until they are taken.
    pub(super) images: HashMap<String, Vec<Bytes>>,
    ready: bool,
    turn: Option<Turn>,
    in_background: bool,
    tasks: usize,
    expects_follow_up: bool,
    /// The input of each open prompt, by request id.
    prompts: HashMap<String, Value>,
    /// Where the answer to each side question goes, by request id.
    questions: HashMap<String, oneshot::Sender<String>>,
    /// Whether the current message's text has come in pieces, so that the whole message adds
    /// nothing.
    streamed: bool,
    mid_line: bool,
    events: VecDeque<Event>,
    input: Vec<Value>,
}

struct Turn {
    number: u32,
    uuid: String,
    /// A result that comes before this belongs to background work.
    has_started: bool,
    interrupted: Option<Failure>,
}

fn denial(message: &str) -> Value {
    json!({"behavior": "deny", "message": message})
}

impl Conversation {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Sends requests that change its settings. The next message waits until they are accepted.
    pub(super) fn switch(&mut self, requests: Vec<Value>) {
        for request in requests {
            self.switches += 1;
            self.request(&format!("{SWITCH_ID}{}", uuid::Uuid::new_v4()), request);
        }
    }

    /// If so, only a new process can take the settings.
    pub(super) fn was_switch_refused(&self) -> bool {
        self.was_switch_refused
    }

    fn release_message(&mut self) {
        if self.switches == 0 {
            self.input.extend(self.held.take());
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready
    }

    /// The caller knows `exit_status`.
    pub(super) fn status(&self) -> AgentStatus {
        AgentStatus {
            is_working: self.in_background || self.tasks > 0,
            has_jobs: self.tasks > 0,
            is_asking: !self.prompts.is_empty(),
            expects_follow_up: self.expects_follow_up,
            exit_status: None,
        }
    }

    pub(super) fn set_variables(&mut self, variables: Value) {
        self.input.push(json!({"type": "update_environment_variables", "variables": variables}));
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn take_input(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.input)
    }

    pub(super) fn initialize(&mut self) {
        self.request(INITIALIZE_ID, json!({"subtype": "initialize"}));
        self.release_message();
    }

    /// Each piece of `context` gets a block before the text, because Claude Code expands commands
    /// and `@file` only in the last.
    pub(super) fn start_turn(
        &mut self,
        number: u32,
        uuid: String,
        text: &str,
        context: Vec<Value>,
    ) {
        let content = if context.is_empty() {
            json!(text)
        } else {
            context.into_iter().chain([text_block(text)]).collect()
        };
        self.held = Some(
            json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}}),
        );
        self.release_message();
        self.turn = Some(Turn { number, uuid, has_started: false, interrupted: None });
    }

    /// Claude answers from the conversation so far, with no tools.
    pub(super) fn ask_side_question(
        &mut self,
        request_id: String,
        question: &str,
        answer: oneshot::Sender<String>,
    ) {
        let request = json!({"subtype": "side_question", "question": question});
        self.request(&request_id, request);
        self.questions.retain(|_, earlier| !earlier.is_closed());
        self.questions.insert(request_id, answer);
    }

    /// `reason` becomes the turn's error.
    pub(super) fn interrupt(&mut self, reason: Failure) {
        if let Some(turn) = &mut self.turn {
            turn.interrupted.get_or_insert(reason);
        }
        self.request("interrupt", json!({"subtype": "interrupt"}));
        if self.held.is_some() {
            self.finish(&Value::Null, Some(String::new()));
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        let Some(mut input) = self.prompts.remove(&answer.request_id) else { return };
        if let Some(input) = input.as_object_mut().filter(|_| !answer.answers.is_empty()) {
            input.insert("answers".into(), json!(answer.answers));
        }
        let response = if answer.allow {
            json!({"behavior": "allow", "updatedInput": input})
        } else {
            denial(answer.message.as_deref().unwrap_or("The user declined."))
        };
        self.respond(&answer.request_id, response);
    }

    fn forget_process(&mut self) {
        self.questions.clear();
        self.input.clear();
        self.withdraw_prompts();
        self.set_background(false);
        (self.tasks, self.expects_follow_up) = (0, false);
        (self.switches, self.was_switch_refused) = (0, false);
    }

    pub(super) fn handle_restart(&mut self) {
        if self.tasks > 0 {
            let message = "Claude Code had to start again, and no longer follows its background \
                           jobs.";
            self.events.push_back(Event::Notice { message: message.into() });
        }
        self.forget_process();
    }

    pub(super) fn handle_exit(&mut self, cause: String) {
        self.forget_process();
        match self.turn {
            Some(_) => self.finish(&Value::Null, Some(cause)),
            None => self.events.push_back(Event::Notice {
                message: format!("{cause}. The next message starts it again."),
            }),
        }
    }

    pub(super) fn handle_record(&mut self, record: Value) {
        if let Some(mode) = record["permissionMode"].as_str()
            && record["type"] == "system"
            && self.switches == 0
            && self.settings.set_mode(mode)
        {
            self.events.push_back(Event::ModeChanged { permission_mode: mode.into() });
        }
        let is_ours = |uuid: &Value| self.turn.as_ref().is_some_and(|turn| *uuid == turn.uuid);
        match (
            record["type"].as_str().unwrap_or_default(),
            record["subtype"].as_str().unwrap_or_default(),
        ) {
            ("stream_event", _) => self.handle_stream_event(&record),
            ("assistant", _) => self.handle_assistant(&record),
            ("user", _) if is_ours(&record["uuid"]) => self.mark_started(),
            ("user", _) => self.handle_tool_results(&record),
            ("command_lifecycle", _) => {
                match record["state"].as_str().filter(|_| is_ours(&record["command_uuid"])) {
                    Some("started") => self.mark_started(),
                    Some("cancelled") => {
                        self.finish(&Value::Null, Some("Claude Code cancelled the message".into()))
                    }
                    _ => {}
                }
            }
            ("result", _) if self.turn.as_ref().is_some_and(|turn| turn.has_started) => {
                let error = [&record["result"], &record["errors"][0], &record["subtype"]]
                    .into_iter()
                    .find_map(Value::as_str);
                self.finish(
                    &record,
                    (record["is_error"] == true)
                        .then(|| error.unwrap_or("the turn failed").to_owned()),
                );
            }
            ("result", _) => self.end_line(),
            ("control_request", _) => self.handle_control_request(&record),
            ("control_cancel_request", _) => {
                let withdrawn = self.prompts.remove_entry(&text(&record["request_id"]));
                self.events
                    .extend(withdrawn.map(|(request_id, _)| Event::PromptWithdrawn { request_id }));
            }
            ("control_response", _) => {
                let response = &record["response"];
                self.ready |= response["request_id"] == INITIALIZE_ID;
                if self.switches > 0 && text(&response["request_id"]).starts_with(SWITCH_ID) {
                    let is_accepted = response["subtype"] == "success";
                    self.was_switch_refused |= !is_accepted;
                    self.switches -= usize::from(is_accepted);
                    self.release_message();
                }
                let answer = self.questions.remove(&text(&response["request_id"]));
                answer.map(|answer| answer.send(text(&response["response"]["response"])));
            }
            ("system", "session_state_changed") if record["state"] == "idle" => {
                self.set_background(false)
            }
            ("system", "session_state_changed") => {
                self.expects_follow_up = false;
                self.set_background(self.in_background || self.turn.is_none())
            }
            // Claude Code would try a refused key ten times, over minutes.
            ("system", "api_retry") if record["error_status"] == 401 => {
                let message = "the model API refused the key (401). Store a valid one with: berth \
                               model connect";
                self.interrupt(Failure::new(ErrorCode::ModelKeyRefused, message));
            }
            ("system", "api_retry") => {
                let message = format!(
                    "The model API failed ({} {}). Trying again.",
                    record["error_status"],
                    text(&record["error"])
                );
                self.events.push_back(Event::Notice { message: message.replace("null ", "") });
            }
            ("system", "background_tasks_changed") => {
                let earlier = std::mem::replace(
                    &mut self.tasks,
                    record["tasks"].as_array().map_or(0, Vec::len),
                );
                self.expects_follow_up |=
                    self.tasks < earlier && self.turn.is_none() && !self.in_background;
                self.events.push_back(Event::Agent { data: limit_depth(&record) });
            }
            ("system", "status") => {}
            _ => self.events.push_back(Event::Agent { data: limit_depth(&record) }),
        }
    }

    /// A subagent's words are its tool's result, and no part of the reply.
    fn handle_stream_event(&mut self, record: &Value) {
        let event = &record["event"];
        match event["type"].as_str().filter(|_| record["parent_tool_use_id"].is_null()) {
            Some("content_block_delta") if event["delta"]["type"] == "text_delta" => {
                self.streamed = true;
                self.emit_text(text(&event["delta"]["text"]));
            }
            Some("content_block_stop") => self.end_line(),
            Some("message_start" | "message_stop") => self.streamed = false,
            _ => {}
        }
    }

    fn handle_assistant(&mut self, record: &Value) {
        let is_reply =
            !self.streamed && record["parent_tool_use_id"].is_null() && record["error"].is_null();
        for block in record["message"]["content"].as_array().into_iter().flatten() {
            if block["type"] == "tool_use" {
                self.end_line();
                self.events.push_back(Event::ToolUse {
                    id: text(&block["id"]),
                    tool: text(&block["name"]),
                    input: limit_depth(&block["input"]),
                    parent: record["parent_tool_use_id"].as_str().map(str::to_owned),
                });
            } else if block["type"] == "thinking" && record["parent_tool_use_id"].is_null() {
                let text = Some(truncated(text(&block["thinking"]))).filter(|it| !it.is_empty());
                self.events.extend(text.map(|text| Event::Thinking { text }));
            } else if block["type"] == "text" && is_reply {
                self.emit_text(text(&block["text"]));
                self.end_line();
            }
        }
    }

    fn handle_tool_results(&mut self, record: &Value) {
        for block in record["message"]["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "tool_result")
        {
            let result = match block["content"].as_array() {
                Some(parts) => parts
                    .iter()
                    .filter_map(|part| part["text"].as_str())
                    .collect::<Vec<_>>()
                    .join("\n"),
                None => text(&block["content"]),
            };
            let parts = block["content"].as_array().into_iter().flatten();
            let decode = |part: &Value| {
                serde_json::from_value::<Binary>(part["source"]["data"].clone()).ok()
            };
            let images = parts.filter_map(decode);
            let images = images.map(|image| image.0).take(attachment::MAX_COUNT).collect();
            self.images.insert(text(&block["tool_use_id"]), images);
            self.events.push_back(Event::ToolResult {
                images: Vec::new(),
                id: text(&block["tool_use_id"]),
                text: truncated(result),
                is_error: block["is_error"] == true,
            });
        }
    }

    fn handle_control_request(&mut self, record: &Value) {
        let (request_id, request) = (text(&record["request_id"]), &record["request"]);
        if request["subtype"] != "can_use_tool" {
            let error = "berth does not handle this request";
            let response = json!({"subtype": "error", "request_id": request_id, "error": error});
            self.input.push(json!({"type": "control_response", "response": response}));
        } else if self.prompts.len() == MAX_PROMPTS {
            self.respond(&request_id, denial("Too many prompts are waiting for the user."));
        } else if self.prompts.insert(request_id.clone(), request["input"].clone()).is_none() {
            self.events.push_back(Event::Prompt(Prompt {
                request_id,
                tool: text(&request["tool_name"]),
                input: limit_depth(&request["input"]),
            }));
        }
    }

    fn respond(&mut self, request_id: &str, response: Value) {
        let body = json!({"subtype": "success", "request_id": request_id, "response": response});
        self.input.push(json!({"type": "control_response", "response": body}));
    }

    fn request(&mut self, id: &str, request: Value) {
        self.input.push(json!({"type": "control_request", "request_id": id, "request": request}));
    }

    fn mark_started(&mut self) {
        self.turn.iter_mut().for_each(|turn| turn.has_started = true);
    }

    fn finish(&mut self, result: &Value, error: Option<String>) {
        let Some(turn) = self.turn.take() else { return };
        self.held = None;
        self.end_line();
        // Claude Code gives this failure no type of its own.
        let lacks_policy =
            error.as_ref().is_some_and(|error| error.contains("organization's settings"));
        self.needs_restart |= lacks_policy;
        let failure = error.map(|error| match (turn.interrupted, &self.policy_check_failure) {
            (Some(interruption), _) => interruption,
            // Claude Code's own message names no cause, and always advises sending the message
            // again.
            (None, Some(cause)) if lacks_policy => Failure::new(
                ErrorCode::AgentFailed,
                format!("Claude Code refuses to work without its organisation's policy. {cause}"),
            ),
            (None, _) => Failure::new(ErrorCode::AgentFailed, error),
        });
        self.events.push_back(Event::TurnFinished(TurnOutcome {
            turn: turn.number,
            exit_code: failure.is_some().into(),
            reply: result["result"].as_str().filter(|_| failure.is_none()).map(str::to_owned),
            code: failure.as_ref().map(|failure| failure.code),
            error: failure.map(|failure| failure.message),
            total_cost_usd: result["total_cost_usd"].as_f64(),
        }));
    }

    fn withdraw_prompts(&mut self) {
        self.events.extend(
            self.prompts.drain().map(|(request_id, _)| Event::PromptWithdrawn { request_id }),
        );
    }

    fn set_background(&mut self, working: bool) {
        if std::mem::replace(&mut self.in_background, working) != working {
            self.events.push_back(if working {
                Event::BackgroundStarted
            } else {
                Event::BackgroundFinished
            });
        }
    }

    fn emit_text(&mut self, text: String) {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
            self.events.push_back(Event::Output { text, bytes: None });
        }
    }

    fn end_line(&mut self) {
        if self.mid_line {
            self.emit_text("\n".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(conversation: &mut Conversation, records: Value) -> Vec<Event> {
        records
            .as_array()
            .unwrap()
            .iter()
            .for_each(|record| conversation.handle_record(record.clone()));
        conversation.events.drain(..).collect()
    }

    #[test]
    fn the_result_of_background_work_does_not_finish_the_users_turn() {
        let mut conversation = Conversation::default();
        let running =
            json!([{"type": "system", "subtype": "session_state_changed", "state": "running"}]);
        assert_eq!(events(&mut conversation, running), [Event::BackgroundStarted]);
        conversation.start_turn(2, "mine".into(), "hi", Vec::new());
        let records = json!([
            {"type": "result", "result": "background"},
            {"type": "command_lifecycle", "command_uuid": "mine", "state": "started"},
            {"type": "result", "result": "reply"},
            {"type": "result", "result": "again"},
            {"type": "system", "subtype": "session_state_changed", "state": "idle"},
        ]);
        let outcome = TurnOutcome { turn: 2, reply: Some("reply".into()), ..Default::default() };
        assert_eq!(
            events(&mut conversation, records),
            [Event::TurnFinished(outcome), Event::BackgroundFinished]
        );
    }

    #[test]
    fn a_dead_process_fails_its_turn_and_withdraws_its_prompts() {
        let mut conversation = Conversation::default();
        conversation.start_turn(1, "mine".into(), "hi", Vec::new());
        let request = json!({"subtype": "can_use_tool"});
        events(
            &mut conversation,
            json!([{"type": "control_request", "request_id": "7", "request": request}]),
        );
        conversation.handle_exit("killed".into());
        let outcome = TurnOutcome {
            turn: 1,
            exit_code: 1,
            error: Some("killed".into()),
            code: Some(ErrorCode::AgentFailed),
            ..Default::default()
        };
        assert_eq!(
            events(&mut conversation, json!([])),
            [Event::PromptWithdrawn { request_id: "7".into() }, Event::TurnFinished(outcome)]
        );
    }

    #[test]
    fn a_message_waits_until_claude_code_has_accepted_its_settings() {
        for (subtype, sent) in [("success", 1), ("error", 0)] {
            let mut conversation = Conversation::default();
            conversation.switch(vec![json!({"subtype": "set_model"})]);
            conversation.start_turn(1, "mine".into(), "hi", Vec::new());
            let [request] = &conversation.take_input()[..] else { panic!("the message was sent") };
            let response = json!({"subtype": subtype, "request_id": request["request_id"]});
            conversation.handle_record(json!({"type": "control_response", "response": response}));
            assert_eq!(conversation.take_input().len(), sent);
            assert_eq!(conversation.was_switch_refused(), sent == 0);
        }
    }

    #[test]
    fn an_unknown_record_is_kept() {
        let record = json!({"type": "novelty", "value": 1});
        assert_eq!(
            events(&mut Conversation::default(), json!([record])),
            [Event::Agent { data: record }]
        );
    }
}
