//! The blob store: layers and uploads, each stored under its digest, in a folder or in S3.

mod queries;
mod uploads;

pub(crate) use self::queries::{
    Referrer, add_reference, expire_all_but, holds, keep, may_read, release, release_all,
    release_all_but, release_soon, release_unused_uploads,
};

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use berth_protocol::image::Layer;
use berth_protocol::{Digest, ErrorCode, Hasher};
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::error::{ControlError, Result};

/// The folder of blobs, relative to the control plane's folder.
pub(crate) const BLOBS: &str = "blobs/sha256";

/// The object that says which database the store belongs to.
const MARK: &str = "berth-store";

/// An upload that sends nothing for this long has been abandoned.
const UPLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// In a folder that servers share, a partial upload that has not grown for this long is abandoned.
const STAGED_UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// The file to lock exclusively while removing blobs. A backup takes a shared lock on it.
pub(crate) fn removal_lock(control: &std::path::Path) -> std::io::Result<std::fs::File> {
    std::fs::File::open(control.join(BLOBS))
}

/// A handle to the blob store.
pub(crate) struct Blobs(Arc<dyn ObjectStore>);

impl Blobs {
    pub(crate) fn in_folder(control: &std::path::Path) -> Result<Self> {
        let folder = &control.join(BLOBS);
        std::fs::create_dir_all(folder).map_err(|error| unusable(folder, &error))?;
        Self::local(folder, Duration::ZERO)
    }

    /// Opens a folder, and removes partial uploads that are older than `age`. Those are named
    /// `<name>#<number>`.
    fn local(folder: &std::path::Path, age: Duration) -> Result<Self> {
        let store = LocalFileSystem::new_with_prefix(folder)?.with_fsync(true);
        for entry in std::fs::read_dir(folder).map_err(|error| unusable(folder, &error))?.flatten()
        {
            let is_old = || {
                entry
                    .metadata()
                    .and_then(|file| file.modified())
                    .is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
            };
            if entry.file_name().as_encoded_bytes().contains(&b'#')
                && is_old()
                && let Err(error) = std::fs::remove_file(entry.path())
            {
                tracing::warn!(%error, "cannot remove {}", entry.path().display());
            }
        }
        Ok(Self(Arc::new(store)))
    }

    /// Opens the blob store at an `s3://` or `file://` URL.
    pub(crate) fn at(url: &url::Url) -> Result<Self> {
        match (url.scheme(), url.host_str(), url.to_file_path()) {
            ("s3", Some(bucket), _) => {
                // Runners repeat what fails, and a layer of any size must have the time that it
                // needs.
                let retry = RetryConfig {
                    max_retries: 2,
                    retry_timeout: Duration::from_secs(5),
                    ..Default::default()
                };
                let s3 = AmazonS3Builder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry)
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "24h")
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s");
                let prefix = Path::from_url_path(url.path()).map_err(object_store::Error::from)?;
                Ok(Self(Arc::new(PrefixStore::new(s3.build()?, prefix))))
            }
            ("file", _, Ok(folder)) => Self::local(&folder, STAGED_UPLOAD_TIMEOUT),
            _ => Err(ControlError::invalid(
                "the blob store's URL must be s3://BUCKET[/PREFIX] or file:///FOLDER",
            )),
        }
    }

    /// The random value that pairs this store with a database, if it has one.
    pub(crate) async fn mark(&self) -> Result<Option<String>> {
        match self.0.get(&MARK.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(String::from_utf8_lossy(&found?.bytes().await?).into_owned())),
        }
    }

    pub(crate) async fn set_mark(&self, mark: String) -> Result<()> {
        Ok(self.0.put(&MARK.into(), mark.into()).await.map(drop)?)
    }

    pub(crate) async fn list(&self) -> Result<Vec<Digest>> {
        let objects: Vec<_> = self.0.list(None).try_collect().await?;
        Ok(objects
            .iter()
            .filter_map(|object| format!("sha256:{}", object.location).parse().ok())
            .collect())
    }

    /// Stores the body if it has this digest and `check_size` allows it, and nothing otherwise.
    /// Returns its size.
    ///
    /// It is written once, under a temporary name.
    pub(crate) async fn put(
        &self,
        digest: Digest,
        chunks: &mut BodyDataStream,
        check_size: impl Fn(u64) -> Result<()>,
    ) -> Result<u64> {
        let mut upload = BufWriter::new(self.0.clone(), path(digest)).with_max_concurrency(2);
        let copy = async {
            let (mut hasher, mut bytes) = (Hasher::default(), 0);
            let cut_short = || {
                ControlError::new(
                    ErrorCode::UploadCorrupt,
                    "the upload was cut short. Send it again",
                )
            };
            while let Some(chunk) = tokio::time::timeout(UPLOAD_IDLE_TIMEOUT, chunks.next())
                .await
                .map_err(|_| cut_short())?
            {
                let chunk = chunk.map_err(|_| cut_short())?;
                bytes += chunk.len() as u64;
                check_size(bytes)?;
                hasher.update(&chunk);
                upload.put(chunk).await?;
            }
            match hasher.finish() {
                actual if actual == digest => Ok(bytes),
                actual => Err(ControlError::new(
                    ErrorCode::UploadCorrupt,
                    format!("the upload has the digest {actual}, not {digest}"),
                )),
            }
        };
        match copy.await {
            Ok(bytes) => upload
                .shutdown()
                .await
                .map(|()| bytes)
                .map_err(|error| ControlError::internal("use the blob store", &error)),
            Err(error) => upload.abort().await.map_err(Into::into).and(Err(error)),
        }
    }

    pub(crate) async fn get(&self, digest: Digest) -> Result<Body> {
        Ok(match self.0.get(&path(digest)).await.map_err(|error| missing(digest, error))?.payload {
            // The store's own stream would read it 8 KiB at a time, each on a blocking thread.
            GetResultPayload::File(file, _) => Body::from_stream(ReaderStream::with_capacity(
                tokio::fs::File::from_std(file),
                256 << 10,
            )),
            GetResultPayload::Stream(chunks) => Body::from_stream(chunks),
        })
    }

    pub(crate) async fn size(&self, digest: Digest) -> Result<u64> {
        Ok(self.0.head(&path(digest)).await.map_err(|error| missing(digest, error))?.size)
    }

    /// Reads a part of a blob into memory.
    pub(crate) async fn read(&self, digest: Digest, range: Range<u64>) -> Result<Bytes> {
        // A store refuses an empty range.
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.0.get_range(&path(digest), range).await.map_err(|error| missing(digest, error))
    }

    pub(crate) async fn has(&self, digest: Digest) -> Result<bool> {
        match self.0.head(&path(digest)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub(crate) async fn remove(&self, digest: Digest) -> Result<()> {
        match self.0.delete(&path(digest)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Fails unless all of these layers are stored.
    pub(crate) async fn require(&self, layers: &[Layer]) -> Result<()> {
        for layer in layers {
            self.0.head(&path(layer.digest)).await.map_err(|error| missing(layer.digest, error))?;
        }
        Ok(())
    }
}

fn unusable(folder: &std::path::Path, error: &std::io::Error) -> ControlError {
    ControlError::internal(format_args!("use {}", folder.display()), error)
}

fn path(digest: Digest) -> Path {
    Path::from(digest.hex())
}

fn missing(digest: Digest, error: object_store::Error) -> ControlError {
    match error {
        object_store::Error::NotFound { .. } => ControlError::new(
            ErrorCode::LayerNotFound,
            format!("the layer {digest} is not in the blob store"),
        ),
        other => other.into(),
    }
}
