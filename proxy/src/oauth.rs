//! Gets access tokens with OAuth 2's client credentials grant (RFC 6749, section 4.4). Like other
//! secrets, the tokens never leave the proxy.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::credential::OAuthClient;
use berth_protocol::{Digest, Secret};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::form_urlencoded;

use crate::pools::Pools;

/// A cache of access tokens. The key is a digest of the client and its secret, so an edited
/// credential gets a new token.
#[derive(Default)]
pub(crate) struct TokenCache(Mutex<HashMap<Digest, (Secret, Instant)>>);

impl TokenCache {
    /// Returns a cached token, or requests a new one. Concurrent callers share one request.
    pub(crate) async fn get(
        &self,
        pools: &Pools,
        client: &OAuthClient,
        secret: &Secret,
    ) -> Result<Secret, String> {
        let key = Digest::of(json!([client, secret]).to_string());
        let mut tokens = self.0.lock().await;
        tokens.retain(|_, (_, renew_at)| *renew_at > Instant::now());
        if let Some((token, _)) = tokens.get(&key) {
            return Ok(token.clone());
        }
        let granted = request_token(pools, client, secret).await;
        let (token, lifetime) = granted
            .map_err(|why| format!("cannot get an OAuth token from {}: {why}", client.token_url))?;
        tokens.insert(key, (token.clone(), Instant::now() + lifetime * 9 / 10));
        Ok(token)
    }

    /// Removes tokens that a server has rejected.
    pub(crate) async fn invalidate(&self, rejected: &[Secret]) {
        self.0.lock().await.retain(|_, (token, _)| !rejected.contains(token));
    }
}

async fn request_token(
    pools: &Pools,
    client: &OAuthClient,
    secret: &Secret,
) -> Result<(Secret, Duration), String> {
    let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let login = BASE64_STANDARD.encode(format!(
        "{}:{}",
        encoded(&client.client_id),
        encoded(secret.expose())
    ));
    let scope =
        client.scope.as_ref().map_or(String::new(), |scope| format!("&scope={}", encoded(scope)));
    let request = http::Request::post(&client.token_url)
        .header(AUTHORIZATION, format!("Basic {login}"))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let response =
        pools.fetch_json(request, format!("grant_type=client_credentials{scope}").into()).await?;
    let token =
        Secret::new(response["access_token"].as_str().ok_or("the response has no access_token")?);
    // Some servers give the number as a string, and it is optional.
    let seconds = response["expires_in"]
        .as_u64()
        .or_else(|| response["expires_in"].as_str()?.parse().ok())
        .unwrap_or(300);
    Ok((token, Duration::from_secs(seconds.min(86_400))))
}
