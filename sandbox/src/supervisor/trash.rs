//! The trash, for folders that are no longer needed. A folder is moved there at once and removed
//! later, so that no start waits for the removal or fails because of it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use crate::state_dir::SLOTS;
use crate::thread::lock;

const TRASH: &str = "trash";
/// The extension of a file that says why the entry of the same name could not be removed.
const ERROR_EXTENSION: &str = "error";

/// The trash of the engine with this state folder.
pub(crate) fn dir(state_dir: &Path) -> PathBuf {
    state_dir.join(TRASH)
}

/// Moves a path into the engine's trash. A missing path is not an error.
pub(crate) fn move_to_trash(path: &Path, state_dir: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    fs::create_dir_all(state_dir.join(TRASH))?;
    fs::rename(path, state_dir.join(TRASH).join(now.to_string()))
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Removes every entry that can be removed, and writes an error file beside each of the others.
pub(super) fn empty(state_dir: &Path) {
    static EMPTYING: Mutex<()> = Mutex::new(());
    let _guard = lock(&EMPTYING);
    for entry in entries(&state_dir.join(TRASH)) {
        let entry = entry.with_extension("");
        // The error file is only for `berth doctor`. The log has the same message.
        let _ = match berth_tree::remove(&entry) {
            Ok(()) => fs::remove_file(entry.with_extension(ERROR_EXTENSION)),
            Err(error) => {
                eprintln!("berth: cannot remove {}: {error}", entry.display());
                fs::write(entry.with_extension(ERROR_EXTENSION), error.to_string())
            }
        };
    }
}

/// The paths that the engines of this folder could not remove, each with the cause.
pub fn leftovers(dir: &Path) -> Vec<(PathBuf, String)> {
    let state_dirs = [dir.to_owned()].into_iter().chain(entries(&dir.join(SLOTS)));
    let error_files = state_dirs
        .flat_map(|state_dir| entries(&state_dir.join(TRASH)))
        .filter(|path| path.extension() == Some(ERROR_EXTENSION.as_ref()));
    error_files
        .map(|error_file| {
            (error_file.with_extension(""), fs::read_to_string(error_file).unwrap_or_default())
        })
        .filter(|(entry, _)| entry.symlink_metadata().is_ok())
        .collect()
}
