//! A running sandbox.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::container::Order;
use crate::error::{Result, Step, blocking};
use crate::guest::{Guest, Preparation};
use crate::keeper::Channel;
use crate::layer::PackedLayer;

/// Where a sandbox sees [`crate::SandboxSpec::agent_program`].
pub const AGENT_PROGRAM: &str = "/.berth/agent";

/// Dropping it ends the sandbox in the background.
pub struct Sandbox {
    guest: Guest,
    /// Locked from an order to its answer, which a caller that has gone still waits for.
    keeper: Arc<Mutex<Channel>>,
    scratch: PathBuf,
}

impl Sandbox {
    pub(crate) fn new(keeper: Channel, stream: UnixStream, scratch: PathBuf) -> Result<Self> {
        Ok(Self { guest: Guest::over(stream)?, keeper: Arc::new(Mutex::new(keeper)), scratch })
    }

    /// What this writes is written at every start, so no checkpoint holds it.
    pub async fn prepare(&self, preparation: Preparation) -> Result<()> {
        self.guest.prepare(preparation).await?;
        self.with_keeper(|keeper, _| keeper.send(&Order::Mark, &[]).and_then(|()| keeper.outcome())).await
    }

    /// Its commands run as the sandbox's root. It ends if the sandbox does.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Pauses the sandbox, and returns what has changed since the last checkpoint, if anything has.
    ///
    /// After an error the next call returns those changes too. Cancelling this loses them.
    pub async fn checkpoint(&self) -> Result<Option<PackedLayer>> {
        self.with_keeper(|keeper, scratch| {
            let file = tempfile::tempfile_in(scratch).step("create a file for a checkpoint")?;
            keeper.send(&Order::Checkpoint, &[file.as_fd()])?;
            Ok(keeper.outcome::<Option<_>>()?.map(|layer| PackedLayer { layer, file }))
        })
        .await
    }

    /// Ends the sandbox, and returns all that changed in it but the certificates of its preparation.
    pub async fn pack(&self) -> Result<PackedLayer> {
        self.guest.unprepare().await?;
        self.with_keeper(|keeper, scratch| {
            PackedLayer::write(scratch, |out| keeper.send(&Order::Pack, &[out.as_fd()]).and_then(|()| keeper.outcome()))
        })
        .await
    }

    /// Ends the sandbox, and waits until nothing of it is left.
    pub async fn stop(&self) -> Result<()> {
        self.with_keeper(|keeper, _| {
            keeper.finish();
            keeper.outcome()
        })
        .await
    }

    async fn with_keeper<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Channel, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (keeper, scratch) = (self.keeper.clone(), self.scratch.clone());
        blocking(move || work(&keeper.lock().expect("no panic holds this lock"), &scratch)).await
    }
}
