//! Routes for agents, and for the copies of them that runners install.

use reqwest::Method;

use super::runner::lease_path;
use super::{Client, Result};
use crate::agent::{
    Agent, AgentGrant, AgentImport, AgentInstall, AgentOutcome, AgentQuery, CustomAgent,
};
use crate::environment::AgentKind;
use crate::lease::Lease;
use crate::session::Session;

impl Client {
    /// Lists the built-in agents, and then those that were added.
    pub async fn agents(&self) -> Result<Vec<Agent>> {
        self.get("/v1/agents").await
    }

    /// Adds a custom agent, or replaces its definition.
    pub async fn add_agent(&self, name: AgentKind, definition: &CustomAgent) -> Result<Agent> {
        self.call(Method::PUT, &format!("/v1/agents/{name}"), definition).await
    }

    /// Removes an agent's stored copies, and its definition or its pinned version.
    pub async fn remove_agent(&self, name: AgentKind) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/agents/{name}")).await
    }

    /// Queues a session that installs an agent.
    pub async fn install_agent(&self, name: AgentKind, install: &AgentInstall) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/agents/{name}/install"), install).await
    }

    /// Stores an uploaded layer as a copy of an agent.
    pub async fn import_agent(&self, name: AgentKind, import: &AgentImport) -> Result<Agent> {
        self.call(Method::POST, &format!("/v1/agents/{name}/import"), import).await
    }

    /// Gets the stored copy of the session's agent, or the right to install it.
    pub async fn request_agent(&self, lease: &Lease, query: &AgentQuery) -> Result<AgentGrant> {
        self.call(Method::POST, &lease_path(lease, "agent"), query).await
    }

    /// Reports how this session's install ended.
    pub async fn store_agent(&self, lease: &Lease, outcome: &AgentOutcome) -> Result<()> {
        self.send_json(Method::PUT, &lease_path(lease, "agent"), outcome).await
    }
}
