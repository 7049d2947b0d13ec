//! Where a session's agent finds its connectors. Their real URLs and tokens stay with the proxy, or
//! with the server's relay.

use berth_protocol::connector::{RELAY_PATH, SANDBOX_HOST};
use berth_protocol::{Failure, Secret, error_chain};
use berth_proxy::Proxy;
use serde_json::{Map, json};

use crate::machine::{Machine, ModelRoute};
use crate::self_hosted::identity::TOKEN_VARIABLE;
use crate::session::Session;

/// Tells scripts where the connectors are. Each is at `$BERTH_CONNECTORS_URL/NAME`.
const URL_VARIABLE: &str = "BERTH_CONNECTORS_URL";

/// A connector, as an agent is given it.
pub(crate) struct McpServer {
    pub(crate) name: String,
    pub(crate) url: String,
    /// The session's own token, which the relay needs.
    pub(crate) token: Option<Secret>,
}

fn base_url(session: &Session<'_>, route: ModelRoute) -> String {
    match route {
        ModelRoute::Proxy => format!("http://{SANDBOX_HOST}"),
        ModelRoute::Relay => format!("{}{RELAY_PATH}", session.client().url()),
    }
}

/// The variable for scripts, if the session has connectors.
pub(crate) fn variable(session: &Session<'_>, route: ModelRoute) -> Option<(String, String)> {
    let has_any = !session.plan.usable_connectors().is_empty();
    has_any.then(|| (URL_VARIABLE.into(), base_url(session, route)))
}

pub(crate) fn servers(session: &Session<'_>, machine: &Machine) -> Vec<McpServer> {
    let route = machine.settings.model_route;
    let server = |name| McpServer {
        url: format!("{}/{name}", base_url(session, route)),
        token: (route == ModelRoute::Relay).then(|| session.identity.token()),
        name,
    };
    session.plan.usable_connectors().into_iter().map(server).collect()
}

/// Claude Code's argument for these servers. Other users of a host can read a command line, so it
/// has the name of the token's variable, which Claude Code expands.
pub(crate) fn claude_argument(servers: &[McpServer]) -> Option<String> {
    let entry = |McpServer { name, url, token }: &McpServer| {
        let mut entry = json!({"type": "http", "url": url});
        if token.is_some() {
            entry["headers"] = json!({"Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}")});
        }
        (name.clone(), entry)
    };
    let entries: Map<_, _> = servers.iter().map(entry).collect();
    (!entries.is_empty()).then(|| format!("--mcp-config={}", json!({"mcpServers": entries})))
}

/// Lets a sandbox's proxy ask the server for its connectors' tokens.
pub(crate) fn attach(proxy: Proxy, session: &Session<'_>) -> Proxy {
    let (client, lease) = (session.client().clone(), session.lease().clone());
    proxy.with_connectors(move |request| {
        let (client, lease) = (client.clone(), lease.clone());
        async move {
            let access = client.connector_access(&lease, &request).await;
            access.map_err(|error| Failure::new(error.code(), error_chain(&error)))
        }
    })
}
