//! What every request passes: checks of its Host header and of a runner's version, and headers on
//! its answer.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_protocol::version::{self, VERSION};
use berth_protocol::{ErrorCode, Host};

use super::App;
use crate::infra::error::{ControlError, Result};

/// Machines call these under whatever name their network gives the server. No cookie and no user's
/// token opens one that changes anything.
const FOR_MACHINES: [&str; 8] = [
    "/healthz",
    "/readyz",
    "/metrics",
    "/v1/runner/",
    "/v1/orchestrator/",
    "/v1/session/",
    "/v1/code/.well-known/",
    "/v1/github/webhooks/",
];

/// Keeps other sites' pages away from the API.
fn check_host(control: &App, request: &Request) -> Result<()> {
    let named = request
        .headers()
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .or(request.uri().host())
        .unwrap_or_default();
    // A name that its owner points at this server would make their page this server's origin. An
    // address cannot be so used.
    let is_known = Host::parse_authority(named).is_ok_and(|(host, _)| {
        host.name().is_none_or(|name| name == "localhost") || control.config.hosts.contains(&host)
    });
    if is_known || FOR_MACHINES.iter().any(|start| request.uri().path().starts_with(start)) {
        return Ok(());
    }
    let message = "this server does not answer to that host name. Its operator can add it with --public-url or --allow-host";
    Err(ControlError::new(ErrorCode::Forbidden, message))
}

/// A newer runner could store what this server cannot read.
fn check_version(request: &Request) -> Result<()> {
    let is_of_fleet = ["/v1/runner/", "/v1/orchestrator/"]
        .iter()
        .any(|start| request.uri().path().starts_with(start));
    match request.headers().get(version::HEADER).and_then(|theirs| theirs.to_str().ok()) {
        Some(theirs) if is_of_fleet && version::is_newer(theirs) => {
            Err(ControlError::invalid(format!(
                "berth {theirs:.40} is newer than the server's {VERSION}. Upgrade the server before its runners and orchestrators"
            )))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn layer(control: App, request: Request, next: Next) -> Response {
    let mut response = match check_host(&control, &request).and_then(|()| check_version(&request)) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in [
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
