//! Connectors: remote MCP servers that a user has added, and that their sessions can use.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, ErrorCode, Failure, Invalid, Secret};

/// The name at which a sandbox finds its connectors, as `http://HOST/NAME`. The proxy answers it.
pub const SANDBOX_HOST: &str = "connectors.berth.internal";

/// The route that relays connectors for a session that has only a session token. Append `/NAME`.
pub const RELAY_PATH: &str = "/v1/session/connectors";

/// How many connectors a session, an environment or a routine may name.
const MAX_CHOSEN: usize = 50;

/// How many tools berth remembers of a server, and a connector may allow.
pub const MAX_TOOLS: usize = 2000;

/// The longest name of a tool.
pub const MAX_TOOL_BYTES: usize = 256;

keywords!(
    /// How berth authenticates to a connector's server.
    ConnectorAuth, "a way to authenticate" {
    None = "none",
    Token = "token",
    OAuth = "oauth",
});

/// A connector, without its secrets.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connector {
    pub name: String,
    /// The server's URL. Its query is left out, because it may hold a key.
    pub url: String,
    pub auth: ConnectorAuth,
    /// The tools that sessions may call. If it is empty, they may use all that the server offers.
    pub tools: Vec<String>,
    /// The tools that the server offered when it was last tried.
    pub server_tools: Vec<String>,
    /// Present if the user must sign in again.
    #[schema(required)]
    pub error: Option<String>,
}

/// A request to add a connector that has a fixed token, or needs none.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConnector {
    /// Up to 32 letters, digits, `-` and `_`. Case is ignored.
    pub name: String,
    /// The server's Streamable HTTP endpoint.
    pub url: Secret,
    /// The tools that sessions may call. The default is all that the server offers.
    #[serde(default)]
    pub tools: Vec<String>,
    pub token: Option<Secret>,
    /// The header that carries the token as it is. The default is `Authorization: Bearer TOKEN`.
    pub header: Option<String>,
}

/// A change to a connector.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectorUpdate {
    /// The tools that sessions may call. An empty list allows all that the server offers.
    pub tools: Vec<String>,
}

/// A request to begin an OAuth sign-in for a connector.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConnectorSignIn {
    pub name: String,
    /// The server's Streamable HTTP endpoint. Leave it out to sign in again to a stored connector,
    /// which keeps its settings.
    pub url: Option<Secret>,
    /// The tools that sessions may call. The default is all that the server offers.
    #[serde(default)]
    pub tools: Vec<String>,
    /// Where the browser returns to. It must have `https` or a loopback host.
    pub redirect_uri: String,
    /// A client that is already registered with the authorization server. By default berth
    /// registers one.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    /// The scopes to ask for. The default is those that the server names.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Whether to replace a connector that has this name.
    #[serde(default)]
    pub replace: bool,
}

/// A sign-in that waits for the user's browser. It is valid for 15 minutes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectorSignIn {
    /// The page to send the browser to.
    pub url: String,
    /// The `state` that the browser will return with.
    pub state: String,
    /// The sign-in's details, encrypted. Keep it until the browser returns.
    pub flow: String,
}

/// A request to finish a sign-in.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectorSignInResult {
    /// The `flow` of the sign-in.
    pub flow: String,
    /// The query of the URL that the browser returned to, without the `?`.
    pub query: Secret,
}

/// A proxy's request for what it needs to call a connector.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectorAccessRequest {
    pub name: String,
    /// The digest of a token that the connector's server has just refused.
    pub refused: Option<Digest>,
}

/// What a proxy needs to call a connector.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectorAccess {
    pub url: Secret,
    pub token: Option<Secret>,
    /// The header for the token, if it is not a bearer token.
    pub header: Option<String>,
    /// The allowed tools. If it is empty, every request is allowed.
    pub tools: Vec<String>,
    /// When to ask again.
    pub renew_in_secs: u64,
}

/// A request from a session to one of its connectors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConnectorCall {
    pub connector: String,
    /// The MCP method, such as `tools/call`. It is empty if the request could not be read.
    pub method: String,
    /// The tool, prompt or resource that the request names.
    #[schema(required)]
    pub name: Option<String>,
    /// The first 1,000 characters of the arguments' JSON.
    #[schema(required)]
    pub arguments: Option<String>,
    /// Present if berth refused the request, or could not deliver it.
    #[schema(required)]
    pub error: Option<Failure>,
}

impl ConnectorCall {
    /// The connector and what was asked of it, such as `linear: create_issue`.
    pub fn title(&self) -> String {
        match (self.method.as_str(), &self.name) {
            ("tools/call", Some(tool)) => format!("{}: {tool}", self.connector),
            (method, Some(name)) => format!("{}: {method} {name}", self.connector),
            ("", None) => self.connector.clone(),
            (method, None) => format!("{}: {method}", self.connector),
        }
    }
}

/// The failure of a connector whose OAuth tokens no longer work. `why` completes a sentence.
pub fn sign_in_again(name: &str, why: &str) -> Failure {
    let message = format!(
        "the connector {name} is signed out, because {why}. Sign in again with: berth connector \
         login {name}"
    );
    Failure::new(ErrorCode::ConnectorSignedOut, message)
}

/// When a token that expires at `expires_at` should be replaced: five minutes before, or halfway
/// through a short life.
pub fn renewal_time(issued_at: Timestamp, expires_at: Timestamp) -> Timestamp {
    expires_at - (expires_at.duration_since(issued_at) / 2).min(jiff::SignedDuration::from_mins(5))
}

/// Validates a connector's name, and returns it in lower case.
///
/// Agents make it part of each tool's name, between two pairs of underscores. Model APIs limit that
/// name's length and characters.
pub fn checked_name(name: &str) -> Result<String, Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    if is_plain
        && name.len() <= 32
        && name.starts_with(is_edge)
        && name.ends_with(is_edge)
        && !name.contains("__")
    {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Invalid::new(format!(
        "{:?} cannot name a connector: use up to 32 ASCII letters and digits, with - or a single \
         _ between them",
        format!("{name:.100}")
    )))
}

/// Validates the connectors that something names, and returns them sorted, each once.
pub fn checked_names(names: &[String]) -> Result<Vec<String>, Invalid> {
    let names: Result<Vec<_>, _> = names.iter().map(|name| checked_name(name.trim())).collect();
    let mut names = names?;
    names.sort();
    names.dedup();
    if names.len() > MAX_CHOSEN {
        return Err(Invalid::new(format!("too many connectors: the limit is {MAX_CHOSEN}")));
    }
    Ok(names)
}

/// Validates a list of allowed tools, and returns it sorted, with each tool once.
pub fn checked_tools(tools: &[String]) -> Result<Vec<String>, Invalid> {
    let mut tools: Vec<_> = tools.iter().map(|tool| tool.trim().to_owned()).collect();
    tools.sort();
    tools.dedup();
    match tools.iter().find(|tool| !is_tool_name(tool)) {
        Some(bad) => {
            Err(Invalid::new(format!("{:?} is not the name of a tool", format!("{bad:.100}"))))
        }
        None if tools.len() > MAX_TOOLS => {
            Err(Invalid::new(format!("too many tools: the limit is {MAX_TOOLS}")))
        }
        None => Ok(tools),
    }
}

/// Whether this is safe to store and show as a tool's name.
pub fn is_tool_name(name: &str) -> bool {
    (1..=MAX_TOOL_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_safe_in_a_path_and_in_a_tools_name() {
        let names = ["Linear", "my-db_2", " linear"].map(String::from);
        assert_eq!(checked_names(&names).unwrap(), ["linear", "my-db_2"]);
        for bad in ["", "a__b", "a_", "-a", "a/b", "a b", "a.b", "é", &"a".repeat(33)] {
            assert!(checked_name(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_blank_tool_is_an_error_and_never_means_every_tool() {
        assert!(checked_tools(&[" ".into()]).is_err());
        assert_eq!(checked_tools(&["b".into(), "a ".into(), "b".into()]).unwrap(), ["a", "b"]);
    }

    #[test]
    fn a_token_is_replaced_before_it_expires() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(renewal_time(at(0), at(3600)), at(3300));
        assert_eq!(renewal_time(at(0), at(10)), at(5));
    }
}
