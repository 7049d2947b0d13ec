//! OpenCode.

use berth_protocol::model::{Api, ModelEndpoint, Provider};
use berth_protocol::{ErrorCode, Failure};
use berth_sandbox::Command;
use serde_json::{Value, json};

use super::{Launcher, run_first, set};
use crate::agent::folders;

/// OpenCode's name for the provider, and the API that it then uses.
fn provider(endpoint: &ModelEndpoint, model: &str) -> (&'static str, Api) {
    match endpoint.provider {
        Provider::Anthropic | Provider::Bedrock => ("anthropic", Api::Messages),
        Provider::Foundry if model.to_lowercase().contains("claude") => {
            ("anthropic", Api::Messages)
        }
        Provider::OpenAi if endpoint.is_gateway => ("berth", Api::ChatCompletions),
        Provider::OpenAi | Provider::Foundry => ("openai", Api::Responses),
        Provider::Google | Provider::Vertex => ("google", Api::Gemini),
    }
}

pub(super) fn model_id(endpoint: &ModelEndpoint, model: &str) -> String {
    format!("{}/{model}", provider(endpoint, model).0)
}

pub(super) fn configure(launcher: &Launcher<'_>, command: &mut Command) -> Result<(), Failure> {
    let (endpoint, machine) = (launcher.endpoint()?, launcher.machine);
    let forced = forced_settings(endpoint, launcher.model.as_deref())
        .ok_or_else(|| launcher.wrong_provider(endpoint))?;
    if launcher.model.is_none() && forced["provider"]["berth"].is_object() {
        return Err(Failure::new(
            ErrorCode::AgentUnsupported,
            "OpenCode does not know which models this server has. Name one with --model",
        ));
    }
    // A repository's own settings win over these.
    let defaults = json!({
        "permission": {"webfetch": "ask", "external_directory": "allow"},
        "experimental": {"continue_loop_on_deny": true},
    });
    let defaults = launcher.add_settings_file(command, &defaults);
    let (config, data) = (launcher.config_folder(), folders::opencode_data(machine));
    if machine.instance.uses_launcher() {
        set(command, [("OPENCODE_CONFIG_DIR", &config)]);
    }
    let variables = [
        ("OPENCODE_CONFIG", defaults),
        ("OPENCODE_CONFIG_CONTENT", forced.to_string()),
        ("OPENCODE_DB", format!("{data}/opencode.db")),
        // It listens on a local port, through which anyone on a shared host could drive it.
        ("OPENCODE_SERVER_PASSWORD", uuid::Uuid::new_v4().to_string()),
        ("OPENCODE_DISABLE_AUTOUPDATE", "1".into()),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1".into()),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1".into()),
    ];
    set(command, variables);
    let moved_to = if launcher.has_moved { machine.working_directory() } else { "" };
    run_first(command, include_str!("../../../scripts/opencode.sh"), &[&config, &data, moved_to]);
    Ok(())
}

/// `None` if the provider does not serve the API that OpenCode would use.
fn forced_settings(endpoint: &ModelEndpoint, model: Option<&str>) -> Option<Value> {
    let (name, api) = provider(endpoint, model.unwrap_or_default());
    let version = match api {
        Api::Messages => "/v1",
        Api::Gemini => "/v1beta",
        Api::Responses | Api::ChatCompletions => "",
    };
    let url = format!("{}{version}", endpoint.url(api)?);
    let mut provider = json!({"options": {"baseURL": url, "apiKey": endpoint.key.expose()}});
    if api == Api::ChatCompletions {
        provider["npm"] = json!("@ai-sdk/openai-compatible");
    }
    if let Some(model) = model {
        // It refuses a model that is not in its list, and withholds images from one that it adds.
        let modalities = json!({"input": ["text", "image", "pdf"], "output": ["text"]});
        provider["models"] = json!({model: {"modalities": modalities}});
        // Without this it asks for 32,000 tokens of output, and compacts only after an error.
        if let Some(tokens) = endpoint.context_of(Some(model)) {
            let output = (tokens / 4).min(32_000);
            provider["models"][model]["limit"] = json!({"context": tokens, "output": output});
        }
    }
    let mut settings = json!({
        "enabled_providers": [name],
        "provider": {name: provider},
        "share": "disabled",
        // berth has its own checkpoints and titles.
        "snapshot": false,
        "agent": {"title": {"disable": true}},
    });
    if let Some(model) = model {
        settings["model"] = json!(model_id(endpoint, model));
    }
    Some(settings)
}
