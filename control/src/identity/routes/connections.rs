//! The routes for users' git tokens, and the list of their connections. A new secret keeps the
//! settings of the one that it replaces.

use axum::http::StatusCode;
use berth_protocol::account::{Connections, GitLogin, ModelScope};
use berth_protocol::forge::Forge;
use berth_protocol::model::Provider;
use berth_protocol::{AtField, ErrorCode, Host, HostRule, Repository};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::forge::Site;
use crate::identity::access::{Action, Resource, check};
use crate::identity::queries::logins::Service;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{MAX_ATTEMPTS, too_many_writers};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_connections)).routes(routes!(connect_git, disconnect_git))
}

/// Lists the caller's git hosts and model keys, without their secrets.
#[utoipa::path(get, path = "/v1/connections", responses((status = OK, body = Connections)))]
async fn list_connections(control: App, Caller(user): Caller) -> Result<Json<Connections>> {
    let logins = control.store.logins(&user.user_id).await?;
    let (own, teams) = (logins.model_keys(ModelScope::User), logins.model_keys(ModelScope::Org));
    let model = own.first().or(teams.first()).map(|key| key.scope);
    let is_connected = |it: &Provider| own.iter().chain(&teams).any(|key| key.provider == *it);
    let model_providers = Provider::ALL.into_iter().filter(is_connected).collect();
    let has_team_model_key = !teams.is_empty();
    let may_change = check(&user, Action::Change, Resource::OrgModelKey).is_ok();
    let model_keys = own.into_iter().chain(teams.into_iter().filter(|_| may_change)).collect();
    let (mut git_hosts, mut git_usernames) = (Vec::new(), std::collections::BTreeMap::new());
    let forges = control.store.forges(&user.user_id).await?;
    let mut git_forges = std::collections::BTreeMap::new();
    for (host, port, login) in logins.git {
        let forge = forges.at(&host, port);
        let host = HostRule::for_destination(host, port).to_string();
        git_forges.insert(host.clone(), forge);
        git_usernames.extend(login.username.map(|name| (host.clone(), name)));
        git_hosts.push(host);
    }
    Ok(Json(Connections {
        has_team_model_key,
        github_webhooks: control.store.receiver_hosts(&user.user_id).await?,
        git_hosts,
        git_usernames,
        git_forges,
        model,
        model_providers,
        model_keys,
    }))
}

#[derive(Deserialize, IntoParams)]
struct GitQuery {
    /// The URL of a repository on the host, on which the token is tried first.
    #[param(value_type = Option<String>)]
    repository: Option<Repository>,
    /// The kind of host. If none has ever been given, it is detected.
    #[param(inline)]
    forge: Option<Forge>,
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
    Query(GitQuery { repository, forge }): Query<GitQuery>,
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
    let forge = control.choose_forge(&user.user_id, &site, forge, &given).await?;
    for _ in 0..MAX_ATTEMPTS {
        let service = Service::Git(&host, port.unwrap_or(443));
        let stored = control.store.stored_login::<GitLogin>(&user.user_id, service).await?;
        let username = given.username.clone().or_else(|| stored.login.as_ref()?.username.clone());
        let login = GitLogin {
            username: username.filter(|name| !name.is_empty()),
            token: given.token.clone(),
        };
        control.check_git_token(forge, &site, repository.as_ref(), &login).await?;
        if control.store.replace_login(stored, &login).await? {
            if let Some(forge) = forge {
                control.store.set_forge(&user.user_id, &site, forge).await?;
            }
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
