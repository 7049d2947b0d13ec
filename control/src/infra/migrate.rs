//! Copying one machine's control plane to PostgreSQL and a blob store. The original is left as it
//! was.

use berth_protocol::lease::LEASE_PERIOD;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::error::{ControlError, Result};
use super::storage::{DATABASE, Storage};

/// What [`migrate`] copied.
#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    /// How many rows were copied.
    pub records: u64,
    /// How many layers the new blob store has.
    pub layers: usize,
    /// The file that every server of the new database needs.
    pub sealing_key: std::path::PathBuf,
}

/// Copies `from`, which must not be running. The records are copied last and in one transaction, so
/// an interrupted run can be repeated.
pub async fn migrate(
    from: &Storage,
    database_url: berth_protocol::Secret,
    blob_url: url::Url,
) -> Result<Migrated> {
    if !from.folder.join(DATABASE).exists() {
        return Err(ControlError::not_found(format!(
            "{} has no berth database. Check --data-dir",
            from.folder.display()
        )));
    }
    let (old_store, old_blobs) = from.open(LEASE_PERIOD).await?;
    let to = Storage { database_url: Some(database_url), blob_url: Some(blob_url), ..from.clone() };
    let (store, blobs) = to.open(LEASE_PERIOD).await?;
    if !store.users().await?.is_empty() {
        return Err(ControlError::conflict(
            "the target database is in use by berth already. Name an empty one",
        ));
    }
    let (digests, old_blobs, blobs) = (old_blobs.list().await?, &old_blobs, &blobs);
    let copy = |digest| async move {
        if !blobs.has(digest).await? {
            let mut chunks = old_blobs.get(digest).await?.into_data_stream();
            blobs.put(digest, &mut chunks, |_| Ok(())).await?;
        }
        Ok::<_, ControlError>(())
    };
    stream::iter(digests.iter().copied()).map(copy).buffer_unordered(4).try_collect::<()>().await?;
    let records = store.copy_from(&old_store).await?;
    Ok(Migrated { records, layers: digests.len(), sealing_key: from.key_file() })
}
