//! What the agent's answer to a message means for the turn.

use berth_protocol::{ErrorCode, Failure};
use serde_json::Value;

use super::{Conversation, Request};

/// The protocol's error code for an agent that has no valid login.
pub(super) const AUTH_REQUIRED: i64 = -32000;

/// What the providers' errors say about a bad key, as the agents pass them on.
const KEY_REFUSALS: [&str; 5] = [
    "Unauthorized",
    "API_KEY_INVALID",
    "API key not valid",
    "Incorrect API key",
    "invalid x-api-key",
];

/// A JSON-RPC error in words. Some agents give the cause only in its `data`.
pub(super) fn describe(error: &Value) -> String {
    let data = &error["data"];
    let message = error["message"].as_str().unwrap_or("it gave no reason");
    let message = message.strip_prefix("Internal error: ").unwrap_or(message);
    let details = [data, &data["details"], &data["message"]].into_iter().find_map(Value::as_str);
    match details.filter(|details| !message.contains(details)) {
        Some(details) => format!("{message:.2000}: {details:.2000}"),
        None => format!("{message:.2000}"),
    }
}

impl Conversation {
    pub(super) fn on_message_answered(
        &mut self,
        was_cancelled: bool,
        result: Result<&Value, &Value>,
    ) {
        // OpenCode passes a message to itself over HTTP. After a pause of a few seconds, as for a
        // checkpoint, it may do so on a connection that it is just closing.
        let spare = self.turn.as_mut().and_then(|turn| turn.spare.take());
        if let Some(params) = spare.filter(|_| !was_cancelled)
            && result.is_err_and(|error| describe(error) == "OpenCode service failure")
        {
            return self.request("session/prompt", params, Request::Prompt);
        }
        self.withdraw_prompts();
        let left_a_command = self.transcript.has_running_command();
        let reply = self.transcript.end_exchange(was_cancelled || result.is_err());
        let Some(turn) = &self.turn else { return };
        // Codex lets the command run on, and only its own end stops that.
        self.link.is_spent |= turn.is_interrupted && left_a_command;
        if turn.unsent.is_some() {
            return;
        }
        let title = self.setup.agent.title();
        let failed = |message: String| Err(Failure::new(ErrorCode::AgentFailed, message));
        let outcome = match result.map(|result| result["stopReason"].as_str().unwrap_or_default()) {
            Ok(_) if turn.has_failed => failed(format!("{title} failed: {}", reply.trim())),
            Ok("end_turn") => Ok(reply),
            Ok("max_tokens") => failed(format!("{title} stopped at the model's limit on tokens")),
            Ok("max_turn_requests") => failed(format!(
                "{title} stopped at its limit on requests, or found itself in a loop"
            )),
            Ok("refusal") => failed("the model refused to go on".into()),
            Ok(other) => failed(format!("{title} stopped early, for the reason {other:?}")),
            Err(error) if is_key_refusal(error) => Err(Failure::new(
                ErrorCode::ModelKeyRefused,
                "the model API refused the key. Store a valid one with: berth model connect",
            )),
            Err(error) => failed(format!("{title} failed: {}", describe(error))),
        };
        self.finish(outcome);
    }
}

fn is_key_refusal(error: &Value) -> bool {
    let message = describe(error);
    matches!(error["code"].as_i64(), Some(401 | AUTH_REQUIRED))
        || KEY_REFUSALS.iter().any(|words| message.contains(words))
}
