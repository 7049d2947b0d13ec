//! Brings Docker's stored layers back into the folder of its `overlay2` driver.
//!
//! There, each layer is a folder. `diff` has its files, `link` names its symlink in `l`, and `lower`
//! lists the symlinks of the layers below it.
//!
//! A layer that no overlay will write to is not copied: its stored files are mounted on `diff`.
//! Those files have no whiteouts and no opaque folders. So the layer gets a *shim* that has only
//! them, and which comes right after the layer in every `lower`.
//!
//! Everything else of a layer moves out of the store, and the next checkpoint puts it back. So a
//! stored layer with no `link` is one that Docker has deleted.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{self, UnmountFlags};

use super::{DATA_ROOT, LAYERS, STORE, overlay_xattr};
use crate::error::{Result, Step};
use crate::layer::{MARKS_FILE, Mark, decode_marks};
use crate::program::run_program;

const SHIM: &str = "shim";
/// Added to the name of a layer's symlink, for that of its shim. Docker's names have no hyphen.
const SHIM_SUFFIX: &str = "-";

/// Fills [`LAYERS`] from [`STORE`]. A checkpoint that is taken at any point of this loses nothing.
pub(super) fn restore() -> Result<()> {
    const STEP: &str = "restore Docker's layers";
    let (store, live) = (Path::new(STORE), Path::new(LAYERS));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(live.join("l")).step(STEP)?;
    let of_images = image_layers();
    for id in names_in(store).step(STEP)? {
        let (stored, target) = (store.join(&id), live.join(&id));
        let step = format!("restore the Docker layer {}", id.display());
        if stored.join("link").exists() && stored.join("diff").is_dir() && !target.exists() {
            let is_finished = of_images.contains(&id) || stored.join("committed").exists();
            restore_layer(&stored, &target, is_finished, &step)?;
        } else if id == "l" || !target.exists() {
            remove(&stored).step(step)?;
        }
    }
    for id in names_in(live).step(STEP)? {
        update_lower(live, &live.join(id)).step(STEP)?;
    }
    Ok(())
}

/// Mounts the layers where dockerd looks for them. dockerd unmounts them when it exits.
pub(super) fn mount() -> Result<()> {
    const STEP: &str = "mount Docker's layers";
    let home = Path::new(DATA_ROOT).join("overlay2");
    fs::create_dir_all(&home).step(STEP)?;
    // This fails unless the last dockerd was killed.
    let _ = mount::unmount(&home, UnmountFlags::DETACH);
    mount::mount_bind(LAYERS, &home).step(STEP)?;
    for id in names_in(STORE.as_ref()).step(STEP)? {
        let [stored, target] = [Path::new(STORE), &home].map(|dir| dir.join(&id).join("diff"));
        if stored.is_dir() && target.is_dir() {
            mount::mount_bind(stored, target).step(STEP)?;
        }
    }
    Ok(())
}

/// The ids of the layers that images are made of.
fn image_layers() -> HashSet<OsString> {
    let records = fs::read_dir(format!("{DATA_ROOT}/image/overlay2/layerdb/sha256"));
    let id = |record: fs::DirEntry| fs::read_to_string(record.path().join("cache-id")).ok();
    records.into_iter().flatten().flatten().filter_map(id).map(Into::into).collect()
}

fn restore_layer(stored: &Path, target: &Path, is_finished: bool, step: &str) -> Result<()> {
    // Docker mounts no overlay for a layer with none below it, so even that can write in the store.
    let has_lower = stored.join("lower").exists();
    let is_copied = has_lower && !is_finished;
    let staging = target.with_extension("partial");
    remove(&staging).and_then(|()| create_like(stored, &staging)).step(step)?;
    if is_copied {
        run_program(Command::new("cp").arg("-a").arg(stored.join("diff")).arg(&staging), step)?;
    }
    let finish = || -> io::Result<()> {
        if !is_copied {
            create_like(&stored.join("diff"), &staging.join("diff"))?;
        }
        if has_lower {
            let marks = decode_marks(&fs::read(stored.join(MARKS_FILE))?)?;
            apply_marks(marks, &staging.join(if is_copied { "diff" } else { SHIM }))?;
            fs::copy(stored.join("lower"), staging.join("lower"))?;
            fs::DirBuilder::new().mode(0o700).create(staging.join("work"))?;
        }
        if is_finished {
            // Docker then mounts the layer itself read-only.
            File::create(staging.join("committed"))?;
        }
        let link = fs::read_to_string(stored.join("link"))?;
        fs::write(staging.join("link"), &link)?;
        let relative = Path::new("..").join(target.file_name().unwrap_or_default());
        for (name, part) in [(link.clone(), "diff"), (link + SHIM_SUFFIX, SHIM)] {
            let path = target.with_file_name("l").join(name);
            if staging.join(part).exists() {
                remove(&path).and_then(|()| symlink(relative.join(part), &path))?;
            }
        }
        fs::rename(&staging, target)?;
        if is_copied {
            return remove(stored);
        }
        let others = names_in(stored)?.into_iter().filter(|name| name != "diff");
        others.into_iter().try_for_each(|name| remove(&stored.join(name)))
    };
    finish().step(step)
}

/// Creates the marks that a layer had in its `diff`, or in its shim if it was restored before.
fn apply_marks(marks: Vec<(Mark, PathBuf)>, dir: &Path) -> io::Result<()> {
    let opaque = overlay_xattr("opaque");
    for (mark, path) in marks {
        let inside = path.strip_prefix("diff").or_else(|_| path.strip_prefix(SHIM));
        let Ok(path) = inside.map(|inside| dir.join(inside)) else { continue };
        if mark == Mark::Opaque {
            fs::create_dir_all(&path)?;
            xattr::set(path, &opaque, b"y")?;
        } else {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?;
        }
    }
    Ok(())
}

fn update_lower(live: &Path, layer: &Path) -> io::Result<()> {
    let Ok(old) = fs::read_to_string(layer.join("lower")) else { return Ok(()) };
    let own = format!("l/{}", fs::read_to_string(layer.join("link"))?);
    let new = with_shims(&own, &old, |shim| live.join(shim).exists());
    if new == old { Ok(()) } else { fs::write(layer.join("lower"), new) }
}

/// A layer's `lower`, with exactly the shims that exist. `own` is the layer's own symlink.
fn with_shims(own: &str, lower: &str, exists: impl Fn(&str) -> bool) -> String {
    let shim = |link: &str| Some(format!("{link}{SHIM_SUFFIX}")).filter(|shim| exists(shim));
    let below = lower.split(':').filter(|link| !link.ends_with(SHIM_SUFFIX));
    let below = below.flat_map(|link| [Some(link.to_owned()), shim(link)]);
    [shim(own)].into_iter().chain(below).flatten().collect::<Vec<_>>().join(":")
}

/// Creates a folder with the owner, mode and time of another.
fn create_like(model: &Path, dir: &Path) -> io::Result<()> {
    let metadata = fs::metadata(model)?;
    fs::create_dir(dir)?;
    chown(dir, Some(metadata.uid()), Some(metadata.gid()))?;
    fs::set_permissions(dir, metadata.permissions())?;
    File::open(dir)?.set_modified(metadata.modified()?)
}

/// A missing folder is empty.
fn names_in(dir: &Path) -> io::Result<Vec<OsString>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect(),
    }
}

/// Removes a file or a tree, if it exists.
fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shim_follows_its_layer_and_an_outdated_one_is_dropped() {
        let exists = |shim: &str| ["l/C-", "l/B-"].contains(&shim);
        assert_eq!(with_shims("l/C", "l/B:l/A", exists), "l/C-:l/B:l/B-:l/A");
        assert_eq!(with_shims("l/C", "l/C-:l/B:l/B-:l/A", exists), "l/C-:l/B:l/B-:l/A");
        assert_eq!(with_shims("l/D", "l/D-:l/A:l/A-", exists), "l/A");
    }
}
