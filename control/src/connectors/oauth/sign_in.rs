//! The two halves of a sign-in: before the user's browser leaves, and after it returns.
//!
//! What the second half needs is sealed for the user, and kept by their terminal or tab. So any
//! replica can finish a sign-in, and a code is of use only where that sign-in began.

use std::collections::HashMap;

use axum::http::{Request, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::connector::{
    ConnectorSignIn, ConnectorSignInResult, NewConnectorSignIn, checked_name, checked_tools,
};
use berth_protocol::{AtField, Host, Secret, UserId};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::discovery::{ServerMetadata, lists, sign_in_failed};
use super::{OAuthClient, TokenError};
use crate::Control;
use crate::connectors::queries::{ConnectorRecord, Endpoint, name_taken};
use crate::connectors::remote::{self, json_of, quoted};
use crate::infra::error::{ControlError, Result};
use crate::infra::sealing::random_bytes;

const FLOW_LIFE: SignedDuration = SignedDuration::from_mins(15);

/// A sign-in that waits for the browser.
#[derive(Serialize, Deserialize)]
struct Flow {
    name: String,
    url: Secret,
    /// Absent if the stored connector's stay.
    tools: Option<Vec<String>>,
    replace: bool,
    client: OAuthClient,
    redirect_uri: String,
    state: String,
    verifier: Secret,
    /// Whether the authorization server always names itself in its answer.
    expects_issuer: bool,
    expires_at: Timestamp,
}

fn sealed_name(user: &UserId) -> String {
    format!("{user} connector sign-in")
}

fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random_bytes())
}

/// Returns whether the browser comes back to the user's own machine.
fn check_redirect(uri: &str) -> Result<bool> {
    let url = remote::parse_url(uri)?;
    let is_loopback = url.host_str().unwrap_or_default().parse::<Host>().is_ok_and(|host| {
        host.name() == Some("localhost") || host.address().is_some_and(|it| it.is_loopback())
    });
    if !is_loopback && url.scheme() != "https" {
        return Err(sign_in_failed(
            "OAuth returns only to an address with https://, or to localhost. Sign in from a \
             terminal instead: berth connector add NAME --url URL --oauth",
        ));
    }
    Ok(is_loopback)
}

/// Whether a client's secret goes in a header. That is OAuth's default.
fn takes_basic(server: &ServerMetadata) -> bool {
    let methods = &server.token_endpoint_auth_methods_supported;
    lists(methods, "client_secret_basic") || !lists(methods, "client_secret_post")
}

impl Flow {
    /// Checks the query that the browser returned with, and returns its code.
    fn code(&self, query: &str, now: Timestamp) -> Result<String> {
        let mut answer: HashMap<String, String> =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let is_from_issuer =
            answer.get("iss").map_or(!self.expects_issuer, |issuer| *issuer == self.client.issuer);
        let why = if now > self.expires_at {
            "it took more than 15 minutes".into()
        } else if answer.get("state") != Some(&self.state) {
            "the answer belongs to another sign-in".into()
        } else if !is_from_issuer {
            "the answer does not name the authorization server that was asked".into()
        } else if let Some(code) = answer.remove("code") {
            return Ok(code);
        } else {
            let said = ["error", "error_description"].map(|key| answer.remove(key));
            let said = said.into_iter().flatten().collect::<Vec<_>>().join(": ");
            format!("the authorization server answered {}", quoted(&said))
        };
        Err(sign_in_failed(format!("the sign-in failed, because {why}. Sign in again")))
    }
}

impl Control {
    /// Finds the authorization server, and returns the page to send the browser to.
    pub(in crate::connectors) async fn begin_connector_sign_in(
        &self,
        user: &UserId,
        request: NewConnectorSignIn,
    ) -> Result<ConnectorSignIn> {
        let name = checked_name(&request.name).at("name")?;
        let tools = checked_tools(&request.tools).at("tools")?;
        let is_native = check_redirect(&request.redirect_uri).at("redirect_uri")?;
        request.client_secret.as_ref().map(Secret::validate).transpose().at("client_secret")?;
        if request.client_secret.is_some() && request.client_id.is_none() {
            let message = "a client secret needs the id of its client (--client-id)";
            return Err(ControlError::invalid(message).at("client_id"));
        }
        let is_new = request.url.is_some();
        let (url, earlier) = match request.url {
            Some(_)
                if !request.replace && self.store.find_connector(user, &name).await?.is_some() =>
            {
                return Err(name_taken(&name));
            }
            Some(url) => (url, None),
            None => {
                let stored = self.store.connector(user, &name).await?.endpoint;
                (stored.url, stored.grant.map(|grant| grant.client))
            }
        };
        let url = remote::parse_url(url.expose()).at("url")?;
        let found = self.discover(&url).await.at("url")?;

        let given = request.scopes.iter().flat_map(|scopes| scopes.split_whitespace());
        let given = given.map(str::to_owned);
        let mut scopes: Vec<_> =
            given.chain(earlier.iter().flat_map(|it| it.scopes.clone())).collect();
        if scopes.is_empty() {
            scopes.clone_from(&found.scopes);
        }
        let server = &found.server;
        let mut client = OAuthClient {
            issuer: server.issuer.clone(),
            token_endpoint: server.token_endpoint.clone(),
            revocation_endpoint: server.revocation_endpoint.clone(),
            resource: found.resource.clone(),
            scopes: found.with_offline_access(scopes),
            id: String::new(),
            secret: None,
            uses_basic: takes_basic(server),
            is_given: true,
        };
        match (request.client_id, earlier.filter(|client| client.is_given)) {
            (Some(id), _) => (client.id, client.secret) = (id.trim().into(), request.client_secret),
            (None, Some(earlier)) if earlier.issuer == client.issuer => {
                (client.id, client.secret) = (earlier.id, earlier.secret)
            }
            (None, Some(_)) => {
                let message = format!(
                    "the connector's authorization server has changed to {}, where its client is \
                     not known. Add the connector again (--replace)",
                    quoted(&client.issuer)
                );
                return Err(sign_in_failed(message));
            }
            (None, None) => {
                let registered =
                    self.register(server, &mut client, &request.redirect_uri, is_native);
                registered.await.at("client_id")?
            }
        }
        let flow = Flow {
            name,
            url: Secret::new(url.as_str()),
            tools: Some(tools).filter(|tools| is_new || !tools.is_empty()),
            replace: request.replace || !is_new,
            client,
            redirect_uri: request.redirect_uri,
            state: random_text(),
            verifier: Secret::new(random_text()),
            expects_issuer: server.authorization_response_iss_parameter_supported == Some(true),
            expires_at: Timestamp::now() + FLOW_LIFE,
        };
        Ok(ConnectorSignIn {
            url: authorization_url(remote::parse_url(&server.authorization_endpoint)?, &flow),
            flow: self.store.seal(&sealed_name(user), &flow).await?,
            state: flow.state,
        })
    }

    /// Registers berth as a client (RFC 7591), and puts its credentials in `client`.
    async fn register(
        &self,
        server: &ServerMetadata,
        client: &mut OAuthClient,
        redirect_uri: &str,
        is_native: bool,
    ) -> Result<()> {
        let by_hand = |why: String| {
            sign_in_failed(format!(
                "the authorization server {} {why}. Register a client there with the redirect URI \
                 {redirect_uri}, and give its id (--client-id)",
                quoted(&server.issuer)
            ))
        };
        let url = server.registration_endpoint.as_deref().and_then(|it| remote::parse_url(it).ok());
        let url = url.ok_or_else(|| by_hand("does not let berth register itself".into()))?;
        let methods = &server.token_endpoint_auth_methods_supported;
        let method = match client.uses_basic {
            _ if methods.is_none() || lists(methods, "none") => "none",
            true => "client_secret_basic",
            false => "client_secret_post",
        };
        let mut metadata = json!({
            "client_name": "berth",
            "application_type": if is_native { "native" } else { "web" },
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        if !client.scopes.is_empty() {
            metadata["scope"] = client.scopes.join(" ").into();
        }
        let request = Request::post(url.as_str()).header(header::CONTENT_TYPE, "application/json");
        let response = self.fetch(request, metadata.to_string()).await?;
        let (status, answer) = (response.status(), json_of(&response));
        let Some(id) = answer["client_id"].as_str().filter(|_| status.is_success()) else {
            let said = answer["error_description"].as_str().or(answer["error"].as_str());
            let said = said.map_or_else(|| format!("HTTP {status}"), quoted);
            return Err(by_hand(format!("refused to register berth ({said})")));
        };
        let granted = answer["token_endpoint_auth_method"].as_str();
        client.id = id.into();
        client.secret = answer["client_secret"].as_str().map(Secret::new);
        client.secret.take_if(|secret| granted == Some("none") || secret.expose().is_empty());
        client.uses_basic = granted.map_or(client.uses_basic, |it| it == "client_secret_basic");
        client.is_given = false;
        Ok(())
    }

    /// Trades the browser's code for tokens. Returns the connector to store, and whether it may
    /// replace one.
    pub(in crate::connectors) async fn finish_connector_sign_in(
        &self,
        user: &UserId,
        result: ConnectorSignInResult,
    ) -> Result<(ConnectorRecord, bool)> {
        let flow: Flow = self.store.unseal(&sealed_name(user), &result.flow).map_err(|_| {
            sign_in_failed("this is not a sign-in that you began here. Sign in again").at("flow")
        })?;
        let code = flow.code(result.query.expose(), Timestamp::now())?;
        let tools = match flow.tools {
            Some(tools) => tools,
            None => self.store.connector(user, &flow.name).await?.tools,
        };
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.as_str()),
            ("redirect_uri", flow.redirect_uri.as_str()),
            ("code_verifier", flow.verifier.expose()),
        ];
        let (token, grant) = self.request_tokens(&flow.client, &fields).await.map_err(|error| {
            let (TokenError::Refused(why) | TokenError::Failed(why)) = error;
            sign_in_failed(format!(
                "the sign-in failed: {why}. Check the client, and sign in again"
            ))
        })?;
        let endpoint =
            Endpoint { url: flow.url, token: Some(token), header: None, grant: Some(grant) };
        Ok((ConnectorRecord::new(user.clone(), flow.name, tools, endpoint), flow.replace))
    }
}

fn authorization_url(mut url: Url, flow: &Flow) -> String {
    let digest =
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, flow.verifier.expose().as_bytes());
    let scope = Some(flow.client.scopes.join(" ")).filter(|scope| !scope.is_empty());
    url.query_pairs_mut()
        .append_pair("response_type", "code")
        .append_pair("client_id", &flow.client.id)
        .append_pair("redirect_uri", &flow.redirect_uri)
        .append_pair("state", &flow.state)
        .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(digest))
        .append_pair("code_challenge_method", "S256")
        .append_pair("resource", &flow.client.resource)
        .extend_pairs(scope.map(|scope| ("scope", scope)));
    url.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_taken_only_from_this_sign_in_and_its_issuer() {
        let now = Timestamp::UNIX_EPOCH;
        let flow = |expects_issuer| Flow {
            name: "c".into(),
            url: Secret::new("https://b.test/mcp"),
            tools: None,
            replace: false,
            client: crate::connectors::oauth::tests::client(),
            redirect_uri: "http://localhost/callback".into(),
            state: "s".into(),
            verifier: Secret::new("v"),
            expects_issuer,
            expires_at: now + FLOW_LIFE,
        };
        let code = |expects, query| flow(expects).code(query, now).map_err(|it| it.to_string());
        assert_eq!(code(false, "code=a%2Fb&state=s").unwrap(), "a/b");
        assert!(code(true, "code=a&state=s&iss=https%3A%2F%2Fa.test").is_ok());
        assert!(code(true, "code=a&state=s").is_err());
        assert!(code(false, "code=a&state=s&iss=https://a.test/").is_err());
        assert!(code(false, "code=a&state=t").is_err());
        assert!(code(false, "error=access_denied&state=s").unwrap_err().contains("access_denied"));
        assert!(!code(false, "error=lies&state=s&iss=x").unwrap_err().contains("lies"));
        assert!(flow(false).code("code=a&state=s", now + FLOW_LIFE * 2).is_err());
    }

    #[test]
    fn a_browser_returns_only_over_tls_or_to_its_own_machine() {
        let check = |uri| check_redirect(uri).ok();
        assert_eq!(["http://127.0.0.1:1/a", "http://[::1]/a"].map(check), [Some(true); 2]);
        assert_eq!(["https://a.test/a", "http://a.test/a"].map(check), [Some(false), None]);
    }
}
