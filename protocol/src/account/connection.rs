//! The git tokens that a user connects, and the list of all their connections.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ModelKey, ModelScope};
use crate::model::Provider;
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

/// The accounts that a user has connected, without their secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connections {
    /// The git hosts for which the user has stored a token.
    pub git_hosts: Vec<String>,
    /// The stored user name for each git host that has one.
    #[serde(default)]
    #[schema(required)]
    pub git_usernames: BTreeMap<String, String>,
    /// The kind of each git host.
    #[serde(default)]
    #[schema(required)]
    pub git_forges: BTreeMap<String, crate::forge::Forge>,
    /// `user` if this user has a model key, or else `org` if the team has one.
    pub model: Option<ModelScope>,
    /// The stored model keys that this user may replace.
    #[serde(default)]
    #[schema(required)]
    pub model_keys: Vec<ModelKey>,
    /// The providers for which this user or the team has a key.
    #[serde(default)]
    #[schema(required)]
    pub model_providers: Vec<Provider>,
    /// Whether the team has a model key, which serves users who have none.
    #[serde(default)]
    #[schema(required)]
    pub has_team_model_key: bool,
    /// The git hosts for which the user has a webhook secret.
    #[serde(default)]
    #[schema(required)]
    pub github_webhooks: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
