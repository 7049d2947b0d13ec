//! Adds layers to the cache and removes them. Only the supervisor has the ids to do that.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use berth_protocol::Digest;

use super::{Config, trash};
use crate::disk;
use crate::error::{Result, SandboxError, Step};
use crate::isolation::Runtime;
use crate::layer::{self, DrainingReader, UnpackTarget};

/// The folder, beside the folder of layers, for copies of layers that are owned by other ranges of
/// ids. It has a subfolder for each layer, with a copy for each range.
pub(crate) const COPIES: &str = "copies";

/// The extension of the file beside each copy that has the copy's size.
pub(crate) const COPY_SIZE_EXTENSION: &str = "bytes";

/// Unpacks a layer into the cache, and returns its size on disk. The layer appears under its digest
/// only when it is complete. The engine flushes it later.
pub(super) fn add(
    config: &Config,
    runtime: &dyn Runtime,
    digest: Digest,
    packed: File,
    scratch: &Path,
) -> Result<u64> {
    let staging = scratch.join("layer");
    fs::create_dir(&staging).step("create a layer's folder")?;
    let stats = layer::unpack(
        DrainingReader::new(packed),
        digest,
        &staging,
        config.ownership,
        UnpackTarget::Empty,
    )?;
    disk::check_reserve(scratch, stats.bytes)?;
    runtime.convert_layer(&staging, stats)?;
    let target = config.layers.join(digest.hex());
    let renamed = fs::rename(staging, &target);
    // Another engine that shares the cache may have stored the layer first.
    if !target.is_dir() {
        renamed.step("store a layer")?;
    }
    Ok(stats.bytes)
}

/// Moves a layer and its copies into `scratch`, which the caller then removes.
pub(super) fn remove(config: &Config, digest: Digest, scratch: &Path) -> io::Result<()> {
    let copies = config.copies_dir().join(digest.hex());
    if copies.exists() {
        fs::rename(copies, scratch.join(COPIES))?;
    }
    fs::rename(config.layers.join(digest.hex()), scratch.join("layer"))
}

/// Removes every layer. Each is moved to the trash first, so that a crash cannot leave a half
/// removed layer under its digest.
pub(super) fn clear(config: &Config) -> Result<()> {
    const STEP: &str = "remove the unpacked layers";
    for dir in [&config.copies_dir(), &config.layers] {
        for entry in fs::read_dir(dir).step(STEP)?.collect::<Vec<_>>() {
            trash::move_to_trash(&entry.step(STEP)?.path(), &config.dir).step(STEP)?;
        }
    }
    trash::empty(&config.dir);
    match trash::leftovers(&config.dir).first() {
        Some((path, cause)) => {
            Err(SandboxError::new(format!("cannot remove {}: {cause}", path.display())))
        }
        None => Ok(()),
    }
}

/// The total size of the copies in one layer's subfolder of [`COPIES`].
pub(crate) fn size_of_copies(copies: &Path) -> u64 {
    let entries = fs::read_dir(copies).into_iter().flatten().flatten().map(|entry| entry.path());
    let records = entries.filter(|path| path.extension() == Some(COPY_SIZE_EXTENSION.as_ref()));
    records.filter_map(|record| fs::read_to_string(record).ok()?.parse::<u64>().ok()).sum()
}
