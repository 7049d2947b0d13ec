//! What the runner and the helper exchange.

use std::path::Path;

use anyhow::{Context, Result};
use berth_protocol::Digest;
use berth_protocol::variables::Variables;
use berth_sandbox::User;
use serde::{Deserialize, Serialize};

/// Where a sandbox has what berth knows of its dev container. Snapshots include it.
pub const STATE_DIR: &str = "/var/lib/berth/devcontainer";
/// Has a [`Container`].
pub const CONTAINER_FILE: &str = "/var/lib/berth/devcontainer/container.json";
/// Has an [`Inspection`].
pub const INSPECTION_FILE: &str = "/run/berth/devcontainer.json";

/// One task for the helper.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The session's checkouts. The dev container is the first one's.
    pub checkouts: Vec<String>,
    /// The environment's setting `devcontainer`.
    pub path: String,
    /// Whether the environment has Docker.
    pub has_docker: bool,
    /// What to do.
    pub operation: Operation,
}

impl Request {
    pub(crate) fn checkout(&self) -> Result<&Path> {
        self.checkouts.first().map(Path::new).context("the session has no repository")
    }
}

/// The first three run in a sandbox of the environment's image, and the others in the dev container.
#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Prints a result if [`Self::Inspect`] needs Compose.
    FindCompose,
    /// Writes [`INSPECTION_FILE`]. It runs nothing from the repository.
    Inspect,
    /// Turns the sandbox's root filesystem into the image, without the checkout.
    Build {
        /// The variables of the environment's image.
        base: Variables,
        /// What the build's commands need to work in a sandbox. The image does not keep them.
        variables: Variables,
    },
    /// Fits the image to the checkout, and writes [`CONTAINER_FILE`].
    Configure {
        /// What the image was chosen for.
        inputs: Inputs,
    },
    /// Fails if the checkout's latest commit has other inputs. Otherwise gives the files of new
    /// commits to the user.
    Check {
        /// Those of the snapshot.
        inputs: Inputs,
    },
    /// Starts the other services of a Compose file.
    StartServices,
}

/// What decides a dev container.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// The digest of all that the repository contributes to the image.
    pub image: Digest,
    /// All that it contributes to the image or to the commands and variables.
    pub inputs: Inputs,
}

/// The committed files that a dev container is made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    /// Git pathspecs.
    pub paths: Vec<String>,
    /// The digest of git's list of those files, with their ids.
    pub listing: Digest,
}

/// One command of a dev container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// What a message calls it.
    pub title: String,
    /// The program and its arguments.
    pub argv: Vec<String>,
}

/// A dev container's settings, merged from its image, its features and its `devcontainer.json`.
///
/// Each lifecycle command is a list of steps that run in order. A step's tasks run side by side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    /// What it was made from.
    pub inputs: Inputs,
    /// The commit that was checked out then.
    pub commit: String,
    /// The user of the agent and the lifecycle commands. `None` for root.
    pub remote_user: Option<User>,
    /// The user of the entry points. `None` for root.
    pub container_user: Option<User>,
    /// The working directory of the lifecycle commands.
    pub directory: String,
    /// The variables of all commands.
    pub variables: Variables,
    /// The names in `remoteEnv`, which win over a shell's startup files.
    pub remote_names: Vec<String>,
    /// Whether commands also get the variables that the user's startup files set.
    pub probes_shell: bool,
    /// Whether a Compose file has other services.
    pub has_services: bool,
    /// Runs the features' entry points, and starts the container's own command.
    pub entrypoint: Option<Task>,
    /// `onCreateCommand`.
    pub on_create: Vec<Vec<Task>>,
    /// `updateContentCommand`.
    pub update_content: Vec<Vec<Task>>,
    /// `postCreateCommand`.
    pub post_create: Vec<Vec<Task>>,
    /// `postStartCommand`.
    pub post_start: Vec<Vec<Task>>,
    /// `postAttachCommand`.
    pub post_attach: Vec<Vec<Task>>,
    /// Whether `waitFor` says that `postStartCommand` ends.
    pub waits_for_post_start: bool,
    /// Whether the repository asks for privileges, which its commands may fail without.
    pub lacks_privileges: bool,
    /// The ports to offer previews of.
    pub ports: Vec<u16>,
    /// What each session's user is told.
    pub notices: Vec<String>,
}
