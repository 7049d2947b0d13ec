//! Copying one machine's control plane to PostgreSQL and a blob store. The original is left as it
//! was.

use berth_protocol::lease::LEASE_PERIOD;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::error::{ControlError, Result};
use super::storage::{DATABASE, Storage};

#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    pub records: u64,
    pub layers: usize,
    /// The file that every server of the new database needs.
    pub sealing_key: std::path::PathBuf,
}

/// `from` must not be running. The records appear at once and last, so a run that is cut short can
/// be repeated.
pub async fn migrate(
    from: &Storage,
    database_url: berth_protocol::Secret,
    blob_url: url::Url,
) -> Result<Migrated> {
    if !from.folder.join(DATABASE).exists() {
        return Err(ControlError::not_found(format!(
            "{} holds no data of berth's",
            from.folder.display()
        )));
    }
    let (old_store, old_blobs) = from.open(LEASE_PERIOD).await?;
    let to = Storage { database_url: Some(database_url), blob_url: Some(blob_url), ..from.clone() };
    let (store, blobs) = to.open(LEASE_PERIOD).await?;
    if !store.users().await?.is_empty() {
        return Err(ControlError::conflict(
            "that database is in use by berth already. Name an empty one",
        ));
    }
    let (digests, old_blobs, blobs) = (old_blobs.list().await?, &old_blobs, &blobs);
    let copy = |digest| async move {
        match blobs.has(digest).await? {
            true => Ok(()),
            false => blobs
                .put(digest, &mut old_blobs.get(digest).await?.into_data_stream(), |_| Ok(()))
                .await
                .map(drop),
        }
    };
    stream::iter(digests.iter().copied()).map(copy).buffer_unordered(4).try_collect::<()>().await?;
    let records = store.copy_from(&old_store).await?;
    Ok(Migrated { records, layers: digests.len(), sealing_key: from.key_file() })
}
