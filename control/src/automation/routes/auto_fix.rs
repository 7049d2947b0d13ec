//! The routes that switch a session's auto-fix on and off, and show it.

use berth_protocol::patch::Patch;
use berth_protocol::session::{AutoFix, AutoFixStatus, Session};
use berth_protocol::{ErrorCode, SessionId};
use utoipa_axum::routes;

use super::pull_requests::require_push;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::updates::{Settings, apply_patch};
use crate::infra::http::{App, Routes};
use crate::sessions::{SessionRecord, plan};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(start_auto_fix, show_auto_fix, patch_auto_fix, end_auto_fix))
}

/// Switches auto-fix on for the pull request of the session's branch, with a fresh count of
/// attempts and cost.
#[utoipa::path(put, path = "/v1/sessions/{id}/auto-fix", responses((status = OK, body = Session)))]
async fn start_auto_fix(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(settings): Json<AutoFix>,
) -> Result<Json<Session>> {
    let SessionRecord { plan, progress, .. } =
        control.session_for(&user, Action::Change, &id).await?;
    plan::check_auto_fix(&settings, plan.agent, &plan.repositories)?;
    require_push(&plan)?;
    control.require_forge(&user.user_id, &plan.repositories[0], "auto-fix").await?;
    let will_open = plan.opens_pull_request && progress.has_open_turn();
    if !will_open {
        let api = control.repository_api(&user.user_id, &plan.repositories[0]).await?;
        if api.open_pull_request(&plan.branch).await?.is_none() {
            let message = format!(
                "the session's branch {} has no open pull request. Open one with: berth session \
                 pr {id}",
                plan.branch
            );
            return Err(ControlError::new(ErrorCode::PullRequestNotOpen, message));
        }
    }
    Ok(Json(control.present_session(control.store.start_auto_fix(&id, &settings).await?)))
}

/// Shows auto-fix's settings and what it has used, while it is on.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/auto-fix",
    responses((status = OK, body = AutoFixStatus)),
)]
async fn show_auto_fix(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<AutoFixStatus>> {
    control.session_for(&user, Action::Change, &id).await?;
    control.store.auto_fix(&id).await.map(Json)
}

/// While auto-fix is on, changes the settings that are named, and starts a fresh count of attempts
/// and cost.
#[utoipa::path(
    patch,
    path = "/v1/sessions/{id}/auto-fix",
    request_body = Patch,
    responses((status = OK, body = Session)),
)]
async fn patch_auto_fix(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Session>> {
    let plan = control.session_for(&user, Action::Change, &id).await?.plan;
    let change = |old: AutoFix| {
        let new = apply_patch(&old, &patch)?;
        Ok(plan::check_auto_fix(&new, plan.agent, &plan.repositories).map(|()| new)?)
    };
    Ok(Json(control.present_session(control.store.change_auto_fix(&id, change).await?)))
}

/// Switches auto-fix off.
#[utoipa::path(
    delete,
    path = "/v1/sessions/{id}/auto-fix",
    responses((status = OK, body = Session)),
)]
async fn end_auto_fix(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    Ok(Json(control.present_session(
        control.store.end_auto_fix(&id, "its owner switched it off", None).await?,
    )))
}
