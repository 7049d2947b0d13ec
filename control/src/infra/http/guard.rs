//! Middleware that checks a request's Host header and a runner's version, and adds security headers
//! to the response.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_protocol::version::VERSION;
use berth_protocol::{ErrorCode, Host, version};

use super::App;
use crate::infra::error::{ControlError, Result};

/// Routes that accept any Host header, because machines call them by whatever name their network
/// gives the server. No cookie or user token can change anything through them.
const MACHINE_ROUTES: [&str; 10] = [
    "/healthz",
    "/readyz",
    "/metrics",
    "/v1/runner/",
    "/v1/orchestrator/",
    "/v1/replica/",
    "/v1/session/",
    "/v1/code/.well-known/",
    "/v1/git/webhooks/",
    "/v1/github/webhooks/",
];

/// Refuses unknown host names, so that other sites' pages cannot reach the API.
fn check_host(control: &App, request: &Request) -> Result<()> {
    let authority = request
        .headers()
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .or(request.uri().host())
        .unwrap_or_default();
    // With DNS rebinding, another site's name could point at this server. An IP address cannot.
    let is_known = Host::parse_authority(authority).is_ok_and(|(host, _)| {
        host.name().is_none_or(|name| name == "localhost") || control.config.hosts.contains(&host)
    });
    if is_known || MACHINE_ROUTES.iter().any(|prefix| request.uri().path().starts_with(prefix)) {
        return Ok(());
    }
    let message = "this server does not answer to that host name. Its operator can add it with \
                   --public-url or --allow-host";
    Err(ControlError::new(ErrorCode::UnknownServerName, message))
}

/// Refuses a newer runner or orchestrator, which could store data that this server cannot read.
fn check_version(request: &Request) -> Result<()> {
    let is_from_worker = ["/v1/runner/", "/v1/orchestrator/"]
        .iter()
        .any(|prefix| request.uri().path().starts_with(prefix));
    match request
        .headers()
        .get(version::HEADER)
        .and_then(|client_version| client_version.to_str().ok())
    {
        Some(client_version) if is_from_worker && version::is_newer(client_version) => {
            Err(ControlError::new(
                ErrorCode::ServerTooOld,
                format!(
                    "berth {client_version:.40} is newer than the server's {VERSION}. Upgrade the \
                     server before its runners and orchestrators"
                ),
            ))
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
