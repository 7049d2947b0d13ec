//! Dev containers: reading a `devcontainer.json`, building its image, and working out what a
//! session must run.
//!
//! This code runs inside a sandbox, as `berth __devcontainer`. So a repository's files are parsed
//! only there, and every download passes the session's proxy. Start with [`Operation`].
//!
//! `definition` reads the repository's files, and `inputs` says which of them decide the image.
//! `image` builds it, with `dockerfile` and `features`. A sandbox may not mount or create
//! namespaces, so a build replaces the sandbox's own root filesystem (`root`), and runs each command
//! directly. `container` merges all settings into a [`Container`], whose commands the runner runs.

#![forbid(unsafe_code)]

mod compose;
mod config;
mod container;
mod definition;
mod dockerfile;
mod download;
mod features;
mod files;
mod image;
mod inputs;
mod metadata;
mod request;
mod root;
mod substitute;
mod users;
mod workspace;

#[cfg(test)]
mod tests;

use std::fs;
use std::process::ExitCode;

use anyhow::{Result, ensure};
pub use request::{
    CONTAINER_FILE, Container, INSPECTION_FILE, Inputs, Inspection, Operation, Request, STATE_DIR,
    Task,
};

use crate::definition::Definition;

/// The first argument that makes the berth program run as this helper.
pub const ARGUMENT: &str = "__devcontainer";

/// Runs the helper if the process's first argument is [`ARGUMENT`], and returns its exit code. The
/// second argument is a [`Request`].
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    Some(match serve(arguments.next().unwrap_or_default().as_encoded_bytes()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

fn serve(request: &[u8]) -> Result<()> {
    let request: Request = serde_json::from_slice(request)?;
    // Most operations would wreck a real machine.
    let preparer = berth_sandbox::Preparer::of_this_sandbox()?;
    match &request.operation {
        Operation::FindCompose => {
            let root = request.checkout()?;
            let keys = config::read(root, &config::find(root, &request.path)?)?;
            if keys.get("dockerComposeFile").is_some() {
                println!("::result compose");
            }
            Ok(())
        }
        Operation::Inspect => {
            let inspection = inputs::inspect(&Definition::load(&request)?)?;
            Ok(fs::write(INSPECTION_FILE, serde_json::to_vec(&inspection)?)?)
        }
        Operation::Build { base, variables } => {
            image::build(Definition::load(&request)?, base, variables, preparer)
        }
        Operation::Configure { inputs } => {
            container::configure(&Definition::load(&request)?, &request, inputs.clone())
        }
        Operation::Check { inputs } => {
            let listing = inputs::listing(request.checkout()?, &inputs.paths)?;
            ensure!(listing == inputs.listing, "New commits change the dev container.");
            workspace::give_new_files(request.checkout()?)
        }
        Operation::StartServices => compose::start_services(),
    }
}
