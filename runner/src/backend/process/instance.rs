//! A session's processes on the host.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use berth_protocol::Repository;
use berth_protocol::lease::PullRequestSpec;
use berth_sandbox::{Guest, HostSession};

use super::wrapper::Wrapper;
use super::{Processes, checkout, git};
use crate::backend::{Capture, Instance};
use crate::error::Result;
use crate::git::checkout::Source;
use crate::machine::{Machine, Remote};
use crate::session::Session;
use crate::session::steps::Steps;
use crate::session::stop::StopReason;

pub(super) struct ProcessInstance {
    host: HostSession,
    wrapper: OnceLock<Wrapper>,
    config: Arc<Processes>,
}

impl ProcessInstance {
    pub(super) fn new(host: HostSession, config: Arc<Processes>) -> Self {
        Self { host, wrapper: OnceLock::new(), config }
    }
}

#[async_trait]
impl Instance for ProcessInstance {
    fn guest(&self) -> &Guest {
        self.host.guest()
    }

    fn uses_launcher(&self) -> bool {
        true
    }

    async fn launch(
        &self,
        session: &Session<'_>,
        machine: &Machine,
        arguments: Vec<String>,
    ) -> Result<Vec<String>> {
        let (wrapper, arguments) =
            Wrapper::start(session, &self.config, machine, arguments).await?;
        self.wrapper.get_or_init(|| wrapper);
        Ok(arguments)
    }

    fn launcher(&self) -> Option<&Guest> {
        self.wrapper.get().map(|wrapper| &wrapper.launcher)
    }

    /// There is no image below the layers, so packing every file again is the simplest way to
    /// shorten the chain.
    async fn checkpoint(&self, is_chain_full: bool) -> Result<Capture> {
        let checkpoint = self.host.checkpoint(is_chain_full).await?;
        Ok(Capture { checkpoint, is_whole: is_chain_full })
    }

    async fn add_remote(
        &self,
        session: &Session<'_>,
        machine: &Machine,
        repository: &Repository,
    ) -> Result<Remote> {
        let (helper, scratch) = (&machine.settings.git_helper, &machine.paths.scratch);
        git::write_global_config(session, &self.config, helper, scratch)?;
        Ok(git::remote(&self.config, repository))
    }

    async fn check_out(
        &self,
        session: &Session<'_>,
        machine: &Machine,
        steps: &Steps<'_>,
        source: &Source,
    ) -> Result<()> {
        checkout::check_out_one(session, &self.config, machine, steps, source).await
    }

    async fn open_pull_request(
        &self,
        session: &Session<'_>,
        proposal: &PullRequestSpec,
    ) -> Result<String> {
        Ok(session.client().open_pull_request(session.lease(), proposal).await?)
    }

    async fn ended(&self) -> StopReason {
        if let Some(wrapper) = self.wrapper.get() {
            return StopReason::AgentExited(wrapper.ended().await);
        }
        self.guest().ended().await;
        StopReason::MachineDied
    }

    async fn terminate(&self, agent_status: u8) {
        let Some(wrapper) = self.wrapper.get() else { return self.guest().terminate().await };
        wrapper.launcher.terminate().await;
        wrapper.launcher.exit(agent_status);
        wrapper.exited().await;
    }

    async fn kill(&self) {
        // If this fails, the guest has died, and the session's processes with it.
        let _ = self.host.stop().await;
    }
}
