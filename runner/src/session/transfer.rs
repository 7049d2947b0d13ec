//! Moving layers between the server and this host.

use std::io::SeekFrom;
use std::time::Duration;

use berth_protocol::Digest;
use berth_protocol::client::ClientError;
use berth_sandbox::PackedLayer;
use futures_util::StreamExt;
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::Session;
use crate::error::{Result, RunnerError};
use crate::retry::retry;

const RESTART_DELAY: Duration = Duration::from_millis(200);

impl Session<'_> {
    /// Writes these blobs to `file`, one after another. A download that breaks off starts again.
    pub(crate) async fn download(&self, digests: Vec<Digest>, mut file: File) -> Result<File> {
        for digest in digests {
            let write_failed =
                |error| RunnerError::new(format!("cannot save the layer {digest}: {error}"));
            let request = || retry(|| self.client().download_layer(self.lease(), digest));
            let start = file.stream_position().await.map_err(write_failed)?;
            let mut chunks = Box::pin(request().await?);
            while let Some(chunk) = chunks.next().await {
                match chunk {
                    Ok(bytes) => file.write_all(&bytes).await.map_err(write_failed)?,
                    Err(_) => {
                        file.flush().await.map_err(write_failed)?;
                        file.seek(SeekFrom::Start(start)).await.map_err(write_failed)?;
                        tokio::time::sleep(RESTART_DELAY).await;
                        chunks = Box::pin(request().await?);
                    }
                }
            }
            file.flush().await.map_err(write_failed)?;
        }
        Ok(file)
    }

    /// Tries once. The inner result is the server's answer.
    ///
    /// A large layer frees its disk space as it is sent, so it cannot be sent again if that fails.
    pub(crate) async fn upload(&self, packed: &PackedLayer) -> Result<Result<(), ClientError>> {
        Ok(self.client().stream_layer(self.lease(), packed.layer, packed.drain()?).await)
    }
}
