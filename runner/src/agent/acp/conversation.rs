//! The client's side of the Agent Client Protocol as a pure state machine: records in, events and
//! records out.
//!
//! One request is outstanding at a time, and [`Conversation::advance`] chooses the next. Whatever
//! the agent sends, each turn ends with exactly one `TurnFinished`.

mod incoming;
mod opening;
mod outcome;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::future::pending;

use berth_protocol::environment::AgentKind;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::{ErrorCode, Failure};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::McpServer;
use super::controls::{Change, Controls};
use super::prompts::Prompts;
use super::transcript::Transcript;
use crate::agent::context::{Block, text_block};

const NO_TOOLS: &str = "Answer from what you know already. Use no tools, and change nothing.";

/// What stays the same for as long as the machine runs.
pub(super) struct Setup {
    pub(super) agent: AgentKind,
    pub(super) directory: String,
    pub(super) other_directories: Vec<String>,
    pub(super) servers: Vec<McpServer>,
    /// What berth tells the agent with a conversation's first message.
    pub(super) instructions: Vec<String>,
}

pub(super) struct Conversation {
    setup: Setup,
    /// The agent's id for the conversation. It has none to load until it has had a message.
    id: Option<String>,
    link: Link,
    last_request: u64,
    /// The model as the agent names it, if the user has chosen one.
    model: Option<String>,
    mode: String,
    /// The mode that approving a plan returns to.
    working_mode: String,
    turn: Option<Turn>,
    questions: VecDeque<Question>,
    prompts: Prompts,
    pub(super) transcript: Transcript,
    input: Vec<Value>,
}

/// What is known of the agent's present process.
#[derive(Default)]
struct Link {
    capabilities: Value,
    /// The conversation that it has open.
    open: Option<String>,
    controls: Controls,
    pending: Option<(Awaited, Request)>,
    /// Updates that come before the first message replay the history.
    has_had_message: bool,
    /// Whether it must not be used any more.
    is_spent: bool,
}

enum Request {
    Initialize,
    /// With the reason, if this replaces a conversation that could not be loaded.
    New(Option<String>),
    Load(String),
    SetModel(String),
    SetPlanning(bool),
    Prompt,
    Fork(Question),
    /// With the conversation that it is asked in.
    Ask(Question, String),
}

/// A request that has not been answered.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Awaited {
    id: u64,
    pub(super) method: &'static str,
    pub(super) is_cancelled: bool,
}

struct Turn {
    number: u32,
    /// What the agent is to be sent next: the context, and the text.
    unsent: Option<(Vec<Block>, String)>,
    is_interrupted: bool,
    /// Whether Codex has said that it failed. It then ends its turn as if it had not.
    has_failed: bool,
    /// The message as it was sent, for as long as it could safely be sent a second time.
    spare: Option<Value>,
}

struct Question {
    text: String,
    answer: oneshot::Sender<String>,
}

impl Conversation {
    pub(super) fn new(setup: Setup, id: Option<String>, mode: &str) -> Self {
        let mut conversation = Self {
            transcript: Transcript::new(setup.agent),
            setup,
            id,
            link: Link::default(),
            last_request: 0,
            model: None,
            mode: String::new(),
            working_mode: "default".into(),
            turn: None,
            questions: VecDeque::new(),
            prompts: Prompts::default(),
            input: Vec::new(),
        };
        conversation.configure(None, Some(mode.into()));
        conversation
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.link.open.is_some()
    }

    pub(super) fn is_asking(&self) -> bool {
        !self.prompts.is_empty()
    }

    pub(super) fn needs_kill(&self) -> bool {
        self.link.is_spent
    }

    /// The request that must be answered soon. The answer to a message may take any time.
    pub(super) fn awaited(&self) -> Option<Awaited> {
        let (awaited, _) = self.link.pending.as_ref()?;
        Some(*awaited).filter(|it| it.is_cancelled || it.method != "session/prompt")
    }

    pub(super) fn take_input(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.input)
    }

    pub(super) fn configure(&mut self, model: Option<String>, mode: Option<String>) {
        self.model = model;
        if let Some(mode) = mode {
            if mode != "plan" {
                self.working_mode.clone_from(&mode);
            }
            self.mode = mode;
        }
    }

    pub(super) fn start_turn(&mut self, number: u32, context: Vec<Block>, text: String) {
        let unsent = Some((context, text));
        self.turn =
            Some(Turn { number, unsent, is_interrupted: false, has_failed: false, spare: None });
        self.questions.clear();
        self.cancel();
        self.advance();
    }

    /// An agent that cannot fork its conversation is asked in the conversation itself.
    pub(super) fn ask_side_question(&mut self, text: String, answer: oneshot::Sender<String>) {
        self.questions.push_back(Question { text, answer });
        self.advance();
    }

    /// Resolves when nobody waits any more for the answer that the agent is writing.
    pub(super) async fn question_abandoned(&mut self) {
        match &mut self.link.pending {
            Some((Awaited { is_cancelled: false, .. }, Request::Ask(question, _))) => {
                question.answer.closed().await
            }
            _ => pending().await,
        }
    }

    pub(super) fn interrupt(&mut self) {
        self.cancel();
        let is_sent = matches!(self.link.pending, Some((_, Request::Prompt)));
        if let Some(turn) = &mut self.turn {
            (turn.is_interrupted, turn.unsent) = (true, None);
            if !is_sent {
                self.finish(Ok(String::new()));
            }
        }
    }

    /// Takes note that the process has ended, or must be ended.
    pub(super) fn handle_failure(&mut self, failure: Failure) {
        self.withdraw_prompts();
        self.transcript.end_exchange(true);
        if self.turn.is_some() {
            self.finish(Err(failure));
        } else {
            let cause = failure.message;
            self.transcript.notice(format!("{cause}. The next message starts it again."));
        }
    }

    pub(super) fn forget_process(&mut self) {
        self.withdraw_prompts();
        self.transcript.end_exchange(true);
        self.questions.clear();
        self.input.clear();
        self.link = Link::default();
    }

    /// Sends the next request, if the agent is free for one.
    pub(super) fn advance(&mut self) {
        if let Some((_, Request::Ask(question, _))) = &self.link.pending
            && question.answer.is_closed()
        {
            self.cancel();
        }
        let Link { open: Some(open), pending: None, is_spent: false, .. } = &self.link else {
            return;
        };
        let open = open.clone();
        self.questions.retain(|question| !question.answer.is_closed());
        if self.turn.is_some() {
            match self.next_change() {
                Ok(Some(((method, mut params), request))) => {
                    params["sessionId"] = json!(open);
                    self.request(method, params, request);
                }
                Ok(None) => self.send_message(open),
                Err(failure) => self.finish(Err(failure)),
            }
        } else if let Some(question) = self.questions.pop_front() {
            if self.link.capabilities["sessionCapabilities"]["fork"].is_object() {
                self.request(
                    "session/fork",
                    self.open_params(Some(&open)),
                    Request::Fork(question),
                );
            } else {
                self.ask(question, open);
            }
        }
    }

    /// The next setting in which the agent differs from what the user has chosen.
    fn next_change(&self) -> Result<Option<(Change, Request)>, Failure> {
        let (controls, title) = (&self.link.controls, self.setup.agent.title());
        let lacks =
            |what: &str| Failure::new(ErrorCode::AgentUnsupported, format!("{title} {what}"));
        let is_planning = self.mode == "plan";
        if let Some(model) = self.model.as_ref().filter(|model| !controls.has_model(model)) {
            let change = controls.change_model(model).ok_or_else(|| {
                lacks("offers no choice of model. Start a session without --model")
            })?;
            Ok(Some((change, Request::SetModel(model.clone()))))
        } else if is_planning != controls.is_planning() {
            let change = controls
                .change_planning(is_planning)
                .ok_or_else(|| lacks("has no plan mode. Use --permission-mode default"))?;
            Ok(Some((change, Request::SetPlanning(is_planning))))
        } else {
            Ok(None)
        }
    }

    fn send_message(&mut self, open: String) {
        let Some((context, text)) = self.turn.as_mut().and_then(|turn| turn.unsent.take()) else {
            return;
        };
        let is_first = self.id.replace(open.clone()).is_none();
        let instructions = self.setup.instructions.iter().filter(|_| is_first);
        // Some agents join the blocks with nothing between them.
        let mut prompt: Vec<_> = instructions.map(|it| text_block(&format!("{it}\n\n"))).collect();
        let mut has_hidden_image = false;
        for block in context {
            match block {
                Block::Text(text) => prompt.push(text_block(&format!("{text}\n\n"))),
                Block::Image { .. }
                    if self.link.capabilities["promptCapabilities"]["image"] != true =>
                {
                    has_hidden_image = true
                }
                Block::Image { media_type, data } => {
                    prompt.push(json!({"type": "image", "mimeType": media_type, "data": data}))
                }
            }
        }
        prompt.push(text_block(&text));
        if has_hidden_image {
            let title = self.setup.agent.title();
            let message =
                format!("{title} cannot be shown images, so it was given only their paths.");
            self.transcript.notice(message);
        }
        self.link.has_had_message = true;
        let params = json!({"sessionId": open, "prompt": prompt});
        if let Some(turn) = self.turn.as_mut().filter(|_| self.setup.agent == AgentKind::OpenCode) {
            turn.spare = Some(params.clone());
        }
        self.request("session/prompt", params, Request::Prompt);
    }

    fn ask(&mut self, question: Question, session: String) {
        let prompt = [text_block(&format!("{}\n{NO_TOOLS}", question.text))];
        (self.transcript.is_quiet, self.link.has_had_message) = (true, true);
        let params = json!({"sessionId": session, "prompt": prompt});
        self.request("session/prompt", params, Request::Ask(question, session));
    }

    /// Asks the agent to stop what it is answering, if anything.
    fn cancel(&mut self) {
        let session = match &mut self.link.pending {
            Some((awaited, _)) if awaited.is_cancelled => return,
            Some((awaited, request @ (Request::Prompt | Request::Ask(..)))) => {
                awaited.is_cancelled = true;
                match request {
                    Request::Ask(_, session) => Some(session.clone()),
                    _ => self.link.open.clone(),
                }
            }
            _ => return,
        };
        let params = json!({"sessionId": session});
        self.input.push(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params}));
        self.withdraw_prompts();
    }

    /// Ends the turn with this reply or failure.
    fn finish(&mut self, result: Result<String, Failure>) {
        let Some(Turn { number, is_interrupted, .. }) = self.turn.take() else { return };
        let interrupted = Failure::new(ErrorCode::Interrupted, "the turn was interrupted");
        let outcome = match if is_interrupted { Err(interrupted) } else { result } {
            Ok(reply) => TurnOutcome { reply: Some(reply), ..TurnOutcome::default() },
            Err(Failure { code, message, .. }) => TurnOutcome {
                exit_code: 1,
                error: Some(format!("{message:.10000}")),
                code: Some(code),
                ..TurnOutcome::default()
            },
        };
        self.transcript.push(Event::TurnFinished(TurnOutcome { turn: number, ..outcome }));
    }

    fn request(&mut self, method: &'static str, params: Value, request: Request) {
        self.send(method, params);
        let awaited = Awaited { id: self.last_request, method, is_cancelled: false };
        self.link.pending = Some((awaited, request));
    }

    /// Sends a request without waiting for its answer.
    fn send(&mut self, method: &str, params: Value) {
        self.last_request += 1;
        let id = self.last_request;
        self.input.push(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
    }
}
