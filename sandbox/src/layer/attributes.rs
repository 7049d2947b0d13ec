//! Reads and sets a file's owner, mode, time and extended attributes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use berth_tree::path_of;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid};

use super::xattrs::{self, View, Xattr};
use super::{Ownership, ROOT_MARK};

/// A file's attributes as the sandbox sees them.
pub(super) struct Attributes {
    pub(super) owner: (u64, u64),
    pub(super) mode: u32,
    pub(super) time: Timespec,
    pub(super) xattrs: Vec<Xattr>,
}

pub(super) fn modified(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ }
}

impl Attributes {
    pub(super) fn read(
        path: &Path,
        stat: &Stat,
        ownership: Ownership,
        view: View,
    ) -> io::Result<Self> {
        let (uid, gid) = ownership.to_layer(stat.st_uid, stat.st_gid);
        let xattrs = xattrs::read(path, ownership, view)?;
        Ok(Self {
            owner: (uid.into(), gid.into()),
            mode: stat.st_mode & 0o7777,
            time: modified(stat),
            xattrs,
        })
    }

    /// Sets the attributes on the entry `name`. The entry must be of this kind, and nothing else
    /// may be changing the folder.
    pub(super) fn apply(
        mut self,
        dir: BorrowedFd,
        name: &OsStr,
        kind: FileType,
        ownership: Ownership,
    ) -> io::Result<()> {
        // The owner comes first, because changing it clears the setuid bits and the capabilities.
        let (uid, gid) = ownership.to_host(self.owner.0, self.owner.1);
        let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        match fs::chownat(dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from) {
            Err(error) if ownership.is_unprivileged_error(&error) => {}
            changed => changed?,
        }
        // Archives from other systems have attributes where Linux allows none.
        self.xattrs.retain(|Xattr { name, .. }| match kind {
            FileType::RegularFile | FileType::Directory => true,
            FileType::Symlink => !name.starts_with(b"user.") && !name.starts_with(b"system."),
            _ => !name.starts_with(b"user."),
        });
        if !self.xattrs.is_empty() {
            xattrs::write(&path_of(&dir).join(name), self.xattrs, ownership)?;
        }
        if kind != FileType::Symlink {
            fs::chmodat(dir, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        let times = Timestamps { last_access: self.time, last_modification: self.time };
        Ok(fs::utimensat(dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Gives the writable layer the root attributes of the topmost layer that stores any. An overlay
/// takes its root's attributes from the writable layer.
pub(crate) fn inherit_root(
    layers: &[PathBuf],
    upper: &Path,
    ownership: Ownership,
) -> io::Result<()> {
    for layer in layers {
        if xattr::get(layer, ownership.overlay_xattr(ROOT_MARK))?.is_some() {
            let attributes = Attributes::read(layer, &fs::stat(layer)?, ownership, View::Unpacked)?;
            return attributes.apply(
                File::open(upper)?.as_fd(),
                ".".as_ref(),
                FileType::Directory,
                ownership,
            );
        }
    }
    Ok(())
}
