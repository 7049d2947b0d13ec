//! The model keys that a user connects: one for each provider.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::egress::PLACEHOLDER;
use crate::model::{ModelEndpoint, Provider};
use crate::{Host, Secret};

/// The model API's route for an organisation's managed Claude Code settings.
pub const MANAGED_SETTINGS_ROUTE: &str = "/api/claude_code/settings";

/// The name that a sandbox uses for a model server that is on loopback or has no TLS. In a sandbox,
/// loopback is the sandbox itself.
pub const LOCAL_MODEL_HOST: &str = "model.berth.internal";

/// The response header that says what may be wrong with a model key that was stored all the same.
pub const KEY_WARNING_HEADER: &str = "berth-warning";

/// A key for a model provider, and how to send it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelLogin {
    /// The default is `bedrock` or `vertex` if that field is set, and else `anthropic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    /// The URL of a gateway, a local server or a Foundry resource. For a first key, the default is
    /// the provider's own API.
    pub base_url: Option<String>,
    /// The API key. For Vertex it is a service account's JSON key file. It may be absent with
    /// `base_url`, and must be with `bedrock.host_role`.
    pub key: Option<Secret>,
    /// The header that carries the key. The default is the provider's.
    pub header: Option<String>,
    /// The word before the key in that header. The default is `Bearer` for `Authorization`, and
    /// nothing for other headers.
    pub prefix: Option<String>,
    /// Extra headers that a gateway needs.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Extra headers with secret values. Like the key, they are masked in responses.
    #[serde(default)]
    pub secret_headers: BTreeMap<String, Secret>,
    pub bedrock: Option<Bedrock>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vertex: Option<Vertex>,
    /// The model for sessions that name none. An empty one removes the stored one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How many tokens fit in the context of `model`, so that an agent that does not know the model
    /// compacts in time. The default is what the server reports. 0 removes the stored value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u32>,
    /// Whether every model at `base_url` costs nothing. Only an owner may set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free: Option<bool>,
}

/// The settings for Amazon Bedrock. With only a region, `key` is a Bedrock API key.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Bedrock {
    /// With this, `key` is the AWS secret access key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access_key_id: Option<String>,
    pub region: String,
    /// Whether to use the AWS role of the server's host. Only an owner may set it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_role: bool,
}

/// The settings for Google Cloud's Vertex AI.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Vertex {
    /// The default is the service account's project.
    pub project: Option<String>,
    /// The default is `global`.
    pub region: Option<String>,
}

impl ModelLogin {
    /// A key for Anthropic's own API.
    pub fn new(key: Secret) -> Self {
        Self { key: Some(key), ..Self::default() }
    }

    /// The provider, with the default filled in.
    pub fn provider(&self) -> Provider {
        match (self.provider, &self.bedrock, &self.vertex) {
            (Some(provider), ..) => provider,
            (None, Some(_), _) => Provider::Bedrock,
            (None, None, Some(_)) => Provider::Vertex,
            (None, None, None) => Provider::Anthropic,
        }
    }

    /// The provider whose key this login replaces, among a scope's `stored` keys. With no sign of
    /// another, it is Anthropic, unless only an AWS access key could be meant.
    pub fn provider_among(&self, stored: &[ModelKey], replace: bool) -> Provider {
        let is_access_key = |key: &ModelKey| {
            key.bedrock.as_ref().is_some_and(|bedrock| bedrock.access_key_id.is_some())
                && self.base_url.as_deref().is_none_or(|url| origin(url) == origin(&key.url))
        };
        let is_rotation = self.provider.is_none()
            && self.vertex.is_none()
            && !replace
            && stored.iter().any(is_access_key)
            && stored.iter().all(|key| key.provider != Provider::Anthropic);
        if is_rotation { Provider::Bedrock } else { self.provider() }
    }

    /// The region of Bedrock or Vertex.
    pub fn region(&self) -> Option<&str> {
        match self.provider() {
            Provider::Bedrock => self.bedrock.as_ref().map(|bedrock| bedrock.region.as_str()),
            Provider::Vertex => {
                Some(self.vertex.as_ref().and_then(|it| it.region.as_deref()).unwrap_or("global"))
            }
            _ => None,
        }
    }

    pub fn uses_host_role(&self) -> bool {
        self.bedrock.as_ref().is_some_and(|bedrock| bedrock.host_role)
    }

    /// Whether this login, given in place of `old`, leaves the key at the same host.
    pub fn stays_at(&self, old: &Self) -> bool {
        match (&self.base_url, &self.bedrock) {
            (Some(url), _) => origin(url) == origin(&old.base_url()),
            (None, Some(new)) => old.bedrock.as_ref().is_some_and(|old| old.region == new.region),
            (None, None) => true,
        }
    }

    /// Replaces `old` with this login. Settings that this login omits are taken from `old`, unless
    /// the host changes: headers that were stored for one host must never go to another.
    pub fn over(self, old: Self) -> Self {
        if !self.stays_at(&old) {
            return self;
        }
        // The old header and prefix do not apply to another header, or to Bedrock's signatures.
        let is_same_header =
            self.bedrock.is_none() && (self.header.is_none() || self.header == old.header);
        let (header, prefix) = if is_same_header {
            (old.header, self.prefix.or(old.prefix))
        } else {
            (self.header, self.prefix)
        };
        let old_bedrock = old.bedrock.map(|bedrock| Bedrock {
            host_role: bedrock.host_role && self.key.is_none(),
            ..bedrock
        });
        let is_same_model = self.model.is_none() || self.model == old.model;
        let vertex = match (self.vertex, old.vertex) {
            (Some(new), Some(old)) => Some(Vertex {
                project: new.project.or(old.project),
                region: new.region.or(old.region),
            }),
            (new, old) => new.or(old),
        };
        Self {
            provider: self.provider.or(old.provider),
            base_url: self.base_url.or(old.base_url),
            key: self.key,
            header,
            prefix,
            headers: merge_headers(old.headers, self.headers),
            secret_headers: merge_headers(old.secret_headers, self.secret_headers),
            bedrock: self.bedrock.or(old_bedrock),
            vertex,
            model: self.model.or(old.model),
            context_tokens: self.context_tokens.or(old.context_tokens.filter(|_| is_same_model)),
            free: self.free.or(old.free),
        }
    }

    /// The provider's own API. Each Foundry resource has a URL of its own.
    fn default_url(&self) -> String {
        match (self.provider(), self.region().unwrap_or_default()) {
            (Provider::Anthropic, _) => "https://api.anthropic.com".into(),
            (Provider::OpenAi, _) => "https://api.openai.com/v1".into(),
            (Provider::Google, _) => "https://generativelanguage.googleapis.com".into(),
            (Provider::Bedrock, region) => {
                format!("https://bedrock-runtime.{region}.amazonaws.com")
            }
            (Provider::Vertex, "global") => "https://aiplatform.googleapis.com".into(),
            (Provider::Vertex, area @ ("us" | "eu")) => {
                format!("https://aiplatform.{area}.rep.googleapis.com")
            }
            (Provider::Vertex, region) => format!("https://{region}-aiplatform.googleapis.com"),
            (Provider::Foundry, _) => String::new(),
        }
    }

    /// The URL that requests go to, with the default filled in. A URL that was copied with the path
    /// of one API is cut back to the provider's root.
    pub fn base_url(&self) -> String {
        let Some(given) = &self.base_url else { return self.default_url() };
        let url = given.trim().trim_end_matches('/');
        let endings: &[&str] = match self.provider() {
            Provider::Anthropic => &["/v1/messages"],
            Provider::OpenAi => &["/chat/completions", "/responses"],
            Provider::Google => &["/v1beta"],
            Provider::Bedrock => &[],
            Provider::Vertex => &["/v1"],
            Provider::Foundry => &["/anthropic/v1/messages", "/anthropic", "/openai/v1", "/openai"],
        };
        let url = endings.iter().find_map(|ending| url.strip_suffix(ending)).unwrap_or(url);
        match self.provider() {
            Provider::OpenAi if url.matches('/').count() == 2 => format!("{url}/v1"),
            Provider::Foundry => url.split("/api/projects/").next().unwrap_or(url).into(),
            _ => url.into(),
        }
    }

    /// Whether a gateway or a local server answers, and not the provider itself.
    pub fn is_gateway(&self) -> bool {
        self.provider() != Provider::Foundry
            && origin(&self.base_url()) != origin(&self.default_url())
    }

    /// The API as an agent in a sandbox sees it.
    pub fn endpoint(&self) -> ModelEndpoint {
        let base_url = match url::Url::parse(&self.base_url()) {
            Ok(url) if url.scheme() == "http" || is_loopback(&url) => {
                format!("https://{LOCAL_MODEL_HOST}{}", url.path().trim_end_matches('/'))
            }
            _ => self.base_url(),
        };
        ModelEndpoint {
            provider: self.provider(),
            base_url,
            key: Secret::new(PLACEHOLDER),
            is_gateway: self.is_gateway(),
            default_model: self.model.clone(),
            context_tokens: self.context_tokens,
            region: self.region().map(Into::into),
            project: self.vertex.as_ref().and_then(|vertex| vertex.project.clone()),
        }
    }

    /// What a runner that gets no secrets may know.
    pub fn without_secrets(self) -> Self {
        let base_url = self.is_gateway().then(|| format!("https://{LOCAL_MODEL_HOST}"));
        Self {
            provider: self.provider,
            base_url,
            bedrock: self.bedrock.map(|bedrock| Bedrock { access_key_id: None, ..bedrock }),
            vertex: self.vertex,
            model: self.model,
            context_tokens: self.context_tokens,
            ..Self::new(Secret::new(PLACEHOLDER))
        }
    }
}

fn origin(url: &str) -> Option<url::Origin> {
    url::Url::parse(url).map(|url| url.origin()).ok()
}

fn is_loopback(url: &url::Url) -> bool {
    url.host_str().and_then(|host| host.parse::<Host>().ok()).is_some_and(|host| {
        host.name().is_some_and(|name| name.rsplit('.').next() == Some("localhost"))
            || host.address().is_some_and(|address| address.is_loopback())
    })
}

/// Adds `new` to `old`. Header names are compared without regard to case.
fn merge_headers<T>(mut old: BTreeMap<String, T>, new: BTreeMap<String, T>) -> BTreeMap<String, T> {
    old.retain(|name, _| !new.keys().any(|given| given.eq_ignore_ascii_case(name)));
    old.into_iter().chain(new).collect()
}

/// The query parameters for storing a model key.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ModelKeyOptions {
    /// Whether to discard the provider's stored settings.
    #[serde(default)]
    pub replace: bool,
    /// The stored key's `url` when the caller read it, or an empty string if there was no key. If
    /// it has changed since, the request fails with 409.
    pub expected_url: Option<String>,
    /// Whether to change only the settings, and keep the stored key. The host must stay the same.
    #[serde(default)]
    pub keep_key: bool,
    /// Whether sessions that could use several providers are to use this one.
    #[serde(default)]
    pub prefer: bool,
    /// Whether to store the key without trying it.
    #[serde(default)]
    pub no_verify: bool,
}

/// A stored model key's settings, without its secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelKey {
    pub scope: ModelScope,
    pub provider: Provider,
    /// The URL that the key is sent to.
    pub url: String,
    /// The gateway's URL, if one was set.
    pub base_url: Option<String>,
    pub bedrock: Option<Bedrock>,
    pub vertex: Option<Vertex>,
    /// False for a server that needs no key, and for the host's role.
    pub has_key: bool,
    /// The header that carries the key, if one was set.
    pub header: Option<String>,
    /// The word before the key in that header, if one was set.
    pub prefix: Option<String>,
    /// The names of the extra headers, including the secret ones.
    #[serde(default)]
    #[schema(required)]
    pub header_names: Vec<String>,
    /// The model for sessions that name none.
    pub model: Option<String>,
    /// How many tokens fit in the context of `model`, if that is known.
    pub context_tokens: Option<u32>,
    /// Whether its models cost nothing.
    pub free: bool,
    /// Whether it comes first among the keys of its scope.
    pub preferred: bool,
}

keywords!(
    /// Who a model key belongs to: the caller (`user`), or the organisation (`org`), whose key
    /// serves users who have none.
    ModelScope, "a key's scope" {
    User = "user",
    Org = "org",
});

#[cfg(test)]
mod tests;
