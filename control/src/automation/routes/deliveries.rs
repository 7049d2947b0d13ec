//! Taking GitHub's webhooks. An event is stored and answered for at once, and worked on later.

use aws_lc_rs::hmac;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use berth_protocol::github::{Receiver, webhook_path};
use berth_protocol::{ErrorCode, Repository, Secret, UserId};
use jiff::Timestamp;
use serde_json::Value;
use utoipa_axum::routes;

use crate::automation::github::event::{Happening, Subject, text};
use crate::automation::github::fingerprint::Identity;
use crate::automation::github::{Site, key};
use crate::identity::Service;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, unauthenticated};
use crate::infra::http::{App, Routes};

/// GitHub sends no larger payload.
const LARGEST: usize = 25 << 20;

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

/// Takes an event of the App's, if `holder` is `app`, or of the webhooks of the user with that id.
#[utoipa::path(
    post,
    path = "/v1/github/webhooks/{host}/{holder}",
    security(()),
    params(
        ("X-Hub-Signature-256" = String, Header),
        ("X-GitHub-Event" = String, Header, description = "One that berth does not know is ignored."),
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
    let forged = || {
        unauthenticated(
            "X-Hub-Signature-256 does not match. The address and its secret come from: berth github webhook",
        )
    };
    let site = Site::parse(&host).map_err(|_| forged())?;
    let owner =
        (holder != "app").then(|| holder.parse::<UserId>()).transpose().map_err(|_| forged())?;
    let secret = control.store.receiver_secret(&site, owner.as_ref()).await?.ok_or_else(forged)?;
    let body = axum::body::to_bytes(body, LARGEST).await;
    let body = body.map_err(|_| {
        ControlError::new(ErrorCode::TooLarge, "the payload is cut short or over 25 MiB")
    })?;
    if !is_signed(&secret, &body, header("x-hub-signature-256")) {
        return Err(forged());
    }
    // A webhook's settings offer a form by default.
    let json = match body.starts_with(b"payload=") {
        true => url::form_urlencoded::parse(&body).next().unwrap_or_default().1.into_owned().into(),
        false => body,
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
    control.store.hear_of(&key(&repository), owner.as_ref(), &Subject::of(&payload)).await?;
    if let Ok(event) = header("x-github-event").parse()
        && let Some(happening) = Happening::read(
            event,
            repository,
            text(&payload["sender"]["login"]),
            Timestamp::now(),
            &payload,
        )
        && !control.store.subscribers(&key(&happening.repository), owner.as_ref()).await?.is_empty()
    {
        // A repository and its organisation may each have a webhook to this address.
        let identity = Identity::of(
            format!("{holder} {:.40}", header("x-github-hook-id")),
            &happening,
            &payload,
        );
        control
            .store
            .take_delivery(
                &format!("{holder} {} {id}", site.name()),
                owner.as_ref(),
                &happening,
                &identity,
            )
            .await?;
    }
    Ok(StatusCode::ACCEPTED)
}

/// Makes the secret of the caller's own webhooks on a site, in place of any other, and shows it
/// once.
#[utoipa::path(post, path = "/v1/connections/github/{host}/webhook", responses((status = OK, body = Receiver)))]
async fn rotate_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<Json<Receiver>> {
    let (site, secret) = (Site::parse(&host)?, crate::infra::sealing::new_token());
    control.store.put_login(&user.user_id, Service::GitHubReceiver(&site), &secret).await?;
    control.store.resume_polling(&site, Some(&user.user_id)).await?;
    let url = format!(
        "{}{}",
        control.config.public_url.trim_end_matches('/'),
        webhook_path(&site.name(), Some(&user.user_id))
    );
    Ok(Json(Receiver { url, secret }))
}

/// Forgets that secret. The caller's repositories on the site are polled again.
#[utoipa::path(delete, path = "/v1/connections/github/{host}/webhook", responses((status = NO_CONTENT)))]
async fn remove_receiver(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    let site = Site::parse(&host)?;
    match control.store.remove_login(&user.user_id, Service::GitHubReceiver(&site)).await? {
        true => control
            .store
            .resume_polling(&site, Some(&user.user_id))
            .await
            .map(|()| StatusCode::NO_CONTENT),
        false => Err(ControlError::not_found(format!("you have no webhook secret for {host}"))),
    }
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
