//! Showing the unpacked layers to a container under its own range of ids.
//!
//! Root mounts them through an id map. The kernel lets no ordinary user do that to the host's
//! filesystem, so each of an ordinary user's ranges but the first has copies.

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
use crate::error::{Result, Step, lock};
use crate::layer::{self, Drain, IDS, Onto, Ownership};
use crate::supervisor::{Config, Supervisor, this_program};
use crate::syscalls::{idmap_mount, unshare};

pub(crate) const ID_MAP_ARGUMENT: &str = "__id_map";

/// The extension of the file beside a copy that holds its size.
const SIZE: &str = "bytes";

/// The user namespace whose map leads from the layers' ids to a range, by that range's first id.
#[derive(Default)]
pub(crate) struct IdMaps(Mutex<HashMap<u32, File>>);

/// The container's lower folders, the topmost first. The calling thread must have its own mounts.
pub(super) fn folders(
    supervisor: &Supervisor,
    scratch: &Path,
    sandbox: &SandboxSpec,
    own: Ownership,
) -> Result<Vec<PathBuf>> {
    let config = &supervisor.config;
    let layers = sandbox.stack_in(&config.layers);
    match own {
        Ownership::Shifted { uid, .. } => supervisor.id_maps.mount(config, uid).map(|()| layers),
        Ownership::Remapped { .. } => {
            layers.iter().map(|layer| copy(config, layer, scratch, own)).collect()
        }
        Ownership::Namespaced | Ownership::Machine | Ownership::Plain => Ok(layers),
    }
}

impl IdMaps {
    /// Covers the folder of layers with itself, mapped.
    fn mount(&self, config: &Config, first: u32) -> Result<()> {
        const STEP: &str = "give the sandbox its own ids (that needs Linux 5.19, and a data folder on ext4, XFS or btrfs)";
        let known = lock(&self.0).remove(&first);
        let namespace = known
            .map_or_else(|| id_map(config.ownership.root(), first).step("make an id map"), Ok)?;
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

fn id_map((uid, gid): (u32, u32), first: u32) -> std::io::Result<File> {
    let mut helper =
        this_program(ID_MAP_ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let process = PathBuf::from(format!("/proc/{}", helper.id()));
    // Its end of the pipe closes if it fails, and writing the map then fails too.
    helper.stdout.take().map(|mut ready| ready.read(&mut [0]));
    // The supervisor's own id stays, because it owns the folder that holds the layers.
    let write = |file, stored: u32| {
        fs::write(process.join(file), format!("0 0 1\n{stored} {first} {IDS}\n"))
    };
    let namespace = write("uid_map", uid)
        .and_then(|()| write("gid_map", gid))
        .and_then(|()| File::open(process.join("ns/user")));
    helper.wait().and(namespace)
}

/// Holds a new user namespace until stdin closes. A process with threads, as the supervisor is, cannot
/// make one.
pub(crate) fn hold_user_namespace() -> Result<()> {
    const STEP: &str = "create a user namespace";
    unshare(UnshareFlags::NEWUSER).step(STEP)?;
    std::io::stdout()
        .write_all(b"\n")
        .and_then(|()| std::io::stdin().read(&mut [0]))
        .map(drop)
        .step(STEP)
}

/// The copies of a layer are removed with it.
fn copy(config: &Config, layer: &Path, scratch: &Path, own: Ownership) -> Result<PathBuf> {
    const STEP: &str = "copy a layer for this user's ids";
    let name = layer.file_name().unwrap_or_default();
    let copies = config.copies().join(name);
    let (partial, whole) = (scratch.join("copy"), copies.join(own.root().0.to_string()));
    if whole.is_dir() {
        return Ok(whole);
    }
    // Sessions that start together make one copy.
    let turn = fs::create_dir_all(&copies).and_then(|()| File::open(&copies)).step(STEP)?;
    turn.lock().step(STEP)?;
    if whole.is_dir() {
        return Ok(whole);
    }
    let packed = tempfile::tempfile_in(scratch).step(STEP)?;
    let digest = layer::repack(layer, config.ownership, &packed)?.digest;
    fs::create_dir(&partial).step(STEP)?;
    let bytes = layer::unpack(Drain::new(packed), digest, &partial, own, Onto::Nothing)?.bytes;
    crate::disk::check_reserve(scratch, bytes)?;
    rustix::fs::syncfs(&turn).step(STEP)?;
    fs::write(whole.with_extension(SIZE), bytes.to_string()).step(STEP)?;
    fs::rename(partial, &whole).map(|()| whole).step(STEP)
}

/// The disk that all the copies in one layer's folder of copies take.
pub(crate) fn size_of_copies(copies: &Path) -> u64 {
    let entries = fs::read_dir(copies).into_iter().flatten().flatten().map(|entry| entry.path());
    let records = entries.filter(|path| path.extension() == Some(SIZE.as_ref()));
    records.filter_map(|record| fs::read_to_string(record).ok()?.parse::<u64>().ok()).sum()
}
