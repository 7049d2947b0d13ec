//! The routes for the caller's outgoing webhooks.

use axum::http::StatusCode;
use berth_protocol::AtField;
use berth_protocol::limits;
use berth_protocol::webhook::{NewWebhook, Notification, Webhook, WebhookEvent};
use utoipa_axum::routes;

use crate::automation::notifications;
use crate::automation::queries::webhooks::Endpoint;
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::Replace;
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks, put_webhook))
        .routes(routes!(remove_webhook))
        .routes(routes!(test_webhook))
}

/// Lists the caller's webhooks.
#[utoipa::path(get, path = "/v1/webhooks", responses((status = OK, body = Vec<Webhook>)))]
async fn list_webhooks(control: App, Caller(user): Caller) -> Result<Json<Vec<Webhook>>> {
    control.store.webhooks(&user.user_id).await.map(Json)
}

/// Adds a webhook, and shows its signing secret once.
#[utoipa::path(
    post,
    path = "/v1/webhooks",
    params(Replace),
    responses((status = OK, body = Webhook)),
)]
async fn put_webhook(
    control: App,
    Caller(user): Caller,
    Query(Replace { replace }): Query<Replace>,
    Json(NewWebhook { mut settings, url }): Json<NewWebhook>,
) -> Result<Json<Webhook>> {
    limits::check_name("a webhook", &settings.name).at("name")?;
    url.validate().at("url")?;
    let host = control
        .caller
        .check(url.expose())
        .await
        .map_err(|error| ControlError::invalid(error.to_string()).at("url"))?;
    let wanted = |event_type: &WebhookEvent| {
        settings.events.is_empty() || settings.events.contains(event_type)
    };
    settings.events = [WebhookEvent::Finished, WebhookEvent::Failed, WebhookEvent::NeedsInput]
        .into_iter()
        .filter(wanted)
        .collect();
    audit::set_detail(serde_json::json!({"settings": settings, "host": host}));
    let endpoint = Endpoint { url, secret: notifications::new_secret() };
    control.store.put_webhook(&user.user_id, &settings, &host, &endpoint, replace).await?;
    Ok(Json(Webhook { settings, host, error: None, secret: Some(endpoint.secret) }))
}

/// Removes a webhook, and the notifications that are still queued for it.
#[utoipa::path(delete, path = "/v1/webhooks/{name}", responses((status = NO_CONTENT)))]
async fn remove_webhook(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    control.store.remove_webhook(&user.user_id, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Sends a test notification to a webhook, and reports whether the webhook accepted it.
#[utoipa::path(post, path = "/v1/webhooks/{name}/test", responses((status = NO_CONTENT)))]
async fn test_webhook(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let notification = Notification {
        event_type: WebhookEvent::Finished,
        time: jiff::Timestamp::now(),
        session_id: None,
        url: None,
        routine_id: None,
        title: "A test from berth".into(),
        message: "This webhook works.".into(),
        code: None,
        pull_request: None,
        cost_usd: 0.0,
    };
    control
        .send_notification(&user.user_id, &name, &notifications::new_id(), notification)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
