//! The routes that list and download the files in a session's sandbox.
//!
//! A file is always sent as an attachment of unknown type, so that no browser shows it as a page of
//! this origin.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use berth_protocol::tunnel::{
    CopyOut, FilePath, Frame, ListFiles, Listing, ReadFile, Stream, StreamRequest, failure_of,
};
use berth_protocol::{ErrorCode, Failure, SessionId};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::Login;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::tunnel::Visitor;

const MAX_LISTING_BYTES: usize = 16 << 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_folder))
        .routes(routes!(read_file))
        .routes(routes!(archive_folder))
}

#[derive(Deserialize, IntoParams)]
struct FileQuery {
    /// A relative path starts in the agent's folder, which is also the default. A byte that is not
    /// UTF-8 is U+0000 and two hexadecimal digits.
    #[param(value_type = Option<String>)]
    path: Option<FilePath>,
    /// With `false`, a session that has no sandbox is not woken or waited for.
    wake: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
struct LimitQuery {
    /// The most bytes to send, from the start of the file.
    limit: Option<u64>,
}

/// What the guest sends. The body fails if the transfer does.
struct Transfer {
    size: Option<u64>,
    body: Body,
}

impl Control {
    /// Returns once the first bytes have arrived, so that an early failure gets its own status.
    async fn transfer(
        self: &Arc<Self>,
        login: Login,
        id: &SessionId,
        query: FileQuery,
        request: impl FnOnce(FilePath) -> StreamRequest,
    ) -> Result<Transfer> {
        let visitor = Visitor { may_wake: query.wake != Some(false), ..login.into() };
        let request = request(query.path.unwrap_or_default());
        let (mut stream, mut size) = (self.open_stream(visitor, id, &request).await?, None);
        let first =
            next_data(&mut stream, &mut size).await.map_err(|failure| match failure.code {
                ErrorCode::FileNotFound => ControlError::new(failure.code, failure.message),
                _ => ControlError::session_failure(failure),
            })?;
        let Some(first) = first else { return Ok(Transfer { size, body: Body::empty() }) };
        let rest = stream::try_unfold(stream, |mut stream| async move {
            let data = next_data(&mut stream, &mut None).await?;
            Ok::<_, Failure>(data.map(|bytes| (bytes, stream)))
        });
        Ok(Transfer { size, body: Body::from_stream(stream::iter([Ok(first)]).chain(rest)) })
    }
}

fn cut(error: io::Error) -> Failure {
    let lost = || Failure::new(ErrorCode::StreamCut, "the session stopped sending. Try again");
    failure_of(&error).cloned().unwrap_or_else(lost)
}

/// `None` at the end.
async fn next_data(stream: &mut Stream, size: &mut Option<u64>) -> Result<Option<Bytes>, Failure> {
    loop {
        match Frame::read(stream).await.map_err(cut)? {
            Frame::Size(bytes) => *size = Some(bytes),
            Frame::Data(bytes) => return Ok(Some(bytes)),
            Frame::End(outcome) => return outcome.map(|_| None),
        }
    }
}

/// Lists a folder in the session's sandbox. Only the session's owner may.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/fs/list",
    params(FileQuery),
    responses((status = OK, body = Listing)),
)]
async fn list_folder(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    Query(query): Query<FileQuery>,
) -> Result<Json<Listing>> {
    let request = |path| StreamRequest::ListFiles(ListFiles { path });
    let body = control.transfer(login, &id, query, request).await?.body;
    let json = axum::body::to_bytes(body, MAX_LISTING_BYTES).await.ok();
    json.and_then(|json| serde_json::from_slice(&json).ok()).map(Json).ok_or_else(|| {
        ControlError::new(ErrorCode::CopyFailed, "the session did not list the folder. Try again")
    })
}

/// Downloads a file from the session's sandbox. Only the session's owner may.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/fs/file",
    params(FileQuery, LimitQuery),
    responses((
        status = OK,
        content_type = "application/octet-stream",
        headers(("X-Berth-File-Size" = u64, description = "The size of the whole file.")),
    )),
)]
async fn read_file(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    Query(query): Query<FileQuery>,
    Query(LimitQuery { limit }): Query<LimitQuery>,
) -> Result<Response> {
    let request = |path| StreamRequest::ReadFile(ReadFile { path, limit });
    let Transfer { size, body } = control.transfer(login, &id, query, request).await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, [("x-berth-file-size", size.unwrap_or(0))], body).into_response())
}

/// Downloads a folder from the session's sandbox, as a tar archive. Only the session's owner may.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/fs/archive",
    params(FileQuery),
    responses((status = OK, content_type = "application/x-tar")),
)]
async fn archive_folder(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    Query(query): Query<FileQuery>,
) -> Result<Response> {
    let request =
        |path| StreamRequest::CopyOut(CopyOut { path, follow_link: true, measure: false });
    let body = control.transfer(login, &id, query, request).await?.body;
    let headers = [(CONTENT_TYPE, "application/x-tar"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, body).into_response())
}
