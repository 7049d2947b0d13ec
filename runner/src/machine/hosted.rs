//! Starting a session's guest on the host.

use std::path::PathBuf;

use berth_protocol::lease::Checkpoint;
use berth_protocol::variables::{self, Variables};
use berth_sandbox::HostSession;

use super::{Body, Machine, Places};
use crate::error::Result;
use crate::session::Session;
use crate::workspace::Workspace;
use crate::{Processes, git_config};

/// A session inherits the runner's variables, but for its secrets and what would take it round the
/// model's relay.
const WITHHELD: [&str; 5] = [
    "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET",
    "SELF_HOSTED_RUNNER_POOL_SECRET",
    "SELF_HOSTED_RUNNER_PROXY_AUTHORIZATION_",
    "BERTH_",
    "ANTHROPIC_AUTH_TOKEN",
];

fn is_proxy_setting(name: &str) -> bool {
    ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&name.to_lowercase().as_str())
}

impl Machine {
    pub(crate) fn host(
        session: &Session<'_>,
        own: &Processes,
        workspace: &Workspace,
        origin: Checkpoint,
        agent_program: Option<PathBuf>,
    ) -> Result<Self> {
        let scratch = workspace.part("run");
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut variables: Variables = inherited
            .filter(|(name, _)| !WITHHELD.iter().any(|start| name.starts_with(start)))
            .collect();
        let mut chosen = variables::expand(&session.plan.environment.variables, &variables);
        chosen.retain(|name, _| !(own.pins_proxy && is_proxy_setting(name)));
        variables.extend(chosen);
        variables.extend([
            ("CLAUDE_RUNNER_CLAUDE_BIN".into(), own.launcher.clone()),
            ("BERTH_SCRATCH".into(), scratch.clone()),
        ]);
        let git_config = format!("{scratch}/gitconfig");
        std::fs::write(&git_config, git_config::for_host(session, own, &scratch)?)?;
        variables.insert("GIT_CONFIG_GLOBAL".into(), git_config);
        let host = HostSession::start(workspace.roots(session.plan), scratch.clone().into())?;
        let places = Places {
            workspace: workspace.part("workspace"),
            directories: workspace.directories.clone(),
            config: workspace.part("config"),
            exports: format!("{scratch}/exports"),
            spill: format!("{scratch}/spill"),
            scratch,
            agent_program: agent_program.unwrap_or_default().to_string_lossy().into_owned(),
        };
        Ok(Self::new(session, Body::Hosted(host), origin, places, variables))
    }
}
