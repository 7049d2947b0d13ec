//! Finds an MCP server's authorization server, by RFC 9728, RFC 8414 and OpenID Connect Discovery.

use axum::http::Request;
use berth_protocol::{ErrorCode, Secret};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::Control;
use crate::connectors::queries::Endpoint;
use crate::connectors::remote::{self, quoted, shown};
use crate::infra::error::{ControlError, Result};

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct ServerMetadata {
    pub(super) issuer: String,
    pub(super) authorization_endpoint: String,
    pub(super) token_endpoint: String,
    pub(super) registration_endpoint: Option<String>,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
    scopes_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
}

pub(super) struct Discovery {
    /// The MCP server's name in requests for tokens.
    pub(super) resource: String,
    /// The scopes that the MCP server asks for.
    pub(super) scopes: Vec<String>,
    pub(super) server: ServerMetadata,
}

pub(super) fn sign_in_failed(message: impl Into<String>) -> ControlError {
    ControlError::new(ErrorCode::ConnectorSignInFailed, message)
}

/// Whether a list in a metadata document has this item.
pub(super) fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

/// Finds a parameter in `WWW-Authenticate`.
fn challenge_parameter(challenge: &str, wanted: &str) -> Option<String> {
    let mut rest = challenge;
    while let Some((before, after)) = rest.split_once('=') {
        let name = before.trim_end().rsplit([' ', ',']).next().unwrap_or_default();
        let (mut value, after) = (String::new(), after.trim_start());
        let is_quoted = after.starts_with('"');
        let mut characters = after[usize::from(is_quoted)..].chars();
        while let Some(character) = characters.next() {
            match (character, is_quoted) {
                ('"', true) | (',' | ' ', false) => break,
                ('\\', true) => value.extend(characters.next()),
                _ => value.push(character),
            }
        }
        if name.eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
        rest = characters.as_str();
    }
    None
}

/// Where a resource's metadata may be, in the order to try.
fn resource_documents(url: &Url) -> Vec<String> {
    let root =
        format!("{}/.well-known/oauth-protected-resource", url.origin().ascii_serialization());
    let mut urls = vec![format!("{root}{}", url.path().trim_end_matches('/')), root];
    urls.dedup();
    urls
}

/// Where an issuer's metadata may be, in the order to try.
fn server_documents(issuer: &Url) -> Vec<String> {
    let (origin, path) =
        (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
    let mut urls = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    urls.dedup();
    urls
}

/// Whether `resource` is the MCP server at `url`, or a folder above it. Otherwise a server could
/// have berth fetch a token for another server, and send it here.
fn covers(resource: &str, url: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == url.origin() && folder(url).starts_with(&folder(&resource))
    })
}

/// Checks that the metadata is the issuer's own, and that berth can sign in safely with it.
fn check_server(issuer: &str, server: &ServerMetadata) -> Result<()> {
    let at = quoted(issuer);
    // A browser is sent to the first, so nothing else would check it.
    let is_safe = |endpoint: &String| {
        remote::parse_url(endpoint)
            .is_ok_and(|url| url.scheme() == "https" || issuer.starts_with("http://"))
    };
    if server.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
        let other = quoted(&server.issuer);
        Err(sign_in_failed(format!(
            "the authorization server {at} says that it is {other}, so berth does not trust it"
        )))
    } else if !lists(&server.code_challenge_methods_supported, "S256") {
        Err(sign_in_failed(format!(
            "the authorization server {at} does not offer PKCE with S256, which MCP requires. Use \
             a token instead"
        )))
    } else if ![&server.authorization_endpoint, &server.token_endpoint].into_iter().all(is_safe) {
        Err(sign_in_failed(format!(
            "the authorization server {at} has an endpoint without https://"
        )))
    } else {
        Ok(())
    }
}

impl Discovery {
    /// The scopes to ask for. Some servers give a refresh token only for `offline_access`.
    pub(super) fn with_offline_access(&self, mut scopes: Vec<String>) -> Vec<String> {
        // Naming a scope would replace the server's defaults.
        if !scopes.is_empty() && lists(&self.server.scopes_supported, "offline_access") {
            scopes.push("offline_access".into());
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }
}

impl Control {
    /// The first of these URLs that has such a document.
    async fn first_document<T: DeserializeOwned>(&self, urls: Vec<String>) -> Result<Option<T>> {
        for url in urls {
            let request = Request::get(remote::parse_url(&url)?.as_str());
            let response = self.fetch(request, String::new()).await?;
            if response.status().is_success()
                && let Ok(document) = serde_json::from_slice(response.body())
            {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    pub(super) async fn discover(&self, url: &Url) -> Result<Discovery> {
        let anonymous =
            Endpoint { url: Secret::new(url.as_str()), token: None, header: None, grant: None };
        let challenge = self.challenge(&anonymous).await?;
        let named = challenge_parameter(&challenge, "resource_metadata");
        let named = named.filter(|url| remote::parse_url(url).is_ok());
        let documents = named.into_iter().chain(resource_documents(url)).collect();
        let origin = url.origin().ascii_serialization();
        // Servers from before MCP's revision of 2025-06-18 have no such document, and are their own
        // authorization server.
        let metadata = self.first_document(documents).await?.unwrap_or_else(|| ResourceMetadata {
            resource: format!("{origin}{}", url.path().trim_end_matches('/')),
            authorization_servers: None,
            scopes_supported: None,
        });
        if !covers(&metadata.resource, url) {
            return Err(sign_in_failed(format!(
                "the server at {} says that it is {}, so berth does not sign in to it. If that is \
                 the server you want, use that URL",
                shown(url),
                quoted(&metadata.resource)
            )));
        }
        let issuer = metadata.authorization_servers.into_iter().flatten().next().unwrap_or(origin);
        let documents =
            remote::parse_url(&issuer).as_ref().map(server_documents).unwrap_or_default();
        let server: ServerMetadata = self.first_document(documents).await?.ok_or_else(|| {
            sign_in_failed(format!(
                "the server at {} offers no OAuth sign-in: there is no authorization server's \
                 metadata at {}. Check the URL, or use a token instead",
                shown(url),
                quoted(&issuer)
            ))
        })?;
        check_server(&issuer, &server)?;
        let asked = challenge_parameter(&challenge, "scope");
        let asked = asked.map(|scopes| scopes.split_whitespace().map(str::to_owned).collect());
        let scopes = asked.or(metadata.scopes_supported).unwrap_or_default();
        Ok(Discovery { resource: metadata.resource, scopes, server })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_challenge_is_read_with_its_quotes_and_other_schemes() {
        let challenge = r#"Basic realm="scope=x", Bearer error_description="a \", scope=\"y", Scope = "a b",resource_metadata=https://a.test/m?v=1"#;
        let found = |name| challenge_parameter(challenge, name);
        assert_eq!(found("scope").unwrap(), "a b");
        assert_eq!(found("resource_metadata").unwrap(), "https://a.test/m?v=1");
        assert_eq!(found("error"), None);
    }

    #[test]
    fn metadata_is_looked_for_in_the_order_that_mcp_gives() {
        let url = Url::parse("https://a.test/x/?key=1").unwrap();
        let root = "https://a.test/.well-known/oauth-protected-resource";
        assert_eq!(resource_documents(&url), [format!("{root}/x"), root.into()]);
        let expected = [
            "https://a.test/.well-known/oauth-authorization-server/x",
            "https://a.test/.well-known/openid-configuration/x",
            "https://a.test/x/.well-known/openid-configuration",
        ];
        assert_eq!(server_documents(&url), expected);
        assert_eq!(server_documents(&url.join("/").unwrap()).len(), 2);
    }

    #[test]
    fn a_server_cannot_ask_for_another_servers_token() {
        let url = Url::parse("https://a.test/team/mcp?key=1").unwrap();
        for own in ["https://a.test", "https://A.test/team/", "https://a.test/team/mcp"] {
            assert!(covers(own, &url), "{own}");
        }
        for other in ["https://b.test/team/mcp", "http://a.test", "https://a.test/tea", "a.test"] {
            assert!(!covers(other, &url), "{other}");
        }
    }

    #[test]
    fn another_issuers_metadata_and_unsafe_endpoints_are_refused() {
        let check = |key: &str, value: serde_json::Value| {
            let mut server = json!({
                "issuer": "https://a.test/",
                "authorization_endpoint": "https://a.test/authorize",
                "token_endpoint": "https://a.test/token",
                "code_challenge_methods_supported": ["S256"],
            });
            server[key] = value;
            check_server("https://a.test", &serde_json::from_value(server).unwrap()).is_ok()
        };
        assert!(check("scopes_supported", json!(null)));
        assert!(!check("issuer", json!("https://b.test")));
        assert!(!check("code_challenge_methods_supported", json!(null)));
        assert!(!check("authorization_endpoint", json!("javascript:alert(1)")));
        assert!(!check("token_endpoint", json!("http://a.test/token")));
    }
}
