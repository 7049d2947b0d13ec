//! Usage, and the limits on it.

use berth_protocol::SessionId;
use berth_protocol::account::User;
use berth_protocol::session::Session;
use berth_protocol::usage::{Budget, Limits, Usage, UsageReport};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Caller, Json, Path, Query};
use super::{App, Routes};
use crate::access::{Action, Resource, check};
use crate::error::Result;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(report_usage)).routes(routes!(set_budget)).routes(routes!(set_limits))
}

#[derive(Deserialize, IntoParams)]
struct Period {
    /// 30 days ago by default.
    since: Option<Timestamp>,
}

/// Cost, tokens and sandbox time by user, environment and routine. A member sees only their own.
#[utoipa::path(get, path = "/v1/usage", params(Period), responses((status = OK, body = UsageReport)))]
async fn report_usage(control: App, Caller(user): Caller, Query(period): Query<Period>) -> Result<Json<UsageReport>> {
    let (only, now) = (check(&user, Action::Use, Resource::Usage).is_err().then_some(&user.user_id), Timestamp::now());
    let (since, rows) =
        control.store.usage(only, period.since.unwrap_or(now - SignedDuration::from_hours(30 * 24)), now).await?;
    let mut total = Usage::default();
    rows.iter().for_each(|row| total += row.usage);
    Ok(Json(UsageReport { since, total, rows, days: control.store.daily_usage(only, since).await? }))
}

/// Replaces a session's limits.
#[utoipa::path(put, path = "/v1/sessions/{id}/budget", responses((status = OK, body = Session)))]
async fn set_budget(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(budget): Json<Budget>,
) -> Result<Json<Session>> {
    control.session_for(&user, Action::Change, &id).await?;
    crate::audit::note(budget);
    Ok(Json(control.present_session(control.store.set_budget(&id, budget.checked()?).await?)))
}

/// Replaces the limits of the user with this id or address. For owners.
#[utoipa::path(put, path = "/v1/users/{user}/limits", responses((status = OK, body = User)))]
async fn set_limits(
    control: App,
    Caller(caller): Caller,
    Path(name): Path<String>,
    Json(limits): Json<Limits>,
) -> Result<Json<User>> {
    check(&caller, Action::Change, Resource::Users)?;
    let user = control.named_user(&name).await?;
    crate::audit::note(limits);
    control.store.set_limits(&user.user_id, &limits.checked()?).await.map(|()| Json(User { limits, ..user }))
}
