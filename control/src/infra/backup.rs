//! Backups of one machine's control plane: a tar of its database, its sealing key and its blobs.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::{fs, io};

use berth_protocol::lease::LEASE_PERIOD;
use berth_protocol::{Digest, Hasher};

use super::blobs;
use super::blobs::BLOBS;
use super::db::{Database, Store, copy_sqlite};
use super::error::{ControlError, Result};
use super::storage::{DATABASE, SEALING_KEY, refuse_external_blobs};

/// The name of the tar's last entry. That has the format's version and the database's digest, and
/// shows that the tar is complete.
const TRAILER: &str = "berth-backup";
const VERSION: &str = "1";

fn trailer(database: &Path) -> io::Result<String> {
    Ok(format!("{VERSION} {}\n", digest(&mut File::open(database)?)?))
}

fn digest(file: &mut File) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    io::copy(file, &mut hasher).map(|_| hasher.finish())
}

/// Writes a backup of the control plane in `folder`, which may be running.
pub async fn back_up(folder: &Path, out: impl Write) -> Result<()> {
    if !folder.join(DATABASE).exists() {
        return Err(ControlError::not_found(format!(
            "{} has no berth database. Check --data-dir",
            folder.display()
        )));
    }
    let failed = |error: io::Error| ControlError::internal("write the backup", &error);
    let store = Store::open(
        Database::Sqlite(folder.join(DATABASE)),
        &folder.join(SEALING_KEY),
        LEASE_PERIOD,
    )
    .await?;
    refuse_external_blobs(&store).await?;
    // Every blob that the copy names is stored before it is made, and none is removed while this is
    // held.
    let removals = blobs::removal_lock(folder).map_err(failed)?;
    removals.lock_shared().map_err(failed)?;
    let scratch = tempfile::tempdir_in(folder).map_err(failed)?;
    let database = scratch.path().join(DATABASE);
    copy_sqlite(&folder.join(DATABASE), &database).await?;

    let write = || {
        let mut tar = tar::Builder::new(io::BufWriter::new(out));
        tar.append_path_with_name(&database, DATABASE)?;
        tar.append_path_with_name(folder.join(SEALING_KEY), SEALING_KEY)?;
        for entry in fs::read_dir(folder.join(BLOBS))? {
            let name = Path::new(BLOBS).join(entry?.file_name());
            if blob_digest(&name).is_some() {
                tar.append_path_with_name(folder.join(&name), name)?;
            }
        }
        fs::write(scratch.path().join(TRAILER), trailer(&database)?)?;
        tar.append_path_with_name(scratch.path().join(TRAILER), TRAILER)?;
        tar.into_inner()?.flush()
    };
    write().map_err(failed)
}

fn blob_digest(name: &Path) -> Option<Digest> {
    format!("sha256:{}", name.strip_prefix(BLOBS).ok()?.to_str()?).parse().ok()
}

/// Makes `folder`, which must not exist, from a backup. It appears only once all of the backup has
/// been checked.
pub async fn restore(folder: &Path, backup: impl Read) -> Result<()> {
    if folder.exists() {
        let advice = "Restore into an empty data folder, named with --data-dir";
        return Err(ControlError::conflict(format!(
            "{} exists already. {advice}",
            folder.display()
        )));
    }
    let failed = |error: io::Error| ControlError::internal("restore the backup", &error);
    let staged = tempfile::tempdir_in(folder.parent().unwrap_or(folder)).map_err(failed)?;
    unpack(backup, staged.path()).map_err(failed)?;
    let database = Database::Sqlite(staged.path().join(DATABASE));
    Store::open(database, &staged.path().join(SEALING_KEY), LEASE_PERIOD).await?.close().await;
    fs::rename(staged.path(), folder).map_err(failed)
}

fn unpack(backup: impl Read, into: &Path) -> io::Result<()> {
    let not_a_backup = || io::Error::other("the file is not a whole backup from `berth backup`");
    fs::create_dir_all(into.join(BLOBS))?;
    for entry in tar::Archive::new(io::BufReader::new(backup)).entries()? {
        let mut entry = entry.map_err(|_| not_a_backup())?;
        let name = entry.path()?.into_owned();
        let expected = blob_digest(&name);
        if expected.is_none()
            && ![DATABASE, SEALING_KEY, TRAILER].iter().any(|known| name == Path::new(known))
        {
            return Err(not_a_backup());
        }
        let mut file = std::os::unix::fs::OpenOptionsExt::mode(&mut File::options(), 0o600)
            .write(true)
            .create_new(true)
            .open(into.join(&name))?;
        if io::copy(&mut entry, &mut file)? != entry.size() {
            return Err(not_a_backup());
        }
        file.sync_all()?;
        if let Some(expected) = expected
            && digest(&mut File::open(into.join(&name))?)? != expected
        {
            return Err(io::Error::other(format!("the backup's layer {expected} is corrupt")));
        }
    }
    match fs::read_to_string(into.join(TRAILER)).map_err(|_| not_a_backup())? {
        found if found.split(' ').next() != Some(VERSION) => {
            Err(io::Error::other("the backup is from a newer berth. Upgrade berth on this machine"))
        }
        found if found != trailer(&into.join(DATABASE))? => {
            Err(io::Error::other("the backup's database is corrupt"))
        }
        _ => fs::remove_file(into.join(TRAILER)),
    }
}
