//! The routes that receive git hosts' webhooks. An event is stored and acknowledged at once, and a
//! job processes it later.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use berth_protocol::forge::{Forge, Receiver};
use berth_protocol::github::webhook_path;
use berth_protocol::{ErrorCode, UserId};
use utoipa_axum::routes;

use crate::Control;
use crate::forge::fingerprint::Fingerprint;
use crate::forge::{Delivery, Site, repository_key};
use crate::identity::Service;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};
use crate::infra::sealing::new_token;

/// No host sends a larger payload.
const MAX_PAYLOAD_BYTES: usize = 25 << 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(take_delivery))
        .routes(routes!(take_git_delivery))
        .routes(routes!(rotate_receiver, remove_receiver))
        .routes(routes!(rotate_git_receiver, remove_git_receiver))
}

impl Control {
    /// Verifies a webhook's request, and queues its events. `owner` is `None` for the GitHub App.
    async fn receive_webhook(
        &self,
        forge: Forge,
        site: &Site,
        owner: Option<&UserId>,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<StatusCode> {
        let secret = self.store.receiver_secret(site, owner).await?;
        let secret = secret.ok_or_else(Delivery::bad_signature)?;
        let body = axum::body::to_bytes(body, MAX_PAYLOAD_BYTES).await.map_err(|_| {
            ControlError::new(ErrorCode::TooLarge, "the payload is cut short or over 25 MiB")
        })?;
        let Some(delivery) = Delivery::read(forge, site, &secret, headers, &body)? else {
            return Ok(StatusCode::ACCEPTED);
        };
        let repository = repository_key(&delivery.repository);
        self.store.record_webhook(&repository, owner, &delivery.subject).await?;
        if delivery.events.is_empty()
            || self.store.subscribers(&repository, owner).await?.is_empty()
        {
            return Ok(StatusCode::ACCEPTED);
        }
        let holder = owner.map_or("app", UserId::as_str);
        for (index, event) in delivery.events.iter().enumerate() {
            // A repository and its organisation may each have a webhook to this address.
            let fingerprint = Fingerprint::of(format!("{holder} {}", delivery.hook), event);
            let suffix = if index == 0 { String::new() } else { format!(" {index}") };
            let id = format!("{holder} {} {}{suffix}", site.name(), delivery.id);
            self.store.queue_delivery(&id, owner, event, &fingerprint).await?;
        }
        Ok(StatusCode::ACCEPTED)
    }

    async fn create_receiver(&self, user: &UserId, forge: Forge, site: &Site) -> Result<Receiver> {
        let events = Delivery::events_to_choose(forge, site)?;
        let secret = new_token();
        self.store.put_login(user, Service::GitHubReceiver(site), &secret).await?;
        self.store.resume_polling(site, Some(user)).await?;
        let path = match forge {
            Forge::GitHub => webhook_path(&site.name(), Some(user)),
            _ => format!("/v1/git/webhooks/{}/{user}", site.name()),
        };
        let url = format!("{}{path}", self.config.public_url.trim_end_matches('/'));
        Ok(Receiver { url, secret, events })
    }

    async fn delete_receiver(&self, user: &UserId, host: &str) -> Result<StatusCode> {
        let site = Site::parse(host)?;
        if !self.store.remove_login(user, Service::GitHubReceiver(&site)).await? {
            let message = format!("you have no webhook secret for {host}");
            return Err(ControlError::new(ErrorCode::ConnectionNotFound, message));
        }
        self.store.resume_polling(&site, Some(user)).await?;
        Ok(StatusCode::NO_CONTENT)
    }
}

/// Receives a webhook from GitHub. `holder` is `app` for the App's webhook, or the id of the user
/// whose webhook it is.
#[utoipa::path(
    post,
    path = "/v1/github/webhooks/{host}/{holder}",
    security(()),
    params(
        ("X-Hub-Signature-256" = String, Header),
        ("X-GitHub-Event" = String, Header, description = "Unknown events are ignored."),
        ("X-GitHub-Delivery" = String, Header, description = "A repeat within a week is ignored."),
    ),
    request_body = Object,
    responses((status = ACCEPTED)),
)]
async fn take_delivery(
    control: App,
    Path((host, holder)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let site = Site::parse(&host).map_err(|_| Delivery::bad_signature())?;
    let owner = (holder != "app").then(|| holder.parse::<UserId>()).transpose();
    let owner = owner.map_err(|_| Delivery::bad_signature())?;
    control.receive_webhook(Forge::GitHub, &site, owner.as_ref(), &headers, body).await
}

/// Receives a webhook from a git host that the user `holder` has connected.
///
/// GitLab sends the secret in `X-Gitlab-Token`. Gitea and Forgejo sign the body in
/// `X-Gitea-Signature`. Unknown events are ignored, and so is a repeat within a week.
#[utoipa::path(
    post,
    path = "/v1/git/webhooks/{host}/{holder}",
    security(()),
    request_body = Object,
    responses((status = ACCEPTED)),
)]
async fn take_git_delivery(
    control: App,
    Path((host, holder)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let site = Site::parse(&host).map_err(|_| Delivery::bad_signature())?;
    let owner = holder.parse::<UserId>().map_err(|_| Delivery::bad_signature())?;
    let forge = control.forge_at(&owner, &site).await?;
    control.receive_webhook(forge, &site, Some(&owner), &headers, body).await
}

/// Creates the secret for the caller's own webhooks on a GitHub host, and shows it once. Any
/// earlier secret stops working.
#[utoipa::path(
    post,
    path = "/v1/connections/github/{host}/webhook",
    responses((status = OK, body = Receiver)),
)]
async fn rotate_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<Json<Receiver>> {
    control.create_receiver(&user.user_id, Forge::GitHub, &Site::parse(&host)?).await.map(Json)
}

/// Removes the secret for the caller's own webhooks on a GitHub host. Their repositories there are
/// polled again.
#[utoipa::path(
    delete,
    path = "/v1/connections/github/{host}/webhook",
    responses((status = NO_CONTENT)),
)]
async fn remove_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    control.delete_receiver(&user.user_id, &host).await
}

/// Creates the secret for the caller's own webhooks on a git host, and shows it once. Any earlier
/// secret stops working.
#[utoipa::path(
    post,
    path = "/v1/connections/git/{host}/webhook",
    responses((status = OK, body = Receiver)),
)]
async fn rotate_git_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<Json<Receiver>> {
    let site = Site::parse(&host)?;
    let forge = control.forge_at(&user.user_id, &site).await?;
    control.create_receiver(&user.user_id, forge, &site).await.map(Json)
}

/// Removes the secret for the caller's own webhooks on a git host. Their repositories there are
/// polled again.
#[utoipa::path(
    delete,
    path = "/v1/connections/git/{host}/webhook",
    responses((status = NO_CONTENT)),
)]
async fn remove_git_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    control.delete_receiver(&user.user_id, &host).await
}
