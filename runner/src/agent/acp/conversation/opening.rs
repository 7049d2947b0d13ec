//! From a new process to an open conversation.

use berth_protocol::{ErrorCode, Failure};
use serde_json::{Value, json};

use super::outcome::{AUTH_REQUIRED, describe};
use super::{Controls, Conversation, Request};
use crate::connectors::McpServer;

const PROTOCOL_VERSION: u64 = 1;

impl Conversation {
    /// Greets a new process. berth offers it no files and no terminal, since it has the machine's.
    pub(in crate::agent::acp) fn initialize(&mut self, model: Option<String>) {
        self.model = model;
        let params = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": "berth", "version": env!("CARGO_PKG_VERSION")},
            "clientCapabilities": {"session": {"notices": {}}, "elicitation": {"form": {}}},
        });
        self.request("initialize", params, Request::Initialize);
    }

    pub(super) fn on_initialized(&mut self, result: Result<&Value, &Value>) -> Result<(), Failure> {
        let result = result.map_err(|error| self.refusal_to_start(error))?;
        let title = self.setup.agent.title();
        let capabilities = &result["agentCapabilities"];
        let lacks =
            |what: String| Failure::new(ErrorCode::AgentUnsupported, format!("{title} {what}"));
        if result["protocolVersion"] != PROTOCOL_VERSION {
            let theirs = result["protocolVersion"].as_u64().unwrap_or_default();
            return Err(lacks(format!(
                "speaks version {theirs} of the Agent Client Protocol, and berth speaks version \
                 {PROTOCOL_VERSION}"
            )));
        } else if !self.setup.servers.is_empty() && capabilities["mcpCapabilities"]["http"] != true
        {
            return Err(lacks(
                "cannot reach MCP servers over HTTP, so it takes no connectors".into(),
            ));
        }
        self.link.capabilities = capabilities.clone();
        let method = match self.id.clone() {
            // This one does not replay the history.
            Some(id) if capabilities["sessionCapabilities"]["resume"].is_object() => {
                Ok(("session/resume", id))
            }
            Some(id) if capabilities["loadSession"] == true => Ok(("session/load", id)),
            Some(_) => Err(Some("it has no way to".to_owned())),
            None => Err(None),
        };
        match method {
            Ok((method, id)) => {
                self.request(method, self.open_params(Some(&id)), Request::Load(id))
            }
            Err(reason) => {
                self.request("session/new", self.open_params(None), Request::New(reason))
            }
        }
        Ok(())
    }

    pub(super) fn on_loaded(&mut self, id: String, result: Result<&Value, &Value>) {
        match result {
            Ok(opened) => (self.link.open, self.link.controls) = (Some(id), Controls::new(opened)),
            // The old one is given up only if a new one opens, so an outage loses nothing.
            Err(error) => {
                let request = Request::New(Some(describe(error)));
                self.request("session/new", self.open_params(None), request)
            }
        }
    }

    pub(super) fn on_created(
        &mut self,
        why_not_loaded: Option<String>,
        result: Result<&Value, &Value>,
    ) -> Result<(), Failure> {
        let opened = result.map_err(|error| self.refusal_to_start(error))?;
        let id = session_id(opened).ok_or_else(|| {
            self.refusal_to_start(&json!({"message": "its answer has no usable `sessionId`"}))
        })?;
        if let Some(reason) = why_not_loaded {
            self.transcript.notice(format!(
                "Warning: {} cannot load its conversation ({reason}). It has the session's files, \
                 but does not remember the earlier turns.",
                self.setup.agent.title()
            ));
        }
        self.set_title(&id);
        (self.id, self.link.open, self.link.controls) = (None, Some(id), Controls::new(opened));
        Ok(())
    }

    /// Codex would otherwise pay a model for a title that nobody sees.
    pub(super) fn set_title(&mut self, id: &str) {
        if self.link.capabilities["sessionCapabilities"]["title"].is_object() {
            self.send("session/set_title", json!({"sessionId": id, "title": "berth"}));
        }
    }

    pub(super) fn open_params(&self, id: Option<&str>) -> Value {
        let setup = &self.setup;
        let server = |McpServer { name, url, token }: &McpServer| {
            let bearer = token.iter().map(|token| format!("Bearer {}", token.expose()));
            let headers: Vec<_> =
                bearer.map(|it| json!({"name": "Authorization", "value": it})).collect();
            json!({"type": "http", "name": name, "url": url, "headers": headers})
        };
        let servers: Vec<_> = setup.servers.iter().map(server).collect();
        let mut params = json!({"cwd": setup.directory, "mcpServers": servers});
        if let Some(id) = id {
            params["sessionId"] = json!(id);
        }
        if self.link.capabilities["sessionCapabilities"]["additionalDirectories"].is_object() {
            params["additionalDirectories"] = json!(setup.other_directories);
        }
        params
    }

    fn refusal_to_start(&self, error: &Value) -> Failure {
        let advice = if error["code"] == AUTH_REQUIRED {
            ". berth cannot sign in for an agent, so it must take its key from a variable"
        } else {
            ""
        };
        let (title, cause) = (self.setup.agent.title(), describe(error));
        Failure::new(ErrorCode::AgentFailed, format!("{title} refused to start: {cause}{advice}"))
    }
}

pub(super) fn session_id(opened: &Value) -> Option<String> {
    opened["sessionId"].as_str().filter(|id| (1..=512).contains(&id.len())).map(str::to_owned)
}
