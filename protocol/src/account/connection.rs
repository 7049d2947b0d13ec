//! The git tokens and model keys that a user connects.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{ModelEndpoint, Provider};
use crate::{Host, HostRule, Invalid, Repository, Secret};

/// A git host as people write it: `HOST[:PORT]`, its URL, or a repository on it.
#[derive(Clone, Debug)]
pub struct GitHost {
    pub host: HostRule,
    pub repository: Option<Repository>,
}

impl std::str::FromStr for GitHost {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().trim_end_matches('/');
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        if rest.contains(['/', '@']) {
            let repository: Repository = text.parse()?;
            let host = HostRule::for_destination(repository.host().clone(), repository.port());
            return Ok(Self { host, repository: Some(repository) });
        }
        let (host, port) = Host::parse_authority(rest)?;
        let port = match scheme.to_lowercase().as_str() {
            "https" => port.unwrap_or(443),
            "http" => port.unwrap_or(80),
            _ => return Err(Invalid::new("write a git host as its name, such as github.com")),
        };
        Ok(Self { host: HostRule::for_destination(host, port), repository: None })
    }
}

/// A user's token for one git host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitLogin {
    /// The user name to send with the token. Most hosts accept any name.
    pub username: Option<String>,
    pub token: Secret,
}

/// The model API's route for an organisation's managed Claude Code settings.
pub const MANAGED_SETTINGS_ROUTE: &str = "/api/claude_code/settings";

/// A key for the model API, and how to send it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelLogin {
    /// The HTTPS URL of the model API. For a first key, the default is Anthropic's API, or with
    /// `bedrock` the endpoint of that region.
    pub base_url: Option<String>,
    pub key: Secret,
    /// The header that carries the key. The default is `x-api-key`.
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
    /// Set this to use Amazon Bedrock. `key` is then the AWS secret access key.
    pub bedrock: Option<Bedrock>,
}

/// The settings for a model on Amazon Bedrock.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Bedrock {
    pub access_key_id: String,
    pub region: String,
}

impl ModelLogin {
    /// A key for Anthropic's own API.
    pub fn new(key: Secret) -> Self {
        Self {
            base_url: None,
            key,
            header: None,
            prefix: None,
            headers: BTreeMap::new(),
            secret_headers: BTreeMap::new(),
            bedrock: None,
        }
    }

    /// Replaces `old` with this login. Settings that this login omits are taken from `old`, unless
    /// the host changes: headers that were stored for one host must never go to another.
    pub fn over(self, old: Self) -> Self {
        let origin = |url: &str| url::Url::parse(url).map(|url| url.origin()).ok();
        let is_same_host = match (&self.base_url, &self.bedrock) {
            (Some(url), _) => origin(url) == origin(&old.base_url()),
            (None, Some(new)) => old.bedrock.as_ref().is_some_and(|old| old.region == new.region),
            (None, None) => true,
        };
        if !is_same_host {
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
        Self {
            base_url: self.base_url.or(old.base_url),
            key: self.key,
            header,
            prefix,
            headers: merge_headers(old.headers, self.headers),
            secret_headers: merge_headers(old.secret_headers, self.secret_headers),
            bedrock: self.bedrock.or(old.bedrock),
        }
    }

    /// The API as an agent in a sandbox sees it.
    pub fn endpoint(&self) -> ModelEndpoint {
        ModelEndpoint {
            provider: if self.bedrock.is_some() { Provider::Bedrock } else { Provider::Anthropic },
            base_url: self.base_url().trim_end_matches('/').into(),
            key: Secret::new(crate::egress::PLACEHOLDER),
            is_gateway: self.base_url.is_some(),
            default_model: None,
            region: self.bedrock.as_ref().map(|bedrock| bedrock.region.clone()),
            project: None,
        }
    }

    /// The URL that requests go to, with the default filled in.
    pub fn base_url(&self) -> String {
        match (&self.base_url, &self.bedrock) {
            (Some(url), _) => url.clone(),
            (None, Some(bedrock)) => {
                format!("https://bedrock-runtime.{}.amazonaws.com", bedrock.region)
            }
            (None, None) => "https://api.anthropic.com".into(),
        }
    }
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
    /// Whether to discard the stored gateway, headers and Bedrock settings.
    #[serde(default)]
    pub replace: bool,
    /// The stored key's `url` when the caller read it, or an empty string if there was no key. If
    /// it has changed since, the request fails with 409.
    pub expected_url: Option<String>,
}

/// A stored model key's settings, without its secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelKey {
    pub scope: ModelScope,
    /// The URL that the key is sent to.
    pub url: String,
    /// The gateway's URL, if one was set.
    pub base_url: Option<String>,
    pub bedrock: Option<Bedrock>,
    /// The header that carries the key, if one was set.
    pub header: Option<String>,
    /// The word before the key in that header, if one was set.
    pub prefix: Option<String>,
    /// The names of the extra headers, including the secret ones.
    #[serde(default)]
    #[schema(required)]
    pub header_names: Vec<String>,
}

keywords!(
    /// Who a model key belongs to: the caller (`user`), or the organisation (`org`), whose key
    /// serves users who have none.
    ModelScope, "a key's scope" {
    User = "user",
    Org = "org",
});

/// The accounts that a user has connected, without their secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connections {
    /// The git hosts for which the user has stored a token.
    pub git_hosts: Vec<String>,
    /// The stored user name for each git host that has one.
    #[serde(default)]
    #[schema(required)]
    pub git_usernames: BTreeMap<String, String>,
    /// Which model key this user's sessions use. Absent if there is none.
    pub model: Option<ModelScope>,
    /// The stored model keys that this user may replace.
    #[serde(default)]
    #[schema(required)]
    pub model_keys: Vec<ModelKey>,
    /// Whether the team has a model key, which serves users who have none.
    #[serde(default)]
    #[schema(required)]
    pub has_team_model_key: bool,
    /// The GitHub hosts for which the user has a webhook secret.
    #[serde(default)]
    #[schema(required)]
    pub github_webhooks: Vec<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn login(mut settings: Value, key: &str) -> ModelLogin {
        settings["key"] = key.into();
        serde_json::from_value(settings).unwrap()
    }

    #[test]
    fn a_git_host_is_found_in_its_url_or_a_repository() {
        let host = |text: &str| text.parse::<GitHost>().map(|given| given.host.to_string());
        for text in [
            " GitHub.com ",
            "HTTPS://github.com/",
            "https://github.com/acme/app.git",
            "github.com/acme/app",
            "git@github.com:acme/app.git",
            "acme/app",
        ] {
            assert_eq!(host(text).unwrap(), "github.com", "{text}");
        }
        for text in ["git.test:3000", "http://git.test:3000", "https://git.test:3000/acme/app"] {
            assert_eq!(host(text).unwrap(), "git.test:3000", "{text}");
        }
        for text in ["", "a b", "ftp://git.test", "https://me:hunter2@git.test"] {
            assert!(!host(text).unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_new_key_inherits_the_old_settings_only_for_the_same_host() {
        let gateway = json!({
            "base_url": "https://llm.test/a",
            "header": "X-Key",
            "prefix": "Key",
            "secret_headers": {"X-Pass": "1"},
        });
        let with = |key: &str, value: Value| {
            let mut changed = gateway.clone();
            changed[key] = value;
            changed
        };
        let aws = |id: &str, region: &str| json!({"access_key_id": id, "region": region});
        let endpoint =
            |id: &str| json!({"base_url": "https://vpc.test", "bedrock": aws(id, "eu-west-1")});
        let check = |old: &Value, given: Value, wanted: Option<Value>| {
            let wanted = login(wanted.unwrap_or(given.clone()), "new");
            assert_eq!(json!(login(given, "new").over(login(old.clone(), "old"))), json!(wanted));
        };
        check(&gateway, json!({}), Some(gateway.clone()));
        check(&gateway, json!({"base_url": null, "header": "X-Key"}), Some(gateway.clone()));
        check(
            &gateway,
            json!({"base_url": "https://LLM.test/b"}),
            Some(with("base_url", json!("https://LLM.test/b"))),
        );
        check(
            &gateway,
            json!({"secret_headers": {"x-pass": "2"}}),
            Some(with("secret_headers", json!({"x-pass": "2"}))),
        );
        check(&endpoint("A"), json!({}), Some(endpoint("A")));
        check(&endpoint("A"), json!({"bedrock": aws("B", "eu-west-1")}), Some(endpoint("B")));
        let bedrock = login(json!({"bedrock": aws("A", "eu-west-1")}), "old");
        assert_eq!(
            login(json!({"header": "X-Key"}), "new").over(bedrock.clone()).base_url(),
            bedrock.base_url()
        );
        for old in [&gateway, &endpoint("A")] {
            check(old, json!({"base_url": "https://other.test"}), None);
            check(old, json!({"base_url": "https://llm.test:8443/a"}), None);
            check(old, json!({"bedrock": aws("B", "us-east-1")}), None);
        }
    }
}
