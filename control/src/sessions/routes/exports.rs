//! Uploads for new sessions, and exports of a session's diff, bundle and conversation.
//!
//! Only a sandbox runs git on a workspace, so the session's runner makes each export. A session
//! with no sandbox gets one just for that, in which no start script or agent runs.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use berth_protocol::account::User;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{Export, LEFT_OUT_HEADER};
use berth_protocol::{Digest, ErrorCode, Failure, SessionId, limits};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::Action;
use crate::infra::blobs::Referrer;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::sessions::SessionRecord;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(upload_limit))
        .routes(routes!(upload))
        .routes(routes!(diff))
        .routes(routes!(bundle))
        .routes(routes!(conversation))
}

impl Control {
    /// Asks the session's runner for an export, waits for it, and responds with its content.
    async fn export(
        &self,
        user: &User,
        id: &SessionId,
        export: Export,
        content_type: &'static str,
    ) -> Result<Response> {
        // A bundle holds history that a reader of the session may have no right to.
        let action = if export == Export::Diff { Action::Use } else { Action::Change };
        let session = self.session_for(user, action, id).await?;
        self.check_export(user, &session, export).await?;
        let mut log = self.store.lock_session(id).await?;
        let export_id = log.request_export(export).await?;
        log.commit().await?;
        let (digest, left_out_event) =
            self.unless_closing(self.wait_for_export(id, export_id)).await?;
        if !self.store.may_read(Referrer::Session(id), digest).await? {
            return Err(ControlError::new(
                ErrorCode::ExportFailed,
                "the runner has not uploaded the export",
            ));
        }
        let headers = [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let left_out = left_out_event.map(|number| [(LEFT_OUT_HEADER, number.to_string())]);
        Ok((headers, left_out, self.blobs.get(digest).await?).into_response())
    }

    /// Fails unless a runner could make this export.
    pub(super) async fn check_export(
        &self,
        user: &User,
        session: &SessionRecord,
        export: Export,
    ) -> Result<()> {
        if session.progress.is_archived() && user.user_id != session.owner {
            return Err(ControlError::new(
                ErrorCode::SessionArchived,
                "the session is archived, and only its owner can start a sandbox to read it",
            ));
        }
        self.require_pool(&session.plan).await?;
        let checkouts = session.plan.directories().len();
        let missing = match export {
            Export::Diff | Export::Changes if checkouts == 0 => "repository",
            Export::Bundle { checkout } if checkout >= checkouts => "such repository",
            Export::Conversation if !session.plan.agent.has_model() => {
                "conversation: its agent is the shell"
            }
            Export::Conversation if matches!(session.plan.agent, AgentKind::Custom(_)) => {
                let message = "berth does not know where a custom agent keeps its conversation. \
                               Read the session's events instead";
                return Err(ControlError::new(ErrorCode::AgentUnsupported, message));
            }
            _ if session.progress.has_failed_setup => "files yet",
            _ if session.progress.has_lease() || self.store.has_checkpoint(&session.id).await? => {
                return Ok(());
            }
            _ => "files yet",
        };
        Err(ControlError::new(ErrorCode::NothingToExport, format!("the session has no {missing}")))
    }

    /// Waits for an export, unless the server stops first.
    pub(super) async fn unless_closing<T>(
        &self,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.closing.run_until_cancelled(wait).await.ok_or_else(|| {
            ControlError::new(
                ErrorCode::ServerStopping,
                "berth was stopped before the export was ready. Try again",
            )
        })?
    }

    /// Waits for the runner to finish an export. Returns its digest and, if it leaves something
    /// out, the number of the event that says what.
    async fn wait_for_export(
        &self,
        session: &SessionId,
        export_id: u64,
    ) -> Result<(Digest, Option<u64>)> {
        let mut subscription = self.store.signals.subscribe(Topic::Events(session.clone()));
        let mut after = export_id;
        loop {
            let page = self.store.events(session, after).await?;
            if page.is_empty() {
                self.store.session(session).await?;
                subscription.signalled().await;
            }
            for (seq, json) in page {
                match serde_json::from_str(&json).map(|stored: StoredEvent| stored.event) {
                    Ok(Event::Exported { id, digest, left_out, error, code })
                        if id == export_id =>
                    {
                        let digest = digest.ok_or_else(|| {
                            let code = code.unwrap_or(ErrorCode::ExportFailed);
                            ControlError::session_failure(Failure::new(
                                code,
                                error.unwrap_or_default(),
                            ))
                        })?;
                        return Ok((digest, (!left_out.is_empty()).then_some(seq)));
                    }
                    Ok(Event::Failed(failure)) => {
                        return Err(ControlError::session_failure(failure));
                    }
                    Ok(Event::Archived) => {
                        return Err(ControlError::new(
                            ErrorCode::SessionArchived,
                            "the session has been archived",
                        ));
                    }
                    _ => after = seq,
                }
            }
        }
    }
}

/// The most bytes that an upload may take.
#[utoipa::path(
    get,
    path = "/v1/uploads/limit",
    responses((status = OK, body = u64, content_type = "application/json")),
)]
async fn upload_limit(control: App, _: Caller) -> Json<u64> {
    Json(control.config.upload_limit)
}

/// Stores a git bundle for a day, in which a new session can name it as its `upload`.
#[utoipa::path(
    put,
    path = "/v1/uploads/{digest}",
    request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT)),
)]
async fn upload(
    control: App,
    Caller(user): Caller,
    Path(digest): Path<Digest>,
    body: Body,
) -> Result<StatusCode> {
    let limit = control.config.upload_limit;
    let check_size = move |bytes| limits::check_upload(bytes, limit).map_err(ControlError::from);
    check_size(body.size_hint().lower())?;
    control
        .store_blob(Referrer::User(&user.user_id), digest, body, check_size)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// A patch of all the session's work, committed or not. If it leaves something out, the header
/// `Berth-Left-Out-Event` has the number of the `exported` event that lists the omissions.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/diff",
    responses((
        status = OK,
        content_type = "text/x-diff",
        headers(("Berth-Left-Out-Event" = u64, description = "Present if changes are omitted.")),
    )),
)]
async fn diff(control: App, Caller(user): Caller, Path(id): Path<SessionId>) -> Result<Response> {
    control.export(&user, &id, Export::Diff, "text/x-diff").await
}

#[derive(Deserialize, IntoParams)]
struct BundleQuery {
    /// An upload is number 0, and the repositories follow.
    #[serde(default)]
    checkout: usize,
}

/// A git bundle of the session's commits. Its ref `refs/berth/work` is one more commit, of the
/// uncommitted work.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/bundle",
    params(BundleQuery),
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn bundle(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(BundleQuery { checkout }): Query<BundleQuery>,
) -> Result<Response> {
    control.export(&user, &id, Export::Bundle { checkout }, "application/octet-stream").await
}

/// A tar of the agent's own record of the conversation, in that agent's format.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/conversation",
    responses((status = OK, content_type = "application/x-tar")),
)]
async fn conversation(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
) -> Result<Response> {
    control.export(&user, &id, Export::Conversation, "application/x-tar").await
}
