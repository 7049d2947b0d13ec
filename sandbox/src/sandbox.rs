//! A running sandbox.

mod monitor;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use monitor::Monitor;

use crate::checkpoint::{Order, PendingCheckpoint, Sequence};
use crate::error::{Result, SandboxError, Step, blocking};
use crate::guest::{GIT_CONFIG, Guest, Preparation};
use crate::layer::PackedLayer;
use crate::supervisor::Channel;
use crate::watch::LimitHit;

/// Where a sandbox sees [`crate::SandboxSpec::agent_program`].
pub const AGENT_PROGRAM: &str = "/.berth/agent";

/// Dropping it ends the sandbox in the background.
pub struct Sandbox {
    guest: Guest,
    supervisor: Arc<Channel>,
    checkpoints: Sequence,
    scratch: PathBuf,
    monitor: Arc<Monitor>,
}

impl Sandbox {
    pub(crate) fn new(
        supervisor: Channel,
        stream: UnixStream,
        scratch: PathBuf,
        monitor: Monitor,
    ) -> Result<Self> {
        Ok(Self {
            guest: Guest::over(stream)?,
            supervisor: Arc::new(supervisor),
            checkpoints: Sequence::default(),
            scratch,
            monitor: Arc::new(monitor),
        })
    }

    /// What this writes is written at every start, so no checkpoint holds it.
    pub async fn prepare(&self, preparation: Preparation) -> Result<()> {
        self.guest.prepare(preparation).await?;
        self.order(Order::Mark).await.map(drop)
    }

    /// Adds to the git configuration of a prepared sandbox. No checkpoint holds it.
    pub async fn configure_git(&self, config: String) -> Result<()> {
        self.guest.append(GIT_CONFIG, config.into()).await
    }

    /// Its commands run as the sandbox's root. It ends if the sandbox does.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Pauses the sandbox, and returns what has changed since the last checkpoint that was marked
    /// as stored.
    ///
    /// Dropping the future stops the work and lets the sandbox go on. That loses nothing, and nor
    /// does an error.
    pub async fn checkpoint(&self) -> Result<PendingCheckpoint> {
        let (order, mut pending) = self.checkpoints.next(false);
        pending.layer = self.order(order).await?;
        Ok(pending)
    }

    /// The limits that it has met since the last call, but for a memory limit that a cgroup
    /// enforces.
    ///
    /// A disk that is full gets a little more room by this, so that the agent can clean up.
    pub async fn limit_hits(&self) -> Vec<LimitHit> {
        self.monitor.limit_hits(&self.guest).await
    }

    /// For a sandbox that has ended by itself: what on berth's side ended it, if anything did.
    pub async fn cause_of_death(&self) -> Option<String> {
        self.monitor.cause_of_death().await
    }

    /// Ends the sandbox, and returns all that changed in it but the certificates of its
    /// preparation.
    pub async fn pack(&self) -> Result<PackedLayer> {
        self.guest.unprepare().await?;
        let packed = self
            .order(Order::Pack)
            .await?
            .ok_or(SandboxError::new("the sandbox packed no layer"))?;
        self.stop().await.map(|()| packed)
    }

    /// Ends the sandbox, and waits until nothing of it is left. Many files may take longer to
    /// remove.
    pub async fn stop(&self) -> Result<()> {
        // This also cancels any order.
        self.supervisor.finish();
        let supervisor = self.supervisor.clone();
        blocking(move || supervisor.outcome()).await
    }

    async fn order(&self, order: Order) -> Result<Option<PackedLayer>> {
        let file = tempfile::tempfile_in(&self.scratch).step("create a file for a layer")?;
        let (supervisor, (reply, theirs)) = (self.supervisor.clone(), Channel::pair()?);
        let file = blocking(move || {
            supervisor.send(&order, &[theirs.as_fd(), file.as_fd()]).map(|()| file)
        })
        .await?;
        Ok(reply.await_outcome::<Option<_>>().await?.map(|layer| PackedLayer::new(layer, file)))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.supervisor.finish();
    }
}
