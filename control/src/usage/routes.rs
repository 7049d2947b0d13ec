//! The routes for the usage report, and for sessions' and users' limits.

use berth_protocol::SessionId;
use berth_protocol::account::User;
use berth_protocol::patch::Patch;
use berth_protocol::session::Session;
use berth_protocol::usage::{Budget, Limits, Usage, UsageReport};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{Settings, apply_patch};
use crate::infra::http::{App, Routes};

/// Replaces a name that the caller may not see. No real name starts with a bracket.
const PRIVATE: &str = "(private)";

pub(crate) fn router() -> Routes {
    Routes::new()
        .routes(routes!(report_usage))
        .routes(routes!(set_budget, patch_budget))
        .routes(routes!(set_limits, patch_limits))
}

#[derive(Deserialize, IntoParams)]
struct UsageQuery {
    /// 30 days ago by default.
    since: Option<Timestamp>,
}

/// Reports cost, tokens and sandbox time by user, environment and routine. A member sees only their
/// own. An owner sees `(private)` for the names of other users' routines and private environments.
#[utoipa::path(
    get,
    path = "/v1/usage",
    params(UsageQuery),
    responses((status = OK, body = UsageReport)),
)]
async fn report_usage(
    control: App,
    Caller(user): Caller,
    Query(period): Query<UsageQuery>,
) -> Result<Json<UsageReport>> {
    let only_user = check(&user, Action::Use, Resource::Usage).is_err().then_some(&user.user_id);
    let now = Timestamp::now();
    let since = period.since.unwrap_or(now - SignedDuration::from_hours(30 * 24));
    let (since, mut rows) = control.store.usage(only_user, since, now).await?;
    for row in rows.iter_mut().filter(|row| row.user_id != user.user_id) {
        let environment = control.store.environment(&row.environment_id).await?;
        if check(&user, Action::Use, environment.resource()).is_err() {
            row.environment = PRIVATE.into();
        }
        row.routine = row.routine.as_ref().map(|_| PRIVATE.into());
    }
    let mut total = Usage::default();
    rows.iter().for_each(|row| total += row.usage);
    Ok(Json(UsageReport {
        since,
        total,
        rows,
        days: control.store.daily_usage(only_user, since).await?,
    }))
}

/// Replaces a session's limits.
#[utoipa::path(put, path = "/v1/sessions/{id}/budget", responses((status = OK, body = Session)))]
async fn set_budget(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Json(budget): Json<Budget>,
) -> Result<Json<Session>> {
    control.change_budget(&user, &id, |_| Ok(budget)).await
}

/// Changes the limits that are named, and keeps the others.
#[utoipa::path(
    patch,
    path = "/v1/sessions/{id}/budget",
    request_body = Patch,
    responses((status = OK, body = Session)),
)]
async fn patch_budget(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Session>> {
    control.change_budget(&user, &id, |old| apply_patch(&old, &patch)).await
}

/// Replaces the limits of the user with this id or address. For owners.
#[utoipa::path(put, path = "/v1/users/{user}/limits", responses((status = OK, body = User)))]
async fn set_limits(
    control: App,
    Caller(caller): Caller,
    Path(name): Path<String>,
    Json(limits): Json<Limits>,
) -> Result<Json<User>> {
    control.change_limits(&caller, &name, |_| Ok(limits)).await
}

/// Changes the limits that are named, and keeps the others. For owners.
#[utoipa::path(
    patch,
    path = "/v1/users/{user}/limits",
    request_body = Patch,
    responses((status = OK, body = User)),
)]
async fn patch_limits(
    control: App,
    Caller(caller): Caller,
    Path(name): Path<String>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<User>> {
    control.change_limits(&caller, &name, |old| apply_patch(&old, &patch)).await
}

impl Control {
    async fn change_budget(
        &self,
        user: &User,
        id: &SessionId,
        change: impl FnOnce(Budget) -> Result<Budget>,
    ) -> Result<Json<Session>> {
        self.session_for(user, Action::Change, id).await?;
        let checked = |old: Budget| -> Result<Budget> {
            let new = change(old)?.checked()?;
            audit::set_changes(old, new);
            Ok(new)
        };
        let session = self.store.change_budget(id, checked).await?;
        audit::set_detail(session.plan.budget);
        Ok(Json(self.present_session(session)))
    }

    async fn change_limits(
        &self,
        caller: &User,
        name: &str,
        change: impl FnOnce(Limits) -> Result<Limits>,
    ) -> Result<Json<User>> {
        check(caller, Action::Change, Resource::Users)?;
        let id = self.require_user(name).await?.user_id;
        let user = self
            .store
            .change_user_settings(&id, |old| {
                let limits = change(old.limits)?.checked()?;
                audit::set_changes(old.limits, limits);
                Ok(User { limits, ..old })
            })
            .await?;
        audit::set_detail(user.limits);
        Ok(Json(user))
    }
}
