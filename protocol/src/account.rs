//! Users, and the accounts that they connect.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Secret, UserId};

keywords!(Role, "a role" {
    Member = "member",
    /// Also manages users, images, shared environments and the organisation's model key.
    Owner = "owner",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub user_id: UserId,
    pub email: String,
    pub role: Role,
    #[serde(default)]
    pub disabled: bool,
    #[serde(default)]
    pub limits: crate::usage::Limits,
    /// For the commits of sessions that are started without one.
    pub git_identity: Option<GitIdentity>,
    pub created_at: Timestamp,
}

/// The author of commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitIdentity {
    pub name: String,
    pub email: String,
}

impl GitIdentity {
    /// Refuses what git would refuse, or would change.
    pub fn checked(self) -> Result<Self, crate::Invalid> {
        let (name, email) = (self.name.trim().to_owned(), self.email.trim().to_owned());
        let fits = |text: &String| {
            text.len() <= 256
                && text.contains(char::is_alphanumeric)
                && !text.contains(|c: char| c.is_control() || "<>".contains(c))
        };
        match fits(&name) && fits(&email) {
            true => Ok(Self { name, email }),
            false => Err(crate::Invalid::new(
                "a git name and address must each be one line of up to 256 bytes, with no < or >",
            )),
        }
    }
}

impl std::fmt::Display for GitIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} <{}>", self.name, self.email)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub email: String,
    pub role: Role,
}

/// The only time that a user's token is shown.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedUser {
    pub user_id: UserId,
    pub token: Secret,
}

/// What is absent stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    /// Disabling revokes their tokens and pool secrets, archives their sessions and pauses their
    /// routines.
    pub disabled: Option<bool>,
}

keywords!(TokenKind, "a kind of token" {
    Api = "api",
    /// Half of it is in a browser's cookie, and half in the console's storage.
    Browser = "browser",
    /// It signs a browser in, once.
    Link = "link",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub token_id: String,
    pub name: String,
    pub kind: TokenKind,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Shown only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
}

keywords!(DependentKind, "a kind of credential" {
    Api = "api",
    Browser = "browser",
    Link = "link",
    RoutineToken = "routine_token",
    PoolSecret = "pool_secret",
});

/// A credential that was made with a token, and is revoked with it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Dependent {
    pub kind: DependentKind,
    /// Of the token, the routine or the secret.
    pub id: String,
    /// Of the token, the routine or the pool.
    pub name: String,
}

impl std::fmt::Display for Dependent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, id, name } = self;
        match kind {
            DependentKind::Api => write!(f, "the token {name} ({id})"),
            DependentKind::Browser => write!(f, "a signed-in browser ({id})"),
            DependentKind::Link => write!(f, "an unused sign-in link"),
            DependentKind::RoutineToken => write!(f, "the token of the routine {name}"),
            DependentKind::PoolSecret => write!(f, "a secret of the pool {name} ({id})"),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    /// Never when absent. It expires no later than the API token that the caller has, or signed in
    /// with.
    pub expires_in_secs: Option<u64>,
    /// The digest of a token that a terminal has made for itself. The server makes one when
    /// absent.
    pub digest: Option<crate::Digest>,
    /// For an owner, the address or id of another user to make it for.
    pub user: Option<String>,
    /// With `user`, first revokes all of their tokens and browsers, and what was made with those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

/// The ways to sign in besides a token.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInOptions {
    pub oidc: bool,
}

/// A user's token for one git host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitLogin {
    /// The user name that goes with the token. Most hosts accept any.
    pub username: Option<String>,
    pub token: Secret,
}

/// Where the model API serves an organisation's managed settings for Claude Code.
pub const MANAGED_SETTINGS_ROUTE: &str = "/api/claude_code/settings";

/// A key for the model API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelLogin {
    /// An HTTPS address. For a first key, Anthropic's API when absent, or with `bedrock` that
    /// region's.
    pub base_url: Option<String>,
    pub key: Secret,
    /// The header that carries the key. `x-api-key` when absent.
    pub header: Option<String>,
    /// The word before the key. When absent, `Bearer` for `Authorization` and otherwise nothing.
    pub prefix: Option<String>,
    /// Further headers that a gateway needs.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The same, with values that are masked in responses as the key is.
    #[serde(default)]
    pub secret_headers: BTreeMap<String, Secret>,
    /// When present, the model is on Amazon Bedrock, and `key` is the secret access key.
    pub bedrock: Option<Bedrock>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Bedrock {
    pub access_key_id: String,
    pub region: String,
}

impl ModelLogin {
    /// A key for Anthropic's own API.
    pub fn new(key: Secret) -> Self {
        let (headers, secret_headers) = Default::default();
        Self {
            base_url: None,
            key,
            header: None,
            prefix: None,
            headers,
            secret_headers,
            bedrock: None,
        }
    }

    /// This login in place of `old`. It keeps the settings that it does not give, unless it names
    /// another host: `old`'s headers are for `old`'s host alone.
    pub fn over(self, old: Self) -> Self {
        let origin = |url: &str| url::Url::parse(url).map(|url| url.origin()).ok();
        let stays = match (&self.base_url, &self.bedrock) {
            (Some(url), _) => origin(url) == origin(&old.base_url()),
            (None, Some(new)) => old.bedrock.as_ref().is_some_and(|old| old.region == new.region),
            (None, None) => true,
        };
        if !stays {
            return self;
        }
        // A header with its prefix, and a signature, are two ways to send the key.
        let (header, prefix) =
            match self.bedrock.is_none() && (self.header.is_none() || self.header == old.header) {
                true => (old.header, self.prefix.or(old.prefix)),
                false => (self.header, self.prefix),
            };
        Self {
            base_url: self.base_url.or(old.base_url),
            key: self.key,
            header,
            prefix,
            headers: merged_headers(old.headers, self.headers),
            secret_headers: merged_headers(old.secret_headers, self.secret_headers),
            bedrock: self.bedrock.or(old.bedrock),
        }
    }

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

fn merged_headers<T>(
    mut old: BTreeMap<String, T>,
    new: BTreeMap<String, T>,
) -> BTreeMap<String, T> {
    old.retain(|name, _| !new.keys().any(|given| given.eq_ignore_ascii_case(name)));
    old.into_iter().chain(new).collect()
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ModelKeyOptions {
    /// Whether to drop the stored gateway, headers and Bedrock settings.
    #[serde(default)]
    pub replace: bool,
    /// The stored key's `url` as the caller read it, or empty if there was none. If it differs
    /// now, the answer is 409.
    pub expected_url: Option<String>,
}

/// Where a stored model key is sent.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelKey {
    pub scope: ModelScope,
    pub url: String,
    /// The gateway, if it has one.
    pub base_url: Option<String>,
    pub bedrock: Option<Bedrock>,
    /// The header that carries the key, if one was chosen.
    pub header: Option<String>,
    /// The names of the further headers, secret or not.
    #[serde(default)]
    pub header_names: Vec<String>,
}

keywords!(
    /// Whose model key: the caller's, or the fallback for everyone.
    ModelScope, "a key's scope" {
    User = "user",
    Org = "org",
});

/// What a user has connected, without the secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connections {
    pub git_hosts: Vec<String>,
    /// By host, for those that have one stored.
    #[serde(default)]
    pub git_usernames: BTreeMap<String, String>,
    /// The key that this user's sessions use.
    pub model: Option<ModelScope>,
    /// The stored keys that this user may replace.
    #[serde(default)]
    pub model_keys: Vec<ModelKey>,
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
    fn a_new_key_keeps_the_settings_for_its_host_and_takes_none_to_another() {
        let gateway = json!({"base_url": "https://llm.test/a", "header": "X-Key", "prefix": "Key", "secret_headers": {"X-Pass": "1"}});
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
