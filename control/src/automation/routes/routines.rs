//! The routes for routines. A route names a routine by its name or its id.

use axum::http::StatusCode;
use berth_protocol::account::User;
use berth_protocol::patch::Patch;
use berth_protocol::routine::{Routine, RoutineSpec, RoutineToken};
use berth_protocol::{AtField, Digest, ErrorCode, RoutineId};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::automation::queries::routines::RoutineRecord;
use crate::automation::routine;
use crate::automation::schedule::Schedule;
use crate::environments::EnvironmentRecord;
use crate::identity::access::{Action, Resource, check};
use crate::identity::{Login, audit};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{
    MAX_ATTEMPTS, Settings, apply_patch, check_version, too_many_writers,
};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_routines, create_routine))
        .routes(routes!(show_routine, update_routine, patch_routine, delete_routine))
        .routes(routes!(list_times))
        .routes(routes!(pause_routine))
        .routes(routes!(resume_routine))
        .routes(routes!(rotate_routine_token, revoke_routine_token))
}

pub(super) fn routine_not_found(name: &str) -> ControlError {
    ControlError::new(
        ErrorCode::RoutineNotFound,
        format!("there is no routine {name:?}. See yours with: berth routine list"),
    )
}

/// Describes a routine for the audit log, with a digest in place of its prompt.
pub(crate) fn routine_audit_detail(record: &RoutineRecord) -> serde_json::Value {
    let mut json = serde_json::json!(record.spec);
    json["id"] = record.id.as_str().into();
    json["environment"] = record.environment_id.as_str().into();
    json["prompt"] = Digest::of(&record.spec.prompt).to_string().into();
    json["auto_fix"] = record.spec.auto_fix.is_some().into();
    json
}

impl Control {
    /// Finds a routine by name or id, and checks that the user may do `action` with it.
    pub(super) async fn routine_for(
        &self,
        user: &User,
        action: Action,
        name: &str,
    ) -> Result<RoutineRecord> {
        let record = self
            .store
            .find_routine(&user.user_id, name)
            .await?
            .ok_or_else(|| routine_not_found(name))?;
        check(user, action, Resource::Routine { owner: &record.owner }).map(|()| record)
    }

    /// Validates `spec` as a new routine or as a replacement for `old`, and returns the record to
    /// save.
    ///
    /// `unsaved` are environments that will be saved with it. A routine may stay in an archived
    /// environment, but cannot move to one.
    pub(crate) async fn revise_routine(
        &self,
        user: &User,
        old: Option<RoutineRecord>,
        mut spec: RoutineSpec,
        unsaved: &[EnvironmentRecord],
    ) -> Result<RoutineRecord> {
        let given_version = spec.version.take();
        if let Some(old) = &old {
            check_version(
                format_args!("the routine {}", old.spec.name),
                given_version,
                old.version,
            )?;
        }
        let current = old.as_ref().map(|old| &old.environment_id);
        let environment = match (&spec.environment, current) {
            (Some(name), _) => {
                match unsaved.iter().find(|new| new.spec.name.to_lowercase() == name.to_lowercase())
                {
                    Some(new) => new.clone(),
                    None => match self
                        .environment_for(user, Action::Use, name)
                        .await
                        .at("environment")?
                    {
                        found if Some(&found.id) == current => found,
                        found => self
                            .active_environment(user, found.id.as_str())
                            .await
                            .at("environment")?,
                    },
                }
            }
            (None, Some(id)) => self.store.environment(id).await?,
            (None, None) => self.store.default_environment(&user.user_id).await?,
        };
        if let Some(agent) = spec.agent {
            self.store.require_agent(agent).await.at("agent")?;
        }
        // Stored settings are not checked again, so a routine can be paused after a disconnection.
        let has_new_triggers = old.as_ref().is_none_or(|old| {
            (&old.spec.github, &old.spec.repositories) != (&spec.github, &spec.repositories)
        });
        if has_new_triggers && !spec.github.is_empty() {
            self.require_any_forge(&user.user_id, &spec.repositories, "a trigger for an event")
                .await
                .at("repositories")?;
        }
        if let Some(first) = spec.repositories.first().filter(|_| spec.pr && old.is_none()) {
            self.require_forge(&user.user_id, first, "a pull request").await.at("pr")?;
        }
        spec.connectors =
            berth_protocol::connector::checked_names(&spec.connectors).at("connectors")?;
        let mut added = spec.connectors.clone();
        added.retain(|name| old.as_ref().is_none_or(|old| !old.spec.connectors.contains(name)));
        self.require_connectors(user, &added).await?;
        Ok(routine::revise(user, old, spec, &environment, Timestamp::now())?)
    }

    /// Validates and stores `spec`. Returns `None` if another request changed `old` first.
    async fn save_routine(
        &self,
        user: &User,
        old: Option<RoutineRecord>,
        spec: RoutineSpec,
    ) -> Result<Option<Json<Routine>>> {
        let before = old.as_ref().map(routine_audit_detail);
        let record = self.revise_routine(user, old, spec, &[]).await?;
        audit::set_detail(routine_audit_detail(&record));
        audit::set_changes(before, routine_audit_detail(&record));
        if !self.store.save_declared(&[], std::slice::from_ref(&record)).await? {
            return Ok(None);
        }
        Ok(Some(Json(
            self.routine_response(RoutineRecord { version: record.version + 1, ..record }).await?,
        )))
    }

    /// Applies `change` to the stored settings, and retries if another request changes them first.
    /// The settings that `change` gets name their environment.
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
        self.routine_response(self.routine_for(user, Action::Use, id.as_str()).await?)
            .await
            .map(Json)
    }

    fn fire_url(&self, id: &RoutineId) -> String {
        format!(
            "{}/v1/claude_code/routines/{id}/fire",
            self.config.public_url.trim_end_matches('/')
        )
    }

    async fn routine_response(&self, record: RoutineRecord) -> Result<Routine> {
        let environment = self.store.environment(&record.environment_id).await?;
        let name = environment.spec.name;
        let is_private = !environment.spec.shared && environment.owner != record.owner;
        let mut warnings = Vec::new();
        let problems = self.connector_problems(&record.owner, &record.spec.connectors).await?;
        warnings.extend(problems.iter().map(|problem| format!("Its runs fail: {problem}")));
        if environment.archived || is_private {
            let state = if environment.archived { "archived" } else { "no longer shared" };
            warnings.push(format!(
                "Its environment {name} is {state}, so its runs fail. Move it with: berth routine \
                 update '{}' -e OTHER",
                record.spec.name
            ));
        }
        let spent = if record.spec.agent.unwrap_or(environment.spec.agent).has_model() {
            self.store.spent_daily_limit(&record, Timestamp::now()).await?
        } else {
            None
        };
        warnings.extend(spent.map(|reason| format!("Its runs are skipped: {reason}.")));
        Ok(Routine {
            warnings,
            next: upcoming_times(&record, None, 5)?,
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
}

/// Lists the times at which a routine is due. A paused routine has none, unless `after` is given.
fn upcoming_times(
    record: &RoutineRecord,
    after: Option<Timestamp>,
    count: u16,
) -> Result<Vec<Timestamp>> {
    let schedule = Schedule::of(&record.spec)?;
    let after = after.or(record.paused.is_none().then(Timestamp::now));
    Ok(after.into_iter().flat_map(|after| schedule.times(after)).take(count.into()).collect())
}

/// Lists the caller's routines.
#[utoipa::path(get, path = "/v1/routines", responses((status = OK, body = Vec<Routine>)))]
async fn list_routines(control: App, Caller(user): Caller) -> Result<Json<Vec<Routine>>> {
    let mut routines = Vec::new();
    for record in control.store.routines(&user.user_id).await? {
        routines.push(control.routine_response(record).await?);
    }
    Ok(Json(routines))
}

/// Creates a routine.
#[utoipa::path(
    post,
    path = "/v1/routines",
    request_body = RoutineSpec,
    responses((status = OK, body = Routine)),
)]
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
    control.routine_response(control.routine_for(&user, Action::Use, &name).await?).await.map(Json)
}

/// Replaces a routine's configuration, unless its `version` is given and out of date. Its token and
/// its runs stay.
#[utoipa::path(
    put,
    path = "/v1/routines/{routine}",
    request_body = RoutineSpec,
    responses((status = OK, body = Routine)),
)]
async fn update_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Settings(spec): Settings<RoutineSpec>,
) -> Result<Json<Routine>> {
    // An unchanged name keeps the same environment, even if another one has that name by now.
    let replace = |old: RoutineSpec| {
        let environment =
            spec.environment.clone().filter(|name| Some(name) != old.environment.as_ref());
        Ok(RoutineSpec { environment, ..spec.clone() })
    };
    control.change_routine(&user, &name, replace).await
}

/// Changes the settings that are named, and keeps the others.
#[utoipa::path(
    patch,
    path = "/v1/routines/{routine}",
    request_body = Patch,
    responses((status = OK, body = Routine)),
)]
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
    let record = control.routine_for(&user, Action::Change, &name).await?;
    control.store.delete_routine(&record).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
struct TimesQuery {
    /// Now by default.
    after: Option<Timestamp>,
    /// 5 by default, and at most 1,000.
    count: Option<u64>,
}

/// Lists the next times at which a routine is due.
#[utoipa::path(
    get,
    path = "/v1/routines/{routine}/next",
    params(TimesQuery),
    responses((status = OK, body = Vec<String>)),
)]
async fn list_times(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Query(query): Query<TimesQuery>,
) -> Result<Json<Vec<Timestamp>>> {
    let count = query.count.unwrap_or(5);
    if count > 1000 {
        return Err(ControlError::invalid("the count is past the limit of 1,000 times"));
    }
    let record = control.routine_for(&user, Action::Use, &name).await?;
    upcoming_times(&record, query.after, count as u16).map(Json)
}

/// Pauses a routine, so that its triggers start no runs.
#[utoipa::path(
    post,
    path = "/v1/routines/{routine}/pause",
    responses((status = OK, body = Routine)),
)]
async fn pause_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Routine>> {
    control.set_paused(&user, &name, Some("its owner paused it")).await
}

/// Resumes a paused routine. The runs that it missed are not made up.
#[utoipa::path(
    post,
    path = "/v1/routines/{routine}/resume",
    responses((status = OK, body = Routine)),
)]
async fn resume_routine(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<Json<Routine>> {
    control.set_paused(&user, &name, None).await
}

/// Creates the token that fires a routine, and shows it once. Any earlier token stops working.
#[utoipa::path(
    post,
    path = "/v1/routines/{routine}/token",
    responses((status = OK, body = RoutineToken)),
)]
async fn rotate_routine_token(
    control: App,
    login: Login,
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
