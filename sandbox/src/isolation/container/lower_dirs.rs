//! Makes the unpacked layers appear owned by a container's range of ids.
//!
//! Root uses an idmapped mount. The kernel does not let a non-root user do that to the host's
//! filesystem, so there each range except the first gets copies of the layers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;

use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};
use rustix::thread::UnshareFlags;

use crate::engine::SandboxSpec;
use crate::error::{Result, Step};
use crate::layer::{self, DrainingReader, IDS, Ownership, UnpackTarget};
use crate::program::helper_command;
use crate::supervisor::Config;
use crate::supervisor::layers::COPY_SIZE_EXTENSION;
use crate::syscalls::{idmap_mount, unshare};
use crate::thread::lock;

/// The argument that runs this program as [`run_id_map_helper`].
pub(super) const ID_MAP_ARGUMENT: &str = "__id_map";

/// A cache of user namespaces, each of which maps the layers' ids to one range. The key is the
/// range's first id.
#[derive(Default)]
pub(super) struct IdMaps(Mutex<HashMap<u32, File>>);

/// The overlay's lower folders, the topmost first. The calling thread must have its own mount
/// namespace.
pub(super) fn prepare(
    id_maps: &IdMaps,
    config: &Config,
    scratch: &Path,
    spec: &SandboxSpec,
    ownership: Ownership,
) -> Result<Vec<PathBuf>> {
    let layers = spec.layer_dirs(&config.layers);
    match ownership {
        Ownership::Shifted { uid, .. } => id_maps.mount(config, uid).map(|()| layers),
        Ownership::Remapped { .. } => {
            layers.iter().map(|layer| copy_layer(config, layer, scratch, ownership)).collect()
        }
        Ownership::Namespaced | Ownership::Vm | Ownership::Plain => Ok(layers),
    }
}

impl IdMaps {
    /// Mounts the folder of layers over itself, with its ids mapped to the range that starts at
    /// `first`.
    fn mount(&self, config: &Config, first: u32) -> Result<()> {
        const STEP: &str = "give the sandbox its own ids (that needs Linux 5.19, and a data \
                            folder on ext4, XFS or btrfs)";
        let cached = lock(&self.0).remove(&first);
        let namespace = cached.map_or_else(
            || create_id_map(config.ownership.root(), first).step("make an id map"),
            Ok,
        )?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let tree = rustix::mount::open_tree(CWD, &config.layers, flags).step(STEP)?;
        idmap_mount(tree.as_fd(), namespace.as_fd()).step(STEP)?;
        lock(&self.0).insert(first, namespace);
        rustix::mount::move_mount(
            tree,
            "",
            CWD,
            &config.layers,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )
        .step(STEP)
    }
}

/// Creates a user namespace that maps the layers' ids, which start at `uid` and `gid`, to `first`.
fn create_id_map((uid, gid): (u32, u32), first: u32) -> std::io::Result<File> {
    let mut helper =
        helper_command(ID_MAP_ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let process = PathBuf::from(format!("/proc/{}", helper.id()));
    // Waits until the helper has its namespace. If the helper fails, the pipe closes, and writing
    // the map fails too.
    if let Some(mut ready) = helper.stdout.take() {
        let _ = ready.read(&mut [0]);
    }
    // Id 0 is mapped to itself, because the supervisor owns the folder of layers.
    let write = |file, stored: u32| {
        fs::write(process.join(file), format!("0 0 1\n{stored} {first} {IDS}\n"))
    };
    let namespace = write("uid_map", uid)
        .and_then(|()| write("gid_map", gid))
        .and_then(|()| File::open(process.join("ns/user")));
    helper.wait().and(namespace)
}

/// Creates a user namespace, and waits until stdin closes. This is a separate process because the
/// supervisor has threads, and so cannot create one.
pub(super) fn run_id_map_helper() -> Result<()> {
    const STEP: &str = "create a user namespace";
    unshare(UnshareFlags::NEWUSER).step(STEP)?;
    std::io::stdout()
        .write_all(b"\n")
        .and_then(|()| std::io::stdin().read(&mut [0]))
        .map(drop)
        .step(STEP)
}

/// Returns a copy of the layer that `ownership` owns, and creates it if needed. A layer's copies
/// are removed with the layer.
fn copy_layer(
    config: &Config,
    layer: &Path,
    scratch: &Path,
    ownership: Ownership,
) -> Result<PathBuf> {
    const STEP: &str = "copy a layer for this user's ids";
    let name = layer.file_name().unwrap_or_default();
    let copies = config.copies_dir().join(name);
    let staging = scratch.join("copy");
    let target = copies.join(ownership.root().0.to_string());
    if target.is_dir() {
        return Ok(target);
    }
    // Sessions that start together make one copy.
    let copy_lock = fs::create_dir_all(&copies).and_then(|()| File::open(&copies)).step(STEP)?;
    copy_lock.lock().step(STEP)?;
    if target.is_dir() {
        return Ok(target);
    }
    let packed = tempfile::tempfile_in(scratch).step(STEP)?;
    let digest = layer::repack(layer, config.ownership, &packed)?.digest;
    fs::create_dir(&staging).step(STEP)?;
    let bytes = layer::unpack(
        DrainingReader::new(packed),
        digest,
        &staging,
        ownership,
        UnpackTarget::Empty,
    )?
    .bytes;
    crate::disk::check_reserve(scratch, bytes)?;
    rustix::fs::syncfs(&copy_lock).step(STEP)?;
    fs::write(target.with_extension(COPY_SIZE_EXTENSION), bytes.to_string()).step(STEP)?;
    fs::rename(staging, &target).map(|()| target).step(STEP)
}
