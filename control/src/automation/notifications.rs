//! Sending notifications to users' webhooks, signed as the Standard Webhooks specification says.

use aws_lc_rs::hmac;
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::webhook::{Notification, WebhookEvent, WebhookFormat};
use berth_protocol::{ErrorCode, Secret, UserId};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::queries::webhooks::NotificationRow;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;
use crate::infra::sealing::random_bytes;

const SECRET_PREFIX: &str = "whsec_";

/// Generates a notification's `webhook-id`, which stays the same when a delivery is retried.
pub(crate) fn new_id() -> String {
    format!("msg_{}", uuid::Uuid::now_v7().simple())
}

/// Generates a webhook's signing secret.
pub(crate) fn new_secret() -> Secret {
    Secret::new(format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(random_bytes())))
}

fn sign(secret: &Secret, id: &str, seconds: i64, body: &str) -> String {
    let key = BASE64_STANDARD
        .decode(secret.expose().trim_start_matches(SECRET_PREFIX))
        .unwrap_or_default();
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, &key),
        format!("{id}.{seconds}.{body}").as_bytes(),
    );
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

/// Formats a notification for Slack. `&`, `<` and `>` are escaped, so that text from a session
/// cannot mention anyone or disguise a link.
fn slack_payload(notification: &Notification) -> Value {
    let Notification { title, message, url, pull_request, .. } = notification;
    let heading = match notification.event_type {
        WebhookEvent::Finished => "Finished",
        WebhookEvent::Failed => "Failed",
        WebhookEvent::NeedsInput => "Needs input",
    };
    let lines = [format!("{heading}: {title}"), message.clone()]
        .into_iter()
        .chain(pull_request.clone())
        .chain(url.clone());
    let text = lines.collect::<Vec<_>>().join("\n");
    json!({"text": html_escape::encode_text(&text), "mrkdwn": false, "unfurl_links": false})
}

impl Control {
    /// Sends a queued notification.
    pub(crate) async fn deliver_notification(&self, job: &Job) -> Result<()> {
        let row: NotificationRow = job.decode()?;
        self.send_notification(&row.owner_id.0, &row.name_key, &job.id, row.body.0).await
    }

    /// Sends one notification to a webhook, and records whether that failed.
    #[tracing::instrument(
        name = "webhook",
        level = "error",
        skip_all,
        fields(%name, notification = %id, session = notification.session_id.as_ref().map(display))
    )]
    pub(crate) async fn send_notification(
        &self,
        owner: &UserId,
        name: &str,
        id: &str,
        mut notification: Notification,
    ) -> Result<()> {
        let (settings, endpoint) = self.store.endpoint(owner, name).await?;
        notification.url =
            notification.session_id.as_ref().map(|session| self.session_url(session));
        let body = match settings.format {
            WebhookFormat::Json => json!(notification),
            WebhookFormat::Slack => slack_payload(&notification),
        };
        let body = body.to_string();
        let seconds = Timestamp::now().as_second();
        let request = Request::post(endpoint.url.expose())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", sign(&endpoint.secret, id, seconds, &body))
            .body(body.into())
            .map_err(|error| ControlError::internal("make a webhook's request", &error))?;
        let error = match self.caller.send(request).await {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("its server answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        self.store.set_webhook_error(owner, name, error.clone()).await?;
        if let Some(error) = error {
            let message = format!("the webhook {name} failed: {error}");
            return Err(ControlError::new(ErrorCode::WebhookFailed, message));
        }
        tracing::debug!("a notification was delivered");
        Ok(())
    }
}
