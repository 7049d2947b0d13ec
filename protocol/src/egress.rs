//! The network policy that a session's proxy enforces, and the decisions that it reports.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account::{GitLogin, ModelLogin};
use crate::connector::ConnectorCall;
use crate::credential::CredentialWithSecret;
use crate::forge::Forges;
use crate::usage::Price;
use crate::{Host, HostRule, Repository};

/// The value that a sandbox sees in place of a real key or token, which the proxy adds.
pub const PLACEHOLDER: &str = "proxy-injected";

/// Everything that one session may reach. The default allows nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Policy {
    /// The environment's name, used in the advice of a denial. Empty for a standalone proxy.
    pub environment: String,
    /// Whether every public host is allowed.
    pub allow_all: bool,
    /// The allowed hosts.
    pub allow: Vec<HostRule>,
    /// Hosts that are denied even if another rule allows them. A rule without a port covers every
    /// port.
    pub deny: Vec<HostRule>,
    /// Whether the built-in trusted list, `registries` and `operator_trusted` are allowed.
    pub trusted: bool,
    /// The package registries that probes found. They never get a credential.
    pub registries: Vec<Host>,
    /// The hosts that the operator added to the trusted list.
    pub operator_trusted: Vec<HostRule>,
    /// Whether the proxy terminates every TLS connection, and not only those that need it.
    pub inspect_all: bool,
    /// The repositories that are attached to the session.
    pub repositories: Vec<Repository>,
    /// The branch that the agent may push.
    pub branch: Option<String>,
    /// Patterns for other branches that the agent may push.
    pub push_branches: Vec<String>,
    pub git_hosts: Vec<GitHost>,
    /// The kinds of the git hosts, which decide the rules for their APIs.
    pub forges: Forges,
    /// Tokens for single repositories. Each takes precedence over the token of its host.
    pub repository_logins: Vec<RepositoryLogin>,
    pub credentials: Vec<CredentialWithSecret>,
    /// The names of the session's connectors. The proxy asks for the rest when it needs it.
    pub connectors: Vec<String>,
    /// The model key that the proxy adds to requests for the model API.
    pub model: Option<ModelLogin>,
    /// Whether the agent may ask the model's servers to fetch URLs for it.
    pub allow_model_fetch: bool,
    /// The operator's prices. They take precedence over the built-in ones.
    pub model_prices: Vec<Price>,
    /// What the session may still spend. Absent if there is no limit.
    pub model_allowance: Option<Allowance>,
    /// Whether all writes to git hosts are denied.
    pub read_only: bool,
    /// A line that is added to the session's text in issues and pull requests, so that berth can
    /// recognise its own comments.
    pub signature: Option<String>,
    /// When to fetch the policy again, because a token in it will expire.
    pub renew_in_secs: Option<u64>,
    /// Messages for the session's owner that explain why a token is missing.
    pub notices: Vec<String>,
}

/// What a session may still spend on the model.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Allowance {
    /// The remaining amount, in US dollars.
    pub usd: f64,
    /// The error message that the agent gets once the amount is spent.
    pub refusal: String,
}

/// A git token for one repository.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RepositoryLogin {
    pub repository: Repository,
    pub login: GitLogin,
}

/// A git host that the session's owner has connected.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GitHost {
    pub host: Host,
    pub port: u16,
    /// Present only if a repository on this host is attached to the session.
    pub login: Option<GitLogin>,
}

keywords!(
    /// Whether the proxy allowed a connection or request.
    Decision, "a decision" {
    Allowed = "allowed",
    Denied = "denied",
});

/// One decision of the proxy, on a tunnelled connection or on an inspected request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EgressRecord {
    pub time: Timestamp,
    pub host: Host,
    pub port: u16,
    pub decision: Decision,
    /// The rule that decided.
    pub rule: String,
    /// For a denial, the message that the client received.
    pub message: Option<String>,
    /// Present for a call to a connector, and for a request to one that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Box<ConnectorCall>>,
}
