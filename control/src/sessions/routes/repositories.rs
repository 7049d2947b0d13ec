//! The route that adds a repository to a session.

use berth_protocol::session::{NewRepository, Sent};
use berth_protocol::{AtField, ErrorCode, SessionId};
use serde_json::json;
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};
use crate::sessions::plan;
use crate::sessions::queries::sessions::StoredMessage;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(add_repository))
}

/// Queues a turn that clones one more repository into the session.
///
/// The agent has no part in that turn. If it succeeds, the repository has the same token and push
/// rules as those that the session started with.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/repositories",
    responses((status = OK, body = Sent)),
)]
async fn add_repository(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(request): Json<NewRepository>,
) -> Result<Json<Sent>> {
    let mut session = control.session_for(&user, Action::Change, &id).await?;
    audit::set_detail(json!({"repository": request.url}));
    if session.plan.only_builds() {
        let message = "this session builds an image or a snapshot, and takes no repositories";
        return Err(ControlError::new(ErrorCode::InvalidSessionState, message));
    } else if session.plan.foreign.is_some() {
        return Err(ControlError::new(
            ErrorCode::InvalidSessionState,
            "the session runs code from a fork, which must not see your other repositories. Start \
             another session with: berth run --repo URL",
        ));
    } else if let Some(name) = request.git_ref.as_ref().filter(|name| !plan::is_ref(name)) {
        let message = format!("{name:?} is not the name of a branch, a tag or a commit");
        return Err(ControlError::invalid(message).at("ref"));
    }
    control.require_pool(&session.plan).await?;
    let branch = session.plan.branch.clone();
    // A branch that berth has named is no repository's default.
    if session.plan.git_ref == Some(format!("refs/heads/{branch}")) {
        session.plan.repositories.push(request.url.clone());
        let head = control.remotes(&session).await?.head(&request.url).await.at("url")?;
        if head.branch.eq_ignore_ascii_case(&branch) {
            let message = format!(
                "the session may push {branch}, which is the default branch of {}. Fork the \
                 session, and add the repository to the fork",
                request.url
            );
            return Err(ControlError::new(ErrorCode::BranchNotAllowed, message).at("url"));
        }
    }
    let StoredMessage { session, turn, seq } =
        control.store.request_repository(&id, request).await?;
    Ok(Json(Sent {
        url: control.session_url(&id),
        session_id: id,
        state: session.progress.state,
        turn,
        event: seq,
    }))
}
