//! Relays a session's model, git and connector requests, and adds the secrets that its runner does not have.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use berth_protocol::identity::{GIT_RELAY_PATH, MODEL_RELAY_PATH};
use berth_protocol::pool::Isolation;
use berth_protocol::{ErrorCode, Repository, connector};
use http_body_util::BodyExt;

use crate::identity::Expiry;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::SessionAuth;
use crate::infra::http::{App, Routes};
use crate::scheduling::relays::Relay;

const BETAS: HeaderName = HeaderName::from_static("anthropic-beta");

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(&format!("{MODEL_RELAY_PATH}/{{*route}}"), any(relay_model))
        .route(&format!("{GIT_RELAY_PATH}/{{*route}}"), any(relay_git))
        .route(&format!("{}/{{name}}", connector::RELAY_PATH), any(relay_connector))
}

/// Forwards a request to the session's model API, with the real key.
async fn relay_model(control: App, mut request: Request) -> Result<Response> {
    let headers = with_key_as_bearer(request.headers());
    let relay = match SessionAuth::from_headers(&headers, &control, Expiry::Enforced).await {
        Ok(agent) => open_relay(&control, &agent).await?,
        Err(expired) => {
            let agent = SessionAuth::from_headers(&headers, &control, Expiry::Ignored).await?;
            let relay = open_relay(&control, &agent).await?;
            Some(relay).filter(|relay| relay.takes_expired_tokens()).ok_or(expired)?
        }
    };
    remove_oauth_betas(request.headers_mut());
    let base = relay.model().map(|model| model.endpoint().base_url).ok_or_else(|| {
        forbidden("the session has no model. Store a key with: berth model connect")
    })?;
    let url = format!("{}{}", base.trim_end_matches('/'), path_after(&request, MODEL_RELAY_PATH));
    forward(&relay, &url, request).await
}

/// The header that has the session's token. Each provider's clients send a key in their own way.
fn with_key_as_bearer(headers: &HeaderMap) -> HeaderMap {
    let key = ["x-api-key", "x-goog-api-key", "api-key"].iter().find_map(|name| headers.get(*name));
    let bearer =
        key.and_then(|key| HeaderValue::from_str(&format!("Bearer {}", key.to_str().ok()?)).ok());
    let value = headers.get(header::AUTHORIZATION).cloned().or(bearer);
    value.map(|value| (header::AUTHORIZATION, value)).into_iter().collect()
}

/// Claude Code takes the session's token for a subscriber's login, and asks for OAuth betas. The
/// model API gets a key instead, so those are removed.
fn remove_oauth_betas(headers: &mut HeaderMap) {
    let lists = headers.get_all(BETAS).iter().filter_map(|list| list.to_str().ok());
    let betas = lists.flat_map(|list| list.split(',')).map(str::trim);
    let betas = betas.filter(|beta| !beta.starts_with("oauth-")).collect::<Vec<_>>().join(",");
    headers.remove(BETAS);
    if let Ok(list) = HeaderValue::from_str(&betas)
        && !list.is_empty()
    {
        headers.insert(BETAS, list);
    }
}

/// Forwards a request to one of the session's repositories. git sends its login only after a 401
/// with a challenge.
async fn relay_git(control: App, agent: Result<SessionAuth>, request: Request) -> Result<Response> {
    let agent = match agent {
        Ok(agent) => agent,
        Err(error) => {
            return Ok(
                ([(header::WWW_AUTHENTICATE, "Basic realm=\"berth\"")], error).into_response()
            );
        }
    };
    let (relay, target) =
        (open_relay(&control, &agent).await?, path_after(&request, GIT_RELAY_PATH));
    let url = relay.repositories().iter().find_map(|repository| git_url(repository, target));
    forward(
        &relay,
        &url.ok_or_else(|| {
            forbidden("the relay serves only git, for the session's own repositories")
        })?,
        request,
    )
    .await
}

/// Forwards a request to one of the session's connectors. No agent takes a new token for an MCP
/// server while it runs, so its first lasts as long as the lease.
async fn relay_connector(control: App, request: Request) -> Result<Response> {
    let agent = SessionAuth::from_headers(request.headers(), &control, Expiry::Ignored).await?;
    let relay = open_relay(&control, &agent).await?;
    let name = path_after(&request, connector::RELAY_PATH);
    let url = format!("http://{}{name}", connector::SANDBOX_HOST);
    forward(&relay, &url, request).await
}

/// The upstream URL for `target`, if that is a git route of this repository. `target` is
/// `/<host>/<path>/<route>`, with any query.
fn git_url(repository: &Repository, target: &str) -> Option<String> {
    let url = repository.to_string();
    let rest = target.strip_prefix('/')?.strip_prefix(url.split_once("://")?.1)?;
    let route = rest.strip_prefix(".git").unwrap_or(rest);
    ["/info/", "/git-upload-pack", "/git-receive-pack"]
        .iter()
        .any(|start| route.starts_with(start))
        .then(|| format!("{url}{rest}"))
}

fn forbidden(message: &str) -> ControlError {
    ControlError::new(ErrorCode::Forbidden, message)
}

fn path_after<'a>(request: &'a Request, prefix: &str) -> &'a str {
    request
        .uri()
        .path_and_query()
        .and_then(|target| target.as_str().strip_prefix(prefix))
        .unwrap_or_default()
}

/// Only a session without a sandbox may use a relay. A sandbox has its own proxy, and a token that
/// leaks from one must not be able to spend its keys.
async fn open_relay(control: &App, agent: &SessionAuth) -> Result<std::sync::Arc<Relay>> {
    match agent.runner.isolation {
        Isolation::Process => control.relay(&agent.runner, &agent.lease).await,
        _ => Err(forbidden("only a session with the isolation process has a relay")),
    }
}

/// Sends the request to `url` through the relay, without the caller's credentials.
async fn forward(relay: &Relay, url: &str, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    head.uri = url.parse().map_err(|_| ControlError::invalid("the path is not valid"))?;
    for name in ["authorization", "x-api-key", "cookie", "host"] {
        head.headers.remove(name);
    }
    head.headers.extend(
        head.uri
            .authority()
            .and_then(|host| Some((header::HOST, HeaderValue::from_str(host.as_str()).ok()?))),
    );
    let relayed = relay
        .proxy
        .relay(Request::from_parts(head, body.map_err(std::io::Error::other).boxed_unsync()))
        .await;
    let (mut head, body) =
        relayed.map_err(|error| ControlError::invalid(error.to_string()))?.into_parts();
    // Another host's content must not act as this origin's.
    head.headers.remove(header::SET_COOKIE);
    head.headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    head.version = Default::default();
    Ok(Response::from_parts(head, Body::new(body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_git_relay_leads_only_to_a_repositorys_git_routes() {
        let url = |target| git_url(&"https://git.test:8443/acme/app".parse().unwrap(), target);
        assert_eq!(
            url("/git.test:8443/acme/app/info/refs?a=b").unwrap(),
            "https://git.test:8443/acme/app/info/refs?a=b"
        );
        assert!(url("/git.test:8443/acme/app.git/info/lfs/objects/batch").is_some());
        for other in [
            "/git.test:8443/acme/app2/info/refs",
            "/git.test:8443/acme/app/settings",
            "/git.test/acme/app/info/refs",
        ] {
            assert_eq!(url(other), None);
        }
    }
}
