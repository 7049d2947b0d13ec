//! The engine's handle on a running sandbox.

mod monitor;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use monitor::Monitor;

use crate::channel::Channel;
use crate::checkpoint::{CheckpointCounter, CheckpointRequest, PendingCheckpoint};
use crate::error::{Result, SandboxError, Step};
use crate::guest::{GIT_CONFIG, Guest, Preparation};
use crate::layer::PackedLayer;
use crate::limits::LimitHit;
use crate::thread::blocking;

/// Where a sandbox sees [`crate::SandboxSpec::agent_program`].
pub const AGENT_PROGRAM: &str = "/.berth/agent";

/// A running sandbox. Dropping it stops the sandbox in the background.
pub struct Sandbox {
    guest: Guest,
    channel: Arc<Channel>,
    checkpoints: CheckpointCounter,
    scratch: PathBuf,
    monitor: Arc<Monitor>,
}

impl Sandbox {
    pub(crate) fn new(
        channel: Channel,
        stream: UnixStream,
        scratch: PathBuf,
        monitor: Monitor,
    ) -> Result<Self> {
        Ok(Self {
            guest: Guest::over(stream)?,
            channel: Arc::new(channel),
            checkpoints: CheckpointCounter::default(),
            scratch,
            monitor: Arc::new(monitor),
        })
    }

    /// Sets up DNS, git and certificates in the sandbox. This happens at every start, so
    /// checkpoints leave those files out.
    pub async fn prepare(&self, preparation: Preparation) -> Result<()> {
        self.guest.prepare(preparation).await?;
        self.request_layer(CheckpointRequest::Mark).await.map(drop)
    }

    /// Adds to the git configuration of a prepared sandbox. Checkpoints leave this out.
    pub async fn configure_git(&self, config: String) -> Result<()> {
        self.guest.append(GIT_CONFIG, config.into()).await
    }

    /// Runs commands as the sandbox's root.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Pauses the sandbox, and returns what has changed since the last checkpoint that was marked
    /// as stored.
    ///
    /// Dropping the future cancels the work and resumes the sandbox. Neither that nor an error
    /// loses any change.
    pub async fn checkpoint(&self) -> Result<PendingCheckpoint> {
        let (request, mut pending) = self.checkpoints.next(false);
        pending.layer = self.request_layer(request).await?;
        Ok(pending)
    }

    /// The limits that the sandbox has reached since the last call, except a memory limit that a
    /// cgroup enforces.
    ///
    /// This call also gives a full disk a little more room, so that the agent can clean up.
    pub async fn limit_hits(&self) -> Vec<LimitHit> {
        self.monitor.limit_hits(&self.guest).await
    }

    /// Why the sandbox ended without being stopped, if the cause was on berth's side.
    pub async fn exit_reason(&self) -> Option<String> {
        self.monitor.exit_reason().await
    }

    /// Stops the sandbox, and returns everything that changed in it, except the certificates that
    /// [`Self::prepare`] added.
    pub async fn pack(&self) -> Result<PackedLayer> {
        self.guest.unprepare().await?;
        let packed = self
            .request_layer(CheckpointRequest::Pack)
            .await?
            .ok_or(SandboxError::new("the sandbox packed no layer"))?;
        self.stop().await.map(|()| packed)
    }

    /// Stops the sandbox, and waits until nothing of it is left. A very large number of files may
    /// still be being removed afterwards.
    pub async fn stop(&self) -> Result<()> {
        // This also cancels any checkpoint in progress.
        self.channel.close_write();
        let channel = self.channel.clone();
        blocking(move || channel.receive_result()).await
    }

    async fn request_layer(&self, request: CheckpointRequest) -> Result<Option<PackedLayer>> {
        let file = tempfile::tempfile_in(&self.scratch).step("create a file for a layer")?;
        let channel = self.channel.clone();
        let (reply, theirs) = Channel::pair()?;
        let file = blocking(move || {
            channel.send(&request, &[theirs.as_fd(), file.as_fd()]).map(|()| file)
        })
        .await?;
        Ok(reply.await_result::<Option<_>>().await?.map(|layer| PackedLayer::new(layer, file)))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.channel.close_write();
    }
}
