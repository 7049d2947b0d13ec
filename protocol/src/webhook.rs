//! Outgoing webhooks, which tell a user of their sessions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{HostRule, RoutineId, Secret, SessionId};

keywords!(Occasion, "an event of a webhook" {
    Finished = "finished",
    Failed = "failed",
    NeedsInput = "needs_input",
});

keywords!(Style, "a webhook's format" {
    Json = "json",
    Slack = "slack",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookSettings {
    pub name: String,
    pub format: Style,
    /// All of them when empty.
    #[serde(default)]
    pub events: Vec<Occasion>,
    /// Whether to leave out the turns that a person started.
    #[serde(default)]
    pub unattended_only: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NewWebhook {
    #[serde(flatten)]
    pub settings: WebhookSettings,
    /// It often holds a token, so it is kept as a secret.
    pub url: Secret,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    #[serde(flatten)]
    pub settings: WebhookSettings,
    pub host: HostRule,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// The key of its signatures, shown only when it is added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// The body of a delivery in the format `json`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    #[serde(rename = "type")]
    pub occasion: Occasion,
    pub time: Timestamp,
    /// Absent for a run that could not make its session.
    pub session_id: Option<SessionId>,
    pub url: Option<String>,
    pub routine_id: Option<RoutineId>,
    pub title: String,
    /// The start of the reply, the error, or the tool that is asked about.
    pub message: String,
    pub pull_request: Option<String>,
    pub cost_usd: f64,
}
