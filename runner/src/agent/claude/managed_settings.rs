//! An organisation's managed settings, for a session whose model requests go through the server.
//!
//! Claude Code fetches them only when it talks to Anthropic's own address, and here it talks to the
//! server's relay. So the runner fetches them, and passes them as the program that embeds
//! Claude Code may.

use berth_protocol::account::MANAGED_SETTINGS_ROUTE;
use berth_protocol::client::ClientError;
use berth_protocol::error_chain;
use serde_json::Value;

use crate::machine::ModelRoute;
use crate::session::Session;

/// Claude Code's argument, if there are any settings. Like Claude Code, the session continues if
/// the API is down.
pub(super) async fn argument(session: &Session<'_>, route: ModelRoute) -> Option<String> {
    let policy = session.lease_handle.policy().borrow().clone();
    let is_bedrock = policy
        .is_some_and(|policy| policy.model.as_ref().is_some_and(|model| model.bedrock.is_some()));
    if route != ModelRoute::Relay || is_bedrock {
        return None;
    }
    match session.client().with_token(session.identity.token()).managed_settings().await {
        Ok(settings) => {
            let mut settings = settings?;
            // Variables may hold secrets, and every user of the host can read a command line.
            settings.remove("env");
            (!settings.is_empty()).then(|| format!("--managed-settings={}", Value::from(settings)))
        }
        Err(error) => {
            let cause = match error {
                ClientError::Status { status, .. } => format!("answered {status}"),
                other => format!("failed: {}", error_chain(&other)),
            };
            let notice = format!(
                "Claude Code starts without its organisation's managed settings: GET \
                 {MANAGED_SETTINGS_ROUTE} {cause}"
            );
            session.reporter.notice(notice).await;
            None
        }
    }
}
