//! The back end for `--isolation process`: sessions run on the runner's host, with no sandbox.

mod checkout;
mod git;
mod instance;
mod variables;
mod workspace;
mod wrapper;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use berth_protocol::Host;
use berth_protocol::lease::Checkpoint;
use berth_protocol::session::StepStatus;
use berth_sandbox::HostSession;
use berth_worker::Hook;

use self::instance::ProcessInstance;
pub use self::workspace::BaseDir;
use self::workspace::Workspace;
use super::{Allocation, AnyBackend, Backend, StartRequest};
use crate::agent_program::argv_on_host;
use crate::error::Result;
use crate::machine::{Machine, ModelRoute, Paths, Settings};
use crate::session::Session;
use crate::session::steps::Steps;

/// The settings of the process back end. It needs
/// [`RunnerConfig::self_hosted`](crate::RunnerConfig::self_hosted).
pub struct Processes {
    /// Where the sessions' files are.
    pub base: BaseDir,
    /// The path of this program, which starts the agent.
    pub launcher: String,
    /// The operator's program that runs the launcher.
    pub wrapper: Option<Hook>,
    /// The operator's program that makes the checkouts, in place of `git clone`.
    pub checkout_hook: Option<Hook>,
    /// Whether the checkout hook may leave a directory that is not a git checkout.
    pub skip_git_verify: bool,
    /// Git hosts to replace, and what to replace each with.
    pub host_rewrites: Vec<(Host, String)>,
    /// Hosts, after rewriting, that git reaches over SSH.
    pub ssh_hosts: Vec<String>,
    /// Whether git goes through the server. The rewrites then do not apply.
    pub git_relay: bool,
    /// Whether the runner's proxy variables win over an environment's.
    pub pins_proxy: bool,
}

impl From<Processes> for AnyBackend {
    fn from(config: Processes) -> Self {
        Self(Arc::new(config))
    }
}

#[async_trait]
impl Backend for Processes {
    async fn allocate(self: Arc<Self>) -> Box<dyn Allocation> {
        Box::new(ProcessAllocation { config: self, workspace: OnceLock::new() })
    }
}

struct ProcessAllocation {
    config: Arc<Processes>,
    workspace: OnceLock<Workspace>,
}

#[async_trait]
impl Allocation for ProcessAllocation {
    async fn provision(
        &self,
        session: &Session<'_>,
        request: StartRequest,
        steps: &mut Steps<'_>,
    ) -> Result<()> {
        // There is no image.
        steps.end(StepStatus::Skipped).await;
        let workspace = Workspace::reserve(session, &self.config).await?;
        let workspace = self.workspace.get_or_init(|| workspace);
        workspace.create_parts()?;
        let is_resuming = request.checkpoint.is_some();
        let policy = session.lease_handle.fetch_policy().await?;
        let mut machine = self.start_machine(session, workspace, request).await?;
        machine.add_identity(session, policy.model.as_ref()).await?;
        let machine = session.machine.get_or_init(|| machine);

        let status = if workspace.directories.is_empty() {
            StepStatus::Skipped
        } else if is_resuming {
            StepStatus::Cached
        } else {
            checkout::check_out(session, &self.config, machine, steps).await?;
            StepStatus::Done
        };
        steps.end(status).await;
        // Nor does a setup script run on the host.
        steps.end(StepStatus::Skipped).await;
        Ok(())
    }

    fn host_checkouts(&self) -> &[String] {
        self.workspace.get().map_or(&[], |workspace| &workspace.directories)
    }

    async fn clean_up(&self) -> Result<()> {
        match self.workspace.get() {
            Some(workspace) => workspace.remove().await,
            None => Ok(()),
        }
    }
}

impl ProcessAllocation {
    /// Starts the session's guest on the host, and restores its checkpoint if it has one.
    async fn start_machine(
        &self,
        session: &Session<'_>,
        workspace: &Workspace,
        StartRequest { checkpoint, needs_agent, .. }: StartRequest,
    ) -> Result<Machine> {
        let config = &self.config;
        let scratch = workspace.scratch();
        let agent_argv = if needs_agent { argv_on_host(session)? } else { Vec::new() };
        let settings = Settings {
            model_route: ModelRoute::Relay,
            git_helper: vec![config.launcher.clone(), berth_work::ARGUMENT.into()],
            remotes: git::remotes(config, session.plan),
            has_checkout_hook: config.checkout_hook.is_some(),
            has_wrapper: config.wrapper.is_some(),
            service_group: None,
        };
        let git_config = git::write_global_config(session, config, &settings.git_helper, &scratch)?;
        let mut variables = variables::for_session(config, session.plan, variables::of_runner());
        variables.extend([
            ("CLAUDE_RUNNER_CLAUDE_BIN".into(), config.launcher.clone()),
            ("BERTH_SCRATCH".into(), scratch.clone()),
            ("GIT_CONFIG_GLOBAL".into(), git_config),
        ]);

        let host = HostSession::start(workspace.roots(session.plan), scratch.clone().into())?;
        if let Some(Checkpoint { layers, .. }) = &checkpoint {
            let digests = layers.iter().map(|layer| layer.digest).collect();
            let file = session.download(digests, tempfile::tempfile_in(&scratch)?.into()).await?;
            host.restore(layers.clone(), file).await?;
        }
        let origin = checkpoint.unwrap_or_else(|| Checkpoint {
            image: Default::default(),
            snapshot: None,
            layers: Vec::new(),
        });
        let paths = Paths {
            workspace: workspace.files(),
            directories: workspace.directories.clone(),
            config: workspace.agent_config(),
            exports: format!("{scratch}/exports"),
            spill: format!("{scratch}/spill"),
            scratch,
            agent_argv,
            debug_log: session.debug_log(),
        };
        let instance = Arc::new(ProcessInstance::new(host, config.clone()));
        Ok(Machine::new(session, instance, origin, paths, settings, variables))
    }
}
