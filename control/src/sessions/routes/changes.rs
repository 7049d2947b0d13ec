//! A session's changes, file by file.
//!
//! The latest export is kept until the files change, so most requests reach no sandbox. Its format
//! is in `work/src/review.rs`. A sandbox wrote it, so no length or offset in it is trusted.

use std::collections::HashMap;

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use berth_protocol::account::User;
use berth_protocol::changes::{Changes, ChangesQuery};
use berth_protocol::session::Export;
use berth_protocol::{Digest, ErrorCode, Failure, SessionId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::Action;
use crate::infra::blobs::Referrer;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::sessions::SessionRecord;

/// The most that one request reads into memory.
const MAX_PART_BYTES: u64 = 64 << 20;

/// One round may join an earlier request, and one may be dropped by a sandbox that leaves.
const MAX_ROUNDS: usize = 3;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(changes)).routes(routes!(changed_content))
}

#[derive(Deserialize)]
struct Contents {
    contents: HashMap<String, [u64; 2]>,
}

fn damaged() -> ControlError {
    ControlError::session_failure(Failure::new(
        ErrorCode::ExportFailed,
        "the session's sandbox sent a list of changes that cannot be read",
    ))
}

impl Control {
    /// Has the changes read if they are out of date and the query allows that. Requests that come
    /// together share one export.
    async fn update_changes(
        &self,
        user: &User,
        mut session: SessionRecord,
        ChangesQuery { wake, refresh }: ChangesQuery,
    ) -> Result<SessionRecord> {
        let (id, wanted) = (session.id.clone(), session.progress.changes.version);
        let mut must_read = refresh
            && (session.progress.can_be_read_in_place()
                || session.progress.changes.error.is_some());
        for _ in 0..MAX_ROUNDS {
            let needs_export = |session: &SessionRecord| {
                (must_read || !session.progress.changes.has_read(wanted))
                    && (wake || session.progress.can_be_read_in_place())
            };
            if !needs_export(&session) {
                break;
            }
            self.check_export(user, &session, Export::Changes).await?;
            let mut log = self.store.lock_session(&id).await?;
            if !needs_export(&log.session) {
                return Ok(log.session);
            }
            let export_id = match log.session.progress.changes.pending {
                Some((export_id, _)) => export_id,
                None => log.request_export(Export::Changes).await?,
            };
            log.commit().await?;
            session = self.unless_closing(self.wait_for_changes(&id, export_id)).await?;
            must_read = false;
            if session.progress.state.has_ended() && !session.progress.changes.has_read(wanted) {
                return Err(ControlError::session_failure(Failure::new(
                    ErrorCode::ExportFailed,
                    "the session ended before its changes were read. Its events say why",
                )));
            }
        }
        Ok(session)
    }

    /// Returns the session once that export is done or dropped.
    async fn wait_for_changes(&self, id: &SessionId, export_id: u64) -> Result<SessionRecord> {
        let mut subscription = self.store.signals.subscribe(Topic::Events(id.clone()));
        loop {
            let session = self.store.session(id).await?;
            if session.progress.changes.pending.is_none_or(|(pending, _)| pending != export_id) {
                return Ok(session);
            }
            subscription.signalled().await;
        }
    }

    /// A runner named the digest, so it counts only if the session has uploaded that blob.
    async fn kept_export(&self, session: &SessionRecord) -> Result<Option<Digest>> {
        let Some(digest) = session.progress.changes.digest else { return Ok(None) };
        Ok(self.store.may_read(Referrer::Session(&session.id), digest).await?.then_some(digest))
    }

    /// Returns the export's index, and the offset at which its contents end.
    async fn read_index<T: DeserializeOwned>(&self, digest: Digest) -> Result<(T, u64)> {
        let end = self.blobs.size(digest).await?.checked_sub(8).ok_or_else(damaged)?;
        let length = self.blobs.read(digest, end..end + 8).await?;
        let length = u64::from_be_bytes(length[..].try_into().map_err(|_| damaged())?);
        let start = end.checked_sub(length).filter(|_| length <= MAX_PART_BYTES);
        let start = start.ok_or_else(damaged)?;
        let json = self.blobs.read(digest, start..end).await?;
        Ok((serde_json::from_slice(&json).map_err(|_| damaged())?, start))
    }
}

/// The session's work, file by file. berth keeps the answer until the files change, and makes it
/// when the session is suspended or archived. So this seldom needs a sandbox.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/changes",
    params(ChangesQuery),
    responses((status = OK, body = Changes)),
)]
async fn changes(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(query): Query<ChangesQuery>,
) -> Result<Json<Changes>> {
    let session = control.session_for(&user, Action::Use, &id).await?;
    if session.plan.directories().is_empty() {
        return Err(ControlError::new(ErrorCode::NothingToExport, "the session has no repository"));
    }
    if !session.progress.has_begun {
        return Ok(Json(Changes { is_current: true, ..Changes::default() }));
    }
    let wanted = session.progress.changes.version;
    let session = control.update_changes(&user, session, query).await?;
    let kept = &session.progress.changes;
    let is_current = kept.has_read(wanted);
    if let Some(error) = kept.error.as_ref().filter(|_| is_current) {
        return Err(ControlError::session_failure(Failure::new(ErrorCode::ExportFailed, error)));
    }
    Ok(Json(match control.kept_export(&session).await? {
        Some(digest) => Changes { is_current, ..control.read_index::<Changes>(digest).await?.0 },
        None => Changes::default(),
    }))
}

/// The old or new content of a file in the session's latest changes, by its `object`.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/changes/{object}",
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn changed_content(
    control: App,
    Caller(user): Caller,
    Path((id, object)): Path<(SessionId, String)>,
) -> Result<Response> {
    let session = control.session_for(&user, Action::Use, &id).await?;
    let missing = || {
        ControlError::not_found(
            "the session's latest changes have no such content. List the changes again",
        )
    };
    let digest = control.kept_export(&session).await?.ok_or_else(missing)?;
    let (Contents { contents }, limit) = control.read_index::<Contents>(digest).await?;
    let [start, end] = *contents.get(&object).ok_or_else(missing)?;
    if start > end || end > limit || end - start > MAX_PART_BYTES {
        return Err(damaged());
    }
    // A browser must never show a session's file as a page of the server's origin.
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, control.blobs.read(digest, start..end).await?).into_response())
}
