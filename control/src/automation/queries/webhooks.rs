//! Users' outgoing webhooks, and the notifications that wait for them.

use berth_protocol::webhook::{Notification, Webhook, WebhookEvent, WebhookSettings};
use berth_protocol::{AtField, ErrorCode, HostRule, Secret, UserId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::automation::notifications;
use crate::infra::db::{FromRow, Json, Parsed, Store, now_ms, to_json, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::JobKind;
use crate::infra::signals::Topic;
use crate::sessions::Log;

const MAX_WEBHOOKS: usize = 20;

/// A notification's message is cut to this length.
pub(crate) const MAX_NOTIFICATION_CHARS: usize = 2000;

/// The sealed part of a webhook.
#[derive(Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) url: Secret,
    pub(crate) secret: Secret,
}

#[derive(FromRow)]
struct WebhookRow {
    settings: Json<WebhookSettings>,
    host: Parsed<HostRule>,
    sealed: String,
    error: Option<String>,
}

/// The row of a job that sends one notification to one webhook.
#[derive(FromRow)]
pub(crate) struct NotificationRow {
    pub(crate) owner_id: Parsed<UserId>,
    /// The webhook's name in lower case.
    pub(crate) name_key: String,
    pub(crate) body: Json<Notification>,
}

/// Queues the notification for each webhook that wants it. Returns whether any did.
pub(super) async fn queue_notification(
    connection: &mut AnyConnection,
    owner: &UserId,
    notification: &Notification,
    unattended: bool,
) -> Result<bool> {
    let query = sqlx::query_scalar::<_, Json<WebhookSettings>>(
        "SELECT settings FROM webhooks WHERE owner_id = $1",
    );
    let mut is_wanted = false;
    for Json(settings) in query.bind(owner.as_str()).fetch_all(&mut *connection).await? {
        if settings.events.contains(&notification.event_type)
            && (unattended || !settings.unattended_only)
        {
            let query = sqlx::query(
                "INSERT INTO notifications (id, next_at, owner_id, name_key, body)
                 VALUES ($1, $2, $3, $4, $5)",
            );
            let query = query.bind(notifications::new_id()).bind(now_ms()).bind(owner.as_str());
            query
                .bind(settings.name.to_lowercase())
                .bind(to_json(notification))
                .execute(&mut *connection)
                .await?;
            is_wanted = true;
        }
    }
    Ok(is_wanted)
}

fn not_found(name: &str) -> ControlError {
    ControlError::new(
        ErrorCode::WebhookNotFound,
        format!("there is no webhook {name:?}. See yours with: berth webhook list"),
    )
}

impl Log<'_> {
    /// Queues a notification about this session for its owner's webhooks.
    pub(crate) async fn notify_owner(
        &mut self,
        event_type: WebhookEvent,
        code: Option<ErrorCode>,
        message: String,
    ) -> Result<()> {
        let session = &self.session;
        let notification = Notification {
            event_type,
            time: Timestamp::now(),
            session_id: Some(session.id.clone()),
            url: None,
            routine_id: session.plan.routine.clone(),
            title: session.title.clone(),
            message: format!("{message:.MAX_NOTIFICATION_CHARS$}"),
            code,
            pull_request: session.pull_requests().next().map(|(_, url)| url),
            cost_usd: session.usage.cost_usd,
        };
        let unattended = session.progress.is_unattended();
        if queue_notification(&mut self.transaction, &session.owner, &notification, unattended)
            .await?
        {
            self.topics.push(Topic::Jobs(JobKind::Notifications));
        }
        Ok(())
    }
}

impl Store {
    /// Stores a webhook. One of the same name is an error unless `replace` is set.
    pub(crate) async fn put_webhook(
        &self,
        owner: &UserId,
        settings: &WebhookSettings,
        host: &HostRule,
        endpoint: &Endpoint,
        replace: bool,
    ) -> Result<()> {
        let key = settings.name.to_lowercase();
        let existing = self.webhooks(owner).await?;
        let others = existing.iter().filter(|other| other.settings.name.to_lowercase() != key);
        if others.count() >= MAX_WEBHOOKS {
            return Err(ControlError::invalid(format!(
                "you have reached the limit of {MAX_WEBHOOKS} webhooks. Remove one with: berth \
                 webhook remove NAME"
            )));
        }
        let query = sqlx::query(
            "INSERT INTO webhooks (owner_id, name_key, settings, host, sealed)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (owner_id, name_key) DO UPDATE
             SET settings = $3, host = $4, sealed = $5, error = NULL WHERE $6 = 1",
        );
        let query =
            query.bind(owner.as_str()).bind(&key).bind(to_json(settings)).bind(host.to_string());
        let query = query
            .bind(self.seal(&format!("{owner} webhook:{key}"), endpoint).await?)
            .bind(i64::from(replace));
        match query.execute(&self.writer).await?.rows_affected() {
            0 => Err(ControlError::new(
                ErrorCode::NameTaken,
                format!(
                    "a webhook named {} exists already. Choose another name, or ask to replace it \
                     (--replace)",
                    settings.name
                ),
            )
            .at("name")),
            _ => Ok(()),
        }
    }

    pub(crate) async fn webhooks(&self, owner: &UserId) -> Result<Vec<Webhook>> {
        let query = sqlx::query_as::<_, WebhookRow>(
            "SELECT * FROM webhooks WHERE owner_id = $1 ORDER BY name_key",
        )
        .bind(owner.as_str());
        let webhook = |row: WebhookRow| Webhook {
            settings: row.settings.0,
            host: row.host.0,
            error: row.error,
            secret: None,
        };
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(webhook).collect())
    }

    /// Loads a webhook's settings, and unseals its URL and secret.
    pub(crate) async fn endpoint(
        &self,
        owner: &UserId,
        name: &str,
    ) -> Result<(WebhookSettings, Endpoint)> {
        let key = name.to_lowercase();
        let query = sqlx::query_as::<_, WebhookRow>(
            "SELECT * FROM webhooks WHERE owner_id = $1 AND name_key = $2",
        );
        let row = query
            .bind(owner.as_str())
            .bind(without_nul(&key))
            .fetch_optional(&self.reader)
            .await?
            .ok_or_else(|| not_found(name))?;
        Ok((row.settings.0, self.unseal(&format!("{owner} webhook:{key}"), &row.sealed)?))
    }

    /// Records why a webhook's last delivery failed, or that it succeeded.
    pub(crate) async fn set_webhook_error(
        &self,
        owner: &UserId,
        name: &str,
        error: Option<String>,
    ) -> Result<()> {
        let query =
            sqlx::query("UPDATE webhooks SET error = $3 WHERE owner_id = $1 AND name_key = $2");
        Ok(query
            .bind(owner.as_str())
            .bind(name.to_lowercase())
            .bind(error)
            .execute(&self.writer)
            .await
            .map(drop)?)
    }

    pub(crate) async fn remove_webhook(&self, owner: &UserId, name: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM webhooks WHERE owner_id = $1 AND name_key = $2");
        let removed = query
            .bind(owner.as_str())
            .bind(without_nul(&name.to_lowercase()))
            .execute(&self.writer)
            .await?;
        if removed.rows_affected() == 1 { Ok(()) } else { Err(not_found(name)) }
    }
}
