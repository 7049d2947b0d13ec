//! The layers that are unpacked on this host.

mod flush;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Seek;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use berth_protocol::Digest;
use berth_protocol::image::Layer;

use super::{Engine, Home, private_folder};
use crate::container::size_of_copies;
use crate::error::{Result, SandboxError, Step, blocking};
use crate::layer::PackedLayer;
use crate::supervisor::{COPIES, Request};

/// The folder of a second cache, whose layers are virtual machines' disks.
pub(super) const DISKS: &str = "disks";

/// Locked while this engine unpacks or removes the layer.
type Turn = Arc<tokio::sync::Mutex<()>>;

pub(super) struct Cache {
    pub(super) layers: PathBuf,
    /// Has a record for each layer, which holds the disk that it takes, and was modified when it
    /// was last used. Until the layer has been flushed, the record also holds the id of the
    /// boot in which it was unpacked. Whoever uses the layer, in any engine, holds a shared
    /// lock on it.
    uses: PathBuf,
    turns: Mutex<HashMap<Digest, Turn>>,
    flusher: flush::Flusher,
}

impl Cache {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let (layers, uses) =
            (private_folder(&folder.join("layers"))?, private_folder(&folder.join("uses"))?);
        Ok(Self { layers, uses, turns: Mutex::default(), flusher: flush::Flusher::start()? })
    }

    fn turn(&self, digest: Digest) -> Turn {
        let mut turns = self.turns.lock().expect("no panic holds this lock");
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(digest).or_default().clone()
    }

    /// `None` if `lock` fails, or if the record was removed meanwhile.
    fn locked_record(
        &self,
        digest: Digest,
        lock: fn(&File) -> Result<(), fs::TryLockError>,
    ) -> Result<Option<File>> {
        let record = File::options().append(true).create(true).open(self.uses.join(digest.hex()));
        let record = record.step("open a layer's record")?;
        match lock(&record) {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => {
                locked.step("lock a layer's record")?;
                Ok((record.metadata().step("read a layer's record")?.nlink() > 0).then_some(record))
            }
        }
    }
}

/// While it lives, the layer stays unpacked.
pub struct HeldLayer {
    record: File,
    /// Whether it had to be fetched.
    pub was_fetched: bool,
}

impl Drop for HeldLayer {
    fn drop(&mut self) {
        // At worst the layer is removed a little early.
        let _ = self.record.set_modified(SystemTime::now());
    }
}

impl Engine {
    /// Makes a layer ready to mount. Of all who need it at once, only one calls `fetch`, which
    /// fills the file given.
    ///
    /// The file that it returns is used up. Dropping the future cancels the unpacking.
    pub async fn ensure_layer<
        E: From<SandboxError>,
        F: Future<Output = Result<tokio::fs::File, E>>,
    >(
        &self,
        digest: Digest,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<HeldLayer, E> {
        let (turn, unpacked) = (self.cache.turn(digest), self.cache.layers.join(digest.hex()));
        let _turn = turn.lock().await;
        let record_path = self.cache.uses.join(digest.hex());
        if unpacked.is_dir() && !self.cache.flusher.vouch_for(&record_path) {
            self.remove_layer(digest).await?;
        }
        let record = loop {
            match self.cache.locked_record(digest, File::try_lock_shared)? {
                Some(record) => break record,
                None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            }
        };
        let was_fetched = !unpacked.is_dir();
        if was_fetched {
            let file = self.fill(fetch).await?;
            let reply = self.request(&Request::Unpack(digest), &[file.as_fd()])?;
            let bytes: u64 = reply.await_outcome().await?;
            self.cache.flusher.record(&record_path, bytes).step("record a layer's size")?;
            // A pod's supervisor has the layer in its own container.
            if let Home::Pod(..) = self.home {
                private_folder(&unpacked)?;
            }
        }
        Ok(HeldLayer { record, was_fetched })
    }

    /// Makes one layer with the effect of these checkpoints. `fetch` writes them end to end, the
    /// lowest first.
    pub async fn squash<E: From<SandboxError>, F: Future<Output = Result<tokio::fs::File, E>>>(
        &self,
        layers: &[Layer],
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<PackedLayer, E> {
        let (packed, file) = (self.fill(fetch).await?, self.empty_file()?);
        let reply =
            self.request(&Request::Squash(layers.to_vec()), &[packed.as_fd(), file.as_fd()])?;
        Ok(PackedLayer::new(reply.await_outcome().await?, file))
    }

    fn empty_file(&self) -> Result<fs::File> {
        tempfile::tempfile_in(&self.folder).step("create a file for a layer")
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
        let entries = fs::read_dir(&self.cache.layers).step("list the unpacked layers")?.flatten();
        let describe = |digest: Digest| {
            let record = self.cache.uses.join(digest.hex());
            let bytes = fs::read_to_string(&record)
                .ok()
                .and_then(|text| text.split(' ').next()?.parse().ok());
            let copies =
                size_of_copies(&self.cache.layers.with_file_name(COPIES).join(digest.hex()));
            (
                record.metadata().and_then(|file| file.modified()).ok(),
                digest,
                bytes.unwrap_or(0) + copies,
            )
        };
        let digests = entries
            .filter_map(|entry| format!("sha256:{}", entry.file_name().display()).parse().ok());
        let mut layers: Vec<_> = digests.map(describe).collect();
        layers.sort_by_key(|(used, ..)| *used);
        Ok(layers.into_iter().map(|(_, digest, bytes)| (digest, bytes)).collect())
    }

    /// Removes a layer unless it is held. Returns whether it did.
    pub async fn remove_layer(&self, digest: Digest) -> Result<bool> {
        // Whoever comes for it from now on waits for the lock, and then finds it gone.
        let Some(_record) = self.cache.locked_record(digest, File::try_lock)? else {
            return Ok(false);
        };
        let reply = self.request(&Request::RemoveLayer(digest), &[])?;
        blocking(move || reply.outcome::<()>()).await?;
        let _ = fs::remove_dir(self.cache.layers.join(digest.hex()));
        let _ = fs::remove_file(self.cache.uses.join(digest.hex()));
        Ok(true)
    }

    /// Removes every unpacked layer. Their owners are the sandbox's ids, so an ordinary user's `rm`
    /// cannot.
    pub async fn clear_layers(&self) -> Result<()> {
        crate::HostSession::remove_tree(&self.folder.join(DISKS))?;
        let reply = self.request(&Request::ClearLayers, &[])?;
        blocking(move || reply.outcome()).await
    }
}
