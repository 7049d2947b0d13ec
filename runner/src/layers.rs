//! Moving layers between the control plane and this host.

use std::io::SeekFrom;

use berth_protocol::Digest;
use berth_protocol::client::ClientError;
use berth_protocol::image::Layer;
use berth_sandbox::{HeldLayer, PackedLayer};
use futures_util::{StreamExt, future};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::error::{Result, RunnerError};
use crate::lease::persist;
use crate::session::Session;

impl Session<'_> {
    /// Makes the layers ready to mount.
    pub(crate) async fn fetch_layers(&self, layers: &[Layer]) -> Result<Vec<HeldLayer>> {
        let mut held = Vec::new();
        for layer in layers {
            held.push(
                self.runner
                    .sandboxes()?
                    .engine
                    .ensure_layer(layer.digest, |file| self.download(vec![layer.digest], file))
                    .await?,
            );
        }
        Ok(held)
    }

    /// Writes these blobs end to end. A download that breaks off starts again.
    pub(crate) async fn download(&self, digests: Vec<Digest>, mut file: File) -> Result<File> {
        for digest in digests {
            let unwritable =
                |error| RunnerError(format!("cannot save the layer {digest}: {error}"));
            let start = file.stream_position().await.map_err(unwritable)?;
            let mut chunks = Box::pin(
                persist(|| self.runner.client.download_layer(&self.tenure.lease, digest)).await?,
            );
            while let Some(chunk) = chunks.next().await {
                match chunk {
                    Ok(bytes) => file.write_all(&bytes).await.map_err(unwritable)?,
                    Err(_) => {
                        file.flush()
                            .await
                            .and(file.seek(SeekFrom::Start(start)).await)
                            .map_err(unwritable)?;
                        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                        chunks = Box::pin(
                            persist(|| {
                                self.runner.client.download_layer(&self.tenure.lease, digest)
                            })
                            .await?,
                        );
                    }
                }
            }
            file.flush().await.map_err(unwritable)?;
        }
        Ok(file)
    }

    /// Tries once. A large layer gives its disk back as it is sent, and is then spent even if that
    /// fails. The inner result is the server's answer.
    pub(crate) async fn upload(&self, packed: &PackedLayer) -> Result<Result<(), ClientError>> {
        Ok(self.runner.client.stream_layer(&self.tenure.lease, packed.layer, packed.drain()?).await)
    }

    /// Uploads a new layer, and unpacks it here. Its builder so sees just what every later session
    /// will.
    pub(crate) async fn keep_layer(&self, packed: PackedLayer) -> Result<Layer> {
        let (client, digest) = (&self.runner.client, packed.layer.digest);
        let upload = || async {
            match packed.open() {
                Ok(file) => client.upload_layer(&self.tenure.lease, digest, file).await.map(Ok),
                Err(error) => Ok(Err(error)),
            }
        };
        persist(upload).await??;
        self.runner
            .sandboxes()?
            .engine
            .ensure_layer(digest, |_| future::ready(packed.open()))
            .await?;
        Ok(packed.layer)
    }
}
