//! The routes behind `berth.yaml`, which declares environments and routines together.

use berth_protocol::account::User;
use berth_protocol::environment::{Applied, Change, SettingChange};
use berth_protocol::routine::{Declarations, RoutineSpec};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::environments::{SCRIPT_SETTINGS, audit_detail};
use crate::Control;
use crate::automation::RoutineRecord;
use crate::environments::queries::environments::EnvironmentRecord;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json};
use crate::infra::http::updates::{MAX_ATTEMPTS, Settings, too_many_writers};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(declare)).routes(routes!(preview_declarations))
}

fn classify_change<T: PartialEq>(old: Option<T>, new: T) -> Change {
    match old {
        None => Change::Created,
        Some(old) if old == new => Change::Unchanged,
        Some(_) => Change::Updated,
    }
}

/// Lists the settings that differ. A new record is compared with the defaults.
fn changed_settings<T: Default + Serialize>(old: Option<T>, new: &T) -> Vec<SettingChange> {
    let is_new = old.is_none();
    let old = json!(old.unwrap_or_default());
    let mut new = json!(new);
    // Some settings are left out when they are unset.
    for (name, from) in old.as_object().into_iter().flatten() {
        if new.get(name).is_none() {
            new[name] = match from {
                Value::Bool(_) => json!(false),
                Value::Array(_) => json!([]),
                _ => Value::Null,
            };
        }
    }
    let fields = new.as_object().into_iter().flatten();
    fields
        .filter(|(name, to)| old[name] != **to && !(is_new && *name == "name"))
        .map(|(name, to)| SettingChange {
            name: name.clone(),
            from: old[name].clone(),
            to: to.clone(),
        })
        .collect()
}

/// Hides the values of variables, scripts and prompts, because the response often ends up in the
/// log of a CI job.
fn redact(applied: Applied) -> Applied {
    let hide = |setting: SettingChange| {
        let name = setting.name.as_str();
        if SCRIPT_SETTINGS.contains(&name) || matches!(name, "variables" | "prompt") {
            SettingChange { from: Value::Null, to: Value::Null, ..setting }
        } else {
            setting
        }
    };
    let changed = applied.settings.into_iter().filter(|_| applied.change == Change::Updated);
    Applied { settings: changed.map(hide).collect(), ..applied }
}

/// The records that declarations would store, and how each differs from what is stored.
struct Changes {
    environments: Vec<EnvironmentRecord>,
    routines: Vec<RoutineRecord>,
    applied: Vec<Applied>,
}

fn require_distinct<'a>(kind: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let repeated = names.into_iter().find(|name| !seen.insert(name.to_lowercase()));
    repeated.map_or(Ok(()), |name| {
        Err(ControlError::invalid(format!(
            "the {kind} {name} is declared twice. Rename or remove one"
        )))
    })
}

impl Control {
    /// Saves all of the declarations in one transaction, and reports what changed.
    pub(super) async fn declare(
        &self,
        user: &User,
        declared: Declarations,
    ) -> Result<Vec<Applied>> {
        for _ in 0..MAX_ATTEMPTS {
            let Changes { environments, routines, applied } =
                self.compare_declarations(user, declared.clone()).await?;
            let details = environments
                .iter()
                .map(audit_detail)
                .chain(routines.iter().map(crate::automation::routine_audit_detail));
            crate::identity::audit::set_detail(details.collect::<Vec<_>>());
            if self.store.save_declared(&environments, &routines).await? {
                return Ok(applied.into_iter().map(redact).collect());
            }
        }
        Err(too_many_writers())
    }

    async fn compare_declarations(&self, user: &User, declared: Declarations) -> Result<Changes> {
        require_distinct("environment", declared.environments.iter().map(|spec| &spec.name))?;
        require_distinct("routine", declared.routines.iter().map(|spec| &spec.name))?;
        let (mut environments, mut routines, mut applied) = (Vec::new(), Vec::new(), Vec::new());
        for spec in declared.environments {
            let name = spec.name.clone();
            // A private declaration never replaces someone else's shared environment.
            let old = self.store.find_environment(&user.user_id, &name).await?;
            let old = old.filter(|old| !old.archived && (old.owner == user.user_id || spec.shared));
            let record = self
                .revise_environment(user, old.clone(), spec)
                .await
                .map_err(|error| error.about(format!("environment {name}")))?;
            let change = classify_change(old.as_ref().map(|old| &old.spec), &record.spec);
            let settings = changed_settings(old.map(|old| old.spec), &record.spec);
            applied.push(Applied { id: record.id.to_string(), name, change, settings });
            environments.extend((change != Change::Unchanged).then_some(record));
        }
        for spec in declared.routines {
            let name = spec.name.clone();
            let old = self.store.find_routine(&user.user_id, &name).await?;
            let record = self.revise_routine(user, old.clone(), spec, &environments).await;
            let record = record.map_err(|error| error.about(format!("routine {name}")))?;
            let change = classify_change(
                old.as_ref().map(|old| (&old.spec, &old.environment_id)),
                (&record.spec, &record.environment_id),
            );
            let old = match &old {
                Some(old) => Some(self.with_environment_name(old, &environments).await?),
                None => None,
            };
            let settings =
                changed_settings(old, &self.with_environment_name(&record, &environments).await?);
            applied.push(Applied { id: record.id.to_string(), name, change, settings });
            routines.extend((change != Change::Unchanged).then_some(record));
        }
        Ok(Changes { environments, routines, applied })
    }

    /// Returns a routine's settings with its environment named. `unsaved` are environments that
    /// will be saved with it.
    pub(crate) async fn with_environment_name(
        &self,
        routine: &RoutineRecord,
        unsaved: &[EnvironmentRecord],
    ) -> Result<RoutineSpec> {
        let name = match unsaved.iter().find(|environment| environment.id == routine.environment_id)
        {
            Some(environment) => environment.spec.name.clone(),
            None => self.store.environment(&routine.environment_id).await?.spec.name,
        };
        Ok(RoutineSpec { environment: Some(name), ..routine.spec.clone() })
    }
}

/// Creates or replaces each given environment and routine by name. Either all are saved or none.
/// Others stay as they are.
#[utoipa::path(
    put,
    path = "/v1/declarations",
    request_body = Declarations,
    responses((status = OK, body = Vec<Applied>)),
)]
async fn declare(
    control: App,
    Caller(user): Caller,
    Settings(declared): Settings<Declarations>,
) -> Result<Json<Vec<Applied>>> {
    control.declare(&user, declared).await.map(Json)
}

/// Validates the declarations, and reports what they would change. Nothing is stored, so a new
/// record gets another id when it is applied.
#[utoipa::path(
    post,
    path = "/v1/declarations/preview",
    request_body = Declarations,
    responses((status = OK, body = Vec<Applied>)),
)]
async fn preview_declarations(
    control: App,
    Caller(user): Caller,
    Settings(declared): Settings<Declarations>,
) -> Result<Json<Vec<Applied>>> {
    Ok(Json(control.compare_declarations(&user, declared).await?.applied))
}
