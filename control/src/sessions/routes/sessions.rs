//! The routes with which users create, control and delete their sessions.

use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use berth_protocol::account::User;
use berth_protocol::egress::EgressRecord;
use berth_protocol::event::Event;
use berth_protocol::session::{
    Answer, Fork, Interrupt, NewMessage, NewSession, Sent, Session, State,
};
use berth_protocol::session_list::{SessionFilter, SessionUpdate};
use berth_protocol::{AtField, Digest, ErrorCode, SessionId, limits};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::Action;
use crate::identity::audit;
use crate::infra::blobs::Referrer;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, OptionalJson, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::sessions::Progress;
use crate::sessions::queries::sessions::{Idempotency, SessionRecord, StoredMessage};
use crate::sessions::{plan, search};

/// How long a request waits for a session's files to be stored. Proxies often give up after a
/// minute.
const STOP_TIMEOUT: Duration = Duration::from_secs(50);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_session, list_sessions))
        .routes(routes!(show_session, update_session, delete_session))
        .routes(routes!(send_message))
        .routes(routes!(answer))
        .routes(routes!(interrupt))
        .routes(routes!(suspend_session))
        .routes(routes!(fork_session))
        .routes(routes!(archive_session))
        .routes(routes!(unarchive_session))
        .routes(routes!(list_egress))
        .routes(routes!(share_session, unshare_session))
}

impl Control {
    /// Returns the session when it is no longer stopping, or after [`STOP_TIMEOUT`].
    pub(crate) async fn wait_until_stopped(&self, id: &SessionId) -> Result<SessionRecord> {
        let fetch = || async {
            Ok(Some(self.store.session(id).await?)
                .filter(|session| session.progress.stopping.is_none()))
        };
        match self
            .poll_until(Instant::now() + STOP_TIMEOUT, Topic::Events(id.clone()), fetch)
            .await?
        {
            Some(stopped) => Ok(stopped),
            None => self.store.session(id).await,
        }
    }

    /// Appends the event, if any, that `choose` returns for the session's state under its lock.
    async fn append_for_user(
        &self,
        user: &User,
        id: &SessionId,
        choose: impl FnOnce(&Progress) -> Option<Event>,
    ) -> Result<Json<Session>> {
        self.session_for(user, Action::Change, id).await?;
        let mut log = self.store.lock_session(id).await?;
        if let Some(event) = choose(&log.session.progress) {
            log.append(event).await?;
        }
        Ok(Json(self.present_session(log.commit().await?)))
    }
}

fn idempotency(headers: &HeaderMap, request: &impl Serialize) -> Option<Idempotency> {
    let key = Digest::of(headers.get("idempotency-key")?.as_bytes());
    Some(Idempotency { key, request: Digest::of(serde_json::json!(request).to_string()) })
}

/// Queues a session with its first message, which is turn 1.
#[utoipa::path(
    post,
    path = "/v1/sessions",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeat within a day returns the first session."
    )),
    responses((status = OK, body = Session)),
)]
async fn create_session(
    control: App,
    Caller(user): Caller,
    headers: HeaderMap,
    Json(request): Json<NewSession>,
) -> Result<Json<Session>> {
    let environment = match &request.environment {
        Some(name) => control.active_environment(&user, name).await.at("environment")?,
        None => control.store.default_environment(&user.user_id).await?,
    };
    let id = SessionId::generate();
    let mut plan = plan::for_task(&id, &user, &environment.spec, &request)?;
    control.apply_ceilings(&environment.id, &mut plan.environment).await.at("environment")?;
    control.define_agent(&mut plan).await?;
    control.check_can_start(&user, &mut plan).await?;
    if let (None, Some(identity)) = (&user.git_identity, &plan.git_identity) {
        control.store.set_git_identity(&user.user_id, identity).await?;
    }
    let idempotency = idempotency(&headers, &request);
    if let Some(upload) = &request.upload
        && !control.store.may_read(Referrer::User(&user.user_id), upload.digest).await?
    {
        return Err(ControlError::new(
            ErrorCode::UploadMissing,
            format!("you have not uploaded {}, or it has expired", upload.digest),
        ));
    }
    let mut session =
        SessionRecord::new(id, user.user_id, environment.id, plan::title(&request.prompt), plan);
    control.continue_work(&mut session, &request).await?;
    if plan::only_watches(&request) {
        session.title = plan::title(&format!(
            "Auto-fix {}",
            session.plan.pull_request.as_deref().unwrap_or_default()
        ));
    }
    let prompt = Some(NewMessage {
        text: request.prompt,
        stdin: request.stdin,
        attachments: request.attachments,
        ..NewMessage::default()
    })
    .filter(|first| !first.text.is_empty());
    let posted = control
        .store
        .create_session(session, prompt, request.auto_fix.as_ref(), idempotency.as_ref())
        .await?;
    let SessionRecord { id, environment_id, plan, .. } = &posted.session;
    audit::set_detail(json!({
        "session_id": id, "environment_id": environment_id, "repositories": plan.repositories,
    }));
    Ok(Json(control.present_session(posted.session)))
}

/// Lists the caller's sessions, newest first.
#[utoipa::path(
    get,
    path = "/v1/sessions",
    params(SessionFilter),
    responses((status = OK, body = Vec<Session>)),
)]
async fn list_sessions(
    control: App,
    Caller(user): Caller,
    Query(mut filter): Query<SessionFilter>,
) -> Result<Json<Vec<Session>>> {
    if let Some(name) = &filter.environment {
        filter.environment =
            Some(control.environment_for(&user, Action::Use, name).await?.id.to_string());
    }
    let query = search::Query::parse(filter.search.as_deref().unwrap_or_default())?;
    let mut sessions = Vec::new();
    for record in control.store.sessions(&user.user_id, &filter).await? {
        let matches = match &query {
            Some(query) => control.store.explain_match(&record, query).await?,
            None => Vec::new(),
        };
        sessions.push(Session { matches, ..control.present_session(record) });
    }
    Ok(Json(sessions))
}

/// Shows a session.
#[utoipa::path(get, path = "/v1/sessions/{id}", responses((status = OK, body = Session)))]
async fn show_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    Ok(Json(control.present_session(control.session_for(&user, Action::Use, &id).await?)))
}

/// Renames a session.
#[utoipa::path(patch, path = "/v1/sessions/{id}", responses((status = OK, body = Session)))]
async fn update_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(update): Json<SessionUpdate>,
) -> Result<Json<Session>> {
    let mut session = control.session_for(&user, Action::Change, &id).await?;
    if let Some(title) = update.title {
        session = control.store.rename_session(&id, plan::checked_title(&title)?).await?;
    }
    Ok(Json(control.present_session(session)))
}

/// Ends a session in any state, and removes it with its events and checkpoints.
#[utoipa::path(delete, path = "/v1/sessions/{id}", responses((status = NO_CONTENT)))]
async fn delete_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<StatusCode> {
    control.session_for(&user, Action::Change, &id).await?;
    control.store.delete_session(&id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Sends a message. Its turn starts when the turns before it have finished.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/messages",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeat within a day returns the first turn."
    )),
    responses((status = OK, body = Sent)),
)]
async fn send_message(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    headers: HeaderMap,
    Json(message): Json<NewMessage>,
) -> Result<Json<Sent>> {
    let plan = control.session_for(&user, Action::Change, &id).await?.plan;
    control.require_pool(&plan).await?;
    if plan.only_builds() {
        return Err(ControlError::new(
            ErrorCode::InvalidSessionState,
            "this session builds an image, a snapshot or an agent, and takes no messages",
        ));
    }
    plan::check_message(&message.text)?;
    plan::check_stdin(message.stdin.as_ref())?;
    let idempotency = idempotency(&headers, &(&id, &message));
    let StoredMessage { session, turn, seq } =
        control.store.send_message(&id, message, idempotency.as_ref()).await?;
    let Session { session_id, url, state, .. } = control.present_session(session);
    Ok(Json(Sent { session_id, url, state, turn, event: seq }))
}

/// Answers one of the session's open prompts.
#[utoipa::path(post, path = "/v1/sessions/{id}/answers", responses((status = OK, body = Session)))]
async fn answer(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(answer): Json<Answer>,
) -> Result<Json<Session>> {
    limits::check_size(
        "the answer",
        serde_json::json!(answer).to_string().len(),
        limits::MAX_PROMPT_BYTES,
    )?;
    audit::set_detail(
        json!({"request_id": format!("{:.100}", answer.request_id), "allow": answer.allow}),
    );
    control.append_for_user(&user, &id, |_| Some(Event::Answer(answer))).await
}

/// Ends one turn. A session that has never run a turn fails instead, and a retry runs all its
/// messages.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/interrupt",
    request_body = Option<Interrupt>,
    responses((status = OK, body = Session)),
)]
async fn interrupt(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    OptionalJson(request): OptionalJson<Interrupt>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    let mut log = control.store.lock_session(&id).await?;
    log.interrupt(request.turn).await?;
    Ok(Json(control.present_session(log.commit().await?)))
}

/// Asks the session to give up its sandbox, once no turn is running or waiting. Its events say when
/// it has.
#[utoipa::path(post, path = "/v1/sessions/{id}/suspend", responses((status = OK, body = Session)))]
async fn suspend_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control
        .append_for_user(&user, &id, |progress| {
            (!matches!(progress.state, State::Suspended | State::Queued)).then_some(Event::Suspend)
        })
        .await
}

/// Makes a suspended session with this one's files and conversation, on a new branch.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/fork",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeat within a day returns the first fork."
    )),
    responses((status = OK, body = Session)),
)]
async fn fork_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    headers: HeaderMap,
    Json(fork): Json<Fork>,
) -> Result<Json<Session>> {
    let parent = control.session_for(&user, Action::Change, &id).await?;
    let environment = control.active_environment(&user, parent.environment_id.as_str()).await?;
    let new_id = SessionId::generate();
    let mut plan = plan::for_fork(&new_id, &parent);
    control.apply_ceilings(&environment.id, &mut plan.environment).await?;
    audit::set_detail(json!({"session_id": new_id}));
    let record = SessionRecord::new(new_id, user.user_id, environment.id, parent.title, plan);
    let idempotency = idempotency(&headers, &(&id, &fork));
    let fork = control.store.fork_session(&id, fork.at_turn, record, idempotency.as_ref()).await?;
    Ok(Json(control.present_session(fork)))
}

/// Makes an archived session a suspended one.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/unarchive",
    responses((status = OK, body = Session)),
)]
async fn unarchive_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control
        .append_for_user(&user, &id, |progress| progress.is_archived().then_some(Event::Unarchived))
        .await
}

/// Stores a session's files, ends it and its sandbox, and keeps its events and checkpoints for the
/// retention period.
///
/// If storing takes over 50 seconds, the answer comes first, and has `archived` in `becomes`.
#[utoipa::path(post, path = "/v1/sessions/{id}/archive", responses((status = OK, body = Session)))]
async fn archive_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    let mut log = control.store.lock_session(&id).await?;
    log.archive().await?;
    log.commit().await?;
    Ok(Json(control.present_session(control.wait_until_stopped(&id).await?)))
}

/// Lets every user read the session: its conversation, its diff and its proxy's decisions.
#[utoipa::path(put, path = "/v1/sessions/{id}/shared", responses((status = OK, body = Session)))]
async fn share_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    Ok(Json(control.present_session(control.store.share_session(&id, true).await?)))
}

/// Makes the session private again, and ends the streams of those who were reading it.
#[utoipa::path(delete, path = "/v1/sessions/{id}/shared", responses((status = OK, body = Session)))]
async fn unshare_session(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    Ok(Json(control.present_session(control.store.share_session(&id, false).await?)))
}

#[derive(Deserialize, IntoParams)]
struct EgressQuery {
    /// How many decisions to skip.
    #[serde(default)]
    offset: u64,
}

/// Lists up to 5,000 of the proxy's decisions, oldest first.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/egress",
    params(EgressQuery),
    responses((status = OK, body = Vec<EgressRecord>)),
)]
async fn list_egress(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(page): Query<EgressQuery>,
) -> Result<Json<Vec<EgressRecord>>> {
    control.session_for(&user, Action::Use, &id).await?;
    control.store.decisions(&id, page.offset).await.map(Json)
}
