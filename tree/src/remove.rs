//! Removing a tree, whatever its depth and its modes.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::{Access, Cursor, for_each_name};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Removes a file, a link or a folder with all that it holds. It is no error if there is none.
pub fn remove(path: impl AsRef<Path>) -> io::Result<()> {
    remove_at(fs::CWD, path.as_ref().as_os_str())
}

/// As [`remove`], for an entry of an open folder.
pub fn remove_at(folder: impl AsFd, name: &OsStr) -> io::Result<()> {
    let folder = folder.as_fd();
    if remove_leaf(folder, name)? {
        return Ok(());
    }
    empty_at(fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?)?;
    Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?)
}

/// Removes all that a folder holds.
pub fn empty(path: impl AsRef<Path>) -> io::Result<()> {
    empty_at(fs::open(path.as_ref(), HANDLE, Mode::empty())?)
}

/// As [`empty`], for an open folder.
pub fn empty_at(folder: impl AsFd) -> io::Result<()> {
    let mut cursor = Cursor::new(folder, Access::Write)?;
    // The subfolders that are left at each level. The cursor is in the last one of each level above
    // its own.
    let mut levels = vec![remove_leaves(&cursor)?];
    while let Some(subfolders) = levels.last() {
        if let Some(name) = subfolders.last() {
            cursor.enter(name).map_err(|error| cursor.error_at(name, error))?;
            levels.push(remove_leaves(&cursor)?);
            continue;
        }
        levels.pop();
        if let Some(name) = levels.last_mut().and_then(Vec::pop) {
            cursor.leave()?;
            fs::unlinkat(cursor.folder(), &name, AtFlags::REMOVEDIR)
                .map_err(|error| cursor.error_at(&name, error.into()))?;
        }
    }
    Ok(())
}

/// Returns false for a folder that holds something. A mount point is an error, so no other
/// filesystem is emptied.
fn remove_leaf(folder: BorrowedFd, name: &OsStr) -> io::Result<bool> {
    let removed = match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(folder, name, AtFlags::REMOVEDIR),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Returns the subfolders that are not empty.
fn remove_leaves(cursor: &Cursor) -> io::Result<Vec<OsString>> {
    let (mut entries, mut subfolders) = (Vec::new(), Vec::new());
    for_each_name(cursor.folder(), |name, inode| {
        entries.push((inode, name.to_owned()));
        Ok(())
    })?;
    // In the order of a listing, each removal would touch another block of the inode table.
    entries.sort_unstable_by_key(|(inode, _)| *inode);
    for (_, name) in entries {
        if !remove_leaf(cursor.folder(), &name).map_err(|error| cursor.error_at(&name, error))? {
            subfolders.push(name);
        }
    }
    Ok(subfolders)
}

/// A temporary folder. Dropping it removes it, as far as that is possible.
pub struct TempTree(PathBuf);

impl TempTree {
    pub fn new_in(parent: impl AsRef<Path>) -> io::Result<Self> {
        Self::with_prefix_in("tmp", parent)
    }

    pub fn with_prefix_in(prefix: &str, parent: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempTree {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}
