//! Where a control plane keeps its records, its blobs and its sealing key, and the check that they
//! belong together.

use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::Secret;

use super::blobs::{BLOBS, Blobs};
use super::db::settings::Setting;
use super::db::{Database, Store};
use super::disk::Disk;
use super::error::{ControlError, Result};

pub(crate) const DATABASE: &str = "berth.db";
pub(crate) const SEALING_KEY: &str = "sealing.key";

/// Where a control plane stores its data.
#[derive(Clone, Default)]
pub struct Storage {
    /// Holds whatever is not named below. Only one process may use it at a time.
    pub folder: PathBuf,
    /// A PostgreSQL database, which several servers may share. It needs `blob_url`.
    pub database_url: Option<Secret>,
    /// `s3://BUCKET[/PREFIX]`, reached as the `AWS_` variables say, or `file:///FOLDER`.
    pub blob_url: Option<url::Url>,
    /// The file of the sealing key, if it is not in `folder`.
    pub sealing_key: Option<PathBuf>,
}

impl Storage {
    /// Stores everything in one folder, with SQLite.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub(crate) fn key_file(&self) -> PathBuf {
        self.sealing_key.clone().unwrap_or(self.folder.join(SEALING_KEY))
    }

    pub(crate) fn open_disk(&self, reserve: u64) -> Result<Disk> {
        let blob_folder = match &self.blob_url {
            Some(url) => url.to_file_path().ok().filter(|_| url.scheme() == "file"),
            None => Some(self.folder.join(BLOBS)),
        };
        Disk::open(self.database_url.is_none().then_some(&*self.folder), blob_folder, reserve)
    }

    /// Opens the database and the blob store, and checks that they belong together.
    pub(crate) async fn open(&self, lease_period: Duration) -> Result<(Store, Blobs)> {
        let database = match (&self.database_url, &self.blob_url) {
            (Some(_), None) => {
                return Err(ControlError::invalid(
                    "a shared database needs a shared blob store. Add --blob-url",
                ));
            }
            (Some(url), Some(_)) => Database::Postgres(url.expose().into()),
            (None, _) => Database::Sqlite(self.folder.join(DATABASE)),
        };
        let store = Store::open(database, &self.key_file(), lease_period).await?;
        let blobs = match &self.blob_url {
            Some(url) => check_pairing(&store, Blobs::at(url)?, url).await?,
            None => {
                refuse_external_blobs(&store).await.and_then(|()| Blobs::in_folder(&self.folder))?
            }
        };
        Ok((store, blobs))
    }
}

/// Fails if the database's blobs are in a blob store outside its data folder.
pub(crate) async fn refuse_external_blobs(store: &Store) -> Result<()> {
    match store.setting(Setting::BlobStore).await? {
        Some(_) => Err(ControlError::conflict(
            "this database's layers are not in its data folder, but at the --blob-url of `berth \
             server`",
        )),
        None => Ok(()),
    }
}

/// Checks that the blob store belongs to this database: both have the same random mark. If two
/// databases shared a store, each would delete the other's blobs.
async fn check_pairing(store: &Store, blobs: Blobs, url: &url::Url) -> Result<Blobs> {
    match (blobs.mark().await?, store.setting(Setting::BlobStore).await?) {
        (Some(found), Some(expected)) if found == expected => Ok(blobs),
        (Some(_), _) => Err(ControlError::conflict(format!(
            "{url} holds the layers of another database. Choose another prefix"
        ))),
        (None, _) if store.has_blobs().await? => Err(ControlError::conflict(format!(
            "{url} does not hold this database's layers. To move them from a data folder, run: \
             berth migrate"
        ))),
        (None, _) => {
            let mark =
                store.init_setting(Setting::BlobStore, &uuid::Uuid::new_v4().to_string()).await?;
            blobs.set_mark(mark).await.map(|()| blobs)
        }
    }
}
