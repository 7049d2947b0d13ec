//! The cache of unpacked layers, which several engines on one host may share.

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

use super::Engine;
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Ownership, PackedLayer, UnpackTarget};
use crate::state_dir::create_private_dir;
use crate::supervisor::Request;
use crate::supervisor::layers::{COPIES, size_of_copies};
use crate::thread::blocking;

/// The subfolder of a second cache, whose layers are disk images for VMs.
pub(crate) const DISK_IMAGE_CACHE: &str = "disks";

/// Locked while this engine unpacks or removes the layer.
type LayerLock = Arc<tokio::sync::Mutex<()>>;

/// The folders of the layer cache.
pub(crate) struct Cache {
    /// Has a folder for each unpacked layer, named by its digest.
    pub(crate) layers: PathBuf,
    /// Has a record file for each layer. The record contains the layer's size on disk, and until
    /// the layer is flushed, the id of the boot that unpacked it. Its modification time is the
    /// layer's last use. Every user of the layer, in any engine, has a shared lock on the record.
    records: PathBuf,
    layer_locks: Mutex<HashMap<Digest, LayerLock>>,
    flusher: flush::Flusher,
}

impl Cache {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let layers = create_private_dir(&dir.join("layers"))?;
        let records = create_private_dir(&dir.join("uses"))?;
        Ok(Self {
            layers,
            records,
            layer_locks: Mutex::default(),
            flusher: flush::Flusher::start()?,
        })
    }

    fn layer_lock(&self, digest: Digest) -> LayerLock {
        let mut layer_locks = self.layer_locks.lock().expect("no panic holds this lock");
        layer_locks.retain(|_, layer_lock| Arc::strong_count(layer_lock) > 1);
        layer_locks.entry(digest).or_default().clone()
    }

    /// Opens the layer's record and locks it with `lock`. Returns `None` if the lock is taken, or
    /// if the record was removed before it was locked.
    fn try_lock_record(
        &self,
        digest: Digest,
        lock: fn(&File) -> Result<(), fs::TryLockError>,
    ) -> Result<Option<File>> {
        let record =
            File::options().append(true).create(true).open(self.records.join(digest.hex()));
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

/// Prevents a layer's removal from the cache until it is dropped.
pub struct PinnedLayer {
    record: File,
    /// Whether the layer was missing from the cache.
    pub was_fetched: bool,
}

impl Drop for PinnedLayer {
    fn drop(&mut self) {
        // At worst the layer is removed a little early.
        let _ = self.record.set_modified(SystemTime::now());
    }
}

/// Unpacks a layer as this process. `target` appears only when it is complete.
fn unpack_whole(packed: File, digest: Digest, target: &Path) -> Result<()> {
    let step = format!("make {}", target.display());
    let staging = berth_tree::TempTree::new_in(target.parent().unwrap_or(target)).step(&step)?;
    let files = staging.path().join("files");
    fs::create_dir(&files).step(&step)?;
    layer::unpack(packed, digest, &files, Ownership::Plain, UnpackTarget::Empty)?;
    fs::rename(files, target).step(&step)
}

impl Engine {
    /// Makes a layer ready to mount, and pins it. If the layer is not cached, `fetch` must write it
    /// to the given file and return that file. Only one of several concurrent callers fetches.
    ///
    /// The file is consumed. Dropping the future cancels the unpacking.
    pub async fn ensure_layer<
        E: From<SandboxError>,
        F: Future<Output = Result<tokio::fs::File, E>>,
    >(
        &self,
        digest: Digest,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<PinnedLayer, E> {
        let layer_lock = self.cache.layer_lock(digest);
        let _guard = layer_lock.lock().await;
        let unpacked = self.cache.layers.join(digest.hex());
        let record_path = self.cache.records.join(digest.hex());
        if unpacked.is_dir() && !self.cache.flusher.is_complete(&record_path) {
            self.remove_layer(digest).await?;
        }
        let record = loop {
            match self.cache.try_lock_record(digest, File::try_lock_shared)? {
                Some(record) => break record,
                None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            }
        };
        let was_fetched = !unpacked.is_dir();
        if was_fetched {
            let file = self.fetch_to_file(fetch).await?;
            let reply = self.request(&Request::Unpack(digest), &[file.as_fd()])?;
            let bytes: u64 = reply.await_result().await?;
            self.cache.flusher.record(&record_path, bytes).step("record a layer's size")?;
            self.isolation.mark_unpacked(&unpacked)?;
        }
        Ok(PinnedLayer { record, was_fetched })
    }

    /// As [`Self::ensure_layer`], for [`crate::SandboxSpec::agent_layer`]. A pod keeps such a layer
    /// for as long as it runs, and so needs no pin.
    pub async fn ensure_agent_layer<
        E: From<SandboxError>,
        F: Future<Output = Result<tokio::fs::File, E>>,
    >(
        &self,
        digest: Digest,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<Option<PinnedLayer>, E> {
        let Some(target) = self.isolation.agent_dir(digest) else {
            return self.ensure_layer(digest, fetch).await.map(Some);
        };
        if !target.is_dir() {
            let file = self.fetch_to_file(fetch).await?;
            blocking(move || unpack_whole(file, digest, &target)).await?;
        }
        Ok(None)
    }

    /// Makes a layer of the tar that `write` writes to the given file.
    pub async fn pack_archive<
        E: From<SandboxError>,
        F: Future<Output = Result<tokio::fs::File, E>>,
    >(
        &self,
        write: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<PackedLayer, E> {
        let (tar, scratch) = (self.fetch_to_file(write).await?, self.dir.clone());
        let pack = move || PackedLayer::write(&scratch, |out| layer::compress_archive(tar, out));
        Ok(blocking(pack).await?)
    }

    /// Merges these checkpoint layers into one. `fetch` must write them to the given file one after
    /// another, the lowest first.
    pub async fn squash<E: From<SandboxError>, F: Future<Output = Result<tokio::fs::File, E>>>(
        &self,
        layers: &[Layer],
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<PackedLayer, E> {
        let packed = self.fetch_to_file(fetch).await?;
        let file = self.temp_file()?;
        let reply =
            self.request(&Request::Squash(layers.to_vec()), &[packed.as_fd(), file.as_fd()])?;
        Ok(PackedLayer::new(reply.await_result().await?, file))
    }

    fn temp_file(&self) -> Result<fs::File> {
        tempfile::tempfile_in(&self.dir).step("create a file for a layer")
    }

    async fn fetch_to_file<
        E: From<SandboxError>,
        F: Future<Output = Result<tokio::fs::File, E>>,
    >(
        &self,
        fetch: impl FnOnce(tokio::fs::File) -> F,
    ) -> Result<fs::File, E> {
        let mut file = fetch(self.temp_file()?.into()).await?.into_std().await;
        file.rewind().step("read a layer")?;
        Ok(file)
    }

    /// The cached layers with their sizes on disk, the least recently used first.
    pub fn layers(&self) -> Result<Vec<(Digest, u64)>> {
        let entries = fs::read_dir(&self.cache.layers).step("list the unpacked layers")?.flatten();
        let describe = |digest: Digest| {
            let record = self.cache.records.join(digest.hex());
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
        layers.sort_by_key(|(last_used, ..)| *last_used);
        Ok(layers.into_iter().map(|(_, digest, bytes)| (digest, bytes)).collect())
    }

    /// Removes a layer unless it is pinned. Returns whether the layer was removed.
    pub async fn remove_layer(&self, digest: Digest) -> Result<bool> {
        // From here on, another user of the layer waits for this lock, and then finds the layer
        // gone.
        let Some(_record) = self.cache.try_lock_record(digest, File::try_lock)? else {
            return Ok(false);
        };
        let reply = self.request(&Request::RemoveLayer(digest), &[])?;
        blocking(move || reply.receive_result::<()>()).await?;
        let _ = fs::remove_dir(self.cache.layers.join(digest.hex()));
        let _ = fs::remove_file(self.cache.records.join(digest.hex()));
        Ok(true)
    }

    /// Removes every unpacked layer. Their files belong to the sandboxes' ids, so a non-root user
    /// cannot remove them with `rm`.
    pub async fn clear_layers(&self) -> Result<()> {
        crate::HostSession::remove_tree(&self.dir.join(DISK_IMAGE_CACHE))?;
        let reply = self.request(&Request::ClearLayers, &[])?;
        blocking(move || reply.receive_result()).await
    }
}
