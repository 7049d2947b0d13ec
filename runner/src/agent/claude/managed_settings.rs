//! An organisation's managed settings, for a session whose model requests go through the server.
//!
//! Claude Code fetches them only when it talks to Anthropic's own address, and here it talks to the
//! server's relay. So the runner fetches them, and passes them as the program that embeds
//! Claude Code may.

use berth_protocol::account::MANAGED_SETTINGS_ROUTE;
use berth_protocol::client::ClientError;
use berth_protocol::error_chain;
use berth_protocol::model::Provider;
use serde_json::Value;

use crate::machine::{Machine, ModelRoute};
use crate::session::Session;

/// Claude Code's argument, if the organisation or berth's team profile has any settings.
pub(super) async fn argument(session: &Session<'_>, machine: &Machine) -> Option<String> {
    let mut settings = fetch(session, machine).await.unwrap_or_default();
    crate::profile::managed::add_for_claude(session.plan, &mut settings);
    (!settings.is_null()).then(|| format!("--managed-settings={settings}"))
}

/// Like Claude Code, the session continues if the API is down.
async fn fetch(session: &Session<'_>, machine: &Machine) -> Option<Value> {
    let provider = machine.model.as_ref()?.provider;
    if machine.settings.model_route != ModelRoute::Relay || provider != Provider::Anthropic {
        return None;
    }
    match session.client().with_token(session.identity.token()).managed_settings().await {
        Ok(settings) => {
            let mut settings = settings?;
            // Variables may hold secrets, and every user of the host can read a command line.
            settings.remove("env");
            (!settings.is_empty()).then(|| Value::from(settings))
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
