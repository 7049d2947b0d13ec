//! What the agent asks: which requests berth answers by the permission mode, and which wait for the
//! user.

use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::session::{Answer, Prompt};
use serde_json::{Value, json};

use super::calls::{Call, ToolUse};
use super::conversation::Setup;
use super::form::Form;
use crate::agent::untrusted::{MAX_PROMPTS, items};

/// Gemini CLI asks about these, though they change only its own state.
const GEMINI_BOOKKEEPING: [&str; 6] = [
    "activate_skill",
    "enter_plan_mode",
    "list_background_processes",
    "read_background_output",
    "update_topic",
    "write_todos",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Allow,
    Deny,
    Ask,
}

/// As with Claude Code, the machine is the boundary, so the shell and the file tools do not ask.
pub(super) fn decide(setup: &Setup, mode: &str, call: &Call) -> Decision {
    let is_routine = match call.kind.as_str() {
        "read" | "search" | "think" => true,
        "execute" | "edit" | "delete" | "move" => mode != "plan",
        _ => setup.agent == AgentKind::Gemini && GEMINI_BOOKKEEPING.contains(&call.name.as_str()),
    };
    // These two are set up not to ask about routine tools. If one does, a user's rule says so.
    let asks_by_rule = matches!(setup.agent, AgentKind::Codex | AgentKind::OpenCode);
    let is_approved = match &call.mcp {
        // The proxy decides which of a connector's tools may be called.
        Some((server, _)) => setup.servers.iter().any(|given| given.name == *server),
        None => is_routine && !asks_by_rule,
    };
    match mode {
        _ if is_approved => Decision::Allow,
        "bypassPermissions" => Decision::Allow,
        "dontAsk" => Decision::Deny,
        _ => Decision::Ask,
    }
}

/// What a request can be answered with.
pub(super) enum Replies {
    /// The ids of the options that allow and deny.
    Options {
        allow: Option<String>,
        deny: Option<String>,
    },
    Form(Form),
}

impl Replies {
    /// An option that lasts is chosen only if there is no other, so that each call is asked about.
    pub(super) fn from_options(options: &Value) -> Self {
        let find = |kinds: [&str; 2]| {
            let option = |kind| items(options).find(|option| option["kind"] == kind);
            let id = kinds.into_iter().find_map(option)?["optionId"].as_str()?;
            Some(format!("{id:.1000}"))
        };
        Self::Options {
            allow: find(["allow_once", "allow_always"]),
            deny: find(["reject_once", "reject_always"]),
        }
    }

    pub(super) fn verdict(&self, is_allowed: bool) -> Value {
        match self {
            Self::Options { allow, deny } => match if is_allowed { allow } else { deny } {
                Some(id) => json!({"outcome": {"outcome": "selected", "optionId": id}}),
                None => self.cancellation(),
            },
            Self::Form(_) => json!({"action": "decline"}),
        }
    }

    pub(super) fn cancellation(&self) -> Value {
        match self {
            Self::Options { .. } => json!({"outcome": {"outcome": "cancelled"}}),
            Self::Form(_) => json!({"action": "cancel"}),
        }
    }
}

pub(super) struct OpenPrompt {
    request_id: String,
    /// The id of the agent's request.
    pub(super) id: Value,
    pub(super) tool: String,
    pub(super) replies: Replies,
}

impl OpenPrompt {
    pub(super) fn result(&self, answer: &Answer) -> Value {
        match &self.replies {
            Replies::Form(form) if answer.allow => {
                json!({"action": "accept", "content": form.fill(&answer.answers)})
            }
            replies => replies.verdict(answer.allow),
        }
    }

    pub(super) fn withdrawn(self) -> Event {
        Event::PromptWithdrawn { request_id: self.request_id }
    }
}

/// The prompts that wait for the user.
#[derive(Default)]
pub(super) struct Prompts(Vec<OpenPrompt>);

impl Prompts {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROMPTS
    }

    pub(super) fn open(&mut self, id: Value, asked: ToolUse, replies: Replies) -> Event {
        // The agent's own ids start again with each process.
        let request_id = uuid::Uuid::new_v4().to_string();
        let ToolUse { tool, input } = asked;
        self.0.push(OpenPrompt { request_id: request_id.clone(), id, tool: tool.clone(), replies });
        Event::Prompt(Prompt { request_id, tool, input })
    }

    pub(super) fn take_answered(&mut self, answer: &Answer) -> Option<OpenPrompt> {
        self.0.extract_if(.., |prompt| prompt.request_id == answer.request_id).next()
    }

    pub(super) fn take_cancelled(&mut self, id: &Value) -> Option<OpenPrompt> {
        self.0.extract_if(.., |prompt| prompt.id == *id).next()
    }

    pub(super) fn take_all(&mut self) -> Vec<OpenPrompt> {
        std::mem::take(&mut self.0)
    }
}
