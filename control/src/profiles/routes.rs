//! The routes with which users store profiles, and runners read them.

use axum::body::Body;
use axum::http::StatusCode;
use berth_protocol::account::User;
use berth_protocol::lease::Lease;
use berth_protocol::profile::{self, Profile, ProfileContent, ProfileScope};
use berth_protocol::{Digest, ErrorCode, SessionId};
use serde_json::json;
use utoipa_axum::routes;

use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::blobs::Referrer;
use crate::infra::db::to_json;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, parse_json};
use crate::infra::http::{App, Routes};
use crate::scheduling::Runner;

/// Room for the largest profile in base64, with its paths.
const MAX_BODY_BYTES: usize = profile::MAX_BYTES as usize * 3 / 2;

pub(crate) fn router() -> Routes {
    Routes::new()
        .routes(routes!(show_profile, put_profile, clear_profile))
        .routes(routes!(download_profile))
}

fn check_change(user: &User, scope: ProfileScope) -> Result<()> {
    match scope {
        ProfileScope::User => Ok(()),
        ProfileScope::Team => check(user, Action::Change, Resource::TeamProfile),
    }
}

/// Lists the files of the caller's profile (`user`), or of the team's (`team`).
#[utoipa::path(get, path = "/v1/profiles/{whose}", responses((status = OK, body = Profile)))]
async fn show_profile(
    control: App,
    Caller(user): Caller,
    Path(whose): Path<ProfileScope>,
) -> Result<Json<Profile>> {
    control.store.profile(whose, &user.user_id).await.map(Json)
}

/// Replaces a profile. The team's is for owners.
///
/// The server checks the paths. It is `berth profile push` that leaves out files with keys in them.
#[utoipa::path(
    put,
    path = "/v1/profiles/{whose}",
    request_body = ProfileContent,
    responses((status = NO_CONTENT)),
)]
async fn put_profile(
    control: App,
    Caller(user): Caller,
    Path(whose): Path<ProfileScope>,
    body: Body,
) -> Result<StatusCode> {
    check_change(&user, whose)?;
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
        let limit = profile::MAX_BYTES >> 20;
        let message = format!("the request is cut short, or its files are over {limit} MiB");
        ControlError::new(ErrorCode::TooLarge, message)
    })?;
    let content: ProfileContent = parse_json(&body)?;
    let entries =
        content.check(whose).map_err(|failure| ControlError::new(failure.code, failure.message))?;
    audit::set_detail(json!({"files": entries.len()}));
    let (digest, id) = (Digest::of(&body), &user.user_id);
    control.store_blob(Referrer::User(id), digest, body.into(), |_| Ok(())).await?;
    control.store.put_profile((whose, id), digest, &content, &entries).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes a profile. The team's is for owners.
#[utoipa::path(delete, path = "/v1/profiles/{whose}", responses((status = NO_CONTENT)))]
async fn clear_profile(
    control: App,
    Caller(user): Caller,
    Path(whose): Path<ProfileScope>,
) -> Result<StatusCode> {
    check_change(&user, whose)?;
    control.store.clear_profile(whose, &user.user_id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Downloads the files of one of the session's profiles. One that has been cleared has none.
#[utoipa::path(
    get,
    path = "/v1/runner/leases/{session}/{epoch}/profiles/{whose}",
    responses((status = OK, body = ProfileContent)),
)]
async fn download_profile(
    control: App,
    runner: Runner,
    Path((session, epoch, whose)): Path<(SessionId, u64, ProfileScope)>,
) -> Result<([(&'static str, &'static str); 1], Body)> {
    let lease = Lease { session_id: session, epoch };
    let session = control.store.leased_session(&runner, &lease).await?;
    let body = match control.store.profile_blob(whose, &session).await? {
        Some(digest) => control.blobs.get(digest).await?,
        None => to_json(&ProfileContent::default()).into(),
    };
    Ok(([("content-type", "application/json")], body))
}
