//! The routes of a user's overview of their sessions.

use axum::http::{HeaderMap, StatusCode};
use berth_protocol::overview::{Overview, Seen};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::identity::access::Action;
use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json, Query, UnauditedCaller};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;

const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 1000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_overview)).routes(routes!(mark_seen))
}

#[derive(Deserialize, IntoParams)]
struct OverviewQuery {
    /// How many sessions of each group to list. The default is 50, and at most 1,000 are listed.
    limit: Option<u32>,
    /// The `version` that the caller has. While that is current, the answer waits for a change, for
    /// up to a sixth of the lease period.
    version: Option<String>,
}

/// Groups the caller's sessions by what they need from the caller.
#[utoipa::path(
    get,
    path = "/v1/overview",
    params(OverviewQuery),
    responses((status = OK, body = Overview)),
)]
async fn show_overview(
    control: App,
    Caller(user): Caller,
    Query(query): Query<OverviewQuery>,
    headers: HeaderMap,
) -> Result<Json<Overview>> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    let read = || control.store.overview(&user.user_id, limit);
    let changed = || async {
        Ok(Some(read().await?).filter(|now| query.version.as_ref() != Some(&now.version)))
    };
    let overview = match control.poll(Topic::Overview(user.user_id.clone()), true, changed).await? {
        Some(overview) => overview,
        None => read().await?,
    };
    // The token may have been revoked during the wait.
    control.authenticate(&headers).await?;
    Ok(Json(overview))
}

/// Records that the caller has seen how their sessions' latest turns ended.
#[utoipa::path(post, path = "/v1/overview/seen", responses((status = NO_CONTENT)))]
async fn mark_seen(
    control: App,
    UnauditedCaller(user): UnauditedCaller,
    Json(seen): Json<Seen>,
) -> Result<StatusCode> {
    if let Some(id) = &seen.session_id {
        control.session_for(&user, Action::Change, id).await?;
    }
    control.store.mark_seen(&user.user_id, &seen).await.map(|()| StatusCode::NO_CONTENT)
}
