//! Model providers, the APIs that they serve, and where an agent finds them.

use crate::Secret;

keywords!(
    /// Who serves a model. `openai` is also any server that speaks OpenAI's API.
    Provider, "a model provider" {
    Anthropic = "anthropic",
    OpenAi = "openai",
    Google = "google",
    Bedrock = "bedrock",
    Vertex = "vertex",
    Foundry = "foundry",
});

impl Provider {
    pub const ALL: [Self; 6] =
        [Self::Anthropic, Self::OpenAi, Self::Google, Self::Bedrock, Self::Vertex, Self::Foundry];
}

/// A format of requests and responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Anthropic's Messages API.
    Messages,
    /// OpenAI's Responses API.
    Responses,
    /// OpenAI's Chat Completions API.
    ChatCompletions,
    /// Google's `generateContent`.
    Gemini,
}

/// A session's model API, as its agent sees it. It has no secret of the provider's.
#[derive(Clone, Debug)]
pub struct ModelEndpoint {
    pub provider: Provider,
    /// The provider's root, with no slash at its end. [`Self::url`] gives the root of each API.
    pub base_url: String,
    /// What the agent sends as its key. The proxy or the relay puts the real one in its place.
    pub key: Secret,
    /// Whether a gateway or a local server answers, and not the provider itself. Such a server has
    /// models of its own, and may serve Chat Completions without Responses.
    pub is_gateway: bool,
    /// The model for a session that names none. Without one, the agent chooses.
    pub default_model: Option<String>,
    /// How many tokens fit in the context of the default model.
    pub context_tokens: Option<u32>,
    /// The region of Bedrock or Vertex.
    pub region: Option<String>,
    /// The Google Cloud project of Vertex.
    pub project: Option<String>,
}

impl ModelEndpoint {
    /// How many tokens fit in a model's context, if berth knows better than the agent.
    pub fn context_of(&self, model: Option<&str>) -> Option<u32> {
        self.context_tokens.filter(|_| model == self.default_model.as_deref())
    }

    /// The base URL for the maker's own client of `api`, if the provider serves that API with no
    /// envelope of its own. As in those clients, only OpenAI's URL includes the version.
    pub fn url(&self, api: Api) -> Option<String> {
        let path = match (self.provider, api) {
            (Provider::Anthropic, Api::Messages)
            | (Provider::OpenAi, Api::Responses | Api::ChatCompletions)
            | (Provider::Google | Provider::Vertex, Api::Gemini) => "",
            (Provider::Foundry, Api::Messages) => "/anthropic",
            (Provider::Foundry, Api::Responses | Api::ChatCompletions) => "/openai/v1",
            _ => return None,
        };
        Some(format!("{}{path}", self.base_url))
    }

    /// The variables by which the makers' own clients find each API that the provider serves.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let google = match self.provider {
            Provider::Vertex => ["GOOGLE_VERTEX_BASE_URL", "GOOGLE_API_KEY"],
            _ => ["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"],
        };
        let names = [
            (Api::Messages, ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"]),
            (Api::ChatCompletions, ["OPENAI_BASE_URL", "OPENAI_API_KEY"]),
            (Api::Gemini, google),
        ];
        let mut variables = Vec::new();
        for (api, [url_name, key_name]) in names {
            if let Some(url) = self.url(api) {
                variables.extend([(url_name, url), (key_name, self.key.expose().to_owned())]);
            }
        }
        match self.provider {
            Provider::Vertex => variables.push(("GOOGLE_GENAI_USE_VERTEXAI", "true".into())),
            Provider::Bedrock => variables.extend([
                ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", self.base_url.clone()),
                ("AWS_BEARER_TOKEN_BEDROCK", self.key.expose().to_owned()),
                ("AWS_REGION", self.region.clone().unwrap_or_default()),
            ]),
            _ => {}
        }
        variables
    }
}
