//! Leftovers. They are moved aside at once and removed later, so that no start waits for them or
//! fails on them.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use crate::error::lock;

const FOLDER: &str = "trash";
/// The extension of a note that says why the entry of the same name is still there.
const NOTE: &str = "error";

pub(crate) fn folder(home: &Path) -> PathBuf {
    home.join(FOLDER)
}

/// Moves a path into the trash of the engine whose folder is `home`. It is no error if there is
/// nothing to move.
pub(crate) fn set_aside(path: &Path, home: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    fs::create_dir_all(home.join(FOLDER))?;
    fs::rename(path, home.join(FOLDER).join(now.to_string()))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Removes all that can be removed, and leaves a note beside the rest.
pub(super) fn empty(home: &Path) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    for entry in entries(&home.join(FOLDER)) {
        let entry = entry.with_extension("");
        // A note is only for `berth doctor`, and the log has the same words.
        let _ = match berth_tree::remove(&entry) {
            Ok(()) => fs::remove_file(entry.with_extension(NOTE)),
            Err(error) => {
                eprintln!("berth: cannot remove {}: {error}", entry.display());
                fs::write(entry.with_extension(NOTE), error.to_string())
            }
        };
    }
}

/// What the engines of this folder could not remove, each with the cause.
pub fn leftovers(folder: &Path) -> Vec<(PathBuf, String)> {
    let homes = [folder.to_owned()].into_iter().chain(entries(&folder.join("slots")));
    let notes = homes
        .flat_map(|home| entries(&home.join(FOLDER)))
        .filter(|path| path.extension() == Some(NOTE.as_ref()));
    notes
        .map(|note| (note.with_extension(""), fs::read_to_string(note).unwrap_or_default()))
        .filter(|(entry, _)| entry.symlink_metadata().is_ok())
        .collect()
}
