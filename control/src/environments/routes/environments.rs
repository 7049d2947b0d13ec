//! Environments and their credentials. A route names an environment by its name or its id.

use axum::http::StatusCode;
use berth_protocol::account::User;
use berth_protocol::credential::{Credential, CredentialWithSecret};
use berth_protocol::environment::{
    Applied, Environment, EnvironmentDetail, EnvironmentSpec, RefusedHost, TrustedHosts,
};
use berth_protocol::image::DEFAULT_IMAGE;
use berth_protocol::patch::Patch;
use berth_protocol::routine::Declarations;
use berth_protocol::{EnvironmentId, HostPattern, PoolId, limits};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::environments::ceilings;
use crate::environments::queries::environments::EnvironmentRecord;
use crate::identity::access::{Action, check};
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{
    MAX_ATTEMPTS, Replace, Settings, apply_patch, check_version, too_many_writers,
};
use crate::infra::http::{App, Routes};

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
        .routes(routes!(list_credentials, put_credential))
        .routes(routes!(remove_credential))
}

impl Control {
    pub(crate) async fn environment_for(
        &self,
        user: &User,
        action: Action,
        name: &str,
    ) -> Result<EnvironmentRecord> {
        let record = self.store.find_environment(&user.user_id, name).await?.ok_or_else(|| {
            ControlError::not_found(format!(
                "there is no environment {name:?}. See yours with `berth env list`, or make one with `berth env create`"
            ))
        })?;
        check(user, action, record.resource()).map(|()| record)
    }

    /// An environment that new sessions can start in.
    pub(crate) async fn open_environment(
        &self,
        user: &User,
        name: &str,
    ) -> Result<EnvironmentRecord> {
        match self.environment_for(user, Action::Use, name).await? {
            record if record.archived => Err(ControlError::conflict(format!(
                "the environment {} is archived. Choose another from `berth env list`, or bring it back with `berth env unarchive {}`",
                record.spec.name, record.id
            ))),
            record => Ok(record),
        }
    }

    /// The record that would store `spec`, as a new environment or in place of `old`.
    pub(crate) async fn revised(
        &self,
        user: &User,
        old: Option<EnvironmentRecord>,
        spec: EnvironmentSpec,
    ) -> Result<EnvironmentRecord> {
        let mut spec = spec.normalised()?;
        if let (Some(old), given) = (&old, spec.version.take()) {
            check_version(format_args!("the environment {}", old.spec.name), given, old.version)?;
        }
        let has_credentials = match &old {
            Some(old) => !self.store.credentials(&old.id).await?.is_empty(),
            None => false,
        };
        let pool = self.check_pool(&spec, has_credentials).await?.pool_id;
        spec.pool = (pool != PoolId::built_in()).then(|| pool.to_string());
        if let Some(old) = old.as_ref().filter(|old| old.spec.pool != spec.pool || !spec.shared) {
            self.require_no_pool(old, "it stays shared, and on that pool").await?;
        }
        if spec.image != DEFAULT_IMAGE {
            self.existing_image(&spec.image, &pool).await?;
        }
        let before = old.as_ref().map(|old| old.spec.clone()).unwrap_or_default();
        let record = match old {
            Some(old) => check(user, Action::Change, old.resource())
                .map(|()| EnvironmentRecord { spec, ..old })?,
            None => EnvironmentRecord::new(&user.user_id, spec),
        };
        check(user, Action::Change, record.resource())?;
        ceilings::check(&record.spec, &before, &self.ceilings_of(&record).await?).map(|()| record)
    }

    /// Refuses the environment that is a pool's own.
    async fn require_no_pool(&self, record: &EnvironmentRecord, consequence: &str) -> Result<()> {
        match self
            .store
            .pools()
            .await?
            .into_iter()
            .find(|pool| pool.environment_id.as_ref() == Some(&record.id))
        {
            Some(pool) => Err(ControlError::conflict(format!(
                "that is the pool {}'s own environment, so {consequence}",
                pool.name
            ))),
            None => Ok(()),
        }
    }

    async fn present_environment(&self, user: &User, id: &EnvironmentId) -> Result<Environment> {
        let default = self.store.default_environment(&user.user_id).await?.id;
        let used_by = Some(self.store.routines_in(id, &user.user_id).await?);
        Ok(Environment { used_by, ..present(self.store.environment(id).await?, &default) })
    }

    /// Returns nothing if `old` has been changed meanwhile.
    async fn save_environment(
        &self,
        user: &User,
        old: Option<EnvironmentRecord>,
        spec: EnvironmentSpec,
    ) -> Result<Option<Json<Environment>>> {
        let record = self.revised(user, old, spec).await?;
        if !self.store.save_declared(std::slice::from_ref(&record), &[]).await? {
            return Ok(None);
        }
        audit::note(audited(&record));
        Ok(Some(Json(self.present_environment(user, &record.id).await?)))
    }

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
                return Err(ControlError::conflict(format!(
                    "the environment {} is archived. Bring it back with: berth env unarchive {id}",
                    old.spec.name
                )));
            }
            let spec = change(&EnvironmentSpec { version: Some(old.version), ..old.spec.clone() })?;
            if let Some(saved) = self.save_environment(user, Some(old), spec).await? {
                return Ok(saved);
            }
        }
        Err(too_many_writers())
    }
}

/// With the names of its variables, and the digests of its scripts.
pub(crate) fn audited(record: &EnvironmentRecord) -> serde_json::Value {
    let (spec, mut json) = (&record.spec, serde_json::json!(record.spec));
    json["id"] = record.id.as_str().into();
    json["variables"] = spec.variables.keys().cloned().collect();
    for (key, script) in
        [("setup_script", &spec.setup_script), ("start_script", &spec.start_script)]
    {
        json[key] =
            script.as_ref().map(|script| berth_protocol::Digest::of(script).to_string()).into();
    }
    json
}

fn present(record: EnvironmentRecord, default: &EnvironmentId) -> Environment {
    let EnvironmentRecord { id, owner, spec, version, archived, created_at, .. } = record;
    let spec = EnvironmentSpec { version: Some(version), ..spec };
    Environment {
        default: id == *default,
        id,
        owner_id: owner,
        spec,
        archived,
        used_by: None,
        created_at,
    }
}

#[derive(Deserialize, IntoParams)]
struct Listing {
    /// Whether to list the archived ones instead.
    #[serde(default)]
    archived: bool,
}

/// Lists the caller's environments and the shared ones.
#[utoipa::path(get, path = "/v1/environments", params(Listing), responses((status = OK, body = Vec<Environment>)))]
async fn list_environments(
    control: App,
    Caller(user): Caller,
    Query(Listing { archived }): Query<Listing>,
) -> Result<Json<Vec<Environment>>> {
    let default = control.store.default_environment(&user.user_id).await?.id;
    let records = match archived {
        true => control.store.archived_environments(&user.user_id).await?,
        false => control.store.environments(&user.user_id).await?,
    };
    Ok(Json(records.into_iter().map(|record| present(record, &default)).collect()))
}

/// Creates an environment.
#[utoipa::path(post, path = "/v1/environments", request_body = EnvironmentSpec, responses((status = OK, body = Environment)))]
async fn create_environment(
    control: App,
    Caller(user): Caller,
    Settings(spec): Settings<EnvironmentSpec>,
) -> Result<Json<Environment>> {
    control.save_environment(&user, None, spec).await?.ok_or_else(too_many_writers)
}

/// Creates or replaces each of these by name: all of them, or none. Others are left alone.
#[utoipa::path(put, path = "/v1/environments", request_body = Vec<EnvironmentSpec>, responses((status = OK, body = Vec<Applied>)))]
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
#[utoipa::path(get, path = "/v1/environments/{environment}", responses((status = OK, body = EnvironmentDetail)))]
async fn show_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<EnvironmentDetail>> {
    let record = control.environment_for(&user, Action::Use, &environment).await?;
    let registries = control.registries(&record.spec.pool_id()).await?;
    let trusted = TrustedHosts {
        built_in: berth_proxy::trusted_hosts(),
        registries,
        operator: control.config.operator_trusted.clone(),
    };
    Ok(Json(EnvironmentDetail {
        environment: control.present_environment(&user, &record.id).await?,
        credentials: control.store.credentials(&record.id).await?,
        snapshots: control
            .store
            .snapshots(&record.id, &user.user_id, jiff::Timestamp::now())
            .await?,
        default_disk_bytes: control
            .built_in_disk
            .get()
            .copied()
            .filter(|_| record.spec.pool_id() == berth_protocol::PoolId::built_in()),
        trusted: record.spec.uses_trusted_list().then_some(trusted),
    }))
}

/// Replaces an environment's configuration, unless its `version` is given and out of date. Running
/// sessions follow its network settings, and keep the rest.
#[utoipa::path(put, path = "/v1/environments/{environment}", request_body = EnvironmentSpec, responses((status = OK, body = Environment)))]
async fn update_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Settings(spec): Settings<EnvironmentSpec>,
) -> Result<Json<Environment>> {
    control.change_environment(&user, &environment, |_| Ok(spec.clone())).await
}

/// Changes the settings that are named, and keeps the others.
#[utoipa::path(patch, path = "/v1/environments/{environment}", request_body = Patch, responses((status = OK, body = Environment)))]
async fn patch_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Environment>> {
    control.change_environment(&user, &environment, |old| apply_patch(old, &patch)).await
}

/// Makes it the caller's default.
#[utoipa::path(post, path = "/v1/environments/{environment}/use", responses((status = OK, body = Environment)))]
async fn use_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let id = control.open_environment(&user, &environment).await?.id;
    control.store.set_default_environment(&user.user_id, &id).await?;
    control.present_environment(&user, &id).await.map(Json)
}

/// Stops new sessions from starting in it. Running ones go on. The routines in `used_by` fail until
/// they are moved.
#[utoipa::path(post, path = "/v1/environments/{environment}/archive", responses((status = OK, body = Environment)))]
async fn archive_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.require_no_pool(&record, "it goes with: berth pool delete").await?;
    control.store.archive_environment(&record.id).await?;
    control.present_environment(&user, &record.id).await.map(Json)
}

/// Brings an archived one back, with its settings and credentials. Refused while another has its
/// name.
#[utoipa::path(post, path = "/v1/environments/{environment}/unarchive", responses((status = OK, body = Environment)))]
async fn unarchive_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    if !record.archived {
        return Err(ControlError::conflict(format!(
            "the environment {} is not archived. For an earlier one of that name, give its id from: berth env list --archived",
            record.spec.name
        )));
    }
    // Its pool may have been deleted meanwhile.
    control
        .check_pool(&record.spec, !control.store.credentials(&record.id).await?.is_empty())
        .await?;
    control.store.unarchive_environment(&record).await?;
    control.present_environment(&user, &record.id).await.map(Json)
}

/// Removes it with its variables, scripts, credentials and snapshots. Refused while a routine uses
/// it, or a session that is neither archived nor failed.
#[utoipa::path(delete, path = "/v1/environments/{environment}", responses((status = NO_CONTENT)))]
async fn delete_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<StatusCode> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.require_no_pool(&record, "it goes with: berth pool delete").await?;
    audit::note(serde_json::json!({"id": record.id, "name": record.spec.name}));
    control.store.delete_environment(&record, &user.user_id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Forgets its snapshots, so that the next start runs setup again.
#[utoipa::path(post, path = "/v1/environments/{environment}/rebuild", responses((status = OK, body = Environment)))]
async fn rebuild_environment(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Environment>> {
    let id = control.environment_for(&user, Action::Change, &environment).await?.id;
    control.store.rebuild_environment(&id).await?;
    control.present_environment(&user, &id).await.map(Json)
}

/// Lists what the caller's sessions in it were refused and still would be, the most frequent first.
#[utoipa::path(get, path = "/v1/environments/{environment}/refused", responses((status = OK, body = Vec<RefusedHost>)))]
async fn list_refused_hosts(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Vec<RefusedHost>>> {
    let record = control.environment_for(&user, Action::Use, &environment).await?;
    let mut refused = control.store.refused_hosts(&record.id, &user.user_id).await?;
    let is_unlisted = berth_proxy::unlisted(
        control.base_policy(&control.store.logins(&user.user_id).await?, &record.spec, &[]).await?,
    );
    refused.retain(|one| matches!(one.host.pattern(), HostPattern::Exact(host) if is_unlisted(host, one.host.port().unwrap_or(443))));
    Ok(Json(refused))
}

/// Lists an environment's credentials, without their secrets.
#[utoipa::path(get, path = "/v1/environments/{environment}/credentials", responses((status = OK, body = Vec<Credential>)))]
async fn list_credentials(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Vec<Credential>>> {
    control
        .store
        .credentials(&control.environment_for(&user, Action::Use, &environment).await?.id)
        .await
        .map(Json)
}

/// Stores a credential with its secret.
#[utoipa::path(post, path = "/v1/environments/{environment}/credentials", params(Replace), responses((status = OK, body = Credential)))]
async fn put_credential(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Query(Replace { replace }): Query<Replace>,
    Json(entry): Json<CredentialWithSecret>,
) -> Result<Json<Credential>> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.check_pool(&record.spec, true).await?;
    if !ceilings::allows_own_hosts(&control.ceilings_of(&record).await?) {
        return Err(ceilings::refusal("credentials"));
    }
    audit::note(&entry.credential);
    berth_proxy::check_credential(
        &entry,
        control.base_policy(&control.store.logins(&user.user_id).await?, &record.spec, &[]).await?,
    )?;
    control.store.put_credential(&record.id, &user.user_id, &entry, replace).await?;
    Ok(Json(entry.credential))
}

/// Removes a credential.
#[utoipa::path(delete, path = "/v1/environments/{environment}/credentials/{name}", responses((status = NO_CONTENT)))]
async fn remove_credential(
    control: App,
    Caller(user): Caller,
    Path((environment, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    limits::check_name("a credential", &name)?;
    let removed = control.store.remove_credential(&record.id, &name).await?;
    removed
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| ControlError::not_found(format!("{environment} has no credential {name:?}")))
}
