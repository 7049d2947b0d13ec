//! What a session's proxy is told, and what it reports.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account::{GitLogin, ModelLogin};
use crate::credential::CredentialWithSecret;
use crate::usage::Price;
use crate::{Host, HostRule, Repository};

/// What a sandbox holds in place of a key or token that the proxy adds.
pub const PLACEHOLDER: &str = "proxy-injected";

/// Everything that one session may reach. The default allows nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Policy {
    /// The environment's name, for the advice in a denial. Empty for a proxy that stands alone.
    pub environment: String,
    pub allow_all: bool,
    pub allow: Vec<HostRule>,
    /// Refused whatever else allows them. One with no port covers every port.
    pub deny: Vec<HostRule>,
    /// Whether the built-in list, `registries` and `operator_trusted` are allowed.
    pub trusted: bool,
    /// The package registries that probes found. They never get a credential.
    pub registries: Vec<Host>,
    pub operator_trusted: Vec<HostRule>,
    pub inspect_all: bool,
    pub repositories: Vec<Repository>,
    /// The branch that the agent may push.
    pub branch: Option<String>,
    pub push_branches: Vec<String>,
    pub git_hosts: Vec<GitHost>,
    /// Tokens for single repositories. Each is used in place of its host's.
    pub repository_logins: Vec<RepositoryLogin>,
    pub credentials: Vec<CredentialWithSecret>,
    pub model: Option<ModelLogin>,
    pub allow_model_fetch: bool,
    /// The operator's prices, which come before the built-in ones.
    pub model_prices: Vec<Price>,
    pub model_allowance: Option<Allowance>,
    /// Whether git hosts take no write at all.
    pub read_only: bool,
    /// A line that is added to what the session writes in issues and pull requests, by which berth
    /// knows its own words.
    pub signature: Option<String>,
    /// When to ask for the policy again, because a token in it will expire.
    pub renew_in_secs: Option<u64>,
    /// Why a token is missing, for the session's owner.
    pub notices: Vec<String>,
}

/// What a session may still spend on the model.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Allowance {
    pub usd: f64,
    /// What it is told once that is spent.
    pub refusal: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RepositoryLogin {
    pub repository: Repository,
    pub login: GitLogin,
}

/// A host that the session's owner has connected. Its login is present only if a repository on it
/// is attached.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GitHost {
    pub host: Host,
    pub port: u16,
    pub login: Option<GitLogin>,
}

keywords!(Decision, "a decision" {
    Allowed = "allowed",
    Denied = "denied",
});

/// One decision of the proxy: on a tunnelled connection, or on a request that it read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EgressRecord {
    pub time: Timestamp,
    pub host: Host,
    pub port: u16,
    pub decision: Decision,
    pub rule: String,
    /// For a denial, the line that the client was given.
    pub message: Option<String>,
}
