//! Verifying and reading a webhook's request.

use aws_lc_rs::hmac;
use axum::http::HeaderMap;
use berth_protocol::forge::Forge;
use berth_protocol::{Digest, ErrorCode, Repository, Secret};
use serde_json::Value;

use super::{Event, Site, host_api, unsupported};
use crate::infra::error::{ControlError, Result};

/// What one request of a webhook says.
pub(crate) struct Delivery {
    /// The same if the host sends the request again.
    pub(crate) id: String,
    /// Tells apart two webhooks that send to one address, if the host says which this is.
    pub(crate) hook: String,
    pub(crate) repository: Repository,
    pub(crate) subject: Subject,
    /// One request can stand for several events, or for none that a trigger could want.
    pub(crate) events: Vec<Event>,
}

/// The pull request or the commit that a delivery of any kind is about.
pub(crate) struct Subject {
    pub(crate) number: Option<u64>,
    pub(crate) commit: Option<String>,
}

impl Subject {
    /// Takes each from the first of its JSON pointers that has a value.
    pub(super) fn find(payload: &Value, numbers: &[&str], commits: &[&str]) -> Self {
        Self {
            number: numbers.iter().find_map(|path| payload.pointer(path)?.as_u64()),
            commit: commits.iter().find_map(|path| Some(payload.pointer(path)?.as_str()?.into())),
        }
    }
}

impl Delivery {
    /// For a host that gives each request a new id. A repeat is then known by its content, and so
    /// is the same event from a second webhook.
    pub(super) fn by_content(
        payload: &Value,
        repository: Repository,
        subject: Subject,
        events: Vec<Event>,
    ) -> Self {
        let id = Digest::of(payload.to_string()).hex();
        Self { id, hook: String::new(), repository, subject, events }
    }

    /// The error for a request whose sender is not known to have the secret.
    pub(crate) fn bad_signature() -> ControlError {
        ControlError::new(
            ErrorCode::InvalidSignature,
            "the webhook's signature or token does not match. Get the URL and its secret with: \
             berth git webhook HOST",
        )
    }

    /// Verifies a request, and reads it. `None` if it is about no repository.
    pub(crate) fn read(
        forge: Forge,
        site: &Site,
        secret: &Secret,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Option<Self>> {
        let api = host_api(forge)
            .filter(|api| !secret.expose().is_empty() && api.is_signed(headers, body, secret))
            .ok_or_else(Self::bad_signature)?;
        // A host can also send a form with the JSON in one field.
        let payload = if body.starts_with(b"payload=") {
            serde_json::from_str(&url::form_urlencoded::parse(body).next().unwrap_or_default().1)
        } else {
            serde_json::from_slice(body)
        };
        let payload: Value = payload
            .map_err(|error| ControlError::invalid(format!("the payload is not JSON: {error}")))?;
        api.read_delivery(site, headers, &payload)
    }

    /// The events to choose for a webhook, as the host's settings call them.
    pub(crate) fn events_to_choose(forge: Forge, site: &Site) -> Result<Vec<String>> {
        let api = host_api(forge).ok_or_else(|| unsupported(site, "a webhook"))?;
        Ok(api.webhook_events().iter().map(ToString::to_string).collect())
    }
}

/// A header's value, which is empty if the header is missing.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Whether `digits` are the body's HMAC-SHA256, in hexadecimal.
pub(super) fn has_hmac(secret: &Secret, body: &[u8], digits: &str) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
    hex::decode(digits).is_ok_and(|tag| hmac::verify(&key, body, &tag).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example is from GitHub's page on validating webhook deliveries.
    #[test]
    fn each_forge_takes_only_its_own_proof_of_the_secret() {
        let secret = "It's a Secret to Everybody";
        let digits = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let proofs = [
            (Forge::GitHub, "x-hub-signature-256", format!("sha256={digits}")),
            (Forge::Gitea, "x-gitea-signature", digits.into()),
            (Forge::Gitea, "x-forgejo-signature", digits.into()),
            (Forge::GitLab, "x-gitlab-token", secret.into()),
        ];
        let is_signed = |forge, name: &'static str, value: &str| {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.parse().unwrap());
            host_api(forge).unwrap().is_signed(&headers, b"Hello, World!", &Secret::new(secret))
        };
        for (forge, name, value) in &proofs {
            for (other, ..) in &proofs {
                assert_eq!(is_signed(*other, name, value), other == forge, "{name}");
            }
            for wrong in ["", &value[..value.len() - 2], &format!("{value}00")] {
                assert!(!is_signed(*forge, name, wrong), "{name}: {wrong}");
            }
        }
    }
}
