//! The routes that change what a session's next turns run with.

use berth_protocol::SessionId;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{AgentSettings, MessageEdit, Session};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::identity::audit;
use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::sessions::plan;

const TURNS_PER_PAGE: u32 = 200;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_messages))
        .routes(routes!(edit_message, withdraw_message))
        .routes(routes!(change_settings))
}

#[derive(Deserialize, IntoParams)]
struct MessagesQuery {
    /// The first turn. The default is the session's `current_turn`, or else its last turn.
    from: Option<u32>,
    /// The last turn.
    to: Option<u32>,
}

/// Lists the `message` events of up to 200 turns, with their latest text and without `stdin`.
/// Withdrawn messages are left out.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/messages",
    params(MessagesQuery),
    responses((status = OK, body = Vec<StoredEvent>)),
)]
async fn list_messages(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(query): Query<MessagesQuery>,
) -> Result<Json<Vec<StoredEvent>>> {
    let session = control.session_for(&user, Action::Use, &id).await?;
    let first = query.from.unwrap_or(session.progress.latest_turn());
    let last = query.to.unwrap_or(u32::MAX).min(first.saturating_add(TURNS_PER_PAGE - 1));
    control.store.messages(&id, first, last).await.map(Json)
}

/// Replaces the text of a message whose turn has not started. If this succeeds, the agent never
/// gets the earlier text.
#[utoipa::path(
    patch,
    path = "/v1/sessions/{id}/messages/{turn}",
    responses((status = OK, body = Session)),
)]
async fn edit_message(
    control: App,
    Caller(user): Caller,
    Path((id, turn)): Path<(SessionId, u32)>,
    Json(MessageEdit { text }): Json<MessageEdit>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    plan::check_message(&text)?;
    let mut log = control.store.lock_session(&id).await?;
    log.append(Event::MessageEdited { turn, text }).await?;
    Ok(Json(control.present_session(log.commit().await?)))
}

/// Withdraws a message whose turn has not started. If this succeeds, the agent never gets it.
#[utoipa::path(
    delete,
    path = "/v1/sessions/{id}/messages/{turn}",
    responses((status = OK, body = Session)),
)]
async fn withdraw_message(
    control: App,
    Caller(user): Caller,
    Path((id, turn)): Path<(SessionId, u32)>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    let mut log = control.store.lock_session(&id).await?;
    log.withdraw(turn).await?;
    Ok(Json(control.present_session(log.commit().await?)))
}

/// Changes the model or the permission mode, for the turns that have not started.
#[utoipa::path(
    patch,
    path = "/v1/sessions/{id}/settings",
    operation_id = "change_session_settings",
    responses((status = OK, body = Session)),
)]
async fn change_settings(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(settings): Json<AgentSettings>,
) -> Result<Json<Session>> {
    let session = control.session_for(&user, Action::Change, &id).await?;
    let settings = crate::sessions::agent_settings::for_next_turns(session.plan.agent, settings)?;
    audit::set_detail(json!(settings));
    let mut log = control.store.lock_session(&id).await?;
    log.change_settings(settings).await?;
    Ok(Json(control.present_session(log.commit().await?)))
}
