//! Users' outgoing webhooks, and the notifications that wait for them.

use berth_protocol::webhook::{Notification, Webhook, WebhookSettings};
use berth_protocol::{HostRule, Secret, UserId};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Row};

use crate::infra::db::{Store, document, now_ms, parsed, to_json, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;

const MAX_WEBHOOKS: usize = 20;

/// The sealed part of a webhook.
#[derive(Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) url: Secret,
    pub(crate) secret: Secret,
}

/// Queues the notification for each webhook that wants it. Returns whether any did.
pub(crate) async fn notify(
    connection: &mut AnyConnection,
    owner: &UserId,
    what: &Notification,
    unattended: bool,
) -> Result<bool> {
    let (query, mut is_wanted) =
        (sqlx::query("SELECT settings FROM webhooks WHERE owner_id = $1"), false);
    for row in query.bind(owner.as_str()).fetch_all(&mut *connection).await? {
        let settings: WebhookSettings = document(&row, "settings")?;
        if settings.events.contains(&what.event_type) && (unattended || !settings.unattended_only) {
            let query = sqlx::query(
                "INSERT INTO notifications (id, next_at, owner_id, name_key, body) VALUES ($1, $2, $3, $4, $5)",
            );
            let query = query
                .bind(crate::automation::notifications::new_id())
                .bind(now_ms())
                .bind(owner.as_str());
            query
                .bind(settings.name.to_lowercase())
                .bind(to_json(what))
                .execute(&mut *connection)
                .await?;
            is_wanted = true;
        }
    }
    Ok(is_wanted)
}

fn missing(name: &str) -> ControlError {
    ControlError::not_found(format!(
        "there is no webhook {name:?}. See yours with: berth webhook list"
    ))
}

impl Job {
    /// Whose it is, the name of its webhook, and what it says.
    pub(crate) fn notification(&self) -> Result<(UserId, String, Notification)> {
        Ok((
            parsed(&self.row, "owner_id")?,
            self.row.try_get("name_key")?,
            document(&self.row, "body")?,
        ))
    }
}

impl Store {
    pub(crate) async fn put_webhook(
        &self,
        owner: &UserId,
        settings: &WebhookSettings,
        host: &HostRule,
        endpoint: &Endpoint,
        replace: bool,
    ) -> Result<()> {
        let key = settings.name.to_lowercase();
        if self
            .webhooks(owner)
            .await?
            .iter()
            .filter(|other| other.settings.name.to_lowercase() != key)
            .count()
            >= MAX_WEBHOOKS
        {
            return Err(ControlError::invalid(format!(
                "you have the limit of {MAX_WEBHOOKS} webhooks"
            )));
        }
        let query = sqlx::query(
            "INSERT INTO webhooks (owner_id, name_key, settings, host, sealed) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (owner_id, name_key) DO UPDATE SET settings = $3, host = $4, sealed = $5, error = NULL WHERE $6 = 1",
        );
        let query =
            query.bind(owner.as_str()).bind(&key).bind(to_json(settings)).bind(host.to_string());
        let query = query
            .bind(self.seal(&format!("{owner} webhook:{key}"), endpoint).await?)
            .bind(i64::from(replace));
        match query.execute(&self.writer).await?.rows_affected() {
            0 => Err(ControlError::conflict(format!(
                "a webhook named {} exists already. Choose another name, or ask to replace it (--replace)",
                settings.name
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) async fn webhooks(&self, owner: &UserId) -> Result<Vec<Webhook>> {
        let query = sqlx::query("SELECT * FROM webhooks WHERE owner_id = $1 ORDER BY name_key")
            .bind(owner.as_str());
        let webhook = |row| {
            let settings = document(row, "settings")?;
            Ok(Webhook {
                settings,
                host: parsed(row, "host")?,
                error: row.try_get("error")?,
                secret: None,
            })
        };
        query.fetch_all(&self.reader).await?.iter().map(webhook).collect()
    }

    pub(crate) async fn endpoint(
        &self,
        owner: &UserId,
        name: &str,
    ) -> Result<(WebhookSettings, Endpoint)> {
        let (key, query) = (
            name.to_lowercase(),
            sqlx::query("SELECT * FROM webhooks WHERE owner_id = $1 AND name_key = $2"),
        );
        let row = query
            .bind(owner.as_str())
            .bind(without_nul(&key))
            .fetch_optional(&self.reader)
            .await?
            .ok_or_else(|| missing(name))?;
        Ok((document(&row, "settings")?, self.unseal(&format!("{owner} webhook:{key}"), &row)?))
    }

    pub(crate) async fn note_webhook_error(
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
        if removed.rows_affected() == 1 { Ok(()) } else { Err(missing(name)) }
    }
}
