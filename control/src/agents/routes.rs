//! The routes with which owners manage agents, and runners get and install them.

use axum::http::StatusCode;
use berth_protocol::agent::{
    Agent, AgentGrant, AgentImport, AgentInstall, AgentOutcome, AgentQuery, AgentState,
    CustomAgent, check_version,
};
use berth_protocol::environment::AgentKind;
use berth_protocol::image::Layer;
use berth_protocol::lease::Lease;
use berth_protocol::pool::{Isolation, Pool};
use berth_protocol::session::Session;
use berth_protocol::{AtField, ErrorCode, PoolId, SessionId};
use serde_json::json;
use utoipa_axum::routes;

use super::queries::Slot;
use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::blobs::Referrer;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, OptionalJson, Path};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::scheduling::Runner;
use crate::sessions::{SessionRecord, plan};

pub(crate) fn router() -> Routes {
    Routes::new()
        .routes(routes!(list_agents))
        .routes(routes!(add_agent, remove_agent))
        .routes(routes!(install_agent))
        .routes(routes!(import_agent))
        .routes(routes!(request_agent, store_agent))
}

/// Lists the agents, with their versions and stored copies.
#[utoipa::path(get, path = "/v1/agents", responses((status = OK, body = Vec<Agent>)))]
async fn list_agents(control: App, Caller(user): Caller) -> Result<Json<Vec<Agent>>> {
    check(&user, Action::Use, Resource::Agents)?;
    control.store.agents().await.map(Json)
}

/// Adds an agent that speaks the Agent Client Protocol, or replaces its definition. For owners.
#[utoipa::path(put, path = "/v1/agents/{name}", responses((status = OK, body = Agent)))]
async fn add_agent(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Json(definition): Json<CustomAgent>,
) -> Result<Json<Agent>> {
    check(&user, Action::Change, Resource::Agents)?;
    let name = name.parse::<AgentKind>().at("name")?;
    if !matches!(name, AgentKind::Custom(_)) {
        let message = format!("{name} is the name of a built-in agent. Choose another");
        return Err(ControlError::new(ErrorCode::NameTaken, message).at("name"));
    }
    control.store.put_agent(name, &definition.checked()?).await?;
    control.store.agent(name).await.map(Json)
}

/// Removes an agent and its stored copies. For owners.
///
/// A built-in agent goes back to its tested version, which is installed at its next use. Sessions
/// that have a custom agent keep its definition.
#[utoipa::path(delete, path = "/v1/agents/{name}", responses((status = NO_CONTENT)))]
async fn remove_agent(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::Agents)?;
    let name = name.parse::<AgentKind>()?;
    if name == AgentKind::Shell {
        return Err(ControlError::invalid("the shell is part of berth, and cannot be removed"));
    }
    control.store.require_agent(name).await?;
    control.store.remove_agent(name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Fails unless the agent has something to install. Returns the version that was asked for.
fn asked_version(agent: &Agent, asked: Option<&str>) -> Result<Option<String>> {
    let name = agent.name;
    if agent.version.is_none() {
        return Err(ControlError::invalid(format!(
            "the agent {name} has nothing to install, because it runs from the session's image"
        )));
    } else if asked.is_some() && agent.custom.is_some() {
        return Err(ControlError::invalid(format!(
            "the install script of {name} decides its version. Change the script instead"
        ))
        .at("version"));
    }
    Ok(asked.map(check_version).transpose().at("version")?)
}

/// Queues a session that installs an agent, and is then archived. For owners.
///
/// Unless the runner of `berth up` installs it, the copy serves only the pool that installed it.
#[utoipa::path(
    post,
    path = "/v1/agents/{name}/install",
    request_body = Option<AgentInstall>,
    responses((status = OK, body = Session)),
)]
async fn install_agent(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    OptionalJson(request): OptionalJson<AgentInstall>,
) -> Result<Json<Session>> {
    check(&user, Action::Change, Resource::Agents)?;
    let agent = control.store.agent(name.parse()?).await?;
    let version = asked_version(&agent, request.version.as_deref())?;
    let Pool { pool_id, isolation, .. } =
        control.store.pool(request.pool.as_deref().unwrap_or("default")).await.at("pool")?;
    if isolation == Isolation::Process {
        let message = "a pool with the isolation process runs the agents that its hosts have. \
                       Choose another pool";
        return Err(ControlError::new(ErrorCode::UnsupportedIsolation, message).at("pool"));
    }
    audit::set_detail(json!({"version": version}));
    let title = format!("Install the agent {}", agent.name);
    let mut plan = plan::for_agent(&user, agent, AgentInstall { version, ..request });
    plan.environment.pool = (pool_id != PoolId::built_in()).then(|| pool_id.to_string());
    let environment = control.store.default_environment(&user.user_id).await?.id;
    let session = SessionRecord::new(SessionId::generate(), user.user_id, environment, title, plan);
    let created = control.store.create_session(session, None, None, None).await?;
    Ok(Json(control.present_session(created.session)))
}

/// Stores an uploaded layer as a copy of an agent for every pool, and pins its version. For owners.
#[utoipa::path(post, path = "/v1/agents/{name}/import", responses((status = OK, body = Agent)))]
async fn import_agent(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Json(AgentImport { version, architecture, layer }): Json<AgentImport>,
) -> Result<Json<Agent>> {
    check(&user, Action::Change, Resource::Agents)?;
    let agent = control.store.agent(name.parse()?).await?;
    let (name, version) =
        (agent.name, asked_version(&agent, version.as_deref())?.or(agent.version));
    control.require_upload(Referrer::User(&user.user_id), layer).await?;
    audit::set_detail(json!({"version": version}));
    let version = &version.unwrap_or_default();
    control.store.import_agent(Slot { name, version, architecture, pool: None }, layer).await?;
    control.store.agent(name).await.map(Json)
}

impl Control {
    /// Otherwise a caller could name another's blob as an agent, and then download it.
    async fn require_upload(&self, referrer: Referrer<'_>, layer: Layer) -> Result<()> {
        if !self.store.may_read(referrer, layer.digest).await? {
            let message = format!("the layer {} has not been uploaded", layer.digest);
            return Err(ControlError::new(ErrorCode::UploadMissing, message));
        }
        self.blobs.require(&[layer]).await
    }
}

/// Gives the stored copy of the session's agent, or the task of installing it.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/agent",
    responses((status = OK, body = AgentGrant)),
)]
async fn request_agent(
    control: App,
    runner: Runner,
    Path((session_id, epoch)): Path<(SessionId, u64)>,
    Json(query): Json<AgentQuery>,
) -> Result<Json<AgentGrant>> {
    if runner.isolation == Isolation::Process {
        let message = "the isolation process has no installed agents";
        return Err(ControlError::new(ErrorCode::Forbidden, message));
    }
    let (lease, store) = (&Lease { session_id, epoch }, &control.store);
    let plan = store.leased_session(&runner, lease).await?.plan;
    let fetch = || async {
        let grant = store.grant_agent(&runner, lease, &plan, query).await?;
        Ok(Some(grant).filter(|grant| !matches!(grant.state, AgentState::Missing)))
    };
    let waited = if query.wait { control.poll(Topic::Builds, true, fetch).await? } else { None };
    let grant = match waited {
        Some(grant) => grant,
        None => store.grant_agent(&runner, lease, &plan, query).await?,
    };
    if let AgentState::Install { image: Some(image), .. } = &grant.state {
        let digests: Vec<_> = image.layers.iter().map(|layer| layer.digest).collect();
        store.reference_blobs(Referrer::Session(&lease.session_id), &digests, true).await?;
    }
    Ok(Json(grant))
}

/// Stores the agent that the runner was told to install, or says that it could not.
#[utoipa::path(
    put,
    path = "/v1/runner/leases/{session}/{epoch}/agent",
    responses((status = NO_CONTENT)),
)]
async fn store_agent(
    control: App,
    runner: Runner,
    Path((session_id, epoch)): Path<(SessionId, u64)>,
    Json(outcome): Json<AgentOutcome>,
) -> Result<StatusCode> {
    if let Some(layer) = outcome.layer {
        control.require_upload(Referrer::Session(&session_id), layer).await?;
    }
    let lease = Lease { session_id, epoch };
    control.store.finish_agent(&runner, &lease, &outcome).await.map(|()| StatusCode::NO_CONTENT)
}
