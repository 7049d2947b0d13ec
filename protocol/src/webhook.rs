//! Outgoing webhooks, which notify a user about their sessions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{HostRule, RoutineId, Secret, SessionId};

keywords!(
    /// An event that a webhook can be sent for.
    #[schema(as = Occasion)]
    WebhookEvent, "an event of a webhook" {
    Finished = "finished",
    Failed = "failed",
    NeedsInput = "needs_input",
});

keywords!(
    /// The format of a webhook's body.
    #[schema(as = Style)]
    WebhookFormat, "a webhook's format" {
    Json = "json",
    Slack = "slack",
});

/// A webhook's settings, without its URL.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookSettings {
    pub name: String,
    pub format: WebhookFormat,
    /// The events to send. An empty list means all of them.
    #[serde(default)]
    pub events: Vec<WebhookEvent>,
    /// Whether to skip turns that a person started.
    #[serde(default)]
    pub unattended_only: bool,
}

/// A request to add a webhook.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NewWebhook {
    #[serde(flatten)]
    pub settings: WebhookSettings,
    /// The URL to send to. It is stored as a secret, because such URLs often contain a token.
    pub url: Secret,
}

/// A stored webhook.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    #[serde(flatten)]
    pub settings: WebhookSettings,
    /// The host of the webhook's URL.
    pub host: HostRule,
    /// Why the last delivery failed.
    pub error: Option<String>,
    /// The key that signs deliveries. It is returned only when the webhook is added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// The body of a webhook delivery in the format `json`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    #[serde(rename = "type")]
    pub event_type: WebhookEvent,
    pub time: Timestamp,
    /// Absent for a run whose session could not be created.
    pub session_id: Option<SessionId>,
    /// The session's page in the console.
    pub url: Option<String>,
    pub routine_id: Option<RoutineId>,
    pub title: String,
    /// The start of the reply, the error, or the tool that needs permission.
    pub message: String,
    /// The code of the failure or limit that `message` reports, if it reports one.
    pub code: Option<crate::ErrorCode>,
    /// The URL of the session's pull request.
    pub pull_request: Option<String>,
    pub cost_usd: f64,
}
