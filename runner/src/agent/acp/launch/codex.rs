//! Codex, behind its adapter `codex-acp`.

use berth_protocol::Failure;
use berth_protocol::model::Api;
use berth_sandbox::Command;
use serde_json::json;

use super::{Launcher, run_first, set};

/// Not `OPENAI_API_KEY`, which the project may have a value of its own for.
const KEY_VARIABLE: &str = "BERTH_MODEL_KEY";

pub(super) fn configure(launcher: &Launcher<'_>, command: &mut Command) -> Result<(), Failure> {
    let endpoint = launcher.endpoint()?;
    let url = endpoint.url(Api::Responses).ok_or_else(|| launcher.wrong_provider(endpoint))?;
    // A provider of our own uses neither WebSocket, which the proxy cannot meter, nor a login.
    let provider =
        json!({"name": "berth", "base_url": url, "env_key": KEY_VARIABLE, "wire_api": "responses"});
    let mut config = json!({
        "model_provider": "berth",
        "model_providers": {"berth": provider},
        "analytics.enabled": false,
        // A login shell would reset the PATH that the setup script made.
        "allow_login_shell": false,
        // The to-do list is how a user follows a task.
        "tools.update_plan.enabled": true,
    });
    if let Some(model) = &launcher.model {
        config["model"] = json!(model);
    }
    // It takes an unknown model's context to be as large as GPT's, and would never compact.
    if let Some(tokens) = endpoint.context_of(launcher.model.as_deref()) {
        config["model_context_window"] = json!(tokens);
    }
    // Only OpenAI's own servers have this tool.
    if endpoint.is_gateway {
        config["web_search"] = json!("disabled");
    }
    // The adapter reads this name, and so do many projects.
    if let Some(theirs) = command.variables.get("MODEL_PROVIDER") {
        config["shell_environment_policy.set.MODEL_PROVIDER"] = json!(theirs);
    }
    let variables = [
        ("CODEX_HOME", launcher.config_folder()),
        ("CODEX_CONFIG", config.to_string()),
        (KEY_VARIABLE, endpoint.key.expose().to_owned()),
        ("MODEL_PROVIDER", "berth".into()),
        ("INITIAL_AGENT_MODE", "agent-full-access".into()),
    ];
    set(command, variables);
    run_first(command, include_str!("../../../scripts/codex.sh"), &[]);
    Ok(())
}
