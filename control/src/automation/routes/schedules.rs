//! The route that tries a schedule before it is saved.

use berth_protocol::AtField;
use berth_protocol::routine::RoutineSpec;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::automation::routine::MAX_TRIGGERS;
use crate::automation::schedule::Schedule;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::Routes;
use crate::infra::http::extract::{Json, UnauditedCaller};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(preview_schedule))
}

/// The settings of a routine that say when it is due.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleSpec {
    cron: Vec<String>,
    timezone: String,
    #[serde(default)]
    at: Vec<Timestamp>,
}

/// Lists the next five times at which a routine with this schedule would be due. Nothing is stored.
#[utoipa::path(
    post,
    path = "/v1/schedules/preview",
    responses((status = OK, body = Vec<String>)),
)]
async fn preview_schedule(
    _: UnauditedCaller,
    Json(ScheduleSpec { cron, timezone, at }): Json<ScheduleSpec>,
) -> Result<Json<Vec<Timestamp>>> {
    if cron.len() + at.len() > MAX_TRIGGERS {
        return Err(ControlError::invalid("a routine can have at most 100 triggers").at("cron"));
    }
    let schedule = Schedule::of(&RoutineSpec { cron, timezone, at, ..Default::default() })?;
    Ok(Json(schedule.times(Timestamp::now()).take(5).collect()))
}
