//! Joining a checkpoint's layers, so that a resume has few to download and mount.

use berth_protocol::image::Layer;
use berth_sandbox::Engine;

use crate::error::Result;
use crate::session::Session;
use crate::session::checkpoint::{MAX_CHAIN_LENGTH, Trigger};

/// A layer up to this size is always worth joining to those above it.
const SMALL_LAYER_BYTES: u64 = 64 << 10;

/// This many large layers are squashed at once. Otherwise a chain could take 32 times the session's
/// disk limit.
const MAX_LARGE_LAYERS: usize = 3;
const LARGE_LAYER_BYTES: u64 = 64 << 20;

pub(super) fn is_due(layers: &[Layer], trigger: Trigger) -> bool {
    let is_wanted = trigger == Trigger::Release || has_many_large_layers(layers);
    layers.len() >= MAX_CHAIN_LENGTH || (is_wanted && should_squash(layers))
}

/// Replaces the top layers with one. The old ones stay on the server, for forks at their turns.
pub(super) async fn squash(
    engine: &Engine,
    session: &Session<'_>,
    layers: &mut Vec<Layer>,
) -> Result<()> {
    let kept = layers_to_keep(layers);
    if let top @ [_, _, ..] = &layers[kept..] {
        let digests = top.iter().map(|layer| layer.digest).collect();
        let joined = engine.squash(top, |file| session.download(digests, file)).await?;
        session.upload(&joined).await??;
        layers.splice(kept.., [joined.layer]);
    }
    Ok(())
}

/// How many of the lowest layers a squash leaves alone. A layer that is much larger than all above
/// it is not written again, so each byte is rewritten only a few times.
fn layers_to_keep(layers: &[Layer]) -> usize {
    let mut above = 0;
    let is_much_larger = |layer: &Layer| {
        let is_large = above > 0 && layer.bytes > SMALL_LAYER_BYTES.max(4 * above);
        above += layer.bytes;
        is_large
    };
    layers.iter().rposition(is_much_larger).map_or(0, |at| at + 1)
}

/// Whether the top layers may be several copies of the same large files, as when each turn builds a
/// project again.
fn has_many_large_layers(layers: &[Layer]) -> bool {
    let top = &layers[layers_to_keep(layers)..];
    top.iter().filter(|layer| layer.bytes >= LARGE_LAYER_BYTES).count() >= MAX_LARGE_LAYERS
}

/// False if one of the top layers is much larger than the rest. Nearly all the work would then go
/// into writing that one again.
fn should_squash(layers: &[Layer]) -> bool {
    let sizes = || layers[layers_to_keep(layers)..].iter().map(|layer| layer.bytes);
    let largest = sizes().max().unwrap_or(0);
    largest <= SMALL_LAYER_BYTES.max(4 * (sizes().sum::<u64>() - largest))
}

#[cfg(test)]
mod tests {
    use berth_protocol::Digest;

    use super::*;

    #[test]
    fn a_few_large_layers_of_like_size_are_squashed_early() {
        let heavy = |mib: &[u64]| {
            has_many_large_layers(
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
        assert!(!should_squash(&chain(&[1, 2, 300_000])));
        assert!(should_squash(&chain(&[1, 2, 60])));
        assert!(should_squash(&chain(&[300_000, 1, 2])));
        assert!(should_squash(&chain(&[1, 5000, 5000])));
    }

    #[test]
    fn only_layers_much_larger_than_those_above_them_are_kept() {
        let kept = |kib: &[u64]| layers_to_keep(&chain(kib));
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
