//! The layers that are unpacked on this host.

use std::collections::HashMap;
use std::fs;
use std::io::Seek;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use berth_protocol::Digest;
use berth_protocol::image::Layer;

use super::Engine;
use crate::error::{Result, SandboxError, Step, blocking};
use crate::keeper::Request;
use crate::layer::PackedLayer;

/// Has a file for each layer, which holds the disk that it takes, and was modified when it was last used.
pub(super) const USES: &str = "uses";

/// Locked while the layer is unpacked or removed. Every clone but the map's own is a use.
type Hold = Arc<tokio::sync::Mutex<()>>;

pub(super) type Holds = Mutex<HashMap<Digest, Hold>>;

/// While it lives, the layer stays unpacked.
pub struct HeldLayer {
    _hold: Hold,
    record: PathBuf,
    /// Whether it had to be fetched.
    pub was_fetched: bool,
}

impl Drop for HeldLayer {
    fn drop(&mut self) {
        // At worst the layer is removed a little early.
        let _ = fs::File::open(&self.record).and_then(|file| file.set_modified(SystemTime::now()));
    }
}

impl Engine {
    fn hold(&self, digest: Digest) -> Hold {
        let mut held = self.held.lock().expect("no panic holds this lock");
        held.retain(|_, hold| Arc::strong_count(hold) > 1);
        held.entry(digest).or_default().clone()
    }

    fn record_of(&self, digest: Digest) -> PathBuf {
        self.config.folder.join(USES).join(digest.hex())
    }

    /// Makes a layer ready to mount. Of all who need it at once, only one calls `fetch`, which fills the file given.
    pub async fn ensure_layer<E: From<SandboxError>, F: Future<Output = Result<tokio::fs::File, E>>>(
        &self,
        digest: Digest,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<HeldLayer, E> {
        let (hold, record) = (self.hold(digest), self.record_of(digest));
        let turn = hold.lock().await;
        let was_fetched = !self.config.layers().join(digest.hex()).is_dir();
        if was_fetched {
            let file = self.fill(fetch).await?;
            let reply = self.request(&Request::Unpack(digest), &[file.as_fd()])?;
            let bytes: u64 = blocking(move || reply.outcome()).await?;
            fs::write(&record, bytes.to_string()).step("record a layer's size")?;
        }
        drop(turn);
        Ok(HeldLayer { _hold: hold, record, was_fetched })
    }

    /// Makes one layer with the effect of these checkpoints. `fetch` writes them end to end, the lowest first.
    pub async fn squash<E: From<SandboxError>, F: Future<Output = Result<tokio::fs::File, E>>>(
        &self,
        layers: &[Layer],
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<PackedLayer, E> {
        let (packed, file) = (self.fill(fetch).await?, self.empty_file()?);
        let reply = self.request(&Request::Squash(layers.to_vec()), &[packed.as_fd(), file.as_fd()])?;
        Ok(PackedLayer { layer: blocking(move || reply.outcome()).await?, file })
    }

    fn empty_file(&self) -> Result<fs::File> {
        tempfile::tempfile_in(&self.config.folder).step("create a file for a layer")
    }

    async fn fill<E: From<SandboxError>, F: Future<Output = Result<tokio::fs::File, E>>>(
        &self,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<fs::File, E> {
        let mut file = fetch(self.empty_file()?.into()).await?.into_std().await;
        file.rewind().step("read a layer")?;
        Ok(file)
    }

    /// The unpacked layers with the disk that each takes, the least recently used first.
    pub fn layers(&self) -> Result<Vec<(Digest, u64)>> {
        let entries = fs::read_dir(self.config.layers()).step("list the unpacked layers")?.flatten();
        let describe = |digest: Digest| {
            let record = self.record_of(digest);
            let bytes = fs::read_to_string(&record).ok().and_then(|text| text.parse().ok());
            (record.metadata().and_then(|file| file.modified()).ok(), digest, bytes.unwrap_or(0))
        };
        let digests = entries.filter_map(|entry| format!("sha256:{}", entry.file_name().display()).parse().ok());
        let mut layers: Vec<_> = digests.map(describe).collect();
        layers.sort_by_key(|(used, ..)| *used);
        Ok(layers.into_iter().map(|(_, digest, bytes)| (digest, bytes)).collect())
    }

    /// Removes a layer unless it is held. Returns whether it did.
    pub async fn remove_layer(&self, digest: Digest) -> Result<bool> {
        let hold = self.hold(digest);
        // Whoever comes for it from now on waits for the lock, and then finds it gone.
        let Ok(_turn) = hold.try_lock() else { return Ok(false) };
        if Arc::strong_count(&hold) > 2 {
            return Ok(false);
        }
        let reply = self.request(&Request::RemoveLayer(digest), &[])?;
        blocking(move || reply.outcome::<()>()).await?;
        let _ = fs::remove_file(self.record_of(digest));
        Ok(true)
    }

    /// Removes every unpacked layer. Their owners are the sandbox's ids, so an ordinary user's `rm` cannot.
    pub async fn clear_layers(&self) -> Result<()> {
        let reply = self.request(&Request::ClearLayers, &[])?;
        blocking(move || reply.outcome()).await
    }
}
