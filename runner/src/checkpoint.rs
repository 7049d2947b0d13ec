//! Keeping a session's files: a chain of layers above its image and its snapshot.

use std::time::Instant;

use berth_protocol::event::Event;
use berth_protocol::image::Layer;
use berth_protocol::lease::Checkpoint;
use berth_sandbox::PendingCheckpoint;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::lease::back_off;
use crate::machine::{Body, Machine};
use crate::session::Session;

/// A chain of this length is squashed without waiting for the session to be suspended.
const MAX_CHAIN: usize = 32;

/// A layer of this size is always worth joining to those above it.
const SMALL_LAYER: u64 = 64 << 10;

/// So many layers of this size are squashed at once, or the chain could take 32 times the session's
/// disk limit.
const MAX_LARGE_LAYERS: usize = 3;
const LARGE_LAYER: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    TurnEnd(u32),
    /// Work in the background has ended.
    Lull,
    /// The sandbox is about to go.
    Parting,
}

pub(crate) struct Saver<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    chain: Mutex<Chain>,
}

struct Chain {
    uploaded: Checkpoint,
    /// Taken and not yet uploaded.
    waiting: Option<Waiting>,
    /// Whether the latest save was refused for good.
    is_refused: bool,
}

struct Waiting {
    checkpoint: PendingCheckpoint,
    occasion: Occasion,
    /// Whether it holds every file, and so takes the place of all that are uploaded.
    is_whole: bool,
}

impl<'a> Saver<'a> {
    pub(crate) fn new(session: &'a Session<'a>, machine: &'a Machine) -> Self {
        Self {
            session,
            machine,
            chain: Mutex::new(Chain {
                uploaded: machine.origin.clone(),
                waiting: None,
                is_refused: false,
            }),
        }
    }

    /// Tries once. Dropping the future stops the work. That loses nothing, and nor does a failure:
    /// the next call stores those changes too.
    pub(crate) async fn save(&self, occasion: Occasion) -> Result<()> {
        let (began, mut chain, mut bytes) = (Instant::now(), self.chain.lock().await, 0);
        // A retry sends the same layer, and spares the sandbox another pause. On a later occasion
        // the files are packed again, because a turn may have removed what the server
        // refused.
        chain.waiting.take_if(|waiting| waiting.occasion != occasion || occasion == Occasion::Lull);
        chain.is_refused = false;
        bytes += self.upload_waiting(&mut chain).await?;
        // With nothing below the chain, packing the files again is the simplest squash.
        let is_whole = !self.machine.is_sandboxed() && chain.uploaded.layers.len() >= MAX_CHAIN;
        let checkpoint = match &self.machine.body {
            Body::Sandboxed { sandbox, .. } => sandbox.checkpoint().await?,
            Body::Hosted(host) => host.checkpoint(is_whole).await?,
        };
        chain.waiting = Some(Waiting { checkpoint, occasion, is_whole });
        bytes += self.upload_waiting(&mut chain).await?;

        let layers = &mut chain.uploaded.layers;
        if self.machine.is_sandboxed()
            && (((occasion == Occasion::Parting || is_heavy(layers)) && is_worth_squashing(layers))
                || layers.len() >= MAX_CHAIN)
            && let Err(error) = self.squash(layers).await
        {
            tracing::warn!(%error, session = %self.session.tenure.lease.session_id, "cannot squash a checkpoint");
        }
        let turn = if let Occasion::TurnEnd(turn) = occasion { Some(turn) } else { None };
        self.session.reporter.checkpoint(turn, chain.uploaded.clone()).await;
        self.session
            .reporter
            .send(Event::Checkpointed { bytes, ms: began.elapsed().as_millis() as u64 })
            .await;
        Ok(())
    }

    /// Whether saving the same files again would fail as the latest save did.
    pub(crate) async fn is_refused(&self) -> bool {
        self.chain.lock().await.is_refused
    }

    /// For a sandbox that cannot be kept. An upload that fails is tried again, since the server may
    /// be restarting too.
    pub(crate) async fn save_last(&self) -> Result<()> {
        let (deadline, mut pauses) =
            (Instant::now() + self.session.runner.config.last_upload_time(), back_off());
        loop {
            let outcome = self.save(Occasion::Parting).await;
            if self.chain.lock().await.waiting.is_none() || Instant::now() >= deadline {
                return outcome;
            }
            pauses.pause().await;
        }
    }

    async fn upload_waiting(&self, chain: &mut Chain) -> Result<u64> {
        if let Some(packed) =
            chain.waiting.as_ref().and_then(|waiting| waiting.checkpoint.layer.as_ref())
        {
            if packed.is_spent() {
                chain.waiting = None;
                return Ok(0);
            }
            match self.session.upload(packed).await? {
                // The next save packs the files again, so removing a large one helps.
                Err(error) if error.is_refusal() => {
                    (chain.waiting, chain.is_refused) = (None, true);
                    return Err(error.into());
                }
                sent => sent?,
            }
        }
        // Nothing is awaited from here on, so the chain and the sandbox agree on what is stored.
        let Some(Waiting { checkpoint, is_whole, .. }) = chain.waiting.take() else { return Ok(0) };
        let layer = checkpoint.layer.as_ref().map(|packed| packed.layer);
        if is_whole {
            chain.uploaded.layers.clear();
        }
        chain.uploaded.layers.extend(layer);
        checkpoint.mark_stored();
        Ok(layer.map_or(0, |layer| layer.bytes))
    }

    /// The layers that it replaces stay stored, for forks at their turns.
    async fn squash(&self, layers: &mut Vec<Layer>) -> Result<()> {
        let kept = worth_keeping(layers);
        if let top @ [_, _, ..] = &layers[kept..] {
            let digests = top.iter().map(|layer| layer.digest).collect();
            let joined = self
                .session
                .runner
                .sandboxes()?
                .engine
                .squash(top, |file| self.session.download(digests, file))
                .await?;
            self.session.upload(&joined).await??;
            layers.splice(kept.., [joined.layer]);
        }
        Ok(())
    }
}

/// How many of the lowest layers a squash leaves alone. One that dwarfs all above it is not written
/// again, so each byte is rewritten only a few times.
fn worth_keeping(layers: &[Layer]) -> usize {
    let mut above = 0;
    let dwarfs = |layer: &Layer| {
        let is_large = above > 0 && layer.bytes > SMALL_LAYER.max(4 * above);
        above += layer.bytes;
        is_large
    };
    layers.iter().rposition(dwarfs).map_or(0, |at| at + 1)
}

/// Whether its top may be several copies of the same large files, as when each turn builds a
/// project again.
fn is_heavy(layers: &[Layer]) -> bool {
    layers[worth_keeping(layers)..].iter().filter(|layer| layer.bytes >= LARGE_LAYER).count()
        >= MAX_LARGE_LAYERS
}

/// Not if one of the layers to be joined dwarfs the rest. Nearly all the work would then go into
/// writing that one again.
fn is_worth_squashing(layers: &[Layer]) -> bool {
    let sizes = || layers[worth_keeping(layers)..].iter().map(|layer| layer.bytes);
    let largest = sizes().max().unwrap_or(0);
    largest <= SMALL_LAYER.max(4 * (sizes().sum::<u64>() - largest))
}

#[cfg(test)]
mod tests {
    use berth_protocol::Digest;

    use super::*;

    #[test]
    fn a_few_large_layers_of_like_size_are_squashed_early() {
        let heavy = |mib: &[u64]| {
            is_heavy(
                &mib.iter()
                    .map(|mib| Layer { digest: Digest::of(""), bytes: mib << 20 })
                    .collect::<Vec<_>>(),
            )
        };
        assert!(heavy(&[200, 1, 200, 200]) && heavy(&[9000, 200, 200, 200]));
        assert!(!heavy(&[200, 200]) && !heavy(&[9000, 200, 200]) && !heavy(&[10; 20]));
    }

    fn chain(kib: &[u64]) -> Vec<Layer> {
        kib.iter().map(|kib| Layer { digest: Digest::of(""), bytes: kib << 10 }).collect()
    }

    #[test]
    fn a_suspension_does_not_write_a_large_layer_again_to_join_small_ones_to_it() {
        assert!(!is_worth_squashing(&chain(&[1, 2, 300_000])));
        assert!(is_worth_squashing(&chain(&[1, 2, 60])));
        assert!(is_worth_squashing(&chain(&[300_000, 1, 2])));
        assert!(is_worth_squashing(&chain(&[1, 5000, 5000])));
    }

    #[test]
    fn only_layers_that_dwarf_those_above_them_are_kept() {
        let kept = |kib: &[u64]| worth_keeping(&chain(kib));
        assert_eq!(kept(&[1, 2, 1]), 0);
        assert_eq!(kept(&[900_000, 5000, 1, 2]), 2);
        assert_eq!(kept(&[900_000, 300, 200, 200]), 1);
        assert_eq!(
            kept(&[1, 5000, 1, 1]),
            2,
            "a small layer is not worth rewriting a large one for"
        );
    }
}
