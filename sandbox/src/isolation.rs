//! The one place that chooses between containers, microVMs and pods.
//!
//! Each isolation has a folder here, with an `open` function that returns an [`Engine`]. The rest
//! of the crate sees only two traits, one for each process:
//!
//! - [`Isolation`] is what the engine needs: a supervisor, and what that supervisor enforces.
//! - [`Runtime`] is what a local supervisor needs: how to run one sandbox.
//!
//! To add an isolation that runs on this host, implement [`Runtime`], call [`local::open`] from
//! the new `open`, and add a variant to [`Driver`]. The compiler then asks for the two lines
//! below. If it starts helper processes, list it in [`run_helper`] too.
//!
//! Only an isolation whose supervisor runs elsewhere, as a pod's does, implements
//! [`Isolation`] itself.

mod container;
mod local;
pub(crate) mod microvm;
pub(crate) mod pod;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_protocol::Digest;
use berth_protocol::variables::Variables;
use serde::{Deserialize, Serialize};

use crate::engine::{Enforcement, Engine, EngineConfig};
use crate::error::{Result, SandboxError};
use crate::gateway::Gateway;
use crate::layer::UnpackStats;
use crate::limits::Limits;
use crate::supervisor::{Config, Job, SupervisorProcess};

/// The isolation that an engine uses, with its settings.
#[derive(Clone, Serialize, Deserialize)]
pub enum Driver {
    /// Containers, run by an OCI runtime with runc's command line: a path, or a name in `PATH`.
    Container(PathBuf),
    /// Virtual machines, run by QEMU.
    Microvm(microvm::Microvm),
    /// The agent's container of this sidecar pod. It is the only sandbox, and each start resets it.
    Pod,
}

/// Opens an engine with the configured isolation. This blocks.
pub(crate) fn open(config: &EngineConfig) -> Result<Engine> {
    match &config.driver {
        Driver::Container(runtime) => container::open(config, runtime),
        Driver::Microvm(microvm) => microvm::open(config, microvm),
        Driver::Pod => pod::open(config),
    }
}

/// Creates the runtime of a local supervisor, in that supervisor's process.
pub(crate) fn create_runtime(config: &Config) -> Result<Box<dyn Runtime>> {
    match &config.driver {
        Driver::Container(runtime) => container::create_runtime(config, runtime),
        Driver::Microvm(microvm) => microvm::create_runtime(config, microvm),
        Driver::Pod => Err(SandboxError::new("a pod's supervisor runs in the agent's container")),
    }
}

/// Runs this process as one of an isolation's helpers, if `argument` names one.
pub(crate) fn run_helper(argument: &str) -> Option<Result<u8>> {
    [container::run_helper, microvm::run_helper, pod::run_helper]
        .into_iter()
        .find_map(|run| run(argument))
}

/// The engine's side of an isolation. Dropping it releases the engine's folder.
pub(crate) trait Isolation: Send + Sync {
    /// Returns a running supervisor after the last one has exited. This blocks.
    fn restart_supervisor(&self) -> Result<Arc<SupervisorProcess>>;

    /// Cleans up when the engine is dropped. This blocks until nothing of the sandboxes is left.
    fn close(&self) {}

    /// The gateway of a sandbox that has just started. `sockets` came with the supervisor's reply.
    fn gateway(&self, sockets: Vec<OwnedFd>) -> Result<Gateway>;

    /// Called when the supervisor has unpacked a layer. The engine takes a layer as cached once
    /// `dir` exists.
    fn mark_unpacked(&self, _dir: &Path) -> Result<()> {
        Ok(())
    }

    /// Where the engine itself must unpack an agent's layer, if the supervisor may not.
    fn agent_dir(&self, _digest: Digest) -> Option<PathBuf> {
        None
    }

    /// See [`Engine::fit`].
    fn fit(&self, limits: Limits) -> Limits;

    /// Whether all sandboxes of one berth user share their host ids. See [`Engine::user_key`].
    fn assigns_ids_per_user(&self) -> bool;

    /// Whether only the guest can see that a sandbox's disk is full.
    fn guest_reports_full_disk(&self) -> bool;

    /// See [`Engine::enforcement`].
    fn enforcement(&self) -> Option<Enforcement>;

    /// The environment variables of the sandbox's image, if berth does not provide that image.
    fn image_variables(&self) -> Option<&Variables> {
        None
    }
}

/// The side of an isolation that runs in a local supervisor.
pub(crate) trait Runtime: Send + Sync {
    /// Converts a newly unpacked layer, in place, to the form in which sandboxes use it.
    fn convert_layer(&self, _dir: &Path, _stats: UnpackStats) -> Result<()> {
        Ok(())
    }

    /// Runs one sandbox on the calling thread, which may be moved into other namespaces.
    ///
    /// Once the sandbox is up, this sends its gateway with [`Gateway::send`]. It then serves
    /// checkpoint requests, and removes the sandbox when the job's channel closes.
    fn run(&self, config: &Config, job: Job) -> Result<()>;
}
