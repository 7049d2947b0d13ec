//! The public keys, and all that a session's own token opens. The agent can read that token.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use berth_protocol::identity::{
    GIT_RELAY_PATH, MODEL_RELAY_PATH, SessionToken, Signable, Signature, SigningKey,
};
use berth_protocol::pool::Isolation;
use berth_protocol::{ErrorCode, Repository};
use http_body_util::BodyExt;
use utoipa_axum::routes;

use crate::identity::Expiry;
use crate::identity::access::{Action, Resource, check};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Agent, Caller, Json};
use crate::infra::http::{App, Routes};
use crate::scheduling::relays::Relay;

const BETAS: HeaderName = HeaderName::from_static("anthropic-beta");

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(key_set))
        .routes(routes!(commit_key))
        .routes(routes!(rotate_key))
        .routes(routes!(refresh))
        .routes(routes!(sign))
        .route(&format!("{MODEL_RELAY_PATH}/{{*route}}"), any(relay_model))
        .route(&format!("{GIT_RELAY_PATH}/{{*route}}"), any(relay_git))
}

/// The keys that verify session tokens and work orders.
#[utoipa::path(get, path = "/v1/code/.well-known/jwks.json", security(()), responses((status = OK, body = Object)))]
async fn key_set(control: App) -> Result<impl IntoResponse> {
    Ok(([(header::CACHE_CONTROL, "public, max-age=300")], Json(control.key_set().await?)))
}

/// The key that verifies sessions' commits.
#[utoipa::path(get, path = "/v1/code/.well-known/commit-key.json", security(()), responses((status = OK, body = SigningKey)))]
async fn commit_key(control: App) -> Result<Json<SigningKey>> {
    Ok(Json(SigningKey { public_key: control.commit_key().await?.public_line() }))
}

/// Signs tokens with a new key from now on. The old one stays in the set until its tokens have
/// expired. For owners.
#[utoipa::path(post, path = "/v1/code/keys/rotate", responses((status = NO_CONTENT)))]
async fn rotate_key(control: App, Caller(user): Caller) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::Pools)?;
    control.rotate_token_key().await.map(|()| StatusCode::NO_CONTENT)
}

/// Gives a session a fresh token, for one that has not expired.
#[utoipa::path(post, path = "/v1/session/token", responses((status = OK, body = SessionToken)))]
async fn refresh(control: App, Agent { runner, lease }: Agent) -> Result<Json<SessionToken>> {
    control
        .session_token(&control.store.session(&lease.session_id).await?, &runner, lease.epoch)
        .await
        .map(Json)
}

/// Signs a session's commit or tag. It takes the session's token.
#[utoipa::path(post, path = "/v1/session/signatures", responses((status = OK, body = Signature)))]
async fn sign(control: App, _: Agent, Json(signable): Json<Signable>) -> Result<Json<Signature>> {
    let digest = hex::FromHex::from_hex(signable.sha512)
        .map_err(|_| ControlError::invalid("sha512 must be 128 hexadecimal digits"))?;
    Ok(Json(Signature { signature: control.commit_key().await?.sign(&digest) }))
}

async fn relay_model(control: App, agent: Result<Agent>, mut request: Request) -> Result<Response> {
    let relay = match agent {
        Ok(agent) => open_relay(&control, &agent).await?,
        // On Bedrock, Claude Code cannot be given a new key while it runs. Its first then lasts as
        // long as the lease.
        Err(expired) => {
            let relay = open_relay(
                &control,
                &Agent::of(request.headers(), &control, Expiry::Overlooked).await?,
            )
            .await?;
            Some(relay)
                .filter(|relay| relay.model().is_some_and(|model| model.bedrock.is_some()))
                .ok_or(expired)?
        }
    };
    // Claude Code takes the token for a subscriber's login, and says so. Upstream gets a key in its
    // place.
    let betas = request
        .headers()
        .get_all(BETAS)
        .iter()
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','));
    let betas = betas
        .map(str::trim)
        .filter(|beta| !beta.starts_with("oauth-"))
        .collect::<Vec<_>>()
        .join(",");
    request.headers_mut().remove(BETAS);
    request.headers_mut().extend(
        HeaderValue::from_str(&betas)
            .ok()
            .filter(|list| !list.is_empty())
            .map(|list| (BETAS, list)),
    );
    let base = relay.model().map(|model| model.base_url()).ok_or_else(|| {
        refusal("the session has no model. Store a key with: berth model connect")
    })?;
    let url = format!("{}{}", base.trim_end_matches('/'), below(&request, MODEL_RELAY_PATH));
    pass_on(&relay, &url, request).await
}

/// git sends a login only once it has been asked for one.
async fn relay_git(control: App, agent: Result<Agent>, request: Request) -> Result<Response> {
    let agent = match agent {
        Ok(agent) => agent,
        Err(error) => {
            return Ok(
                ([(header::WWW_AUTHENTICATE, "Basic realm=\"berth\"")], error).into_response()
            );
        }
    };
    let (relay, target) = (open_relay(&control, &agent).await?, below(&request, GIT_RELAY_PATH));
    let url = relay.repositories().iter().find_map(|repository| git_url(repository, target));
    pass_on(
        &relay,
        &url.ok_or_else(|| {
            refusal("the relay serves only git, for the session's own repositories")
        })?,
        request,
    )
    .await
}

/// `target` is `/<host>/<path>/<route>`, with any query.
fn git_url(repository: &Repository, target: &str) -> Option<String> {
    let url = repository.to_string();
    let rest = target.strip_prefix('/')?.strip_prefix(url.split_once("://")?.1)?;
    let route = rest.strip_prefix(".git").unwrap_or(rest);
    ["/info/", "/git-upload-pack", "/git-receive-pack"]
        .iter()
        .any(|start| route.starts_with(start))
        .then(|| format!("{url}{rest}"))
}

fn refusal(message: &str) -> ControlError {
    ControlError::new(ErrorCode::Forbidden, message)
}

fn below<'a>(request: &'a Request, prefix: &str) -> &'a str {
    request
        .uri()
        .path_and_query()
        .and_then(|target| target.as_str().strip_prefix(prefix))
        .unwrap_or_default()
}

/// A sandbox has a proxy of its own, and a token that got out of one must not spend its keys.
async fn open_relay(control: &App, agent: &Agent) -> Result<std::sync::Arc<Relay>> {
    match agent.runner.isolation {
        Isolation::Process => control.relay(&agent.runner, &agent.lease).await,
        _ => Err(refusal("only a session with the isolation process has a relay")),
    }
}

async fn pass_on(relay: &Relay, url: &str, request: Request) -> Result<Response> {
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
