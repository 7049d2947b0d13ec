//! The routes for users' git tokens and model keys. A new secret keeps the settings of the one that
//! it replaces.

use axum::http::StatusCode;
use berth_protocol::account::{
    Connections, GitLogin, ModelKey, ModelKeyOptions, ModelLogin, ModelScope, User,
};
use berth_protocol::{AtField, ErrorCode, Host, HostRule, Repository};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::automation::github::Site;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::identity::queries::logins::Service;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{MAX_ATTEMPTS, too_many_writers};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_connections))
        .routes(routes!(connect_git, disconnect_git))
        .routes(routes!(connect_model, disconnect_model))
}

/// Lists the caller's git hosts and model keys, without their secrets.
#[utoipa::path(get, path = "/v1/connections", responses((status = OK, body = Connections)))]
async fn list_connections(control: App, Caller(user): Caller) -> Result<Json<Connections>> {
    let logins = control.store.logins(&user.user_id).await?;
    let (mut git_hosts, mut git_usernames) = (Vec::new(), std::collections::BTreeMap::new());
    for (host, port, login) in logins.git {
        let host = HostRule::for_destination(host, port).to_string();
        git_usernames.extend(login.username.map(|name| (host.clone(), name)));
        git_hosts.push(host);
    }
    let mut model_keys = Vec::new();
    for scope in [ModelScope::User, ModelScope::Org] {
        if let Ok(service) = model_service(&user, scope)
            && let Some(login) =
                control.store.stored_login::<ModelLogin>(&user.user_id, service).await?.login
        {
            model_keys.push(ModelKey {
                scope,
                url: login.base_url(),
                base_url: login.base_url,
                bedrock: login.bedrock,
                header: login.header,
                prefix: login.prefix,
                header_names: login
                    .headers
                    .into_keys()
                    .chain(login.secret_headers.into_keys())
                    .collect(),
            });
        }
    }
    let team_key = Service::Model(ModelScope::Org);
    let team_key = control.store.stored_login::<ModelLogin>(&user.user_id, team_key).await?;
    Ok(Json(Connections {
        has_team_model_key: team_key.login.is_some(),
        github_webhooks: control.store.receiver_hosts(&user.user_id).await?,
        git_hosts,
        git_usernames,
        model: logins.model.map(|(scope, _)| scope),
        model_keys,
    }))
}

#[derive(Deserialize, IntoParams)]
struct GitQuery {
    /// The URL of a repository on the host, on which the token is tried first.
    #[param(value_type = Option<String>)]
    repository: Option<Repository>,
}

/// Stores the caller's token for a git host, given as `host` or `host:port`. The stored user name
/// stays unless another is given. An empty one removes it.
///
/// A token that the host is known to refuse is not stored.
#[utoipa::path(
    put,
    path = "/v1/connections/git/{host}",
    params(GitQuery),
    responses((status = NO_CONTENT)),
)]
async fn connect_git(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
    Query(GitQuery { repository }): Query<GitQuery>,
    Json(given): Json<GitLogin>,
) -> Result<StatusCode> {
    let (host, port) = Host::parse_authority(&host).at("host")?;
    given.token.validate().at("token")?;
    let is_invalid =
        |name: &String| name.len() > 256 || name.contains(|c: char| c == ':' || c.is_control());
    if given.username.as_ref().is_some_and(is_invalid) {
        return Err(ControlError::invalid(
            "a git user name must have at most 256 characters, and no colon",
        )
        .at("username"));
    }
    let site = Site { host: host.clone(), port: port.unwrap_or(443) };
    if repository.as_ref().is_some_and(|repository| Site::of(repository) != site) {
        return Err(ControlError::invalid(format!("the repository is not on {}", site.name()))
            .at("repository"));
    }
    for _ in 0..MAX_ATTEMPTS {
        let service = Service::Git(&host, port.unwrap_or(443));
        let stored = control.store.stored_login::<GitLogin>(&user.user_id, service).await?;
        let username = given.username.clone().or_else(|| stored.login.as_ref()?.username.clone());
        let login = GitLogin {
            username: username.filter(|name| !name.is_empty()),
            token: given.token.clone(),
        };
        control.check_git_token(&site, repository.as_ref(), &login).await?;
        if control.store.replace_login(stored, &login).await? {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
    Err(too_many_writers())
}

/// Removes the caller's token for a git host.
#[utoipa::path(delete, path = "/v1/connections/git/{host}", responses((status = NO_CONTENT)))]
async fn disconnect_git(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    let (host, port) = Host::parse_authority(&host)?;
    let removed =
        control.store.remove_login(&user.user_id, Service::Git(&host, port.unwrap_or(443))).await?;
    if !removed {
        let message = format!("{host} is not connected, so there is no token to remove");
        return Err(ControlError::new(ErrorCode::ConnectionNotFound, message));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Stores the caller's model key, or as an owner the fallback for everyone. The stored gateway,
/// headers and Bedrock settings stay unless others are given. None of them is carried over to
/// another host.
#[utoipa::path(
    put,
    path = "/v1/connections/model/{scope}",
    params(ModelKeyOptions),
    responses((status = NO_CONTENT)),
)]
async fn connect_model(
    control: App,
    Caller(user): Caller,
    Path(scope): Path<ModelScope>,
    Query(options): Query<ModelKeyOptions>,
    Json(given): Json<ModelLogin>,
) -> Result<StatusCode> {
    for _ in 0..MAX_ATTEMPTS {
        let stored = control
            .store
            .stored_login::<ModelLogin>(&user.user_id, model_service(&user, scope)?)
            .await?;
        let login = match stored.login.clone().filter(|_| !options.replace) {
            Some(old) => given.clone().over(old),
            None => given.clone(),
        };
        let url = stored.login.as_ref().map(ModelLogin::base_url).unwrap_or_default();
        if options.expected_url.as_ref().is_some_and(|expected| *expected != url) {
            return Err(ControlError::new(
                ErrorCode::VersionConflict,
                "the stored key was removed or given another address after you read it, so \
                 nothing was saved. Check where the key would go, and try again",
            ));
        }
        berth_proxy::check_model_login(&login)?;
        audit::set_detail(serde_json::json!({"url": login.base_url()}));
        if control.store.replace_login(stored, &login).await? {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
    Err(too_many_writers())
}

/// Removes a model key.
#[utoipa::path(delete, path = "/v1/connections/model/{scope}", responses((status = NO_CONTENT)))]
async fn disconnect_model(
    control: App,
    Caller(user): Caller,
    Path(scope): Path<ModelScope>,
) -> Result<StatusCode> {
    let removed = control.store.remove_login(&user.user_id, model_service(&user, scope)?).await?;
    if !removed {
        let message = "no such model key is stored, so there is nothing to remove";
        return Err(ControlError::new(ErrorCode::ConnectionNotFound, message));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Names the stored model key for a scope. Only an owner may touch the organisation's.
fn model_service(user: &User, scope: ModelScope) -> Result<Service<'static>> {
    if scope == ModelScope::Org {
        check(user, Action::Change, Resource::OrgModelKey)?;
    }
    Ok(Service::Model(scope))
}
