//! `berth agent`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use berth_protocol::agent::{Agent, AgentInstall, CustomAgent};
use berth_protocol::client::Client;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::model::Provider;
use berth_protocol::pool::Pool;
use berth_protocol::{Failure, SessionId};
use serde_json::json;

use crate::output::{join, size, table};
use crate::view::{Verbosity, View};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List the agents, their versions and where each is installed
    List,
    /// Install an agent ahead of its first use, or pin its version. Owners only
    Install {
        /// The agent: claude, codex, gemini, opencode, or one that was added with a script
        name: AgentKind,
        /// The exact version to install. Sessions keep to it, even after an upgrade of berth
        /// [default: the version that sessions use]
        #[arg(long)]
        version: Option<String>,
        /// Install it even if a copy is stored
        #[arg(long)]
        force: bool,
        /// The pool that installs it. Only that pool uses the copy, unless the runner of `berth
        /// up` installs it
        #[arg(long, default_value = "default")]
        pool: String,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Add an agent that speaks the Agent Client Protocol, or replace its definition. Owners only
    Add {
        /// A name for the agent, for --agent
        name: AgentKind,
        /// A bash script that installs the agent in $BERTH_AGENT_DIR. `npm install -g` goes there
        /// by itself [default: none, so each session's image must have the agent]
        #[arg(long, value_name = "FILE")]
        install_script: Option<PathBuf>,
        /// The provider whose model it uses: anthropic, openai, google, bedrock, vertex or foundry
        /// [default: it gets no model]
        #[arg(long)]
        provider: Option<Provider>,
        /// The program that serves the protocol on stdin and stdout, and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    #[cfg(feature = "host")]
    #[command(flatten)]
    Local(crate::host::agents::Command),
    /// Remove an agent's stored copies, and its definition or its pinned version. Owners only
    Remove {
        /// The agent's name
        name: AgentKind,
    },
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = &context.client().await?;
        match self {
            Self::List => {
                let pools = client.pools().await?;
                context.format.print(&client.agents().await?, |agents| {
                    let rows = agents.iter().map(|agent| row(agent, &pools));
                    table(["NAME", "VERSION", "INSTALLED", "SOURCE"], rows, "")
                })
            }
            Self::Install { name, version, force, pool, verbosity } => {
                let request = AgentInstall { version, pool: Some(pool), force };
                let id = client.install_agent(name, &request).await?.session_id;
                follow(client, &id, View::new(client, &id, 0, context.format, verbosity)).await?;
                let agent = client.agents().await?.into_iter().find(|agent| agent.name == name);
                let agent =
                    agent.filter(|agent| !agent.installs.is_empty()).with_context(|| {
                        failure!(
                            AgentInstallFailed,
                            "{name} was not stored. See: berth session events {id}"
                        )
                    })?;
                context.format.print(&agent, describe_install)
            }
            Self::Add { name, install_script, provider, command } => {
                let read = |file: PathBuf| input::read_script(&file, "the install script");
                let install_script = install_script.map(read).transpose()?;
                let definition = CustomAgent { command, install_script, provider };
                context.format.print(&client.add_agent(name, &definition).await?, describe_added)
            }
            #[cfg(feature = "host")]
            Self::Local(command) => command.execute(context, client).await,
            Self::Remove { name } => {
                client.remove_agent(name).await?;
                context.format.print(&json!({"name": name, "removed": true}), |_| match name {
                    AgentKind::Custom(_) => format!("Removed the agent {name}."),
                    _ => format!(
                        "Removed berth's copies of {}. Its next use installs the tested version.",
                        name.title()
                    ),
                })
            }
        }
    }
}

fn row(agent: &Agent, pools: &[Pool]) -> [String; 4] {
    let version = match &agent.version {
        Some(version) if agent.pinned => format!("{version} (pinned)"),
        Some(version) if agent.custom.is_none() => version.clone(),
        _ => "-".into(),
    };
    let current = agent.installs.iter().filter(|it| Some(&it.version) == agent.version.as_ref());
    let places = current.map(|install| {
        match pools.iter().find(|pool| install.pool_id.as_ref() == Some(&pool.pool_id)) {
            Some(pool) => format!("{} in {}", install.architecture, pool.name),
            None => install.architecture.to_string(),
        }
    });
    let installed = match (join(places, ", "), &agent.version) {
        (_, None) => "-".into(),
        (places, _) if places.is_empty() => "on first use".into(),
        (places, _) => places,
    };
    let command = agent.custom.as_ref().map(|it| crate::output::excerpt(&it.command.join(" "), 60));
    let source = agent.package.clone().or(command).unwrap_or("the image's bash".into());
    [agent.name.to_string(), version, installed, source]
}

/// The text to print for an agent that has just been stored.
pub(crate) fn describe_install(agent: &Agent) -> String {
    let newest = agent.installs.iter().max_by_key(|install| install.created_at);
    let bytes = size(newest.map_or(0, |install| install.layer.bytes));
    let version = agent.version.as_ref().filter(|_| agent.custom.is_none());
    let version = version.map(|version| format!(" {version}")).unwrap_or_default();
    let pin = match &agent.tested_version {
        Some(tested) if agent.pinned => format!(
            "\nThe version is pinned. To follow berth's tested version ({tested}) again: berth \
             agent remove {}",
            agent.name
        ),
        _ => String::new(),
    };
    format!("{}{version} is installed ({bytes}).{pin}", agent.name.title())
}

fn describe_added(agent: &Agent) -> String {
    let name = agent.name;
    let mut text = format!("Added the agent {name}. Use it with: berth run --agent {name} TASK");
    if agent.version.is_some() && agent.installs.is_empty() {
        text +=
            &format!("\nIts first use installs it. To try the script: berth agent install {name}");
    }
    if agent.custom.as_ref().is_some_and(|custom| custom.provider.is_none()) {
        text += "\nIt has no --provider, so its sessions get no model key.";
    }
    text
}

/// Shows the install until it has ended. Ctrl-C deletes its session, which leaves nothing stored.
async fn follow(client: &Client, id: &SessionId, mut view: View<'_>) -> Result<()> {
    let mut is_installed = false;
    loop {
        let event = tokio::select! {
            stored = view.next_event() => stored?.event,
            _ = tokio::signal::ctrl_c() => {
                client.delete_session(id).await?;
                fail!(Cancelled, "the install was interrupted");
            }
        };
        view.show(&event)?;
        match event {
            Event::StepFinished(_) => is_installed = true,
            Event::Failed(Failure { code, message }) => {
                let hint = format!("For the full output: berth session events {id}");
                return Err(Failure::new(code, format!("{message}\n{hint}")).into());
            }
            Event::Archived if is_installed => return Ok(()),
            Event::Archived => fail!(
                AgentInstallFailed,
                "the install's session {id} was archived before it finished. Run the install again"
            ),
            _ => {}
        }
    }
}
