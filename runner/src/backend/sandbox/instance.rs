//! A running sandbox and its proxy.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use berth_protocol::image::Layer;
use berth_protocol::lease::PullRequestSpec;
use berth_protocol::{Failure, Repository};
use berth_proxy::Proxy;
use berth_sandbox::{Guest, PinnedLayer, Sandbox};
use berth_work::ReplacedTip;

use super::limits::LimitWatcher;
use super::{SandboxBackend, git, push_check, squash};
use crate::backend::{Capture, Instance};
use crate::error::Result;
use crate::git::GitHelper;
use crate::machine::{Machine, Remote};
use crate::session::Session;
use crate::session::checkpoint::Trigger;
use crate::session::stop::StopReason;

/// The fields are dropped in order: the sandbox before its layers, and both before the engine.
pub(super) struct SandboxInstance {
    pub(super) sandbox: Sandbox,
    pub(super) proxy: Proxy,
    pub(super) limits: LimitWatcher,
    pub(super) _layers: Vec<PinnedLayer>,
    pub(super) backend: Arc<SandboxBackend>,
}

#[async_trait]
impl Instance for SandboxInstance {
    fn guest(&self) -> &Guest {
        self.sandbox.guest()
    }

    async fn serve(&self, session: &Session<'_>, machine: &Machine) -> Infallible {
        push_check::serve(&self.proxy, GitHelper { session, machine }).await
    }

    async fn checkpoint(&self, _is_chain_full: bool) -> Result<Capture> {
        Ok(Capture { checkpoint: self.sandbox.checkpoint().await?, is_whole: false })
    }

    async fn compact(
        &self,
        session: &Session<'_>,
        layers: &mut Vec<Layer>,
        trigger: Trigger,
    ) -> Result<()> {
        if squash::is_due(layers, trigger) {
            squash::squash(self.backend.engine(), session, layers).await?;
        }
        Ok(())
    }

    async fn exceeded_limits(&self) -> Option<Failure> {
        self.limits.take_exceeded(&self.sandbox).await
    }

    fn policy_check_failure(&self) -> Option<String> {
        self.proxy.policy_check_failure()
    }

    fn take_replaced_tips(&self, session: &Session<'_>) -> Option<Vec<ReplacedTip>> {
        let tips = self.proxy.take_replaced_tips(session.plan).into_iter();
        Some(tips.map(|(repository, commit)| ReplacedTip { repository, commit }).collect())
    }

    async fn add_remote(
        &self,
        _session: &Session<'_>,
        _machine: &Machine,
        repository: &Repository,
    ) -> Result<Remote> {
        self.sandbox.configure_git(git::https_for_ssh(&repository.host().to_string())).await?;
        Ok(Remote::with_stored_token(repository))
    }

    async fn open_pull_request(
        &self,
        session: &Session<'_>,
        proposal: &PullRequestSpec,
    ) -> Result<String> {
        Ok(self.proxy.open_pull_request(session.plan, session.title, session.url, proposal).await?)
    }

    async fn ended(&self) -> StopReason {
        self.guest().ended().await;
        StopReason::MachineDied
    }

    async fn crash_cause(&self) -> Option<String> {
        self.sandbox.exit_reason().await
    }

    async fn kill(&self) {
        // If this fails, the supervisor has died, and the sandbox with it.
        let _ = self.sandbox.stop().await;
    }
}
