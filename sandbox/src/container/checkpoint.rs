//! Taking a checkpoint of a container that is paused.

use std::fs::File;
use std::time::Duration;

use berth_protocol::image::Layer;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use super::pause::Paused;
use crate::error::{Result, Step};
use crate::layer::{self, Manifest, Overlay};

/// Writes what has changed since `manifest`, if anything has. That moves on only if all went well.
pub(super) fn take(paused: Paused, overlay: &Overlay, manifest: &mut Manifest, out: &File) -> Result<Option<Layer>> {
    let (mut now, changes) = manifest.compare(overlay)?;
    let layer = (!changes.is_empty()).then(|| layer::pack_changes(overlay, &changes, out)).transpose()?;

    // A write to a page that is dirty already leaves the file's times alone. Flushing it makes the next write count.
    let is_in_memory =
        rustix::fs::fstatfs(&overlay.upper).step("examine the writable layer")?.f_type == libc::TMPFS_MAGIC;
    for path in paused.mapped_files() {
        let flushed = layer::beneath(&overlay.upper, &path, OFlags::NONBLOCK).and_then(rustix::fs::fdatasync);
        if is_in_memory || flushed.is_err() {
            now.distrust(&path);
        }
    }

    // File times advance in ticks, so a write in the tick of the last one would go unseen.
    for _ in 0..20 {
        let tick = clock_gettime(ClockId::RealtimeCoarse);
        if tick.tv_sec * 1_000_000_000 + tick.tv_nsec > now.newest_ns {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(paused);
    *manifest = now;
    Ok(layer)
}
