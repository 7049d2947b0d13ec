//! The routes for the caller's connectors, and the one by which a runner's proxy gets their tokens.

use axum::http::{HeaderName, StatusCode};
use berth_protocol::connector::{
    Connector, ConnectorAccess, ConnectorAccessRequest, ConnectorSignIn, ConnectorSignInResult,
    ConnectorUpdate, NewConnector, NewConnectorSignIn, checked_name, checked_tools,
};
use berth_protocol::lease::Lease;
use berth_protocol::pool::Isolation;
use berth_protocol::{AtField, Digest, ErrorCode, Secret, SessionId, UserId};
use serde_json::json;
use utoipa_axum::routes;

use super::probe::require_tools;
use super::queries::{ConnectorRecord, Endpoint, name_taken};
use super::remote::{self, in_time};
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::Replace;
use crate::infra::http::{App, Routes};
use crate::scheduling::Runner;

pub(crate) fn router() -> Routes {
    Routes::new()
        .routes(routes!(list_connectors, add_connector))
        .routes(routes!(update_connector, remove_connector))
        .routes(routes!(test_connector))
        .routes(routes!(begin_connector_sign_in))
        .routes(routes!(finish_connector_sign_in))
        .routes(routes!(read_connector_access))
}

/// Lists the caller's connectors, without their secrets.
#[utoipa::path(get, path = "/v1/connectors", responses((status = OK, body = Vec<Connector>)))]
async fn list_connectors(control: App, Caller(user): Caller) -> Result<Json<Vec<Connector>>> {
    let connectors = control.store.connectors(&user.user_id).await?;
    Ok(Json(connectors.into_iter().map(ConnectorRecord::present).collect()))
}

/// Adds a connector that has a fixed token, or needs none.
///
/// The server is tried first. If that fails, nothing is stored.
#[utoipa::path(
    post,
    path = "/v1/connectors",
    params(Replace),
    responses((status = OK, body = Connector)),
)]
async fn add_connector(
    control: App,
    Caller(user): Caller,
    Query(Replace { replace }): Query<Replace>,
    Json(new): Json<NewConnector>,
) -> Result<Json<Connector>> {
    let name = checked_name(&new.name).at("name")?;
    let tools = checked_tools(&new.tools).at("tools")?;
    let url = Secret::new(remote::parse_url(new.url.expose()).at("url")?.as_str());
    let (token, header) = checked_token(new.token, new.header)?;
    if !replace && control.store.find_connector(&user.user_id, &name).await?.is_some() {
        return Err(name_taken(&name));
    }
    let endpoint = Endpoint { url, token, header, grant: None };
    let connector = ConnectorRecord::new(user.user_id, name, tools, endpoint);
    in_time(try_and_store(&control, connector, replace, true)).await.map(Json)
}

/// Validates a fixed token and its header. A bearer token may have been copied with its scheme.
fn checked_token(
    token: Option<Secret>,
    header: Option<String>,
) -> Result<(Option<Secret>, Option<String>)> {
    let token = token.map(|token| Secret::from_input(token.expose())).transpose().at("token")?;
    let Some(header) = header else {
        let bare = |token: Secret| {
            token.expose().strip_prefix("Bearer ").map(Secret::new).unwrap_or(token)
        };
        return Ok((token.map(bare), None));
    };
    let reserved =
        ["accept", "content-", "mcp-", "host", "connection", "transfer-", "upgrade", "proxy-"];
    let name = HeaderName::try_from(header.trim()).ok();
    match name.filter(|name| !reserved.iter().any(|start| name.as_str().starts_with(start))) {
        Some(name) if token.is_some() => Ok((token, Some(name.to_string()))),
        Some(_) => Err(ControlError::invalid("a header needs a token to carry").at("token")),
        None => {
            let message =
                "give only the name of the header that carries the token, such as X-API-Key";
            Err(ControlError::invalid(message).at("header"))
        }
    }
}

/// Stores a connector if its server answers. With `checks_tools`, it must have the allowed tools.
async fn try_and_store(
    control: &App,
    mut connector: ConnectorRecord,
    replace: bool,
    checks_tools: bool,
) -> Result<Connector> {
    let host = remote::host_of(&remote::parse_url(connector.endpoint.url.expose())?).at("url")?;
    audit::set_detail(json!({"name": connector.name, "host": host, "tools": connector.tools}));
    connector.server_tools = control.server_tools(&connector.endpoint).await.map_err(|error| {
        let field = if error.code == ErrorCode::ConnectorTokenRefused { "token" } else { "url" };
        error.at(field)
    })?;
    if checks_tools {
        require_tools(&connector.tools, &connector.server_tools).at("tools")?;
    }
    control.store.put_connector(&connector, replace).await?;
    Ok(connector.present())
}

/// Tries a stored connector, with a new token if its own is refused, and stores its server's tools.
async fn try_stored(control: &App, owner: &UserId, name: &str) -> Result<ConnectorRecord> {
    let mut connector = control.fresh_connector(owner.clone(), name.into(), None).await?;
    connector.server_tools = match control.server_tools(&connector.endpoint).await {
        Err(error) if error.code == ErrorCode::ConnectorTokenRefused => {
            let refused = Digest::of(connector.endpoint.token.as_ref().ok_or(error)?.expose());
            connector = control.fresh_connector(owner.clone(), name.into(), Some(refused)).await?;
            control.server_tools(&connector.endpoint).await?
        }
        tools => tools?,
    };
    control.store.set_server_tools(&connector).await.map(|()| connector)
}

/// Changes which of a connector's tools sessions may call.
///
/// It applies to running sessions too.
#[utoipa::path(patch, path = "/v1/connectors/{name}", responses((status = OK, body = Connector)))]
async fn update_connector(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Json(update): Json<ConnectorUpdate>,
) -> Result<Json<Connector>> {
    let mut connector = control.store.connector(&user.user_id, &name).await?;
    let tools = checked_tools(&update.tools).at("tools")?;
    // Taking tools away must work while the server is down.
    let added: Vec<_> = tools.iter().filter(|it| !connector.tools.contains(it)).cloned().collect();
    if require_tools(&added, &connector.server_tools).is_err() {
        connector = in_time(try_stored(&control, &user.user_id, &name)).await?;
        require_tools(&added, &connector.server_tools).at("tools")?;
    }
    audit::set_changes(json!({"tools": connector.tools}), json!({"tools": tools}));
    connector.tools = tools;
    control.store.set_allowed_tools(&connector).await?;
    Ok(Json(connector.present()))
}

/// Tries a connector, and reads its server's tools again.
#[utoipa::path(
    post,
    path = "/v1/connectors/{name}/test",
    responses((status = OK, body = Connector)),
)]
async fn test_connector(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Connector>> {
    Ok(Json(in_time(try_stored(&control, &user.user_id, &name)).await?.present()))
}

/// Removes a connector.
///
/// Running sessions lose it, and its authorization server is asked to revoke its tokens.
#[utoipa::path(delete, path = "/v1/connectors/{name}", responses((status = NO_CONTENT)))]
async fn remove_connector(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let connector = control.store.connector(&user.user_id, &name).await?;
    control.store.remove_connector(&connector).await?;
    control.revoke_tokens(&connector.endpoint).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Begins an OAuth sign-in for a connector.
///
/// Send the user's browser to `url`. When it returns to `redirect_uri`, finish the sign-in.
#[utoipa::path(
    post,
    path = "/v1/connector-sign-ins",
    responses((status = OK, body = ConnectorSignIn)),
)]
async fn begin_connector_sign_in(
    control: App,
    Caller(user): Caller,
    Json(request): Json<NewConnectorSignIn>,
) -> Result<Json<ConnectorSignIn>> {
    audit::set_detail(json!({"name": checked_name(&request.name).at("name")?}));
    in_time(control.begin_connector_sign_in(&user.user_id, request)).await.map(Json)
}

/// Finishes an OAuth sign-in, tries the server, and stores the connector.
#[utoipa::path(
    post,
    path = "/v1/connector-sign-ins/finish",
    responses((status = OK, body = Connector)),
)]
async fn finish_connector_sign_in(
    control: App,
    Caller(user): Caller,
    Json(result): Json<ConnectorSignInResult>,
) -> Result<Json<Connector>> {
    let finish = async {
        let (connector, replace) = control.finish_connector_sign_in(&user.user_id, result).await?;
        // A tool that the server has dropped since must not keep its user from signing in again.
        let stored = control.store.find_connector(&user.user_id, &connector.name).await?;
        let has_new_tools = stored.is_none_or(|stored| stored.tools != connector.tools);
        try_and_store(&control, connector, replace, has_new_tools).await
    };
    in_time(finish).await.map(Json)
}

/// Gives a sandbox's proxy the URL, the allowed tools and a fresh token of one of the session's
/// connectors.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/connector-access",
    responses((status = OK, body = ConnectorAccess)),
)]
async fn read_connector_access(
    control: App,
    runner: Runner,
    Path((session_id, epoch)): Path<(SessionId, u64)>,
    Json(request): Json<ConnectorAccessRequest>,
) -> Result<Json<ConnectorAccess>> {
    let session = control.store.leased_session(&runner, &Lease { session_id, epoch }).await?;
    match runner.isolation {
        Isolation::Process => {
            let message = "a runner with the isolation process gets no secrets";
            Err(ControlError::new(ErrorCode::Forbidden, message))
        }
        Isolation::Container | Isolation::Microvm | Isolation::Sidecar => {
            control.connector_access(&session, request).await.map(Json)
        }
    }
}
