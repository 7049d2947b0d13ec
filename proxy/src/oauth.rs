//! Access tokens by OAuth 2's client credentials grant (RFC 6749, section 4.4). They stay in the
//! proxy too.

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

/// By a digest of all that a token was asked with, so that an edited credential gets a new one.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<Digest, (Secret, Instant)>>);

impl Tokens {
    /// Concurrent requests share one grant.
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
        let granted = grant(pools, client, secret).await;
        let (token, life) =
            granted.map_err(|why| format!("no token came from {}: {why}", client.token_url))?;
        tokens.insert(key, (token.clone(), Instant::now() + life * 9 / 10));
        Ok(token)
    }

    /// Drops those that a server has refused.
    pub(crate) async fn forget(&self, refused: &[Secret]) {
        self.0.lock().await.retain(|_, (token, _)| !refused.contains(token));
    }
}

async fn grant(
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
    let answer = pools.ask(request, format!("grant_type=client_credentials{scope}").into()).await?;
    let token =
        Secret::new(answer["access_token"].as_str().ok_or("its answer has no access_token")?);
    // Some servers give the number as a string, and it is optional.
    let seconds = answer["expires_in"]
        .as_u64()
        .or_else(|| answer["expires_in"].as_str()?.parse().ok())
        .unwrap_or(300);
    Ok((token, Duration::from_secs(seconds.min(86_400))))
}
