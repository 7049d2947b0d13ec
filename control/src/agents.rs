//! Agents: the definitions that owners add, pinned versions, and the copies that runners install.
//!
//! As with images, anyone with a pool's secret can upload anything as the result of an install. So
//! a copy from such a runner serves only its pool.

mod queries;
mod routes;
#[cfg(test)]
mod tests;

use berth_protocol::agent::{Agent, CustomAgent, Package};
use berth_protocol::environment::AgentKind;
use berth_protocol::lease::Plan;
use berth_protocol::{AtField, ErrorCode};

use self::queries::Choice;
pub(crate) use self::routes::router;
use crate::Control;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};

fn no_such_agent(name: AgentKind) -> ControlError {
    let message = format!(
        "there is no agent {name}. Use claude, codex, gemini, opencode, shell, or one from: berth \
         agent list"
    );
    ControlError::new(ErrorCode::UnknownAgent, message)
}

impl Store {
    /// Returns a custom agent's definition, and `None` for a built-in agent. Fails if no agent has
    /// the name.
    pub(crate) async fn require_agent(&self, name: AgentKind) -> Result<Option<CustomAgent>> {
        let AgentKind::Custom(_) = name else { return Ok(None) };
        self.agent_choice(name).await?.definition.map(Some).ok_or_else(|| no_such_agent(name))
    }

    /// The built-in agents, and then the custom ones by name.
    async fn agents(&self) -> Result<Vec<Agent>> {
        let (chosen, installs) = (self.agent_choices().await?, self.agent_installs().await?);
        let custom = chosen.iter().filter(|(_, it)| it.definition.is_some()).map(|(name, _)| *name);
        let describe = |name: AgentKind| {
            let choice = chosen.iter().find(|(known, _)| *known == name).map(|(_, it)| it.clone());
            let (choice, package) = (choice.unwrap_or_default(), Package::of(name));
            let installs = installs.iter().filter(|(known, _)| *known == name);
            Agent {
                name,
                package: package.map(|package| package.name.into()),
                version: choice.current_version(name),
                pinned: choice.version.is_some(),
                tested_version: package.map(|package| package.tested_version.into()),
                custom: choice.definition,
                installs: installs.map(|(_, install)| install.clone()).collect(),
            }
        };
        Ok(AgentKind::BUILT_IN.into_iter().chain(custom).map(describe).collect())
    }

    async fn agent(&self, name: AgentKind) -> Result<Agent> {
        let found = self.agents().await?.into_iter().find(|agent| agent.name == name);
        found.ok_or_else(|| no_such_agent(name))
    }
}

impl Choice {
    /// The version that a new session uses. `None` if the agent has nothing to install.
    fn current_version(&self, name: AgentKind) -> Option<String> {
        match &self.definition {
            Some(definition) => definition.version(),
            None => self.version.clone().or(Package::of(name).map(|it| it.tested_version.into())),
        }
    }

    /// The version that this session uses. It keeps the definition that it started with, and gets a
    /// package's current version at each start.
    fn version_for(&self, plan: &Plan) -> Option<String> {
        let asked = plan.agent_install.as_ref().and_then(|install| install.version.clone());
        match &plan.custom_agent {
            Some(definition) => definition.version(),
            None => asked.or_else(|| self.current_version(plan.agent)),
        }
    }
}

impl Control {
    /// Puts a custom agent's current definition in the plan.
    pub(crate) async fn define_agent(&self, plan: &mut Plan) -> Result<()> {
        plan.custom_agent = self.store.require_agent(plan.agent).await.at("agent")?;
        Ok(())
    }
}
