//! MCP's authorization flow: OAuth 2.1 with PKCE and resource indicators. `discovery` finds the
//! authorization server, and `sign_in` gets the first tokens. This file calls the token endpoint.

mod discovery;
mod sign_in;

use std::time::Duration;

use axum::http::request::Builder;
use axum::http::{Request, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Secret;
use berth_protocol::connector::renewal_time;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded;

use super::queries::Endpoint;
use super::remote::json_of;
use crate::Control;

const REVOCATION_TIMEOUT: Duration = Duration::from_secs(5);

/// berth as a client of one authorization server, for one MCP server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OAuthClient {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) revocation_endpoint: Option<String>,
    /// The MCP server that the tokens are for.
    pub(super) resource: String,
    pub(super) scopes: Vec<String>,
    pub(super) id: String,
    pub(super) secret: Option<Secret>,
    /// Whether the secret goes in a header, and not in the form.
    pub(super) uses_basic: bool,
    /// Whether the user gave the id. Otherwise berth registers again for each sign-in.
    pub(super) is_given: bool,
}

/// What is kept of a sign-in, besides the access token.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) client: OAuthClient,
    pub(super) refresh_token: Option<Secret>,
    pub(super) renew_at: Option<Timestamp>,
    pub(super) expires_at: Option<Timestamp>,
}

/// Why the token endpoint gave no token. A session may read the text, so it never has the server's
/// own sentences.
#[derive(Debug, PartialEq)]
pub(super) enum TokenError {
    /// Only a new sign-in helps.
    Refused(String),
    /// Another attempt may work.
    Failed(String),
}

impl OAuthClient {
    /// A form for `url`, with the client's credentials.
    fn form(&self, url: &str, fields: &[(&str, &str)]) -> (Builder, String) {
        let mut request =
            Request::post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields);
        match &self.secret {
            Some(secret) if self.uses_basic => {
                let encode = |text: &str| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                };
                let login = format!("{}:{}", encode(&self.id), encode(secret.expose()));
                let value = format!("Basic {}", BASE64_STANDARD.encode(login));
                request = request.header(header::AUTHORIZATION, value);
            }
            secret => {
                form.append_pair("client_id", &self.id);
                form.extend_pairs(secret.iter().map(|secret| ("client_secret", secret.expose())));
            }
        }
        (request, form.finish())
    }
}

/// Reads a token endpoint's answer: the access token, and what to keep beside it.
fn read_tokens(
    client: &OAuthClient,
    status: StatusCode,
    answer: &Value,
    now: Timestamp,
) -> Result<(Secret, Grant), TokenError> {
    let secret = |name| answer[name].as_str().map(Secret::new).filter(|it| it.validate().is_ok());
    let Some(token) = secret("access_token").filter(|_| status.is_success()) else {
        let is_code = |code: &&str| {
            code.len() <= 40 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        return Err(match answer["error"].as_str().filter(is_code).filter(|_| !is_passing) {
            None | Some("server_error" | "temporarily_unavailable" | "slow_down") => {
                TokenError::Failed(format!(
                    "the authorization server gave no token (HTTP {status})"
                ))
            }
            Some(code) => TokenError::Refused(format!("the authorization server answered {code}")),
        });
    };
    if answer["token_type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("dpop")) {
        return Err(TokenError::Refused("the token is not a bearer token".into()));
    }
    // Some servers send the number as text.
    let life =
        answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let life = life.filter(|seconds| (1.0..1e9).contains(seconds));
    let expires_at = life.map(|seconds| now + SignedDuration::from_secs(seconds as i64));
    let grant = Grant {
        client: client.clone(),
        refresh_token: secret("refresh_token"),
        renew_at: expires_at.map(|time| renewal_time(now, time)),
        expires_at,
    };
    Ok((token, grant))
}

impl Control {
    async fn request_tokens(
        &self,
        client: &OAuthClient,
        fields: &[(&str, &str)],
    ) -> Result<(Secret, Grant), TokenError> {
        let fields = [fields, &[("resource", client.resource.as_str())]].concat();
        let (request, form) = client.form(&client.token_endpoint, &fields);
        let asked_at = Timestamp::now();
        let response = self.fetch(request, form).await;
        let response = response.map_err(|error| TokenError::Failed(error.to_string()))?;
        read_tokens(client, response.status(), &json_of(&response), asked_at)
    }

    /// Trades the endpoint's refresh token for new tokens.
    pub(super) async fn refresh_tokens(&self, old: Endpoint) -> Result<Endpoint, TokenError> {
        let Some(Grant { client, refresh_token: Some(refresh_token), .. }) = &old.grant else {
            let why = "its token has expired, and the server gave no refresh token";
            return Err(TokenError::Refused(why.into()));
        };
        let fields = [("grant_type", "refresh_token"), ("refresh_token", refresh_token.expose())];
        let (token, mut grant) = self.request_tokens(client, &fields).await?;
        // A server that does not rotate its refresh tokens sends none.
        grant.refresh_token.get_or_insert_with(|| refresh_token.clone());
        Ok(Endpoint { token: Some(token), grant: Some(grant), ..old })
    }

    /// Tells the authorization server that berth no longer needs these tokens, if it takes that.
    pub(super) async fn revoke_tokens(&self, endpoint: &Endpoint) {
        if let Some(Grant { client, refresh_token, .. }) = &endpoint.grant
            && let Some(url) = &client.revocation_endpoint
            && let Some(token) = refresh_token.as_ref().or(endpoint.token.as_ref())
        {
            let (request, form) = client.form(url, &[("token", token.expose())]);
            // berth has deleted its copy, so a failure leaves nothing to do.
            let _ = tokio::time::timeout(REVOCATION_TIMEOUT, self.fetch(request, form)).await;
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub(in crate::connectors) fn client() -> OAuthClient {
        OAuthClient {
            issuer: "https://a.test".into(),
            token_endpoint: "https://a.test/token".into(),
            revocation_endpoint: None,
            resource: "https://b.test/mcp".into(),
            scopes: Vec::new(),
            id: "a:b".into(),
            secret: None,
            uses_basic: false,
            is_given: false,
        }
    }

    #[test]
    fn only_the_servers_own_refusal_signs_the_user_out() {
        let is_refused = |status, answer: Value| {
            let status = StatusCode::from_u16(status).unwrap();
            let error = read_tokens(&client(), status, &answer, Timestamp::UNIX_EPOCH).err();
            matches!(error.unwrap(), TokenError::Refused(_))
        };
        assert!(is_refused(400, json!({"error": "invalid_grant"})));
        assert!(is_refused(200, json!({"error": "bad_refresh_token"})));
        assert!(!is_refused(500, json!({"error": "invalid_grant"})));
        assert!(!is_refused(400, json!({"error": "temporarily_unavailable"})));
        assert!(!is_refused(403, Value::Null));
        assert!(!is_refused(200, json!({"access_token": "a\r\nb: c"})));
    }

    #[test]
    fn a_tokens_life_is_a_number_or_text_and_may_be_missing() {
        let expiry = |life: Value| {
            let answer = json!({"access_token": "a", "expires_in": life});
            let read = read_tokens(&client(), StatusCode::OK, &answer, Timestamp::UNIX_EPOCH);
            read.unwrap().1.expires_at.map(Timestamp::as_second)
        };
        assert_eq!([json!(60), json!("60")].map(expiry), [Some(60); 2]);
        assert_eq!([json!(null), json!(0), json!(1e300)].map(expiry), [None; 3]);
    }

    #[test]
    fn a_clients_secret_goes_in_the_header_or_in_the_form() {
        let sent = |uses_basic| {
            let client = OAuthClient { secret: Some(Secret::new("s/")), uses_basic, ..client() };
            let (request, form) = client.form("https://a.test", &[("code", "a b")]);
            (request.headers_ref().unwrap().get("authorization").cloned(), form)
        };
        assert_eq!(sent(false), (None, "code=a+b&client_id=a%3Ab&client_secret=s%2F".into()));
        let login = format!("Basic {}", BASE64_STANDARD.encode("a%3Ab:s%2F"));
        assert_eq!(sent(true), (Some(login.parse().unwrap()), "code=a+b".into()));
    }
}
