//! Takes checkpoints, while the processes that could write are paused.
//!
//! Each checkpoint has the changes since the last one that was *stored*. So a checkpoint that is
//! cancelled, or lost on its way to the server, loses nothing: the next one has its changes too.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use berth_protocol::image::Layer;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::cancel;
use crate::channel::Channel;
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Changes, Manifest, Overlay, PackedLayer, Scan};
use crate::pause::Paused;

/// One tree of files that a checkpoint covers.
pub(crate) struct Part<'a> {
    /// The tree's path in the layer.
    pub(crate) stored_as: &'a Path,
    /// The tree's path as the paused processes see it.
    pub(crate) mount_point: &'a Path,
    pub(crate) overlay: &'a Overlay,
    pub(crate) manifest: &'a mut Manifest,
}

impl<'a> Part<'a> {
    /// A sandbox's whole root filesystem.
    pub(crate) fn whole(overlay: &'a Overlay, manifest: &'a mut Manifest) -> Self {
        Self { stored_as: Path::new(""), mount_point: Path::new("/"), overlay, manifest }
    }
}

/// A checkpoint that is not stored yet.
pub struct PendingCheckpoint {
    /// `None` if nothing has changed.
    pub layer: Option<PackedLayer>,
    number: u64,
    stored: Arc<AtomicU64>,
}

impl PendingCheckpoint {
    /// Leaves this checkpoint's changes out of later checkpoints. Call this before taking another
    /// checkpoint, or not at all.
    pub fn mark_stored(self) {
        self.stored.store(self.number, Ordering::SeqCst);
    }
}

/// Numbers a sandbox's checkpoints from 1, and remembers the last that was stored.
#[derive(Default)]
pub(crate) struct CheckpointCounter {
    last: AtomicU64,
    stored: Arc<AtomicU64>,
}

impl CheckpointCounter {
    /// The request for the next checkpoint, and that checkpoint without its layer.
    pub(crate) fn next(&self, is_full: bool) -> (CheckpointRequest, PendingCheckpoint) {
        let number = self.last.fetch_add(1, Ordering::SeqCst) + 1;
        let request = CheckpointRequest::Checkpoint {
            number,
            stored: self.stored.load(Ordering::SeqCst),
            is_full,
        };
        (request, PendingCheckpoint { layer: None, number, stored: self.stored.clone() })
    }
}

/// A request to a running sandbox. It comes with a reply channel and the file for a layer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum CheckpointRequest {
    /// Leave everything that has changed so far out of later checkpoints.
    Mark,
    /// Pack what has changed since the checkpoint numbered `stored`, or since a later `Mark`. With
    /// `is_full`, pack every file.
    Checkpoint { number: u64, stored: u64, is_full: bool },
    /// Pack everything that has changed in the sandbox, whose processes have been killed.
    Pack,
}

impl CheckpointRequest {
    /// Writes the layer to `out`. Returns `None` if there is no layer, because nothing has changed
    /// or none was requested.
    pub(crate) fn execute(
        self,
        parts: &mut [Part],
        pause: impl FnOnce() -> std::io::Result<Paused>,
        out: &File,
    ) -> Result<Option<Layer>> {
        match self {
            Self::Mark => {
                for Part { overlay, manifest, .. } in parts {
                    **manifest = Manifest::of(overlay)?;
                }
                Ok(None)
            }
            Self::Checkpoint { number, stored, is_full } => {
                parts.iter_mut().for_each(|part| part.manifest.advance_to(stored));
                let paused = pause().step("pause the sandbox")?;
                let (mut scans, layer, is_empty) = pack(parts, is_full, out)?;
                expose_later_writes(&paused, parts, &mut scans)?;
                drop(paused);
                for (part, scan) in parts.iter_mut().zip(scans) {
                    part.manifest.pending = Some((number, scan));
                }
                Ok((!is_empty).then_some(layer))
            }
            Self::Pack => {
                let _paused = pause().step("pause the sandbox")?;
                pack(parts, true, out).map(|(_, layer, _)| Some(layer))
            }
        }
    }
}

/// Passes each of the engine's requests to `handle`, until the channel closes. Closing a request's
/// reply channel cancels that request.
pub(crate) fn serve_requests(
    channel: &Channel,
    mut handle: impl FnMut(CheckpointRequest, &File) -> Result<Option<Layer>>,
) -> Result<()> {
    let _cancel = cancel::on_hangup(channel)?;
    while let Ok((request, descriptors)) = channel.receive() {
        let mut descriptors = descriptors.into_iter();
        let Some(reply) = descriptors.next().map(Channel::from) else { continue };
        let result = cancel::on_hangup(&reply).and_then(|_cancel| {
            let out = descriptors.next().ok_or(SandboxError::new(
                "cannot pack a layer: too many open files. Raise the limit on open files",
            ))?;
            handle(request, &out.into())
        });
        // The engine may have stopped listening.
        let _ = reply.send(&result, &[]);
    }
    Ok(())
}

/// Returns a scan of each part, the layer, and whether the layer is empty.
fn pack(parts: &[Part], is_full: bool, out: &File) -> Result<(Vec<Scan>, Layer, bool)> {
    let scans = parts.iter().map(|part| Scan::of(part.overlay)).collect::<Result<Vec<_>>>()?;
    let empty = Scan::default();
    let changes = parts.iter().zip(&scans).map(|(part, scan)| {
        let before = if is_full { &empty } else { &part.manifest.stored };
        Ok((part.stored_as, Changes::between(before, scan, part.overlay)?))
    });
    let (layer, is_empty) = layer::pack_changes(&changes.collect::<Result<Vec<_>>>()?, out)?;
    Ok((scans, layer, is_empty))
}

/// Makes sure that any write from now on shows as a change from these scans.
fn expose_later_writes(paused: &Paused, parts: &[Part], scans: &mut [Scan]) -> Result<()> {
    // A write to a mapped page that is already dirty does not update the file's times. After a
    // flush, the next write does.
    let mapped = paused.mapped_files();
    for (Part { mount_point, overlay, .. }, scan) in parts.iter().zip(&mut *scans) {
        let is_in_memory = overlay.is_in_memory()?;
        for path in mapped.iter().filter_map(|path| path.strip_prefix(mount_point).ok()) {
            cancel::check().step("flush mapped files")?;
            let flushed = layer::open_beneath(&overlay.upper, path, OFlags::NONBLOCK)
                .and_then(rustix::fs::fdatasync);
            if is_in_memory || flushed.is_err() {
                scan.invalidate(path);
            }
        }
    }
    // A Docker container maps a file by a path of its own, so only the name tells which it may be.
    if parts.iter().any(|part| part.overlay.is_nested) && !mapped.is_empty() {
        let names = mapped.iter().filter_map(|path| path.file_name()).collect();
        scans.iter_mut().for_each(|scan| scan.invalidate_names(&names));
    }

    // File times advance in clock ticks, so a write in the same tick as the last one would go
    // unseen.
    for _ in 0..20 {
        let tick = clock_gettime(ClockId::RealtimeCoarse);
        if scans.iter().all(|scan| tick.tv_sec * 1_000_000_000 + tick.tv_nsec > scan.newest_ns) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
