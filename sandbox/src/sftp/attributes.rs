//! A file's size, owner, mode and times, as SFTP has them.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use russh_sftp::protocol::{self, FileAttributes};
use rustix::fs::{AtFlags, CWD, FileType, Timespec, Timestamps};

/// The library's own conversion gives a link or a socket the wrong type.
pub(super) fn of(metadata: &Metadata) -> FileAttributes {
    let seconds = |time: i64| Some(time.clamp(0, u32::MAX.into()) as u32);
    FileAttributes {
        size: Some(metadata.len()),
        uid: Some(metadata.uid()),
        gid: Some(metadata.gid()),
        permissions: Some(metadata.mode()),
        atime: seconds(metadata.atime()),
        mtime: seconds(metadata.mtime()),
        ..FileAttributes::default()
    }
}

/// An entry of a folder, with its line for `ls -l`.
pub(super) fn entry(name: &OsStr, metadata: &Metadata) -> protocol::File {
    let mut file = protocol::File::new(name.to_string_lossy(), of(metadata));
    let kind = match FileType::from_raw_mode(metadata.mode()) {
        FileType::Directory => "d",
        FileType::Symlink => "l",
        FileType::Fifo => "p",
        FileType::Socket => "s",
        FileType::CharacterDevice => "c",
        FileType::BlockDevice => "b",
        _ => "-",
    };
    file.longname.replace_range(..1, kind);
    file
}

/// Sets the attributes that are given. `open` is the file, if the client has it open.
pub(super) fn apply(path: &Path, open: Option<&File>, wanted: &FileAttributes) -> io::Result<()> {
    match (wanted.size, open) {
        (Some(size), Some(file)) => file.set_len(size)?,
        (Some(size), None) => File::options().write(true).open(path)?.set_len(size)?,
        (None, _) => {}
    }
    // A change of owner clears the setuid bit, so it comes before the mode.
    if wanted.uid.is_some() {
        std::os::unix::fs::chown(path, wanted.uid, wanted.gid)?;
    }
    if let Some(mode) = wanted.permissions {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))?;
    }
    if let Some((accessed, modified)) = wanted.atime.zip(wanted.mtime) {
        let time = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
        let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?;
    }
    Ok(())
}
