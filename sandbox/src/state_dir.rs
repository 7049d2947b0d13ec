//! Creates and locks the folder in which an engine stores its state.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Result, SandboxError, Step};

/// In a shared folder, this subfolder has a numbered state folder for each engine.
pub(crate) const SLOTS: &str = "slots";

/// The supervisor of a killed engine has the lock until its sandboxes are gone.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// Creates a folder that only this user can enter, and returns its canonical path. Layers contain
/// setuid programs, which no other user of the host may reach.
pub(crate) fn create_private_dir(dir: &Path) -> Result<PathBuf> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created
        .and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(0o700)))
        .and_then(|()| dir.canonicalize())
        .step(format_args!("use the folder {}", dir.display()))
}

fn open_lock_file(dir: &Path) -> Result<File> {
    File::create(dir.join("lock")).step(format_args!("lock {}", dir.display()))
}

/// Locks `dir` until the returned file is closed. Waits up to [`LOCK_TIMEOUT`].
pub(crate) fn lock_dir(dir: &Path) -> Result<File> {
    let file = open_lock_file(dir)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            locked => {
                let step = format!("lock {}, which another runner may be using", dir.display());
                return locked.map(|()| file).step(step);
            }
        }
    }
}

/// Locks the lowest free slot of a shared folder. Taking the lowest means that a killed engine's
/// slot is soon reused, and so cleaned up.
pub(crate) fn lock_free_slot(shared_dir: &Path) -> Result<(PathBuf, File)> {
    let mut slot = 0;
    loop {
        let dir = create_private_dir(&shared_dir.join(SLOTS).join(slot.to_string()))?;
        let file = open_lock_file(&dir)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => slot += 1,
            locked => {
                locked.step(format_args!("lock {}", dir.display()))?;
                return Ok((dir, file));
            }
        }
    }
}

/// Records the id mapping with which `dir` is first used, and refuses any other. Unpacked layers
/// are owned by host ids, so they are wrong under another mapping.
pub(crate) fn check_id_mapping(dir: &Path, mapping: &str) -> Result<()> {
    let record = dir.join("ids");
    let recorded = fs::read_to_string(&record).unwrap_or_default();
    if recorded.is_empty() {
        return fs::write(&record, mapping).step(format_args!("write {}", record.display()));
    }
    if recorded != mapping {
        return Err(SandboxError::new(format!(
            "{} was made by another user, or with other subordinate ids. The folder is only a \
             cache: remove it as root",
            dir.display()
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engine_gets_the_lowest_free_slot() {
        let shared = tempfile::tempdir().unwrap();
        let (first, first_lock) = lock_free_slot(shared.path()).unwrap();
        let (second, _second_lock) = lock_free_slot(shared.path()).unwrap();
        assert!(first.ends_with("slots/0") && second.ends_with("slots/1"));
        first_lock.unlock().unwrap();
        assert_eq!(lock_free_slot(shared.path()).unwrap().0, first);
    }

    #[test]
    fn a_dir_is_refused_under_another_id_mapping() {
        let dir = tempfile::tempdir().unwrap();
        let is_accepted = |mapping| check_id_mapping(dir.path(), mapping).is_ok();
        assert_eq!(["0 1 1", "0 2 2", "0 1 1"].map(is_accepted), [true, false, true]);
    }
}
