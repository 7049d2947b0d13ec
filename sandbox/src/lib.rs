//! Sandboxes, the layers that they start from, and the gateway that is their only network.
//!
//! Three processes share the work. The caller holds an [`Engine`]. The *keeper*, its child, has the namespaces and
//! privileges to mount layers and run containers, and takes them all with it when it ends. The *guest* is the init of
//! each sandbox. The last two are this same program, entered through [`run_helper`].

mod container;
mod engine;
mod error;
mod gateway;
mod guest;
mod image;
mod keeper;
mod layer;
mod netlink;
mod sandbox;
mod unshare;

use std::process::ExitCode;

pub use container::{Limits, delegating_command};
pub use engine::{Engine, EngineConfig, HeldLayer, SandboxSpec};
pub use error::SandboxError;
pub use gateway::Gateway;
pub use guest::{Command, JAVA_TRUST_STORE, Output, Preparation, Process, SCRATCH_DIR, TRUST_BUNDLE};
pub use image::{LocalImage, RegistryAccess, import_image, pull_image};
pub use layer::PackedLayer;
pub use sandbox::{AGENT_PROGRAM, Sandbox};

/// Runs as the keeper or the guest if the arguments say so. `main` must call this first, before any thread starts.
pub fn run_helper() -> Option<ExitCode> {
    let result = match std::env::args_os().nth(1)?.to_str()? {
        keeper::OUTER_ARGUMENT => keeper::enter_namespaces(),
        keeper::ARGUMENT => keeper::serve(),
        guest::ARGUMENT => guest::serve(),
        _ => return None,
    };
    Some(result.map_or_else(
        |error| {
            eprintln!("berth: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
