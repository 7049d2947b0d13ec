//! Points Claude Code at a provider. The proxy or the relay has the key, so Claude Code is told only
//! where the model is.

use berth_protocol::model::{Api, ModelEndpoint, Provider};
use berth_protocol::variables::Variables;

use crate::machine::ModelRoute;

/// What Claude Code sends to the relay as its key. It takes a new value of this while it runs, and
/// of no other key.
pub(super) const MODEL_TOKEN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";

/// An environment's values of these would send Claude Code somewhere else.
const ROUTING: [&str; 6] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_FOUNDRY_RESOURCE",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
];

pub(super) fn set_variables(
    model: Option<&ModelEndpoint>,
    route: ModelRoute,
    variables: &mut Variables,
) {
    variables.retain(|name, _| !ROUTING.contains(&name.as_str()));
    let Some(model) = model else { return };
    let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
    let (key, is_relayed) = (model.key.expose(), route == ModelRoute::Relay);
    let region = model.region.as_deref().unwrap_or_default();
    match model.provider {
        Provider::Anthropic => {
            if model.is_gateway || is_relayed {
                set("ANTHROPIC_BASE_URL", &model.base_url);
            }
            if !is_relayed {
                set("ANTHROPIC_API_KEY", key);
            }
        }
        Provider::Bedrock => {
            set("CLAUDE_CODE_USE_BEDROCK", "1");
            set("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1");
            set("ANTHROPIC_BEDROCK_BASE_URL", &model.base_url);
            set("AWS_REGION", region);
        }
        Provider::Vertex => {
            set("CLAUDE_CODE_USE_VERTEX", "1");
            set("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1");
            set("ANTHROPIC_VERTEX_BASE_URL", &format!("{}/v1", model.base_url));
            set("ANTHROPIC_VERTEX_PROJECT_ID", model.project.as_deref().unwrap_or_default());
            set("CLOUD_ML_REGION", region);
        }
        Provider::Foundry => {
            set("CLAUDE_CODE_USE_FOUNDRY", "1");
            set("ANTHROPIC_FOUNDRY_BASE_URL", &model.url(Api::Messages).unwrap_or_default());
            set("ANTHROPIC_FOUNDRY_API_KEY", key);
        }
        Provider::OpenAi | Provider::Google => return,
    }
    if is_relayed {
        set(MODEL_TOKEN_VARIABLE, key);
        if matches!(model.provider, Provider::Bedrock | Provider::Vertex) {
            set("ANTHROPIC_AUTH_TOKEN", key);
        }
    }
    // Subagents and small tasks ask for Claude's models by name, which a local server lacks.
    let own = model.default_model.as_ref().filter(|it| model.is_gateway && !it.contains("claude"));
    for (size, own) in ["HAIKU", "SONNET", "OPUS"].into_iter().zip(own.into_iter().cycle()) {
        variables.entry(format!("ANTHROPIC_DEFAULT_{size}_MODEL")).or_insert(own.clone());
    }
    if let Some(tokens) = model.context_tokens.filter(|_| own.is_some()) {
        variables.entry("CLAUDE_CODE_MAX_CONTEXT_TOKENS".into()).or_insert(tokens.to_string());
    }
}
