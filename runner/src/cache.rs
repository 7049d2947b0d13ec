//! Keeping this host's unpacked layers within bounds.

use std::convert::Infallible;
use std::time::Duration;

use crate::error::Result;
use crate::{Runner, Sandboxes};

const PERIOD: Duration = Duration::from_secs(15);

pub(crate) async fn tend(runner: &Runner, sandboxes: &Sandboxes) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = trim(runner, sandboxes).await {
            tracing::warn!(%error, "cannot trim the cache of layers");
        }
    }
}

/// Removes the layers that the server has collected, as it does those of a deleted session, and
/// then the least recently used until the rest fit. A layer that a session uses stays.
async fn trim(runner: &Runner, Sandboxes { engine, cache_limit, .. }: &Sandboxes) -> Result<()> {
    let mut layers = engine.layers()?;
    let digests: Vec<_> = layers.iter().map(|(digest, _)| *digest).collect();
    // If the server is away, the size still holds.
    let collected = runner.client.collected_layers(&digests).await.unwrap_or_default();
    layers.sort_by_key(|(digest, _)| !collected.contains(digest));
    let mut total: u64 = layers.iter().map(|(_, bytes)| bytes).sum();
    for (digest, bytes) in layers {
        if total > *cache_limit || collected.contains(&digest) {
            runner.warm.forget(digest);
            total -= if engine.remove_layer(digest).await? { bytes } else { 0 };
        }
    }
    Ok(())
}
