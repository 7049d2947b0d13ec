//! This host's cache of unpacked layers.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use berth_protocol::client::Client;
use berth_protocol::image::Layer;
use berth_sandbox::{Engine, PackedLayer, PinnedLayer};

use super::SandboxBackend;
use crate::error::Result;
use crate::retry::retry;
use crate::session::Session;

const TRIM_PERIOD: Duration = Duration::from_secs(15);

/// Downloads and unpacks the layers that are not cached, so that all are ready to mount.
pub(super) async fn fetch_layers(
    engine: &Engine,
    session: &Session<'_>,
    layers: &[Layer],
) -> Result<Vec<PinnedLayer>> {
    let mut held = Vec::new();
    for layer in layers {
        let download = |file| session.download(vec![layer.digest], file);
        held.push(engine.ensure_layer(layer.digest, download).await?);
    }
    Ok(held)
}

/// Uploads a new layer, and unpacks it here. The session that built it then sees exactly what every
/// later session will.
pub(super) async fn store_layer(
    engine: &Engine,
    session: &Session<'_>,
    packed: PackedLayer,
) -> Result<Layer> {
    upload_layer(session, &packed).await?;
    engine.ensure_layer(packed.layer.digest, |_| ready(packed.open())).await?;
    Ok(packed.layer)
}

pub(super) async fn upload_layer(session: &Session<'_>, packed: &PackedLayer) -> Result<()> {
    let digest = packed.layer.digest;
    let upload = || async {
        match packed.open() {
            Ok(file) => session.client().upload_layer(session.lease(), digest, file).await.map(Ok),
            Err(error) => Ok(Err(error)),
        }
    };
    Ok(retry(upload).await??)
}

pub(super) async fn trim_periodically(backend: &SandboxBackend, client: &Client) -> Infallible {
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        if let Err(error) = trim(backend, client).await {
            tracing::warn!(%error, "cannot trim the cache of layers");
        }
    }
}

/// Removes the layers that the server has deleted, and then the least recently used until the rest
/// fit. A layer that a session is using stays.
async fn trim(backend: &SandboxBackend, client: &Client) -> Result<()> {
    let mut layers = backend.engine().layers()?;
    let digests: Vec<_> = layers.iter().map(|(digest, _)| *digest).collect();
    // The size limit applies even if the server cannot be reached.
    let deleted = client.collected_layers(&digests).await.unwrap_or_default();
    layers.sort_by_key(|(digest, _)| !deleted.contains(digest));
    let mut total: u64 = layers.iter().map(|(_, bytes)| bytes).sum();
    for (digest, bytes) in layers {
        if total > backend.config.cache_limit || deleted.contains(&digest) {
            backend.warm.forget(digest);
            if backend.engine().remove_layer(digest).await? {
                total -= bytes;
            }
        }
    }
    Ok(())
}
