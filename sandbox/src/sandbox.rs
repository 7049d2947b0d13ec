//! A running sandbox.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::checkpoint::Order;
use crate::error::{Result, SandboxError, Step, blocking};
use crate::guest::{GIT_CONFIG, Guest, Preparation};
use crate::keeper::Channel;
use crate::layer::PackedLayer;

/// Where a sandbox sees [`crate::SandboxSpec::agent_program`].
pub const AGENT_PROGRAM: &str = "/.berth/agent";

/// Dropping it ends the sandbox in the background.
pub struct Sandbox {
    guest: Guest,
    keeper: Arc<Channel>,
    /// Locked from an order to its answer, which a caller that has gone still waits for.
    turn: Arc<Mutex<()>>,
    scratch: PathBuf,
}

impl Sandbox {
    pub(crate) fn new(keeper: Channel, stream: UnixStream, scratch: PathBuf) -> Result<Self> {
        Ok(Self { guest: Guest::over(stream)?, keeper: Arc::new(keeper), turn: Arc::default(), scratch })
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

    /// Pauses the sandbox, and returns what has changed since the last checkpoint, if anything has.
    ///
    /// After an error the next call returns those changes too. Cancelling this loses them.
    pub async fn checkpoint(&self) -> Result<Option<PackedLayer>> {
        self.order(Order::Checkpoint).await
    }

    /// Ends the sandbox, and returns all that changed in it but the certificates of its preparation.
    pub async fn pack(&self) -> Result<PackedLayer> {
        self.guest.unprepare().await?;
        let packed = self.order(Order::Pack).await?.ok_or(SandboxError::new("the sandbox packed no layer"))?;
        self.stop().await.map(|()| packed)
    }

    /// Ends the sandbox, and waits until nothing of it is left.
    pub async fn stop(&self) -> Result<()> {
        // Before its turn, because this also ends an order that a virtual machine does not answer.
        self.keeper.finish();
        self.with_keeper(Channel::outcome).await
    }

    async fn order(&self, order: Order) -> Result<Option<PackedLayer>> {
        let file = tempfile::tempfile_in(&self.scratch).step("create a file for a layer")?;
        self.with_keeper(move |keeper| {
            keeper.send(&order, &[file.as_fd()])?;
            Ok(keeper.outcome::<Option<_>>()?.map(|layer| PackedLayer { layer, file }))
        })
        .await
    }

    async fn with_keeper<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Channel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (keeper, turn) = (self.keeper.clone(), self.turn.clone());
        blocking(move || {
            let _turn = turn.lock().expect("no panic holds this lock");
            work(&keeper)
        })
        .await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.keeper.finish();
    }
}
