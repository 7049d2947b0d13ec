//! Taking a checkpoint while the processes that could write are paused.
//!
//! Each checkpoint holds the changes since the last one that was *stored*. So one that is
//! cancelled, or lost on its way to the server, costs nothing: the next holds its changes too.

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
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Changes, Manifest, Overlay, PackedLayer, Scan};
use crate::pause::Paused;
use crate::supervisor::Channel;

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

/// A checkpoint that is not stored yet.
pub struct PendingCheckpoint {
    /// `None` if nothing has changed.
    pub layer: Option<PackedLayer>,
    number: u64,
    stored: Arc<AtomicU64>,
}

impl PendingCheckpoint {
    /// Leaves its changes out of later checkpoints. Call this before taking another, or not at all.
    pub fn mark_stored(self) {
        self.stored.store(self.number, Ordering::SeqCst);
    }
}

/// Numbers a sandbox's checkpoints from 1, and remembers the last that was stored.
#[derive(Default)]
pub(crate) struct Sequence {
    last: AtomicU64,
    stored: Arc<AtomicU64>,
}

impl Sequence {
    /// The order for the next checkpoint, and that checkpoint without its layer.
    pub(crate) fn next(&self, is_whole: bool) -> (Order, PendingCheckpoint) {
        let number = self.last.fetch_add(1, Ordering::SeqCst) + 1;
        let order =
            Order::Checkpoint { number, stored: self.stored.load(Ordering::SeqCst), is_whole };
        (order, PendingCheckpoint { layer: None, number, stored: self.stored.clone() })
    }
}

/// What a running sandbox is asked. Each comes with its reply channel and the file for a layer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Order {
    /// To leave what has changed so far out of its checkpoints.
    Mark,
    /// For what has changed since the checkpoint numbered `stored`, or a later mark. With
    /// `is_whole`, for every file.
    Checkpoint { number: u64, stored: u64, is_whole: bool },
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
                    **manifest = Manifest::of(overlay)?;
                }
                Ok(None)
            }
            Self::Checkpoint { number, stored, is_whole } => {
                parts.iter_mut().for_each(|part| part.manifest.advance_to(stored));
                let paused = pause().step("pause the sandbox")?;
                let (mut scans, layer, is_empty) = pack(parts, is_whole, out)?;
                expose_later_writes(&paused, parts, &mut scans)?;
                drop(paused);
                parts
                    .iter_mut()
                    .zip(scans)
                    .for_each(|(part, scan)| part.manifest.pending = Some((number, scan)));
                Ok((!is_empty).then_some(layer))
            }
            Self::Pack => {
                let _paused = pause().step("pause the sandbox")?;
                pack(parts, true, out).map(|(_, layer, _)| Some(layer))
            }
        }
    }
}

/// Answers the engine's orders until it has no more. Closing an order's reply channel cancels that
/// order.
pub(crate) fn take_orders(
    channel: &Channel,
    mut obey: impl FnMut(Order, &File) -> Result<Option<Layer>>,
) -> Result<()> {
    let _watch = cancel::on_hangup(channel)?;
    while let Ok((order, descriptors)) = channel.receive() {
        let mut descriptors = descriptors.into_iter();
        let Some(reply) = descriptors.next().map(Channel::from) else { continue };
        let outcome = cancel::on_hangup(&reply).and_then(|_watch| {
            let out = descriptors
                .next()
                .ok_or(SandboxError::new("too many open files to pack a layer"))?;
            obey(order, &out.into())
        });
        // The engine may have stopped listening.
        let _ = reply.send(&outcome, &[]);
    }
    Ok(())
}

/// Returns each part as it is now, the layer, and whether that is empty.
fn pack(parts: &[Part], is_whole: bool, out: &File) -> Result<(Vec<Scan>, Layer, bool)> {
    let scans = parts.iter().map(|part| Scan::of(part.overlay)).collect::<Result<Vec<_>>>()?;
    let nothing = Scan::default();
    let changes = parts.iter().zip(&scans).map(|(part, now)| {
        let before = if is_whole { &nothing } else { &part.manifest.stored };
        Ok((part.stored_as, Changes::between(before, now, part.overlay)?))
    });
    let (layer, is_empty) = layer::pack_changes(&changes.collect::<Result<Vec<_>>>()?, out)?;
    Ok((scans, layer, is_empty))
}

/// Makes sure that any write from now on shows as a change from these scans.
fn expose_later_writes(paused: &Paused, parts: &[Part], scans: &mut [Scan]) -> Result<()> {
    // A write to a page that is dirty already leaves the file's times alone. Flushing it makes the
    // next write count.
    let mapped = paused.mapped_files();
    for (Part { seen_at, overlay, .. }, now) in parts.iter().zip(&mut *scans) {
        let is_in_memory = overlay.is_in_memory()?;
        for path in mapped.iter().filter_map(|path| path.strip_prefix(seen_at).ok()) {
            cancel::check().step("flush mapped files")?;
            let flushed = layer::beneath(&overlay.upper, path, OFlags::NONBLOCK)
                .and_then(rustix::fs::fdatasync);
            if is_in_memory || flushed.is_err() {
                now.distrust(path);
            }
        }
    }

    // File times advance in ticks, so a write in the tick of the last one would go unseen.
    for _ in 0..20 {
        let tick = clock_gettime(ClockId::RealtimeCoarse);
        if scans.iter().all(|now| tick.tv_sec * 1_000_000_000 + tick.tv_nsec > now.newest_ns) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
