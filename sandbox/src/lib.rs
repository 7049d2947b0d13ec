//! Sandboxes, the layers that they start from, and the gateway that is their only network.
//!
//! Three processes share the work. The caller holds an [`Engine`]. The *supervisor*, its child, has the
//! namespaces and privileges to mount layers and run containers, and takes them all with it when it
//! ends. The *guest* is the init of each sandbox. The last two are this same program, entered
//! through [`run_helper`].
//!
//! In a microVM, the init takes the checkpoints that the supervisor takes of a container. In a pod, the
//! init of the agent's container is both supervisor and guest.
//!
//! A [`HostSession`] has no sandbox: its guest is a plain child process.

mod cancel;
mod checkpoint;
mod container;
mod disk;
mod engine;
mod error;
mod gateway;
mod guest;
mod host;
mod image;
mod launcher;
mod layer;
mod microvm;
mod mounts;
mod netlink;
mod pause;
mod pod;
mod processes;
mod sandbox;
mod supervisor;
mod syscalls;
mod tools;
mod watch;

use std::process::ExitCode;

pub use checkpoint::PendingCheckpoint;
pub use container::{Limits, delegating_command};
pub use disk::Space;
pub use engine::{Driver, Enforcement, Engine, EngineConfig, HeldLayer, SandboxSpec};
pub use error::SandboxError;
pub use gateway::Gateway;
use guest::Place;
pub use guest::{
    Command, Guest, JAVA_TRUST_STORE, Output, Preparation, Process, SCRATCH_DIR, TRUST_BUNDLE,
};
pub use host::{HostSession, Root};
pub use image::{LocalImage, RegistryAccess, import_image, pull_image};
pub use launcher::LauncherSocket;
pub use layer::PackedLayer;
pub use microvm::{Accelerator, Microvm, fetch_kernel};
pub use pod::prepare_pod;
pub use sandbox::{AGENT_PROGRAM, Sandbox};
pub use supervisor::SupervisorProcess;
pub use supervisor::trash::leftovers;
pub use tools::own_command;
pub use watch::LimitHit;

/// Runs as the supervisor, a guest or a launcher if the arguments say so. `main` must call this first,
/// before any thread starts.
pub fn run_helper() -> Option<ExitCode> {
    let result = match std::env::args_os().nth(1)?.to_str()? {
        supervisor::OUTER_ARGUMENT => supervisor::enter_namespaces(),
        container::ID_MAP_ARGUMENT => container::hold_user_namespace().map(|()| 0),
        supervisor::ARGUMENT => supervisor::serve().map(|()| 0),
        guest::ARGUMENT => guest::serve(Place::Sandbox),
        host::ARGUMENT => guest::serve(Place::Host),
        microvm::INIT_ARGUMENT => microvm::supervise().map(|()| 0),
        microvm::GUEST_ARGUMENT => microvm::enter_and_serve(),
        pod::ARGUMENT => pod::serve().map(|()| 0),
        _ => launcher::serve()?,
    };
    Some(result.map_or_else(
        |error| {
            eprintln!("berth: {error}");
            ExitCode::FAILURE
        },
        ExitCode::from,
    ))
}
