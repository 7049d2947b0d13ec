//! Docker inside a sandbox.
//!
//! Docker's data is on the sandbox's root filesystem like any other, except for its layers: an
//! overlay cannot write to another overlay. So the supervisor gives the sandbox a plain folder of
//! its disk, and checkpoints store that folder as [`STORE`].
//!
//! The rest runs in the sandbox, as helpers of this program. `daemon` keeps dockerd running,
//! `layers` brings stored layers back, `runc` adjusts each container, and `check` finds what the
//! kernel lacks.

mod check;
mod daemon;
mod layers;
mod runc;

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::Path;

pub use check::check_docker;
pub(crate) use daemon::NAME as DAEMON_NAME;

use crate::checkpoint::Part;
use crate::error::{Result, Step};
use crate::layer::{Manifest, Overlay, Ownership};

/// The argument that makes this program start Docker in a sandbox. It exits once Docker answers.
pub const START_DOCKER: &str = "__docker";

/// The name of the folder for Docker's layers, in a sandbox's disk.
pub(crate) const LAYERS_IN_DISK: &str = "docker";
/// Where a sandbox sees that folder.
pub(crate) const LAYERS: &str = "/run/berth/docker-layers";
/// Where a sandbox sees the Docker layers that it started with. Nothing else writes to this path
/// or to a folder above it, so no change of the root filesystem hides what a checkpoint put here.
const STORE: &str = "/.berth-docker";
/// Docker's own folder.
const DATA_ROOT: &str = "/var/lib/docker";

/// The supervisor's view of the folder for Docker's layers.
pub(crate) struct LayerFolder {
    tree: Overlay,
    manifest: Manifest,
}

impl LayerFolder {
    /// Creates the folder beside the sandbox's writable layer.
    pub(crate) fn create(disk: &Path, ownership: Ownership) -> Result<Self> {
        const STEP: &str = "create the folder for Docker's layers";
        let (dir, (uid, gid)) = (disk.join(LAYERS_IN_DISK), ownership.root());
        fs::DirBuilder::new().mode(0o710).create(&dir).step(STEP)?;
        chown(&dir, Some(uid), Some(gid)).step(STEP)?;
        let open = || File::open(&dir).map(Into::into).step(STEP);
        let tree =
            Overlay { upper: open()?, merged: open()?, index: None, ownership, is_nested: true };
        Ok(Self { tree, manifest: Manifest::default() })
    }

    /// It must come after the root filesystem's part, whose deletions in [`STORE`] it overrides.
    pub(crate) fn part(&mut self) -> Part<'_> {
        Part {
            stored_as: STORE.trim_start_matches('/').as_ref(),
            mount_point: LAYERS.as_ref(),
            overlay: &self.tree,
            manifest: &mut self.manifest,
        }
    }
}

/// Runs this process as one of Docker's helpers, if `argument` names one.
pub(crate) fn run_helper(argument: &str) -> Option<Result<u8>> {
    let run = match argument {
        START_DOCKER => daemon::start,
        daemon::ARGUMENT => daemon::serve,
        runc::ARGUMENT => runc::run,
        check::ARGUMENT => check::run,
        _ => return None,
    };
    // They mount over Docker's folders and kill processes, which must never happen on a host.
    let is_in_sandbox = fs::metadata(LAYERS).step("find the sandbox's folder for Docker");
    Some(is_in_sandbox.and_then(|_| run()).map(|()| 0))
}

/// Whether the sandbox is a container. A VM's root is a real one.
fn is_in_user_namespace() -> bool {
    !crate::supervisor::is_host_root()
}

/// The name of one of the attributes of Docker's overlays.
fn overlay_xattr(name: &str) -> String {
    let namespace = if is_in_user_namespace() { "user" } else { "trusted" };
    format!("{namespace}.overlay.{name}")
}
