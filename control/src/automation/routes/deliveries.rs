//! The routes that receive GitHub's webhooks. An event is stored and acknowledged at once, and a
//! job processes it later.

use aws_lc_rs::hmac;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use berth_protocol::github::{Receiver, webhook_path};
use berth_protocol::{ErrorCode, Repository, Secret, UserId};
use jiff::Timestamp;
use serde_json::Value;
use utoipa_axum::routes;

use crate::automation::github::event::{Event, Subject, text};
use crate::automation::github::fingerprint::Fingerprint;
use crate::automation::github::{Site, repository_key};
use crate::identity::Service;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};
use crate::infra::sealing::new_token;

/// GitHub sends no larger payload.
const MAX_PAYLOAD_BYTES: usize = 25 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(take_delivery)).routes(routes!(rotate_receiver, remove_receiver))
}

fn is_signed(secret: &Secret, body: &[u8], signature: &str) -> bool {
    let tag = signature
        .strip_prefix("sha256=")
        .and_then(|digits| hex::decode(digits).ok())
        .unwrap_or_default();
    !secret.expose().is_empty()
        && hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), body, &tag)
            .is_ok()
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
    let header =
        |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let bad_signature = || {
        ControlError::new(
            ErrorCode::InvalidSignature,
            "X-Hub-Signature-256 does not match. Get the URL and its secret with: berth github \
             webhook",
        )
    };
    let site = Site::parse(&host).map_err(|_| bad_signature())?;
    let owner = (holder != "app")
        .then(|| holder.parse::<UserId>())
        .transpose()
        .map_err(|_| bad_signature())?;
    let secret =
        control.store.receiver_secret(&site, owner.as_ref()).await?.ok_or_else(bad_signature)?;
    let body = axum::body::to_bytes(body, MAX_PAYLOAD_BYTES).await;
    let body = body.map_err(|_| {
        ControlError::new(ErrorCode::TooLarge, "the payload is cut short or over 25 MiB")
    })?;
    if !is_signed(&secret, &body, header("x-hub-signature-256")) {
        return Err(bad_signature());
    }
    // GitHub's default content type is a form with the JSON in one field.
    let json = if body.starts_with(b"payload=") {
        url::form_urlencoded::parse(&body).next().unwrap_or_default().1.into_owned().into()
    } else {
        body
    };
    let payload: Value = serde_json::from_slice(&json)
        .map_err(|error| ControlError::invalid(format!("the payload is not JSON: {error}")))?;
    let id = Some(header("x-github-delivery")).filter(|id| (1..=128).contains(&id.len()));
    let id = id.ok_or_else(|| ControlError::invalid("the header X-GitHub-Delivery is missing"))?;
    let Ok(repository) =
        format!("https://{}/{}", site.name(), text(&payload["repository"]["full_name"]))
            .parse::<Repository>()
    else {
        return Ok(StatusCode::ACCEPTED);
    };
    control
        .store
        .record_webhook(&repository_key(&repository), owner.as_ref(), &Subject::of(&payload))
        .await?;
    if let Ok(kind) = header("x-github-event").parse()
        && let Some(event) = Event::parse(
            kind,
            repository,
            text(&payload["sender"]["login"]),
            Timestamp::now(),
            &payload,
        )
        && !control
            .store
            .subscribers(&repository_key(&event.repository), owner.as_ref())
            .await?
            .is_empty()
    {
        // A repository and its organisation may each have a webhook to this address.
        let fingerprint = Fingerprint::of(
            format!("{holder} {:.40}", header("x-github-hook-id")),
            &event,
            &payload,
        );
        control
            .store
            .queue_delivery(
                &format!("{holder} {} {id}", site.name()),
                owner.as_ref(),
                &event,
                &fingerprint,
            )
            .await?;
    }
    Ok(StatusCode::ACCEPTED)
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
    let site = Site::parse(&host)?;
    let secret = new_token();
    control.store.put_login(&user.user_id, Service::GitHubReceiver(&site), &secret).await?;
    control.store.resume_polling(&site, Some(&user.user_id)).await?;
    let url = format!(
        "{}{}",
        control.config.public_url.trim_end_matches('/'),
        webhook_path(&site.name(), Some(&user.user_id))
    );
    Ok(Json(Receiver { url, secret }))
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
    let site = Site::parse(&host)?;
    if !control.store.remove_login(&user.user_id, Service::GitHubReceiver(&site)).await? {
        let message = format!("you have no webhook secret for {host}");
        return Err(ControlError::new(ErrorCode::ConnectionNotFound, message));
    }
    control.store.resume_polling(&site, Some(&user.user_id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example is from GitHub's page on validating webhook deliveries.
    #[test]
    fn githubs_own_example_verifies() {
        let secret = Secret::new("It's a Secret to Everybody");
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(is_signed(&secret, b"Hello, World!", signature));
        assert!(
            !is_signed(&secret, b"Hello, World?", signature)
                && !is_signed(&secret, b"Hello, World!", "sha256=")
        );
    }
}
