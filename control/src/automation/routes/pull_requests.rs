//! The routes that open a session's pull request and show its checks.

use berth_protocol::lease::Plan;
use berth_protocol::session::{Check, PullRequest, PullRequestOptions, Sent};
use berth_protocol::{ErrorCode, SessionId};
use serde_json::Value;
use utoipa_axum::routes;

use crate::automation::github::event::text;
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
    control.require_pool(&session.plan).await?;
    if let Some((_, url)) = session.pull_requests().next().filter(|_| options.draft) {
        return Err(ControlError::new(
            ErrorCode::PullRequestExists,
            format!("{url} is already open. To make it a draft, run: gh pr ready --undo"),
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

/// Asks GitHub for the state and the checks of the session's pull request, with its owner's token.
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
    let github = control.github_repository(&user.user_id, repository).await?;
    let pull = github.get(&format!("/pulls/{number}")).await?;
    let found = github.checks(&text(&pull["head"]["sha"])).await?;
    let mut checks = Vec::new();
    // Check runs and commit statuses have different names for the same fields.
    let first_string = |item: &Value, keys: [&str; 2]| {
        text(Some(&item[keys[0]]).filter(|value| value.is_string()).unwrap_or(&item[keys[1]]))
    };
    for (items, status) in [(found.runs, "status"), (found.statuses, "state")] {
        checks.extend(items.iter().map(|item| Check {
            name: first_string(item, ["name", "context"]),
            status: first_string(item, ["conclusion", status]),
            url: first_string(item, ["html_url", "target_url"]),
        }));
    }
    Ok(Json(PullRequest {
        url,
        state: if pull["merged"] == true { "merged".into() } else { text(&pull["state"]) },
        checks,
    }))
}
