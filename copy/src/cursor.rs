//! A position in a folder tree. It holds one descriptor at any depth, and follows no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};

const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub(crate) struct Cursor {
    folder: File,
    /// The names from the root down to the current folder.
    names: Vec<OsString>,
    /// The identity of each folder above the current one.
    parents: Vec<(u64, u64)>,
}

fn identity(folder: &File) -> io::Result<(u64, u64)> {
    folder.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Opens a subfolder. A link is an error.
pub(crate) fn open_folder(parent: impl AsFd, name: &OsStr) -> io::Result<File> {
    Ok(fs::openat(parent, name, FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty())?.into())
}

impl Cursor {
    /// The user named `root`, so links in it are followed.
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        let folder = fs::open(root, FOLDER_FLAGS, Mode::empty())?.into();
        Ok(Self { folder, names: Vec::new(), parents: Vec::new() })
    }

    pub(crate) fn folder(&self) -> &File {
        &self.folder
    }

    pub(crate) fn names(&self) -> &[OsString] {
        &self.names
    }

    pub(crate) fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let folder = open_folder(&self.folder, name)?;
        self.parents.push(identity(&self.folder)?);
        self.names.push(name.into());
        self.folder = folder;
        Ok(())
    }

    /// Moves to the parent, and returns the folder that it left. It fails if that folder was moved,
    /// so the cursor never leaves the tree.
    pub(crate) fn leave(&mut self) -> io::Result<File> {
        let parent = open_folder(&self.folder, "..".as_ref())?;
        if self.parents.last() != Some(&identity(&parent)?) {
            return Err(io::Error::other("a folder was moved during the copy"));
        }
        self.parents.pop();
        self.names.pop();
        Ok(std::mem::replace(&mut self.folder, parent))
    }

    /// The current folder's entries, in order.
    pub(crate) fn list(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(&self.folder)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }
}
