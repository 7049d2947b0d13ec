//! The route that retries a session that failed to start.

use berth_protocol::SessionId;
use berth_protocol::session::Sent;
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};
use crate::sessions::plan;
use crate::sessions::queries::sessions::StoredMessage;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(retry_session))
}

/// Queues a session that failed to start, with its environment's current settings and the messages
/// that never ran.
///
/// They keep their turn numbers. The answer has the last of them, and the number of the event
/// `retried`.
#[utoipa::path(post, path = "/v1/sessions/{id}/retry", responses((status = OK, body = Sent)))]
async fn retry_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Sent>> {
    let failed = control.session_for(&user, Action::Change, &id).await?;
    let environment = control.active_environment(&user, failed.environment_id.as_str()).await?;
    let mut plan = plan::for_retry(&failed, environment.spec);
    control.apply_ceilings(&environment.id, &mut plan.environment).await?;
    control.define_agent(&mut plan).await?;
    control.check_can_start(&user, &mut plan).await?;
    let StoredMessage { session, turn, seq } = control.store.retry_session(&id, plan).await?;
    Ok(Json(Sent {
        url: control.session_url(&id),
        session_id: id,
        state: session.progress.state,
        turn,
        event: seq,
    }))
}
