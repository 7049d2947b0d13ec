//! The routes for users.

use berth_protocol::account::{CreatedUser, GitIdentity, NewUser, Role, User, UserChange};
use berth_protocol::patch::Patch;
use berth_protocol::{AtField, ErrorCode, Host};
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::updates::{Settings, apply_patch};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(me))
        .routes(routes!(set_git_identity, patch_git_identity))
        .routes(routes!(list_users, add_user))
        .routes(routes!(change_user))
}

pub(crate) fn check_email(email: &str) -> Result<()> {
    let is_local_part = |text: &str| {
        (1..=64).contains(&text.len())
            && text.chars().all(|c| c.is_alphanumeric() || ".!#$%&'*+/=?^_`{|}~-".contains(c))
    };
    let is_valid = email
        .split_once('@')
        .is_some_and(|(local, domain)| is_local_part(local) && domain.parse::<Host>().is_ok());
    if !is_valid {
        return Err(ControlError::invalid(format!("{email:?} is not an email address")));
    }
    Ok(())
}

impl Control {
    /// Finds a user by id or address, or fails.
    pub(crate) async fn require_user(&self, name: &str) -> Result<User> {
        let user = self.store.find_user(name).await?;
        user.ok_or_else(|| {
            ControlError::new(
                ErrorCode::UserNotFound,
                format!("there is no user {name:?}. See: berth user list"),
            )
        })
    }
}

/// Shows the caller.
#[utoipa::path(get, path = "/v1/me", responses((status = OK, body = User)))]
async fn me(Caller(user): Caller) -> Json<User> {
    Json(user)
}

/// Stores the name and address for the commits of the caller's later sessions.
#[utoipa::path(put, path = "/v1/me/git-identity", responses((status = OK, body = User)))]
async fn set_git_identity(
    control: App,
    Caller(user): Caller,
    Json(identity): Json<GitIdentity>,
) -> Result<Json<User>> {
    let identity = identity.checked()?;
    control.store.set_git_identity(&user.user_id, &identity).await?;
    Ok(Json(User { git_identity: Some(identity), ..user }))
}

/// Changes the name or the address, and keeps the other.
#[utoipa::path(
    patch,
    path = "/v1/me/git-identity",
    request_body = Patch,
    responses((status = OK, body = User)),
)]
async fn patch_git_identity(
    control: App,
    Caller(user): Caller,
    Settings(patch): Settings<Patch>,
) -> Result<Json<User>> {
    let change = |old: User| {
        let identity =
            apply_patch(&old.git_identity, &patch)?.map(GitIdentity::checked).transpose()?;
        Ok(User { git_identity: identity, ..old })
    };
    control.store.change_user_settings(&user.user_id, change).await.map(Json)
}

/// Lists users. For owners.
#[utoipa::path(get, path = "/v1/users", responses((status = OK, body = Vec<User>)))]
async fn list_users(control: App, Caller(user): Caller) -> Result<Json<Vec<User>>> {
    check(&user, Action::Use, Resource::Users)?;
    control.store.users().await.map(Json)
}

/// Adds a user, and shows their token once. For owners.
#[utoipa::path(post, path = "/v1/users", responses((status = OK, body = CreatedUser)))]
async fn add_user(
    control: App,
    Caller(user): Caller,
    Json(new): Json<NewUser>,
) -> Result<Json<CreatedUser>> {
    check(&user, Action::Change, Resource::Users)?;
    let email = new.email.trim();
    check_email(email).at("email")?;
    audit::set_detail(serde_json::json!({"email": email, "role": new.role}));
    control.store.add_user(email, new.role).await.at("email").map(Json)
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
    let old = control.require_user(&name).await?;
    let user = User {
        role: change.role.unwrap_or(old.role),
        disabled: change.disabled.unwrap_or(old.disabled),
        ..old.clone()
    };
    if (user.role, user.disabled) != (Role::Owner, false)
        && user.user_id == control.store.first_user().await?.user_id
    {
        return Err(ControlError::new(
            ErrorCode::FirstOwnerProtected,
            "the first owner is the server's own account, so it stays an owner and cannot be \
             disabled",
        ));
    }
    audit::set_detail(&user);
    audit::set_changes(&old, &user);
    control.store.change_user(&user.user_id, change.role, change.disabled).await?;
    control.store.user(&user.user_id).await.map(Json)
}
