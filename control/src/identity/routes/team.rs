//! The routes for the team's settings, its audit log and its sealing key.

use axum::response::IntoResponse;
use berth_protocol::account::User;
use berth_protocol::patch::Patch;
use berth_protocol::team::{AuditEntry, AuditFilter, KeyRotation, Team};
use berth_protocol::{AtField, ErrorCode};
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::db::to_json;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Query};
use crate::infra::http::updates::{
    MAX_ATTEMPTS, Settings, apply_patch, check_version, too_many_writers,
};
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_team, set_team, patch_team))
        .routes(routes!(export_audit))
        .routes(routes!(rotate_sealing_key))
}

impl Control {
    /// Replaces the default environment's id with its name. One that is archived or no longer
    /// shared is left out.
    async fn team_response(&self, mut team: Team) -> Result<Team> {
        if let Some(id) = team.default_environment.take() {
            let record = self.store.environment(&id.parse()?).await?;
            team.default_environment =
                (record.spec.shared && !record.archived).then_some(record.spec.name);
        }
        Ok(team)
    }

    async fn shared_environment_id(&self, user: &User, name: &str) -> Result<String> {
        let usable = self.store.environments(&user.user_id).await?.into_iter();
        let found = usable.filter(|record| record.spec.shared).find(|record| {
            record.id.as_str() == name || record.spec.name.to_lowercase() == name.to_lowercase()
        });
        found.map(|record| record.id.to_string()).ok_or_else(|| {
            ControlError::new(
                ErrorCode::EnvironmentNotFound,
                format!(
                    "there is no shared environment {name:?}. Make one with: berth env create \
                     --shared"
                ),
            )
        })
    }

    /// Applies `change` to the team's settings, and retries if another request changes them first.
    async fn change_team(
        &self,
        user: &User,
        change: impl Fn(&Team) -> Result<Team>,
    ) -> Result<Json<Team>> {
        check(user, Action::Change, Resource::Team)?;
        for _ in 0..MAX_ATTEMPTS {
            let stored = self.store.team().await?;
            let version = stored.version.unwrap_or_default();
            let shown = self.team_response(stored).await?;
            let new = change(&shown)?;
            check_version("the team's settings", new.version, version)?;
            let default_environment = match &new.default_environment {
                Some(name) => {
                    Some(self.shared_environment_id(user, name).await.at("default_environment")?)
                }
                None => None,
            };
            let team = Team {
                default_environment,
                ceilings: crate::environments::validate_ceilings(new.ceilings).at("ceilings")?,
                version: Some(version + 1),
            };
            audit::set_detail(&team);
            if self.store.set_team(&team, version).await? {
                let saved = self.team_response(team).await?;
                audit::set_changes(&shown, &saved);
                return Ok(Json(saved));
            }
        }
        Err(too_many_writers())
    }
}

/// Shows the team's default environment and its ceilings.
#[utoipa::path(get, path = "/v1/team", responses((status = OK, body = Team)))]
async fn show_team(control: App, Caller(user): Caller) -> Result<Json<Team>> {
    check(&user, Action::Use, Resource::Team)?;
    control.team_response(control.store.team().await?).await.map(Json)
}

/// Replaces the team's settings, unless their `version` is given and out of date. New network
/// ceilings reach running sessions within seconds. For owners.
#[utoipa::path(put, path = "/v1/team", request_body = Team, responses((status = OK, body = Team)))]
async fn set_team(
    control: App,
    Caller(user): Caller,
    Settings(team): Settings<Team>,
) -> Result<Json<Team>> {
    control.change_team(&user, |_| Ok(team.clone())).await
}

/// Changes the settings that are named, and keeps the others. For owners.
#[utoipa::path(
    patch,
    path = "/v1/team",
    request_body = Patch,
    responses((status = OK, body = Team)),
)]
async fn patch_team(
    control: App,
    Caller(user): Caller,
    Settings(patch): Settings<Patch>,
) -> Result<Json<Team>> {
    control.change_team(&user, |old| apply_patch(old, &patch)).await
}

/// Returns up to 1,000 entries of the audit log as JSON lines, oldest first. For owners.
#[utoipa::path(
    get,
    path = "/v1/audit",
    params(AuditFilter),
    responses((status = OK, body = AuditEntry, content_type = "application/x-ndjson")),
)]
async fn export_audit(
    control: App,
    Caller(user): Caller,
    Query(filter): Query<AuditFilter>,
) -> Result<impl IntoResponse> {
    check(&user, Action::Change, Resource::Team)?;
    let entries = control.read_audit(&filter).await?;
    Ok((
        [("content-type", "application/x-ndjson")],
        entries.iter().map(|entry| to_json(entry) + "\n").collect::<String>(),
    ))
}

/// Seals every stored secret with a new key: one that the server makes, or the last in
/// `--sealing-key-file`. For owners.
#[utoipa::path(post, path = "/v1/team/sealing-key", responses((status = OK, body = KeyRotation)))]
async fn rotate_sealing_key(control: App, Caller(user): Caller) -> Result<Json<KeyRotation>> {
    check(&user, Action::Change, Resource::Team)?;
    let storage = &control.config.storage;
    let _guard = control.rotating.lock().await;
    let rotation = control
        .store
        .rotate_sealing_key(storage.sealing_key.is_none() && storage.database_url.is_none())
        .await?;
    audit::set_detail(&rotation);
    Ok(Json(rotation))
}
