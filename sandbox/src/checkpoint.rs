//! Taking a checkpoint while the processes that could write are paused.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use berth_protocol::image::Layer;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use crate::error::{Result, Step};
use crate::layer::{self, Manifest, Overlay};
use crate::pause::Paused;

/// One tree of files that a checkpoint covers.
pub(crate) struct Part<'a> {
    /// Where it is in the layer.
    pub(crate) stored_as: &'a Path,
    /// Where the processes see it.
    pub(crate) seen_at: &'a Path,
    pub(crate) overlay: &'a Overlay,
    pub(crate) manifest: &'a mut Manifest,
}

impl<'a> Part<'a> {
    pub(crate) fn whole(overlay: &'a Overlay, manifest: &'a mut Manifest) -> Self {
        Self { stored_as: Path::new(""), seen_at: Path::new("/"), overlay, manifest }
    }
}

/// Writes what has changed since the parts' manifests, if anything has. Those move on only if all went well.
pub(crate) fn take(paused: Paused, parts: &mut [Part], out: &File) -> Result<Option<Layer>> {
    let compared = parts.iter().map(|part| part.manifest.compare(part.overlay)).collect::<Result<Vec<_>>>()?;
    let (mut manifests, changes): (Vec<_>, Vec<_>) = compared.into_iter().unzip();
    let changed = parts.iter().zip(&changes).filter(|(_, changes)| !changes.is_empty());
    let changed: Vec<_> = changed.map(|(part, changes)| (part.stored_as, part.overlay, changes)).collect();
    let layer = (!changed.is_empty()).then(|| layer::pack_changes(&changed, out)).transpose()?;

    // A write to a page that is dirty already leaves the file's times alone. Flushing it makes the next write count.
    let mapped = paused.mapped_files();
    for (Part { seen_at, overlay, .. }, now) in parts.iter().zip(&mut manifests) {
        let is_in_memory =
            rustix::fs::fstatfs(&overlay.upper).step("examine the writable layer")?.f_type == libc::TMPFS_MAGIC;
        for path in mapped.iter().filter_map(|path| path.strip_prefix(seen_at).ok()) {
            let flushed = layer::beneath(&overlay.upper, path, OFlags::NONBLOCK).and_then(rustix::fs::fdatasync);
            if is_in_memory || flushed.is_err() {
                now.distrust(path);
            }
        }
    }

    // File times advance in ticks, so a write in the tick of the last one would go unseen.
    for _ in 0..20 {
        let tick = clock_gettime(ClockId::RealtimeCoarse);
        if manifests.iter().all(|now| tick.tv_sec * 1_000_000_000 + tick.tv_nsec > now.newest_ns) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(paused);
    parts.iter_mut().zip(manifests).for_each(|(part, now)| *part.manifest = now);
    Ok(layer)
}
