//! Removes a tree, whatever its depth and its permissions.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::cursor::O_PATH;
use crate::{Access, Cursor, for_each_name};

const PATH_FLAGS: OFlags = O_PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Removes a file, a symlink, or a folder with its contents. A missing path is not an error.
pub fn remove(path: impl AsRef<Path>) -> io::Result<()> {
    remove_at(fs::CWD, path.as_ref().as_os_str())
}

/// As [`remove`], for an entry of an open folder.
pub fn remove_at(dir: impl AsFd, name: &OsStr) -> io::Result<()> {
    let dir = dir.as_fd();
    if remove_leaf(dir, name)? {
        return Ok(());
    }
    empty_at(fs::openat(dir, name, PATH_FLAGS | OFlags::NOFOLLOW, Mode::empty())?)?;
    Ok(fs::unlinkat(dir, name, AtFlags::REMOVEDIR)?)
}

/// Removes the contents of a folder, and leaves the folder.
pub fn empty(path: impl AsRef<Path>) -> io::Result<()> {
    empty_at(fs::open(path.as_ref(), PATH_FLAGS, Mode::empty())?)
}

/// As [`empty`], for an open folder.
pub fn empty_at(dir: impl AsFd) -> io::Result<()> {
    let mut cursor = Cursor::new(dir, Access::Write)?;
    // The subfolders still to remove, at each level. The cursor's path is the last subfolder of
    // each level above the cursor.
    let mut levels = vec![remove_leaves(&cursor)?];
    while let Some(subdirs) = levels.last() {
        if let Some(name) = subdirs.last() {
            cursor.enter(name).map_err(|error| cursor.error_at(name, error))?;
            levels.push(remove_leaves(&cursor)?);
            continue;
        }
        levels.pop();
        if let Some(name) = levels.last_mut().and_then(Vec::pop) {
            cursor.leave()?;
            fs::unlinkat(cursor.dir(), &name, AtFlags::REMOVEDIR)
                .map_err(|error| cursor.error_at(&name, error.into()))?;
        }
    }
    Ok(())
}

/// Removes a file or an empty folder. Returns false for a folder that is not empty. A mount point
/// is an error, so no other filesystem is emptied.
fn remove_leaf(dir: BorrowedFd, name: &OsStr) -> io::Result<bool> {
    let removed = match fs::unlinkat(dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(dir, name, AtFlags::REMOVEDIR),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Removes the files and empty folders at the cursor. Returns the subfolders that remain.
fn remove_leaves(cursor: &Cursor) -> io::Result<Vec<OsString>> {
    let (mut entries, mut subdirs) = (Vec::new(), Vec::new());
    for_each_name(cursor.dir(), |name, inode| {
        entries.push((inode, name.to_owned()));
        Ok(())
    })?;
    // Inode order is faster: in listing order, each removal touches another block of the inode
    // table.
    entries.sort_unstable_by_key(|(inode, _)| *inode);
    for (_, name) in entries {
        if !remove_leaf(cursor.dir(), &name).map_err(|error| cursor.error_at(&name, error))? {
            subdirs.push(name);
        }
    }
    Ok(subdirs)
}

/// A temporary folder, which is removed on drop. Errors in that removal are ignored.
pub struct TempTree(PathBuf);

impl TempTree {
    /// Creates a folder with a random name in `parent`.
    pub fn new_in(parent: impl AsRef<Path>) -> io::Result<Self> {
        Self::with_prefix_in("tmp", parent)
    }

    /// As [`Self::new_in`], with a name that starts with `prefix`.
    pub fn with_prefix_in(prefix: &str, parent: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()))
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempTree {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}
