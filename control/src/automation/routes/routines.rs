//! Routines and their runs. A route names a routine by its name or its id.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use berth_protocol::account::User;
use berth_protocol::environment::AgentKind;
use berth_protocol::patch::Patch;
use berth_protocol::routine::{Fire, Fired, Routine, RoutineSpec, RoutineToken, Run};
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::{Digest, RoutineId, RunId, limits};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::automation::queries::routines::RoutineRecord;
use crate::automation::queries::runs::Firing;
use crate::automation::routine;
use crate::automation::schedule::Schedule;
use crate::environments::EnvironmentRecord;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query, bearer, unauthenticated};
use crate::infra::http::updates::{
    MAX_ATTEMPTS, Settings, apply_patch, check_version, too_many_writers,
};
use crate::infra::http::{App, Routes};

/// It holds the longest text, even with every character escaped.
const LARGEST_FIRE: usize = 1 << 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_routines, create_routine))
        .routes(routes!(show_routine, update_routine, patch_routine, delete_routine))
        .routes(routes!(list_times))
        .routes(routes!(pause_routine))
        .routes(routes!(resume_routine))
        .routes(routes!(rotate_routine_token, revoke_routine_token))
        .routes(routes!(list_runs, run_routine))
        .routes(routes!(fire_routine))
}

fn missing(name: &str) -> ControlError {
    ControlError::not_found(format!(
        "there is no routine {name:?}. See yours with: berth routine list"
    ))
}

pub(crate) fn audited(record: &RoutineRecord) -> serde_json::Value {
    let mut json = serde_json::json!(record.spec);
    (json["id"], json["environment"]) =
        (record.id.as_str().into(), record.environment_id.as_str().into());
    (json["prompt"], json["auto_fix"]) =
        (Digest::of(&record.spec.prompt).to_string().into(), record.spec.auto_fix.is_some().into());
    json
}

fn too_long() -> ControlError {
    ControlError::invalid("the text is longer than the limit of 65,536 characters")
}

impl Control {
    async fn routine_for(&self, user: &User, action: Action, name: &str) -> Result<RoutineRecord> {
        let record =
            self.store.find_routine(&user.user_id, name).await?.ok_or_else(|| missing(name))?;
        check(user, action, Resource::Routine { owner: &record.owner }).map(|()| record)
    }

    /// `unsaved` are environments that will be saved with it. A routine may stay in an environment
    /// that has closed.
    pub(crate) async fn revised_routine(
        &self,
        user: &User,
        old: Option<RoutineRecord>,
        mut spec: RoutineSpec,
        unsaved: &[EnvironmentRecord],
    ) -> Result<RoutineRecord> {
        if let (Some(old), given) = (&old, spec.version.take()) {
            check_version(format_args!("the routine {}", old.spec.name), given, old.version)?;
        }
        let present = old.as_ref().map(|old| &old.environment_id);
        let environment = match (&spec.environment, present) {
            (Some(name), _) => {
                match unsaved.iter().find(|new| new.spec.name.to_lowercase() == name.to_lowercase())
                {
                    Some(new) => new.clone(),
                    None => match self.environment_for(user, Action::Use, name).await? {
                        found if Some(&found.id) == present => found,
                        found => self.open_environment(user, found.id.as_str()).await?,
                    },
                }
            }
            (None, Some(id)) => self.store.environment(id).await?,
            (None, None) => self.store.default_environment(&user.user_id).await?,
        };
        Ok(routine::revised(user, old, spec, &environment, Timestamp::now())?)
    }

    /// Returns nothing if `old` has been changed meanwhile.
    async fn save_routine(
        &self,
        user: &User,
        old: Option<RoutineRecord>,
        spec: RoutineSpec,
    ) -> Result<Option<Json<Routine>>> {
        let record = self.revised_routine(user, old, spec, &[]).await?;
        audit::note(audited(&record));
        if !self.store.save_declared(&[], std::slice::from_ref(&record)).await? {
            return Ok(None);
        }
        Ok(Some(Json(
            self.present_routine(RoutineRecord { version: record.version + 1, ..record }).await?,
        )))
    }

    /// `change` is given the settings with their environment's name.
    async fn change_routine(
        &self,
        user: &User,
        name: &str,
        change: impl Fn(RoutineSpec) -> Result<RoutineSpec>,
    ) -> Result<Json<Routine>> {
        let id = self.routine_for(user, Action::Change, name).await?.id;
        for _ in 0..MAX_ATTEMPTS {
            let old = self.routine_for(user, Action::Change, id.as_str()).await?;
            let spec = change(RoutineSpec {
                version: Some(old.version),
                ..self.with_environment_name(&old, &[]).await?
            })?;
            if let Some(saved) = self.save_routine(user, Some(old), spec).await? {
                return Ok(saved);
            }
        }
        Err(too_many_writers())
    }

    async fn set_paused(
        &self,
        user: &User,
        name: &str,
        reason: Option<&str>,
    ) -> Result<Json<Routine>> {
        let id = self.routine_for(user, Action::Change, name).await?.id;
        self.store.pause_routine(&id, reason, Timestamp::now()).await?;
        self.present_routine(self.routine_for(user, Action::Use, id.as_str()).await?)
            .await
            .map(Json)
    }

    fn fire_url(&self, id: &RoutineId) -> String {
        format!(
            "{}/v1/claude_code/routines/{id}/fire",
            self.config.public_url.trim_end_matches('/')
        )
    }

    async fn present_routine(&self, record: RoutineRecord) -> Result<Routine> {
        let environment = self.store.environment(&record.environment_id).await?;
        let name = environment.spec.name;
        let closed = match environment.archived {
            true => Some("archived"),
            false => (!environment.spec.shared && environment.owner != record.owner)
                .then_some("no longer shared"),
        };
        let routine = &record.spec.name;
        let closed = closed.map(|why| {
            format!("Its environment {name} is {why}, so its runs fail. Move it with: berth routine update '{routine}' -e OTHER")
        });
        let spent = match record.spec.agent.unwrap_or(environment.spec.agent) {
            AgentKind::Claude => self.store.spent_daily_limit(&record, Timestamp::now()).await?,
            AgentKind::Shell => None,
        };
        Ok(Routine {
            warnings: closed
                .into_iter()
                .chain(spent.map(|why| format!("Its runs are skipped: {why}.")))
                .collect(),
            next: coming(&record, None, 5)?,
            feeds: self.store.feeds(&record).await?,
            fire_url: self.fire_url(&record.id),
            id: record.id,
            owner_id: record.owner,
            environment_id: record.environment_id,
            spec: RoutineSpec {
                environment: Some(name),
                version: Some(record.version),
                ..record.spec
            },
            paused: record.paused.is_some(),
            paused_reason: record.paused,
            has_token: record.has_token,
            created_at: record.created_at,
        })
    }

    fn present_run(&self, run: Run) -> Run {
        Run { url: run.session_id.as_ref().map(|id| self.session_url(id)), ..run }
    }

    async fn fire_now(
        self: &std::sync::Arc<Self>,
        routine: &RoutineRecord,
        source: Source,
        headers: &HeaderMap,
        fire: Fire,
    ) -> Result<Run> {
        if fire.text.as_ref().is_some_and(|text| text.chars().count() > limits::MAX_TEXT_CHARACTERS)
        {
            return Err(too_long());
        }
        let key = headers
            .get("idempotency-key")
            .map(|key| format!("{source} {}", Digest::of(key.as_bytes()).hex()));
        let key = key.unwrap_or_else(|| RunId::generate().to_string());
        let firing = Firing {
            key,
            origin: Origin::new(source, fire.text),
            event: None,
            due: None,
            late: false,
        };
        let run =
            self.fire(routine, firing, None).await?.ok_or_else(|| missing(routine.id.as_str()))?;
        audit::note(serde_json::json!({"session_id": run.session_id}));
        Ok(self.present_run(run))
    }
}

/// A routine that is paused has no coming times, unless those after a given one are asked for.
fn coming(record: &RoutineRecord, after: Option<Timestamp>, count: u16) -> Result<Vec<Timestamp>> {
    let schedule = Schedule::of(&record.spec)?;
    let after = after.or(record.paused.is_none().then(Timestamp::now));
    Ok(after.into_iter().flat_map(|after| schedule.times(after)).take(count.into()).collect())
}

/// Lists the caller's routines.
#[utoipa::path(get, path = "/v1/routines", responses((status = OK, body = Vec<Routine>)))]
async fn list_routines(control: App, Caller(user): Caller) -> Result<Json<Vec<Routine>>> {
    let mut routines = Vec::new();
    for record in control.store.routines(&user.user_id).await? {
        routines.push(control.present_routine(record).await?);
    }
    Ok(Json(routines))
}

/// Creates a routine.
#[utoipa::path(post, path = "/v1/routines", request_body = RoutineSpec, responses((status = OK, body = Routine)))]
async fn create_routine(
    control: App,
    Caller(user): Caller,
    Settings(spec): Settings<RoutineSpec>,
) -> Result<Json<Routine>> {
    control.save_routine(&user, None, spec).await?.ok_or_else(too_many_writers)
}

/// Shows a routine.
#[utoipa::path(get, path = "/v1/routines/{routine}", responses((status = OK, body = Routine)))]
async fn show_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Routine>> {
    control.present_routine(control.routine_for(&user, Action::Use, &name).await?).await.map(Json)
}

/// Replaces a routine's configuration, unless its `version` is given and out of date. Its token and
/// its runs stay.
#[utoipa::path(put, path = "/v1/routines/{routine}", request_body = RoutineSpec, responses((status = OK, body = Routine)))]
async fn update_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Settings(spec): Settings<RoutineSpec>,
) -> Result<Json<Routine>> {
    // The name that was read may belong to another environment by now.
    let replace = |old: RoutineSpec| {
        let environment =
            spec.environment.clone().filter(|name| Some(name) != old.environment.as_ref());
        Ok(RoutineSpec { environment, ..spec.clone() })
    };
    control.change_routine(&user, &name, replace).await
}

/// Changes the settings that are named, and keeps the others.
#[utoipa::path(patch, path = "/v1/routines/{routine}", request_body = Patch, responses((status = OK, body = Routine)))]
async fn patch_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Routine>> {
    let change = |old: RoutineSpec| {
        let new = apply_patch(&old, &patch)?;
        Ok(RoutineSpec {
            environment: new.environment.filter(|_| patch.set.contains_key("environment")),
            ..new
        })
    };
    control.change_routine(&user, &name, change).await
}

/// Deletes a routine and its list of runs. Their sessions stay.
#[utoipa::path(delete, path = "/v1/routines/{routine}", responses((status = NO_CONTENT)))]
async fn delete_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    control
        .store
        .delete_routine(&control.routine_for(&user, Action::Change, &name).await?)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
struct Times {
    /// Now by default.
    after: Option<Timestamp>,
    /// 5 by default, and at most 1,000.
    count: Option<u64>,
}

/// Lists a routine's coming times.
#[utoipa::path(get, path = "/v1/routines/{routine}/next", params(Times), responses((status = OK, body = Vec<String>)))]
async fn list_times(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Query(times): Query<Times>,
) -> Result<Json<Vec<Timestamp>>> {
    match times.count.unwrap_or(5) {
        count @ ..=1000 => coming(
            &control.routine_for(&user, Action::Use, &name).await?,
            times.after,
            count as u16,
        )
        .map(Json),
        _ => Err(ControlError::invalid("the count is past the limit of 1,000 times")),
    }
}

/// Stops a routine's triggers.
#[utoipa::path(post, path = "/v1/routines/{routine}/pause", responses((status = OK, body = Routine)))]
async fn pause_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Routine>> {
    control.set_paused(&user, &name, Some("its owner paused it")).await
}

/// Starts a routine's triggers again. The times that it missed are not made up for.
#[utoipa::path(post, path = "/v1/routines/{routine}/resume", responses((status = OK, body = Routine)))]
async fn resume_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Routine>> {
    control.set_paused(&user, &name, None).await
}

/// Makes the token that fires a routine, in place of any other, and shows it once.
#[utoipa::path(post, path = "/v1/routines/{routine}/token", responses((status = OK, body = RoutineToken)))]
async fn rotate_routine_token(
    control: App,
    login: crate::identity::Login,
    Path(name): Path<String>,
) -> Result<Json<RoutineToken>> {
    let id = control.routine_for(&login.user, Action::Change, &name).await?.id;
    Ok(Json(RoutineToken {
        token: control.store.set_routine_token(&id, Some(&login)).await?,
        fire_url: control.fire_url(&id),
    }))
}

/// Revokes a routine's token.
#[utoipa::path(delete, path = "/v1/routines/{routine}/token", responses((status = NO_CONTENT)))]
async fn revoke_routine_token(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let id = control.routine_for(&user, Action::Change, &name).await?.id;
    control.store.set_routine_token(&id, None).await.map(|_| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
struct Listing {
    /// 20 by default.
    limit: Option<u32>,
}

/// Lists a routine's runs of the last 90 days, newest first.
#[utoipa::path(get, path = "/v1/routines/{routine}/runs", params(Listing), responses((status = OK, body = Vec<Run>)))]
async fn list_runs(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Run>>> {
    let runs = control
        .store
        .runs(
            &control.routine_for(&user, Action::Use, &name).await?.id,
            listing.limit.unwrap_or(20),
        )
        .await?;
    Ok(Json(runs.into_iter().map(|run| control.present_run(run)).collect()))
}

/// Runs a routine now, even if it is paused.
#[utoipa::path(
    post,
    path = "/v1/routines/{routine}/runs",
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat returns the first run.")),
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

/// Fires a routine, with its own token and no other.
#[utoipa::path(
    post,
    path = "/v1/claude_code/routines/{routine}/fire",
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat returns the first session.")),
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
        unauthenticated(
            "that is not this routine's token. Its owner makes one with: berth routine token",
        )
    })?;
    control.begin_audit(&control.store.user(&routine.owner).await?, routine.id.as_str()).await?;
    let fire = match axum::body::to_bytes(body, LARGEST_FIRE)
        .await
        .map_err(|_| too_long())?
        .trim_ascii()
    {
        [] => Fire::default(),
        json => {
            axum::Json::from_bytes(json)
                .map_err(|rejection| ControlError::invalid(rejection.body_text()))?
                .0
        }
    };
    let Run { session_id, url, .. } =
        control.fire_now(&routine, Source::Api, &headers, fire).await?;
    let (claude_code_session_id, claude_code_session_url) =
        session_id.zip(url).ok_or_else(|| missing(&id))?;
    Ok(Json(Fired::RoutineFire { claude_code_session_id, claude_code_session_url }))
}
