//! What the agent sends: answers, updates, and requests of its own.

use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::session::Answer;
use berth_protocol::{ErrorCode, Failure};
use serde_json::{Value, json};

use super::opening::session_id;
use super::outcome::describe;
use super::{Conversation, Request};
use crate::agent::acp::calls::ToolUse;
use crate::agent::acp::form::Form;
use crate::agent::acp::prompts::{Decision, Replies, decide};

impl Conversation {
    /// After an error, the process is of no more use.
    pub(in crate::agent::acp) fn handle_record(&mut self, record: &Value) -> Result<(), Failure> {
        let (id, params) = (&record["id"], &record["params"]);
        let is_request = id.is_number() || id.as_str().is_some_and(|id| id.len() <= 1000);
        match record["method"].as_str() {
            None => self.on_response(record)?,
            Some("session/request_permission") if is_request => self.on_permission(id, params),
            Some("elicitation/create") if is_request => self.on_form(id, params),
            Some(_) if is_request => {
                let error = json!({"code": -32601, "message": "berth does not offer this method"});
                self.input.push(json!({"jsonrpc": "2.0", "id": id, "error": error}));
            }
            Some("session/update") => self.on_update(params),
            Some("$/cancel_request") => {
                if let Some(prompt) = self.prompts.take_cancelled(&params["requestId"]) {
                    self.respond(&prompt.id, prompt.replies.cancellation());
                    self.transcript.push(prompt.withdrawn());
                }
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn on_response(&mut self, record: &Value) -> Result<(), Failure> {
        let result = match (record.get("result"), &record["error"]) {
            (Some(result), Value::Null) => Ok(result),
            (None, Value::Null) => return Ok(()),
            (_, error) => Err(error),
        };
        let answered = self.link.pending.take_if(|(awaited, _)| record["id"] == awaited.id);
        let Some((awaited, request)) = answered else { return Ok(()) };
        match (request, result) {
            (Request::Initialize, _) => self.on_initialized(result)?,
            (Request::Load(id), _) => self.on_loaded(id, result),
            (Request::New(why_not_loaded), _) => self.on_created(why_not_loaded, result)?,
            (Request::SetModel(model), Ok(_)) => self.link.controls.note_model(model),
            (Request::SetPlanning(is_on), Ok(_)) => self.link.controls.note_planning(is_on),
            (Request::SetModel(model), Err(error)) => {
                self.on_setting_refused(&format!("the model {model}"), error)
            }
            (Request::SetPlanning(_), Err(error)) => {
                self.on_setting_refused("the permission mode", error)
            }
            (Request::Prompt, _) => self.on_message_answered(awaited.is_cancelled, result),
            (Request::Fork(question), _) => {
                if let Some(fork) = result.ok().and_then(session_id).filter(|_| self.turn.is_none())
                {
                    self.set_title(&fork);
                    self.ask(question, fork);
                }
            }
            (Request::Ask(question, session), _) => {
                let reply = self.transcript.end_exchange(awaited.is_cancelled);
                if result.is_ok_and(|result| result["stopReason"] == "end_turn") {
                    let _ = question.answer.send(reply);
                }
                let can_close = self.link.capabilities["sessionCapabilities"]["close"].is_object();
                if can_close && self.link.open.as_ref() != Some(&session) {
                    self.send("session/close", json!({"sessionId": session}));
                }
            }
        }
        self.advance();
        Ok(())
    }

    fn on_setting_refused(&mut self, what: &str, error: &Value) {
        let message = format!("{} refused {what}: {}", self.setup.agent.title(), describe(error));
        self.finish(Err(Failure::new(ErrorCode::AgentUnsupported, message)));
    }

    fn on_update(&mut self, params: &Value) {
        let (update, pending) = (&params["update"], self.link.pending.as_ref().map(|(_, it)| it));
        let followed = match pending {
            Some(Request::Ask(_, session)) => Some(session),
            _ => self.link.open.as_ref().filter(|_| self.link.has_had_message),
        };
        let is_followed = followed.is_some_and(|id| params["sessionId"] == **id);
        if !is_followed && update["sessionUpdate"] != "notice" {
            return;
        }
        let is_in_message = matches!(pending, Some(Request::Prompt));
        // Gemini CLI reports a new mode as if the model had said it.
        let gemini_mode = (update["content"]["text"].as_str())
            .and_then(|text| text.strip_prefix("[MODE_UPDATE] "))
            .filter(|_| self.setup.agent == AgentKind::Gemini);
        let planning =
            gemini_mode.map(|it| it == "plan").or(self.link.controls.planning_in(update));
        if let Some(is_planning) = planning {
            if is_in_message && is_planning != self.link.controls.is_planning() {
                self.link.controls.note_planning(is_planning);
                self.mode = if is_planning { "plan".into() } else { self.working_mode.clone() };
                self.transcript.push(Event::ModeChanged { permission_mode: self.mode.clone() });
            }
            return;
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| is_in_message)
            && update["_meta"]["codex"]["threadStatus"]["type"] == "systemError"
        {
            // Its next words are the error's.
            (turn.has_failed, self.transcript.is_quiet) = (true, true);
        }
        let is_work = update["content"].is_object() || update["toolCallId"].is_string();
        if let Some(turn) = self.turn.as_mut().filter(|_| is_work) {
            turn.spare = None;
        }
        self.transcript.handle_update(update);
    }

    /// Whether a request can be put to the user, who attends only to their own message.
    fn can_ask(&self) -> bool {
        matches!(&self.link.pending, Some((_, Request::Prompt))) && !self.prompts.is_full()
    }

    fn is_cancelled(&self) -> bool {
        self.link.pending.as_ref().is_some_and(|(awaited, _)| awaited.is_cancelled)
    }

    fn on_permission(&mut self, id: &Value, params: &Value) {
        let replies = Replies::from_options(&params["options"]);
        if self.is_cancelled() {
            return self.respond(id, replies.cancellation());
        }
        let can_ask = self.can_ask();
        // A side question may read, and no more.
        let is_aside = matches!(self.link.pending, Some((_, Request::Ask(..))));
        let mode = if is_aside { "plan" } else { &self.mode };
        let call = self.transcript.call_to_approve(&params["toolCall"]);
        let decision = decide(&self.setup, mode, call);
        let (is_cut, mut uses) = (call.is_cut, call.uses());
        if decision != Decision::Ask || !can_ask {
            self.respond(id, replies.verdict(decision == Decision::Allow));
        } else if is_cut {
            self.transcript
                .notice("A tool call was denied: it is too large to show for approval.".into());
            self.respond(id, replies.verdict(false));
        } else {
            let asked = match uses.len() {
                1 => uses.remove(0),
                _ => {
                    let files: Vec<_> = uses.into_iter().map(|edit| edit.input).collect();
                    ToolUse::new("EditFiles", json!({"files": files}))
                }
            };
            let event = self.prompts.open(id.clone(), asked, replies);
            self.transcript.push(event);
        }
    }

    fn on_form(&mut self, id: &Value, params: &Value) {
        let form = Form::new(params);
        let (asked, replies) = (form.prompt(), Replies::Form(form));
        if params["mode"] == "url"
            || self.mode == "dontAsk"
            || self.is_cancelled()
            || !self.can_ask()
        {
            return self.respond(id, replies.verdict(false));
        }
        let event = self.prompts.open(id.clone(), asked, replies);
        self.transcript.push(event);
    }

    pub(in crate::agent::acp) fn answer(&mut self, answer: Answer) {
        let Some(prompt) = self.prompts.take_answered(&answer) else { return };
        self.respond(&prompt.id, prompt.result(&answer));
        // A denial has no room for words. So the agent is stopped, and gets them as a message.
        if let Some(message) = answer.message.filter(|_| !answer.allow)
            && let Some(turn) = &mut self.turn
        {
            let text = format!("Your last request ({}) was denied: {message}", prompt.tool);
            turn.unsent = Some((Vec::new(), text));
            self.cancel();
        }
    }

    pub(super) fn withdraw_prompts(&mut self) {
        for prompt in self.prompts.take_all() {
            self.respond(&prompt.id, prompt.replies.cancellation());
            self.transcript.push(prompt.withdrawn());
        }
    }

    fn respond(&mut self, id: &Value, result: Value) {
        self.input.push(json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }
}
