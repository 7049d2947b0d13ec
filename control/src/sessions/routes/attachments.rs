//! Uploading an attachment, and downloading one of a session's.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use berth_protocol::attachment;
use berth_protocol::{Digest, ErrorCode, SessionId};
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::infra::blobs::Referrer;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Path};
use crate::infra::http::{App, Routes};
use crate::sessions::queries::attachments::refusal;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(upload_attachment)).routes(routes!(download_attachment))
}

/// Uploads a file to attach to a message.
///
/// The body is the file, of up to 100 MiB. For a day, a message or a new session can name it in
/// `attachments`.
#[utoipa::path(
    put,
    path = "/v1/attachments/{digest}",
    request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT)),
)]
async fn upload_attachment(
    control: App,
    Caller(user): Caller,
    Path(digest): Path<Digest>,
    body: Body,
) -> Result<StatusCode> {
    let check_size = |bytes| attachment::check("the file", bytes).map_err(refusal);
    control.store_blob(Referrer::User(&user.user_id), digest, body, check_size).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Downloads an attachment of one of the session's messages, or an image that a tool returned.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/attachments/{digest}",
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn download_attachment(
    control: App,
    Caller(user): Caller,
    Path((id, digest)): Path<(SessionId, Digest)>,
) -> Result<Response> {
    control.session_for(&user, Action::Use, &id).await?;
    if !control.store.may_read(Referrer::Attachments(&id), digest).await? {
        let message = format!("the session has no attachment {digest}");
        return Err(ControlError::new(ErrorCode::AttachmentNotFound, message));
    }
    // The file may be a page that a hostile program wrote.
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "sandbox"),
    ];
    Ok((headers, control.blobs.get(digest).await?).into_response())
}
