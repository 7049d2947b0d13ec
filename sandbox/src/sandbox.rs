//! A running sandbox.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use bytes::Bytes;

use crate::container::Pack;
use crate::error::{Result, Step, blocking};
use crate::guest::{Command, Guest, Preparation, Process};
use crate::keeper::Channel;
use crate::layer::PackedLayer;

/// Where a sandbox sees [`crate::SandboxSpec::agent_program`].
pub const AGENT_PROGRAM: &str = "/.berth/agent";

/// Dropping it ends the sandbox in the background.
pub struct Sandbox {
    guest: Guest,
    keeper: Channel,
    scratch: PathBuf,
}

impl Sandbox {
    pub(crate) fn new(keeper: Channel, stream: UnixStream, scratch: PathBuf) -> Result<Self> {
        let stream = stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
        Ok(Self { guest: Guest::new(stream.step("reach the guest")?), keeper, scratch })
    }

    pub async fn prepare(&self, preparation: Preparation) -> Result<()> {
        self.guest.prepare(preparation).await
    }

    /// Starts a command as the sandbox's root. If it cannot start, its first output says why.
    pub fn spawn(&self, command: Command) -> Process {
        self.guest.spawn(command)
    }

    /// Reads up to `limit` bytes of a file, and at most 1 MiB. A missing file is empty.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Bytes> {
        self.guest.read(path, limit.min(1 << 20) as u64).await
    }

    /// Resolves if the sandbox ends by itself.
    pub async fn ended(&self) {
        self.guest.ended().await;
    }

    /// Ends the sandbox, and returns all that changed in it but the certificates of its preparation.
    pub async fn pack(self) -> Result<PackedLayer> {
        self.guest.unprepare().await?;
        let Self { keeper, scratch, .. } = self;
        blocking(move || {
            PackedLayer::write(&scratch, |out| {
                keeper.send(&Pack, &[out.as_fd()])?;
                keeper.outcome()
            })
        })
        .await
    }

    /// Ends the sandbox, and waits until nothing of it is left.
    pub async fn stop(self) -> Result<()> {
        let keeper = self.keeper;
        keeper.finish();
        blocking(move || keeper.outcome()).await
    }
}
