//! Sandboxes, the layers that they start from, and the gateway that is their only network.
//!
//! Three processes share the work:
//!
//! - The caller has an [`Engine`], which starts each [`Sandbox`].
//! - The *supervisor* is the engine's child. It has the namespaces and privileges to mount layers
//!   and run sandboxes. When it exits, the kernel removes them all.
//! - The *guest* is pid 1 of each sandbox, and runs commands there for a [`Guest`] client.
//!
//! The supervisor and the guest are this same program, entered through [`run_helper`]. A
//! [`HostSession`] has no sandbox: its guest is a plain child process.
//!
//! Start with `engine.rs`, then `isolation.rs`, which chooses between containers, microVMs and
//! pods. `layer.rs` has the stored format of images and checkpoints.

mod cancel;
mod cgroups;
mod channel;
mod checkpoint;
mod disk;
mod docker;
mod engine;
mod error;
mod gateway;
mod guest;
mod host;
mod image;
mod isolation;
mod layer;
mod limits;
mod mounts;
mod pause;
mod procfs;
mod program;
mod sandbox;
mod sftp;
mod state_dir;
mod supervisor;
mod syscalls;
mod thread;
mod tools;
mod watch;

use std::process::ExitCode;

pub use cgroups::delegating_command;
pub use checkpoint::PendingCheckpoint;
pub use disk::Space;
pub use docker::{START_DOCKER, check_docker};
pub use engine::{Enforcement, Engine, EngineConfig, PinnedLayer, SandboxSpec};
pub use error::SandboxError;
pub use gateway::Gateway;
use guest::GuestMode;
pub use guest::{
    ChangeQuery, Command, DECLARED_PORTS, Guest, JAVA_TRUST_STORE, Output, Preparation, Preparer,
    Process, SCRATCH_DIR, TRUST_BUNDLE, TRUST_VARIABLES, User,
};
pub use host::launcher::LauncherSocket;
pub use host::{HostSession, Root};
pub use image::{LocalImage, RegistryAccess, import_folder, import_image, pull_image};
pub use isolation::Driver;
pub use isolation::microvm::{Accelerator, Microvm, fetch_kernel};
pub use isolation::pod::prepare_pod;
pub use layer::PackedLayer;
pub use limits::{LimitHit, Limits};
pub use sandbox::{AGENT_PROGRAM, Sandbox};
pub use supervisor::SupervisorProcess;
pub use supervisor::trash::leftovers;
pub use tools::sandbox_argv;

/// Runs this process as the supervisor, a guest or another helper, if its arguments ask for that.
/// Returns `None` otherwise. `main` must call this first, before any thread starts.
pub fn run_helper() -> Option<ExitCode> {
    let result = match std::env::args_os().nth(1)?.to_str()? {
        supervisor::OUTER_ARGUMENT => supervisor::enter_namespaces(),
        supervisor::ARGUMENT => supervisor::serve().map(|()| 0),
        guest::ARGUMENT => guest::serve(GuestMode::Sandbox),
        host::ARGUMENT => guest::serve(GuestMode::Host),
        sftp::ARGUMENT => sftp::serve(),
        other => isolation::run_helper(other)
            .or_else(|| docker::run_helper(other))
            .or_else(host::launcher::serve)?,
    };
    Some(match result {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            eprintln!("berth: {error}");
            ExitCode::FAILURE
        }
    })
}
