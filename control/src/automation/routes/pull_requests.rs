//! A session's pull request: opening it, its checks, and auto-fix.

use berth_protocol::SessionId;
use berth_protocol::patch::Patch;
use berth_protocol::session::{
    AutoFix, AutoFixStatus, Check, PullRequest, PullRequestOptions, Sent, Session,
};
use serde_json::Value;
use utoipa_axum::routes;

use crate::automation::github::event::text;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, OptionalJson, Path};
use crate::infra::http::updates::{Settings, apply_patch};
use crate::infra::http::{App, Routes};
use crate::sessions::{SessionRecord, StoredMessage, plan};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(propose, show_pull_request)).routes(routes!(
        start_auto_fix,
        show_auto_fix,
        patch_auto_fix,
        end_auto_fix
    ))
}

fn require_push(plan: &berth_protocol::lease::Plan) -> Result<()> {
    match plan.repositories.is_empty() || plan.foreign.is_some() || plan.upload.is_some() {
        true => Err(ControlError::conflict("the session has no repository that it can push to")),
        false => Ok(()),
    }
}

/// Queues a turn that commits and pushes the session's work, and opens a pull request for it. Later
/// turns push too.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/pull-request",
    request_body = Option<PullRequestOptions>,
    responses((status = OK, body = Sent)),
)]
async fn propose(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    OptionalJson(options): OptionalJson<PullRequestOptions>,
) -> Result<Json<Sent>> {
    let (session, options) = (
        control.session_for(&user, Action::Change, &id).await?,
        plan::check_pull_request(options)?,
    );
    require_push(&session.plan)?;
    control.require_pool(&session.plan).await?;
    if let Some((_, url)) = session.pull_requests().next().filter(|_| options.draft) {
        return Err(ControlError::conflict(format!(
            "{url} is already open. To make it a draft, run: gh pr ready --undo"
        )));
    }
    let StoredMessage { session, turn, seq } =
        control.store.request_pull_request(&id, options).await?;
    Ok(Json(Sent {
        url: control.session_url(&id),
        session_id: id,
        state: session.progress.state,
        turn,
        event: seq,
    }))
}

/// Asks GitHub for the state and the checks of the session's pull request, with its owner's token.
/// For its owner.
#[utoipa::path(get, path = "/v1/sessions/{id}/pull-request", responses((status = OK, body = PullRequest)))]
async fn show_pull_request(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<PullRequest>> {
    let session = control.session_for(&user, Action::Change, &id).await?;
    let (position, url) = session.pull_requests().next().unwrap_or_default();
    let number = url.rsplit('/').next().and_then(|number| number.parse::<u64>().ok());
    let (number, repository) = number
        .zip(session.plan.repositories.get(position))
        .ok_or_else(|| ControlError::not_found("the session has no pull request"))?;
    let reader = control.reader(&user.user_id, repository).await?;
    let pull = reader.get(&format!("/pulls/{number}")).await?;
    let (found, mut checks) = (reader.checks(&text(&pull["head"]["sha"])).await?, Vec::new());
    let first = |item: &Value, keys: [&str; 2]| {
        text(Some(&item[keys[0]]).filter(|value| value.is_string()).unwrap_or(&item[keys[1]]))
    };
    for (items, status) in [(found.runs, "status"), (found.statuses, "state")] {
        checks.extend(items.iter().map(|item| Check {
            name: first(item, ["name", "context"]),
            status: first(item, ["conclusion", status]),
            url: first(item, ["html_url", "target_url"]),
        }));
    }
    Ok(Json(PullRequest {
        url,
        state: if pull["merged"] == true { "merged".into() } else { text(&pull["state"]) },
        checks,
    }))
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
    let will_open = plan.opens_pull_request && progress.has_open_turn();
    if !will_open
        && control
            .reader(&user.user_id, &plan.repositories[0])
            .await?
            .open_pull_request(&plan.branch)
            .await?
            .is_none()
    {
        return Err(ControlError::conflict(format!(
            "the session's branch {} has no open pull request",
            plan.branch
        )));
    }
    Ok(Json(control.present_session(control.store.start_auto_fix(&id, &settings).await?)))
}

/// Shows auto-fix's settings and what it has used, while it is on.
#[utoipa::path(get, path = "/v1/sessions/{id}/auto-fix", responses((status = OK, body = AutoFixStatus)))]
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
#[utoipa::path(patch, path = "/v1/sessions/{id}/auto-fix", request_body = Patch, responses((status = OK, body = Session)))]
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
#[utoipa::path(delete, path = "/v1/sessions/{id}/auto-fix", responses((status = OK, body = Session)))]
async fn end_auto_fix(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    Ok(Json(control.present_session(
        control.store.end_auto_fix(&id, "its owner switched it off", false).await?,
    )))
}
