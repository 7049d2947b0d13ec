//! The routes that open a session's pull request and show its checks.

use berth_protocol::lease::Plan;
use berth_protocol::session::{Check, PullRequest, PullRequestOptions, Sent};
use berth_protocol::{ErrorCode, SessionId};
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, OptionalJson, Path};
use crate::infra::http::{App, Routes};
use crate::sessions::{StoredMessage, plan};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(propose, show_pull_request))
}

/// Fails unless the session has a repository that it may push to.
pub(super) fn require_push(plan: &Plan) -> Result<()> {
    if plan.repositories.is_empty() || plan.foreign.is_some() || plan.upload.is_some() {
        let message = "the session has no repository that it can push to";
        return Err(ControlError::new(ErrorCode::CannotPush, message));
    }
    Ok(())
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
    let session = control.session_for(&user, Action::Change, &id).await?;
    let options = plan::check_pull_request(options)?;
    require_push(&session.plan)?;
    control.require_forge(&session.owner, &session.plan.repositories[0], "a pull request").await?;
    control.require_pool(&session.plan).await?;
    if let Some((_, url)) = session.pull_requests().next().filter(|_| options.draft) {
        return Err(ControlError::new(
            ErrorCode::PullRequestExists,
            format!("{url} is already open. Make it a draft there"),
        ));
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

/// Asks the git host for the state and the checks of the session's pull request, with its owner's token.
/// For its owner.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/pull-request",
    responses((status = OK, body = PullRequest)),
)]
async fn show_pull_request(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<PullRequest>> {
    let session = control.session_for(&user, Action::Change, &id).await?;
    let (position, url) = session.pull_requests().next().unwrap_or_default();
    let number = url.rsplit('/').next().and_then(|number| number.parse::<u64>().ok());
    let (number, repository) =
        number.zip(session.plan.repositories.get(position)).ok_or_else(|| {
            ControlError::new(ErrorCode::PullRequestNotFound, "the session has no pull request")
        })?;
    let api = control.repository_api(&user.user_id, repository).await?;
    let pull = api.pull_request(number).await?;
    let checks = api.checks(&pull).await?.found.into_iter();
    let checks =
        checks.map(|check| Check { name: check.name, status: check.status, url: check.url });
    Ok(Json(PullRequest { url, state: pull.state.as_str().into(), checks: checks.collect() }))
}
