//! Makes short-lived tokens for Vertex and Bedrock. A service account's private key and the host's
//! AWS credentials open more than inference, so they never leave the server.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use axum::body::Bytes;
use axum::http::Request;
use berth_protocol::account::ModelLogin;
use berth_protocol::model::Provider;
use berth_protocol::{Digest, Invalid, Secret, clean_text};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::Control;

/// How soon a session's policy is fetched again after a token could not be made.
pub(super) const RETRY_SECS: u64 = 15;

/// The host's credentials are renewed five minutes before they expire, at the latest.
const ROLE_RENEWAL_SECS: u64 = 120;

const TIMEOUT: Duration = Duration::from_secs(8);

/// Why there is no token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    /// Trying again does not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Default)]
pub(crate) struct ModelTokens {
    /// By the digest of the key file.
    google: Mutex<HashMap<Digest, AccessToken>>,
    /// Only its credentials are used. It finds and caches them as AWS's own clients do.
    aws: OnceCell<AmazonS3>,
}

#[derive(Clone)]
struct AccessToken {
    token: Secret,
    renew_at: Timestamp,
    expires_at: Timestamp,
}

/// A Google service account's JSON key file.
#[derive(Deserialize)]
pub(super) struct ServiceAccount {
    pub(super) project_id: Option<String>,
    client_email: String,
    private_key: Secret,
    private_key_id: Option<String>,
    token_uri: Option<String>,
}

impl ServiceAccount {
    pub(super) fn parse(file: Option<&Secret>) -> Result<Self, Invalid> {
        let text = clean_text(file.map_or("", Secret::expose));
        berth_protocol::limits::check_size("the key file", text.len(), 16 << 10)?;
        // serde's own message could quote the key.
        let account = serde_json::from_str::<Self>(&text).ok();
        account.filter(|it| it.assertion(Timestamp::now()).is_some()).ok_or_else(|| {
            Invalid::new(
                "vertex needs a service account's JSON key file, with its client_email and \
                 private_key. Make one with: gcloud iam service-accounts keys create",
            )
        })
    }

    fn token_url(&self) -> &str {
        let given = self.token_uri.as_deref().filter(|url| url.starts_with("https://"));
        given.unwrap_or("https://oauth2.googleapis.com/token")
    }

    /// The signed request for a token (RFC 7523).
    fn assertion(&self, now: Timestamp) -> Option<String> {
        let claims = json!({
            "iss": self.client_email,
            "aud": self.token_url(),
            "scope": "https://www.googleapis.com/auth/cloud-platform",
            "iat": now.as_second(),
            "exp": now.as_second() + 3600,
        });
        let mut header = Header::new(Algorithm::RS256);
        header.kid = self.private_key_id.clone();
        let key = EncodingKey::from_rsa_pem(self.private_key.expose().as_bytes()).ok()?;
        jsonwebtoken::encode(&header, &claims, &key).ok()
    }
}

impl ModelTokens {
    fn google(&self) -> MutexGuard<'_, HashMap<Digest, AccessToken>> {
        self.google.lock().expect("no panic holds this lock")
    }

    async fn for_host_role(&self, region: &str) -> Result<Secret, TokenError> {
        let none = |cause: &dyn std::fmt::Display| {
            TokenError::Refused(format!("the server's host has no AWS credentials: {cause}"))
        };
        let is_set = |name: &str| std::env::var_os(name).is_some();
        let others = [
            "AWS_ACCESS_KEY_ID",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        ];
        // object_store does not know this variable, and would ask the metadata service.
        if std::env::var("AWS_EC2_METADATA_DISABLED")
            .is_ok_and(|it| it.eq_ignore_ascii_case("true"))
            && !others.into_iter().any(is_set)
        {
            return Err(none(&"AWS_EC2_METADATA_DISABLED is set, and no other source is"));
        }
        let build = || async { AmazonS3Builder::from_env().with_bucket_name("unused").build() };
        let client = self.aws.get_or_try_init(build).await.map_err(|error| none(&error))?;
        let found = tokio::time::timeout(TIMEOUT, client.credentials().get_credential()).await;
        let found = found.map_err(|_| none(&"nothing answered"))?.map_err(|error| none(&error))?;
        let (id, secret, token) = (&found.key_id, &found.secret_key, found.token.as_deref());
        berth_proxy::bedrock_api_key(id, secret, token, region, SystemTime::now())
            .ok_or_else(|| none(&"they cannot sign a request"))
    }
}

impl Control {
    /// The login with the key that a proxy sends, and in how many seconds that must be renewed.
    pub(super) async fn sendable_login(
        &self,
        login: &ModelLogin,
    ) -> Result<(ModelLogin, Option<u64>), TokenError> {
        let (key, seconds) = if login.uses_host_role() {
            let region = login.region().unwrap_or_default();
            (self.model_tokens.for_host_role(region).await?, ROLE_RENEWAL_SECS)
        } else if let (Provider::Vertex, Some(file)) = (login.provider(), &login.key) {
            let AccessToken { token, renew_at, .. } = self.google_token(file).await?;
            let seconds = renew_at.duration_since(Timestamp::now()).as_secs() + 1;
            (token, seconds.max(RETRY_SECS as i64) as u64)
        } else {
            return Ok((login.clone(), None));
        };
        Ok((ModelLogin { key: Some(key), ..login.clone() }, Some(seconds)))
    }

    /// The cached token, or a new one if that is due. While Google cannot be reached, the old one
    /// serves until it expires.
    async fn google_token(&self, file: &Secret) -> Result<AccessToken, TokenError> {
        let (id, now) = (Digest::of(file.expose()), Timestamp::now());
        let cached = self.model_tokens.google().get(&id).cloned().filter(|it| it.expires_at > now);
        if let Some(fresh) = cached.clone().filter(|it| it.renew_at > now) {
            return Ok(fresh);
        }
        match (self.request_google_token(file, now).await, cached) {
            (Err(TokenError::Unavailable(_)), Some(cached)) => Ok(cached),
            (Err(error), _) => Err(error),
            (Ok(token), _) => {
                let mut tokens = self.model_tokens.google();
                tokens.retain(|_, token| token.expires_at > now);
                tokens.insert(id, token.clone());
                Ok(token)
            }
        }
    }

    async fn request_google_token(
        &self,
        file: &Secret,
        now: Timestamp,
    ) -> Result<AccessToken, TokenError> {
        let account = ServiceAccount::parse(Some(file))
            .map_err(|error| TokenError::Refused(error.to_string()))?;
        let form = format!(
            "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer&assertion={}",
            account.assertion(now).unwrap_or_default()
        );
        let request = Request::post(account.token_url())
            .header("content-type", "application/x-www-form-urlencoded")
            .body(Bytes::from(form))
            .map_err(|_| TokenError::Refused("the key file's token_uri is not a URL".into()))?;
        let unavailable = |why: &dyn std::fmt::Display| {
            TokenError::Unavailable(format!("Google gave no token for the service account: {why}"))
        };
        let response = tokio::time::timeout(TIMEOUT, self.caller.send(request)).await;
        let response = response.map_err(|it| unavailable(&it))?.map_err(|it| unavailable(&it))?;
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let Some(token) = body["access_token"].as_str() else {
            return Err(match body["error_description"].as_str().or(body["error"].as_str()) {
                Some(why) if matches!(response.status().as_u16(), 400 | 401) => {
                    TokenError::Refused(format!("Google refused the service account: {why:.200}"))
                }
                _ => unavailable(&response.status()),
            });
        };
        let life =
            SignedDuration::from_secs(body["expires_in"].as_i64().unwrap_or(0).clamp(60, 3600));
        Ok(AccessToken {
            token: Secret::new(token),
            renew_at: now + life / 2,
            expires_at: now + life,
        })
    }
}
