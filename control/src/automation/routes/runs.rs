//! The routes that start a routine's runs and list them.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use berth_protocol::routine::{Fire, Fired, Run};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::{AtField, Digest, ErrorCode, RunId, limits};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::routines::routine_not_found;
use crate::Control;
use crate::automation::queries::routines::RoutineRecord;
use crate::automation::queries::runs::Firing;
use crate::identity::access::Action;
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query, bearer, parse_json};
use crate::infra::http::{App, Routes};

/// Large enough for the longest text, even with every character escaped.
const MAX_FIRE_BYTES: usize = 1 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_runs, run_routine)).routes(routes!(fire_routine))
}

fn text_too_long() -> ControlError {
    ControlError::invalid("the text is longer than the limit of 65,536 characters").at("text")
}

impl Control {
    fn run_response(&self, run: Run) -> Run {
        Run { url: run.session_id.as_ref().map(|id| self.session_url(id)), ..run }
    }

    /// Fires a routine for a request. A repeated `Idempotency-Key` returns the first run.
    async fn fire_now(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        source: Source,
        headers: &HeaderMap,
        fire: Fire,
    ) -> Result<Run> {
        if fire.text.as_ref().is_some_and(|text| text.chars().count() > limits::MAX_TEXT_CHARACTERS)
        {
            return Err(text_too_long());
        }
        let key = match headers.get("idempotency-key") {
            Some(key) => format!("{source} {}", Digest::of(key.as_bytes()).hex()),
            None => RunId::generate().to_string(),
        };
        let origin = Origin::new(source, fire.text);
        let firing = Firing { key, origin, event: None, due: None, late: false };
        let run = self.fire(routine, firing, None).await?;
        let run = run.ok_or_else(|| routine_not_found(routine.id.as_str()))?;
        audit::set_detail(serde_json::json!({"session_id": run.session_id}));
        Ok(self.run_response(run))
    }
}

#[derive(Deserialize, IntoParams)]
struct RunsQuery {
    /// How many runs to list. The default is 20.
    limit: Option<u32>,
    /// Lists the runs that are older than this one. Give the last `run_id` of a page to get the
    /// next page.
    before: Option<RunId>,
}

/// Lists a routine's runs, newest first.
#[utoipa::path(
    get,
    path = "/v1/routines/{routine}/runs",
    params(RunsQuery),
    responses((status = OK, body = Vec<Run>)),
)]
async fn list_runs(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Query(query): Query<RunsQuery>,
) -> Result<Json<Vec<Run>>> {
    let id = control.routine_for(&user, Action::Use, &name).await?.id;
    let runs = control.store.runs(&id, query.before.as_ref(), query.limit.unwrap_or(20)).await?;
    Ok(Json(runs.into_iter().map(|run| control.run_response(run)).collect()))
}

/// Runs a routine now, even if it is paused.
#[utoipa::path(
    post,
    path = "/v1/routines/{routine}/runs",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeated request returns the first run.",
    )),
    responses((status = OK, body = Run)),
)]
async fn run_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    Json(fire): Json<Fire>,
) -> Result<Json<Run>> {
    let routine = control.routine_for(&user, Action::Change, &name).await?;
    control.fire_now(&routine, Source::Manual, &headers, fire).await.map(Json)
}

/// Fires a routine. It takes the routine's own token, not a user's.
#[utoipa::path(
    post,
    path = "/v1/claude_code/routines/{routine}/fire",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "A repeated request returns the first session.",
    )),
    request_body = Option<Fire>,
    responses((status = OK, body = Fired)),
)]
async fn fire_routine(
    control: App,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Fired>> {
    let routine = control.store.routine_by_token(&id, &bearer(&headers)?).await?;
    let routine = routine.ok_or_else(|| {
        ControlError::new(
            ErrorCode::Unauthenticated,
            "that is not this routine's token. Its owner makes one with: berth routine token",
        )
    })?;
    control.begin_audit(&control.store.user(&routine.owner).await?, routine.id.as_str()).await?;
    let body = axum::body::to_bytes(body, MAX_FIRE_BYTES).await.map_err(|_| text_too_long())?;
    let fire = match body.trim_ascii() {
        [] => Fire::default(),
        json => parse_json(json).map_err(|error| ControlError::invalid(error.to_string()))?,
    };
    let Run { session_id, url, .. } =
        control.fire_now(&routine, Source::Api, &headers, fire).await?;
    let (claude_code_session_id, claude_code_session_url) =
        session_id.zip(url).ok_or_else(|| routine_not_found(&id))?;
    Ok(Json(Fired::RoutineFire { claude_code_session_id, claude_code_session_url }))
}
