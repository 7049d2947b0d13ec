//! Visits every entry of a tree.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, SeekFrom};

use crate::Cursor;

/// Calls `visit` with the name and the inode number of each entry, in the filesystem's order.
pub fn for_each_name(
    dir: BorrowedFd,
    mut visit: impl FnMut(&OsStr, u64) -> io::Result<()>,
) -> io::Result<()> {
    fs::seek(dir, SeekFrom::Start(0))?;
    #[cfg(target_os = "linux")]
    let mut buffer = [std::mem::MaybeUninit::uninit(); 32 << 10];
    #[cfg(target_os = "linux")]
    let mut entries = fs::RawDir::new(dir, &mut buffer);
    #[cfg(not(target_os = "linux"))]
    let mut entries = fs::Dir::read_from(dir)?;
    while let Some(entry) = entries.next().transpose()? {
        match entry.file_name().to_bytes() {
            b"." | b".." => {}
            name => visit(OsStr::from_bytes(name), entry.ino())?,
        }
    }
    Ok(())
}

/// Visits every entry below the cursor's folder, depth first and sorted by name.
///
/// `visit` gets the cursor in the entry's folder, and returns whether to go into the entry.
pub fn walk(
    cursor: &mut Cursor,
    mut visit: impl FnMut(&Cursor, &OsStr) -> io::Result<bool>,
) -> io::Result<()> {
    let list = |cursor: &Cursor| {
        let mut names = Vec::<OsString>::new();
        for_each_name(cursor.dir(), |name, _| {
            names.push(name.to_owned());
            Ok(())
        })?;
        names.sort_unstable();
        io::Result::Ok(names.into_iter())
    };
    let mut levels = vec![list(cursor)?];
    while let Some(names) = levels.last_mut() {
        let Some(name) = names.next() else {
            levels.pop();
            if !levels.is_empty() {
                cursor.leave()?;
            }
            continue;
        };
        if visit(cursor, &name).map_err(|error| cursor.error_at(&name, error))? {
            cursor.enter(&name).map_err(|error| cursor.error_at(&name, error))?;
            levels.push(list(cursor)?);
        }
    }
    Ok(())
}
