//! Users, and their git and model logins.

use axum::http::StatusCode;
use berth_protocol::account::{
    Connections, CreatedUser, GitIdentity, GitLogin, ModelLogin, ModelScope, NewUser, Role, User, UserChange,
};
use berth_protocol::{Host, HostRule};
use utoipa_axum::routes;

use super::extract::{Caller, Json, Path};
use super::{App, Routes};
use crate::access::{Action, Resource, check};
use crate::error::{ControlError, Result};
use crate::store::Service;
use crate::{Control, audit};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(me))
        .routes(routes!(set_git_identity))
        .routes(routes!(list_users, add_user))
        .routes(routes!(change_user))
        .routes(routes!(list_connections))
        .routes(routes!(connect_git, disconnect_git))
        .routes(routes!(connect_model, disconnect_model))
}

pub(crate) fn check_email(email: &str) -> Result<()> {
    let is_local_part = |text: &str| {
        (1..=64).contains(&text.len())
            && text.chars().all(|c| c.is_alphanumeric() || ".!#$%&'*+/=?^_`{|}~-".contains(c))
    };
    match email.split_once('@').is_some_and(|(local, domain)| is_local_part(local) && domain.parse::<Host>().is_ok()) {
        true => Ok(()),
        false => Err(ControlError::invalid(format!("{email:?} is not an email address"))),
    }
}

impl Control {
    pub(super) async fn named_user(&self, name: &str) -> Result<User> {
        let user = self.store.find_user(name).await?;
        user.ok_or_else(|| ControlError::not_found(format!("there is no user {name:?}. See: berth user list")))
    }
}

/// The caller.
#[utoipa::path(get, path = "/v1/me", responses((status = OK, body = User)))]
async fn me(Caller(user): Caller) -> Json<User> {
    Json(user)
}

/// Stores the name and address for the commits of the caller's later sessions.
#[utoipa::path(put, path = "/v1/me/git-identity", responses((status = OK, body = User)))]
async fn set_git_identity(control: App, Caller(user): Caller, Json(identity): Json<GitIdentity>) -> Result<Json<User>> {
    let identity = identity.checked()?;
    control.store.set_git_identity(&user.user_id, &identity).await?;
    Ok(Json(User { git_identity: Some(identity), ..user }))
}

/// Lists users. For owners.
#[utoipa::path(get, path = "/v1/users", responses((status = OK, body = Vec<User>)))]
async fn list_users(control: App, Caller(user): Caller) -> Result<Json<Vec<User>>> {
    check(&user, Action::Use, Resource::Users)?;
    control.store.users().await.map(Json)
}

/// Adds a user, and shows their token once. For owners.
#[utoipa::path(post, path = "/v1/users", responses((status = OK, body = CreatedUser)))]
async fn add_user(control: App, Caller(user): Caller, Json(new): Json<NewUser>) -> Result<Json<CreatedUser>> {
    check(&user, Action::Change, Resource::Users)?;
    let email = new.email.trim();
    check_email(email)?;
    audit::note(serde_json::json!({"email": email, "role": new.role}));
    control.store.add_user(email, new.role).await.map(Json)
}

/// Changes the role of the user with this id or address, or disables or enables them. For owners.
#[utoipa::path(put, path = "/v1/users/{user}", responses((status = OK, body = User)))]
async fn change_user(
    control: App,
    Caller(caller): Caller,
    Path(name): Path<String>,
    Json(change): Json<UserChange>,
) -> Result<Json<User>> {
    check(&caller, Action::Change, Resource::Users)?;
    let user = control.named_user(&name).await?;
    let user =
        User { role: change.role.unwrap_or(user.role), disabled: change.disabled.unwrap_or(user.disabled), ..user };
    if (user.role, user.disabled) != (Role::Owner, false) && user.user_id == control.store.first_user().await?.user_id {
        return Err(ControlError::conflict("the first owner is the server's own account, and stays an owner"));
    }
    audit::note(&user);
    control.store.change_user(&user.user_id, user.role, user.disabled).await.map(|()| Json(user))
}

/// What the caller has connected.
#[utoipa::path(get, path = "/v1/connections", responses((status = OK, body = Connections)))]
async fn list_connections(control: App, Caller(user): Caller) -> Result<Json<Connections>> {
    let logins = control.store.logins(&user.user_id).await?;
    let git_hosts =
        logins.git.into_iter().map(|(host, port, _)| HostRule::for_destination(host, port).to_string()).collect();
    Ok(Json(Connections { git_hosts, model: logins.model.map(|(scope, _)| scope) }))
}

/// Stores the caller's token for a git host, given as `host` or `host:port`.
#[utoipa::path(put, path = "/v1/connections/git/{host}", responses((status = NO_CONTENT)))]
async fn connect_git(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
    Json(login): Json<GitLogin>,
) -> Result<StatusCode> {
    let (host, port) = Host::parse_authority(&host)?;
    login.token.validate()?;
    if login
        .username
        .as_ref()
        .is_some_and(|name| name.len() > 256 || name.contains(|c: char| c == ':' || c.is_control()))
    {
        return Err(ControlError::invalid("a git user name has up to 256 characters, and no colon"));
    }
    control.store.put_login(&user.user_id, Service::Git(&host, port.unwrap_or(443)), &login).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Forgets the caller's token for a git host.
#[utoipa::path(delete, path = "/v1/connections/git/{host}", responses((status = NO_CONTENT)))]
async fn disconnect_git(control: App, Caller(user): Caller, Path(host): Path<String>) -> Result<StatusCode> {
    let (host, port) = Host::parse_authority(&host)?;
    let removed = control.store.remove_login(&user.user_id, Service::Git(&host, port.unwrap_or(443))).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| ControlError::not_found(format!("{host} is not connected")))
}

/// Stores the caller's model key, or as an owner the fallback for everyone.
#[utoipa::path(put, path = "/v1/connections/model/{scope}", responses((status = NO_CONTENT)))]
async fn connect_model(
    control: App,
    Caller(user): Caller,
    Path(scope): Path<ModelScope>,
    Json(login): Json<ModelLogin>,
) -> Result<StatusCode> {
    let service = model_service(&user, scope)?;
    berth_proxy::check_model_login(&login)?;
    control.store.put_login(&user.user_id, service, &login).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Forgets a model key.
#[utoipa::path(delete, path = "/v1/connections/model/{scope}", responses((status = NO_CONTENT)))]
async fn disconnect_model(control: App, Caller(user): Caller, Path(scope): Path<ModelScope>) -> Result<StatusCode> {
    let removed = control.store.remove_login(&user.user_id, model_service(&user, scope)?).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| ControlError::not_found("no such model key is stored"))
}

fn model_service(user: &User, scope: ModelScope) -> Result<Service<'static>> {
    if scope == ModelScope::Org {
        check(user, Action::Change, Resource::OrgModelKey)?;
    }
    Ok(Service::Model(scope))
}
