//! What differs between providers: the routes that inference needs, the header that carries the
//! key, and where a region costs more. To add a provider, add a variant to [`Routes`].

use berth_protocol::account::{MANAGED_SETTINGS_ROUTE, ModelLogin};
use berth_protocol::model::{Api, Provider};
use berth_protocol::{AtField, Invalid};
use http::HeaderName;

use super::policy_check;
use crate::destination::Destination;

/// One provider's routes, with the settings that they depend on.
pub(super) enum Routes {
    Anthropic,
    OpenAi { is_gateway: bool },
    Google,
    Bedrock { is_gateway: bool },
    Vertex { project: String, region: String },
    Foundry,
}

/// A request that a provider's key may be used for.
pub(super) struct Route {
    pub(super) api: Api,
    pub(super) is_billed: bool,
    /// The path that the server gets, below the base URL.
    pub(super) path: String,
    /// The model that the path names. It is empty if the body names the model.
    pub(super) model: String,
}

impl Route {
    fn new(api: Api, is_billed: bool) -> Self {
        Self { api, is_billed, path: String::new(), model: String::new() }
    }

    fn of_model(self, model: &str) -> Self {
        Self { model: model.into(), ..self }
    }
}

impl Routes {
    pub(super) fn new(login: &ModelLogin) -> Result<Self, Invalid> {
        let (provider, is_gateway) = (login.provider(), login.is_gateway());
        for (field, is_set) in [
            (Provider::Bedrock, login.bedrock.is_some()),
            (Provider::Vertex, login.vertex.is_some()),
        ] {
            if is_set && provider != field {
                let message = format!("the settings of {field} do not apply to {provider}");
                return Err(Invalid::new(message).at(field));
            }
        }
        // These become parts of a host's name and of a path.
        let word = |what: &str, text: Option<&str>, also: &str, example: &str| {
            let is_valid = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-') || also.contains(c);
            let text = text.filter(|it| (1..=63).contains(&it.len()) && it.chars().all(is_valid));
            let message = format!("{provider} needs a {what}, such as {example}");
            text.map(str::to_owned)
                .ok_or(Invalid::new(message).at(format_args!("{provider}.{what}")))
        };
        Ok(match provider {
            Provider::Anthropic => Self::Anthropic,
            Provider::OpenAi => Self::OpenAi { is_gateway },
            Provider::Google => Self::Google,
            Provider::Bedrock => {
                word("region", login.region(), "", "us-east-1")?;
                Self::Bedrock { is_gateway }
            }
            Provider::Vertex => {
                let project = login.vertex.as_ref().and_then(|vertex| vertex.project.as_deref());
                Self::Vertex {
                    project: word("project", project, ".:", "my-project-123")?,
                    region: word("region", login.region(), "", "global")?,
                }
            }
            Provider::Foundry => Self::Foundry,
        })
    }

    /// The route of a request, if the key may be used for it. `path` is below the base URL.
    pub(super) fn find(&self, method: &str, path: &str) -> Option<Route> {
        let route = match (self, method) {
            // These carry an organisation's policy for Claude Code.
            (Self::Anthropic, "GET") => {
                matches!(path, policy_check::ROUTE | MANAGED_SETTINGS_ROUTE)
                    .then(|| Route::new(Api::Messages, false))
            }
            (Self::Anthropic, "POST") => messages(path),
            (Self::OpenAi { .. }, _) => openai(method, path),
            (Self::Google, "GET") => {
                (path == "/v1beta/models").then(|| Route::new(Api::Gemini, false))
            }
            (Self::Google, "POST") => ["/v1beta/models/", "/v1/models/"]
                .iter()
                .find_map(|it| gemini(path.strip_prefix(it)?)),
            (Self::Bedrock { is_gateway }, "POST") => bedrock(path, *is_gateway),
            (Self::Vertex { project, region }, "POST") => return vertex(path, project, region),
            (Self::Foundry, _) => match path.strip_prefix("/anthropic") {
                Some(path) => messages(path).filter(|_| method == "POST"),
                None => openai(method, path.strip_prefix("/openai/v1")?),
            },
            _ => None,
        };
        route.map(|route| Route { path: path.into(), ..route })
    }

    /// The header in which the provider takes a key for this API.
    pub(super) fn key_header(&self, api: Api) -> HeaderName {
        HeaderName::from_static(match (self, api) {
            (Self::Anthropic, _) | (Self::Foundry, Api::Messages) => "x-api-key",
            (Self::Foundry, _) => "api-key",
            (Self::Google, _) => "x-goog-api-key",
            (Self::OpenAi { .. } | Self::Bedrock { .. } | Self::Vertex { .. }, _) => {
                "authorization"
            }
        })
    }

    /// Whether the request pins inference to a region, which costs more.
    pub(super) fn is_regional(&self, server: &Destination, route: &Route) -> bool {
        match self {
            Self::Bedrock { .. } => !route.model.contains("global."),
            Self::Vertex { region, .. } => region != "global",
            Self::OpenAi { .. } => {
                server.host.name().is_some_and(|name| name.ends_with(".api.openai.com"))
            }
            Self::Anthropic | Self::Google | Self::Foundry => false,
        }
    }

    /// Whether the server can be told to search only its own copy of the web. Another server may
    /// ignore that setting.
    pub(super) fn has_cached_search(&self) -> bool {
        matches!(self, Self::OpenAi { is_gateway: false })
    }
}

fn messages(path: &str) -> Option<Route> {
    match path {
        "/v1/messages" => Some(Route::new(Api::Messages, true)),
        "/v1/messages/count_tokens" => Some(Route::new(Api::Messages, false)),
        _ => None,
    }
}

fn openai(method: &str, path: &str) -> Option<Route> {
    match (method, path) {
        ("POST", "/responses" | "/responses/compact") => Some(Route::new(Api::Responses, true)),
        ("POST", "/responses/input_tokens") => Some(Route::new(Api::Responses, false)),
        ("POST", "/chat/completions") => Some(Route::new(Api::ChatCompletions, true)),
        ("GET", "/models") => Some(Route::new(Api::ChatCompletions, false)),
        _ => None,
    }
}

/// Splits Google's `MODEL:action`. The model cannot hide another path or action.
fn model_and_action(target: &str) -> Option<(&str, &str)> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._@".contains(c);
    target.split_once(':').filter(|(model, _)| model.replace("%40", "@").chars().all(is_plain))
}

fn gemini(target: &str) -> Option<Route> {
    match model_and_action(target)? {
        (model, "generateContent" | "streamGenerateContent") => {
            Some(Route::new(Api::Gemini, true).of_model(model))
        }
        (_, "countTokens") => Some(Route::new(Api::Gemini, false)),
        _ => None,
    }
}

/// The model is an id, an inference profile's id, or an ARN. Other makers' models on Bedrock have
/// other formats, and some are not billed by the token.
fn bedrock(path: &str, is_gateway: bool) -> Option<Route> {
    let (model, action) = path.strip_prefix("/model/")?.rsplit_once('/')?;
    let model = percent_encoding::percent_decode_str(model).decode_utf8().ok()?;
    let is_arn = model.starts_with("arn:") && model.matches('/').count() == 1;
    let is_own = [":application-inference-profile/", ":provisioned-model/"];
    let is_claude = model.contains("anthropic.") || is_own.iter().any(|it| model.contains(it));
    match action {
        _ if !(is_claude || is_gateway) || model.contains('/') && !is_arn => None,
        "invoke" | "invoke-with-response-stream" => {
            Some(Route::new(Api::Messages, true).of_model(&model))
        }
        "count-tokens" => Some(Route::new(Api::Messages, false)),
        _ => None,
    }
}

/// Only the connected project and region. A client that has an API key leaves both out.
fn vertex(path: &str, project: &str, region: &str) -> Option<Route> {
    let location = format!("projects/{project}/locations/{region}/");
    let (version, rest) = path.strip_prefix('/')?.split_once('/')?;
    let rest = rest.strip_prefix(&location).unwrap_or(rest);
    let route = match rest.strip_prefix("publishers/")?.split_once("/models/")? {
        _ if !matches!(version, "v1" | "v1beta1") => return None,
        ("google", target) => gemini(target)?,
        ("anthropic", target) => match model_and_action(target)? {
            ("count-tokens", "rawPredict") => Route::new(Api::Messages, false),
            (model, "rawPredict" | "streamRawPredict") => {
                Route::new(Api::Messages, true).of_model(model)
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(Route { path: format!("/{version}/{location}{rest}"), ..route })
}

/// What the server gets of a request's query, with its `?`. Google's APIs also take a key, fields
/// of the request and a mask for the response there, so everything unknown is dropped.
pub(super) fn query(given: Option<&str>) -> String {
    let is_version = |pair: &str| {
        let version = pair.strip_prefix("api-version=");
        version.is_some_and(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
    };
    let pairs = given.unwrap_or_default().split('&');
    let kept = pairs.filter(|pair| matches!(*pair, "alt=sse" | "beta=true") || is_version(pair));
    let kept = Vec::from_iter(kept);
    if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) }
}
