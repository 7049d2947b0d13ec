//! Taking a checkpoint while the processes that could write are paused.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use berth_protocol::image::Layer;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::error::{Result, SandboxError, Step};
use crate::keeper::Channel;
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

/// What a running sandbox is asked. Each comes with the file for a layer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Order {
    /// To leave what has changed so far out of its checkpoints.
    Mark,
    /// For what has changed since the last checkpoint or mark.
    Checkpoint,
    /// For all that has changed in it. Its processes have been ended.
    Pack,
}

impl Order {
    pub(crate) fn carry_out(
        self,
        parts: &mut [Part],
        pause: impl FnOnce() -> std::io::Result<Paused>,
        out: &File,
    ) -> Result<Option<Layer>> {
        match self {
            Self::Mark => {
                for Part { overlay, manifest, .. } in parts {
                    **manifest = manifest.compare(overlay)?.0;
                }
                Ok(None)
            }
            Self::Checkpoint => take(pause().step("pause the sandbox")?, parts, out),
            Self::Pack => {
                let _paused = pause().step("pause the sandbox")?;
                let compare = |part: &Part| Ok(Manifest::default().compare(part.overlay)?.1);
                let changes = parts.iter().map(compare).collect::<Result<Vec<_>>>()?;
                let all = parts.iter().zip(&changes).map(|(part, changes)| (part.stored_as, part.overlay, changes));
                layer::pack_changes(&all.collect::<Vec<_>>(), out).map(Some)
            }
        }
    }
}

/// Answers the engine's orders until it has no more.
pub(crate) fn take_orders(
    channel: &Channel,
    mut obey: impl FnMut(Order, &File) -> Result<Option<Layer>>,
) -> Result<()> {
    while let Ok((order, mut descriptors)) = channel.receive() {
        let out = descriptors.pop().map(File::from).ok_or(SandboxError::new("too many open files to pack a layer"));
        channel.send(&out.and_then(|out| obey(order, &out)), &[])?;
    }
    Ok(())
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
