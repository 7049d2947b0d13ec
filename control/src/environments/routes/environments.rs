//! The routes for environments. A route names an environment by its name or its id.

use axum::http::StatusCode;
use berth_protocol::account::User;
use berth_protocol::environment::{
    Applied, Environment, EnvironmentDetail, EnvironmentSpec, RefusedHost, TrustedHosts,
};
use berth_protocol::patch::Patch;
use berth_protocol::routine::Declarations;
use berth_protocol::{Digest, EnvironmentId, ErrorCode, HostPattern, PoolId};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::environments::ceilings::{self, clamp_to_ceilings};
use crate::environments::queries::environments::EnvironmentRecord;
use crate::identity::access::{Action, check};
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{MAX_ATTEMPTS, Settings, apply_patch, too_many_writers};
use crate::infra::http::{App, Routes};

/// Why a pool's own environment cannot be archived or deleted.
const REMOVE_WITH_POOL: &str = "it can only be removed with its pool. Run: berth pool delete";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_environments, create_environment, apply_environments))
        .routes(routes!(
            show_environment,
            update_environment,
            patch_environment,
            delete_environment
        ))
        .routes(routes!(use_environment))
        .routes(routes!(archive_environment))
        .routes(routes!(unarchive_environment))
        .routes(routes!(rebuild_environment))
        .routes(routes!(list_refused_hosts))
}

impl Control {
    async fn environment_response(&self, user: &User, id: &EnvironmentId) -> Result<Environment> {
        let default = self.store.default_environment(&user.user_id).await?.id;
        let used_by = Some(self.store.routines_in(id, &user.user_id).await?);
        let record = self.store.environment(id).await?;
        Ok(Environment { used_by, ..self.present_environment(record, &default).await? })
    }

    async fn present_environment(
        &self,
        record: EnvironmentRecord,
        default: &EnvironmentId,
    ) -> Result<Environment> {
        let effective = ceilings::effective(&record.spec, self.ceilings_of(&record).await?);
        let EnvironmentRecord { id, owner, spec, version, archived, created_at, .. } = record;
        Ok(Environment {
            default: id == *default,
            id,
            owner_id: owner,
            spec: EnvironmentSpec { version: Some(version), ..spec },
            archived,
            used_by: None,
            effective,
            created_at,
        })
    }

    /// Validates and stores `spec`. Returns `None` if another request changed `old` first.
    async fn save_environment(
        &self,
        user: &User,
        old: Option<EnvironmentRecord>,
        spec: EnvironmentSpec,
    ) -> Result<Option<Json<Environment>>> {
        let before = old.as_ref().map(audit_detail);
        let record = self.revise_environment(user, old, spec).await?;
        if !self.store.save_declared(std::slice::from_ref(&record), &[]).await? {
            return Ok(None);
        }
        audit::set_detail(audit_detail(&record));
        audit::set_changes(before, audit_detail(&record));
        Ok(Some(Json(self.environment_response(user, &record.id).await?)))
    }

    /// Applies `change` to the stored settings, and retries if another request changes them first.
    async fn change_environment(
        &self,
        user: &User,
        name: &str,
        change: impl Fn(&EnvironmentSpec) -> Result<EnvironmentSpec>,
    ) -> Result<Json<Environment>> {
        let id = self.environment_for(user, Action::Change, name).await?.id;
        for _ in 0..MAX_ATTEMPTS {
            let old = self.environment_for(user, Action::Change, id.as_str()).await?;
            if old.archived {
                let message = format!(
                    "the environment {} is archived. Restore it with: berth env unarchive {id}",
                    old.spec.name
                );
                return Err(ControlError::new(ErrorCode::EnvironmentArchived, message));
            }
            let spec = change(&EnvironmentSpec { version: Some(old.version), ..old.spec.clone() })?;
            if let Some(saved) = self.save_environment(user, Some(old), spec).await? {
                return Ok(saved);
            }
        }
        Err(too_many_writers())
    }
}

/// The settings that hold scripts. Like variables, they may contain secrets.
pub(super) const SCRIPT_SETTINGS: [&str; 2] = ["setup_script", "start_script"];

/// Describes an environment for the audit log: variables by name only, and scripts by digest.
pub(super) fn audit_detail(record: &EnvironmentRecord) -> serde_json::Value {
    let mut json = serde_json::json!(record.spec);
    json["id"] = record.id.as_str().into();
    json["variables"] = record.spec.variables.keys().cloned().collect();
    for name in SCRIPT_SETTINGS {
        json[name] = json[name].as_str().map(|script| Digest::of(script).to_string()).into();
    }
    json
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    /// Whether to list the archived ones instead.
    #[serde(default)]
    archived: bool,
}

/// Lists the caller's environments and the shared ones.
#[utoipa::path(
    get,
    path = "/v1/environments",
    params(ListQuery),
    responses((status = OK, body = Vec<Environment>)),
)]
async fn list_environments(
    control: App,
    Caller(user): Caller,
    Query(ListQuery { archived }): Query<ListQuery>,
) -> Result<Json<Vec<Environment>>> {
    let default = control.store.default_environment(&user.user_id).await?.id;
    let records = if archived {
        control.store.archived_environments(&user.user_id).await?
    } else {
        control.store.environments(&user.user_id).await?
    };
    let mut environments = Vec::new();
    for record in records {
        environments.push(control.present_environment(record, &default).await?);
    }
    Ok(Json(environments))
}

/// Creates an environment.
#[utoipa::path(
    post,
    path = "/v1/environments",
    request_body = EnvironmentSpec,
    responses((status = OK, body = Environment)),
)]
async fn create_environment(
    control: App,
    Caller(user): Caller,
    Settings(spec): Settings<EnvironmentSpec>,
) -> Result<Json<Environment>> {
    control.save_environment(&user, None, spec).await?.ok_or_else(too_many_writers)
}

/// Creates or replaces each given environment by name. Either all are saved or none. Other
/// environments stay as they are.
#[utoipa::path(
    put,
    path = "/v1/environments",
    request_body = Vec<EnvironmentSpec>,
    responses((status = OK, body = Vec<Applied>)),
)]
async fn apply_environments(
    control: App,
    Caller(user): Caller,
    Settings(specs): Settings<Vec<EnvironmentSpec>>,
) -> Result<Json<Vec<Applied>>> {
    control
        .declare(&user, Declarations { environments: specs, routines: Vec::new() })
        .await
        .map(Json)
}

/// Shows an environment with its credentials, snapshots and trusted hosts.
#[utoipa::path(
    get,
    path = "/v1/environments/{environment}",
    responses((status = OK, body = EnvironmentDetail)),
)]
async fn show_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<EnvironmentDetail>> {
    let record = control.environment_for(&user, Action::Use, &environment).await?;
    let applied = clamp_to_ceilings(record.spec.clone(), &control.ceilings_of(&record).await?);
    let registries = control.registries(&record.spec.pool_id()).await?;
    let trusted = TrustedHosts {
        built_in: berth_proxy::trusted_hosts(),
        registries,
        operator: control.config.operator_trusted.clone(),
    };
    Ok(Json(EnvironmentDetail {
        environment: control.environment_response(&user, &record.id).await?,
        credentials: control.store.credentials(&record.id).await?,
        snapshots: control
            .store
            .snapshots(&record.id, &user.user_id, jiff::Timestamp::now())
            .await?,
        default_disk_bytes: control
            .built_in_disk
            .get()
            .copied()
            .filter(|_| record.spec.pool_id() == PoolId::built_in()),
        trusted: applied.uses_trusted_list().then_some(trusted),
    }))
}

/// Replaces an environment's configuration, unless its `version` is given and out of date. Running
/// sessions get the new network settings, and keep their other settings.
#[utoipa::path(
    put,
    path = "/v1/environments/{environment}",
    request_body = EnvironmentSpec,
    responses((status = OK, body = Environment)),
)]
async fn update_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Settings(spec): Settings<EnvironmentSpec>,
) -> Result<Json<Environment>> {
    control.change_environment(&user, &environment, |_| Ok(spec.clone())).await
}

/// Changes the settings that are named, and keeps the others.
#[utoipa::path(
    patch,
    path = "/v1/environments/{environment}",
    request_body = Patch,
    responses((status = OK, body = Environment)),
)]
async fn patch_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Environment>> {
    control.change_environment(&user, &environment, |old| apply_patch(old, &patch)).await
}

/// Makes an environment the caller's default.
#[utoipa::path(
    post,
    path = "/v1/environments/{environment}/use",
    responses((status = OK, body = Environment)),
)]
async fn use_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let id = control.active_environment(&user, &environment).await?.id;
    control.store.set_default_environment(&user.user_id, &id).await?;
    control.environment_response(&user, &id).await.map(Json)
}

/// Archives an environment, so that no new session can start in it. Running sessions continue. The
/// routines in `used_by` fail until they are moved.
#[utoipa::path(
    post,
    path = "/v1/environments/{environment}/archive",
    responses((status = OK, body = Environment)),
)]
async fn archive_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.refuse_pool_environment(&record, REMOVE_WITH_POOL).await?;
    control.store.archive_environment(&record.id).await?;
    control.environment_response(&user, &record.id).await.map(Json)
}

/// Restores an archived environment, with its settings and credentials. Refused while another
/// environment has its name.
#[utoipa::path(
    post,
    path = "/v1/environments/{environment}/unarchive",
    responses((status = OK, body = Environment)),
)]
async fn unarchive_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    if !record.archived {
        return Err(ControlError::conflict(format!(
            "the environment {} is not archived. To restore an older one of that name, give its \
             id from: berth env list --archived",
            record.spec.name
        )));
    }
    // Its pool may have been deleted meanwhile.
    control
        .check_pool(&record.spec, !control.store.credentials(&record.id).await?.is_empty())
        .await
        .map_err(ControlError::without_field)?;
    control.store.unarchive_environment(&record).await?;
    control.environment_response(&user, &record.id).await.map(Json)
}

/// Deletes an environment with its variables, scripts, credentials and snapshots. Refused while it
/// is used by a routine, or by a session that is neither archived nor failed.
#[utoipa::path(delete, path = "/v1/environments/{environment}", responses((status = NO_CONTENT)))]
async fn delete_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<StatusCode> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.refuse_pool_environment(&record, REMOVE_WITH_POOL).await?;
    audit::set_detail(serde_json::json!({"id": record.id, "name": record.spec.name}));
    control.store.delete_environment(&record, &user.user_id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Deletes an environment's snapshots, so that the next session runs setup again.
#[utoipa::path(
    post,
    path = "/v1/environments/{environment}/rebuild",
    responses((status = OK, body = Environment)),
)]
async fn rebuild_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let id = control.environment_for(&user, Action::Change, &environment).await?.id;
    control.store.rebuild_environment(&id).await?;
    control.environment_response(&user, &id).await.map(Json)
}

/// Lists the hosts that the caller's sessions in an environment were denied, and still would be.
/// The most frequent come first.
#[utoipa::path(
    get,
    path = "/v1/environments/{environment}/refused",
    responses((status = OK, body = Vec<RefusedHost>)),
)]
async fn list_refused_hosts(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Vec<RefusedHost>>> {
    let record = control.environment_for(&user, Action::Use, &environment).await?;
    let mut refused = control.store.refused_hosts(&record.id, &user.user_id).await?;
    let logins = control.store.logins(&user.user_id).await?;
    let ceilings = control.ceilings_of(&record).await?;
    let applied = clamp_to_ceilings(record.spec.clone(), &ceilings);
    let is_unlisted =
        berth_proxy::unlisted_filter(control.base_policy(&logins, &applied, &[]).await?);
    refused.retain(|refusal| match refusal.host.pattern() {
        HostPattern::Exact(host) => is_unlisted(host, refusal.host.port().unwrap_or(443)),
        _ => false,
    });
    let may_change = !record.archived && check(&user, Action::Change, record.resource()).is_ok();
    for refusal in &mut refused {
        refusal.can_allow = may_change && !ceilings::denies(&ceilings, &refusal.host);
    }
    Ok(Json(refused))
}
