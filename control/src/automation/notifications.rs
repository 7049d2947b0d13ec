//! Sending notifications to users' webhooks, signed as the Standard Webhooks specification says.

use aws_lc_rs::hmac;
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::webhook::{Notification, WebhookEvent, WebhookFormat};
use berth_protocol::{Secret, UserId};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;

const SECRET_PREFIX: &str = "whsec_";

pub(crate) fn new_id() -> String {
    format!("msg_{}", uuid::Uuid::now_v7().simple())
}

pub(crate) fn new_secret() -> Secret {
    Secret::new(format!(
        "{SECRET_PREFIX}{}",
        BASE64_STANDARD.encode(crate::infra::sealing::random_bytes())
    ))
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

/// With `&`, `<` and `>` escaped, no text from a session can mention anyone or disguise a link.
fn for_slack(notification: &Notification) -> Value {
    let Notification { title, message, url, pull_request, .. } = notification;
    let what = match notification.event_type {
        WebhookEvent::Finished => "Finished",
        WebhookEvent::Failed => "Failed",
        WebhookEvent::NeedsInput => "Needs input",
    };
    let lines = [format!("{what}: {title}"), message.clone()]
        .into_iter()
        .chain(pull_request.clone())
        .chain(url.clone());
    json!({"text": html_escape::encode_text(&lines.collect::<Vec<_>>().join("\n")), "mrkdwn": false, "unfurl_links": false})
}

impl Control {
    pub(crate) async fn deliver(&self, task: &Job) -> Result<()> {
        let (owner, name, notification) = task.notification()?;
        self.send_notification(&owner, &name, &task.id, notification).await
    }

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
            WebhookFormat::Slack => for_slack(&notification),
        };
        let (body, seconds) = (body.to_string(), Timestamp::now().as_second());
        let request = Request::post(endpoint.url.expose())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", sign(&endpoint.secret, id, seconds, &body))
            .body(body.into())
            .map_err(|error| ControlError::internal("make a webhook's request", &error))?;
        let error = match self.caller.send(request).await {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        self.store.note_webhook_error(owner, name, error.clone()).await?;
        error.map_or(Ok(()), |error| {
            Err(ControlError::conflict(format!("the webhook {name} failed: {error}")))
        })
    }
}
