//! Packs a file, link or folder into a tar archive.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_protocol::tunnel::{Layout, Skipped};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use tar::EntryType;

use crate::cursor::Cursor;
use crate::{CHUNK_BYTES, Progress, Result, file_failure, header, quote};

/// The most that is read of a file which claims to be empty, as those in /proc do.
const MAX_UNSIZED_BYTES: u64 = 16 << 20;

/// What to copy.
pub struct Source {
    pub path: PathBuf,
    /// If `path` is a link, whether to copy what it points to. Links below it stay links.
    pub follow_link: bool,
}

/// A file that the walk has reached.
struct Found<'a> {
    parent: BorrowedFd<'a>,
    name: &'a OsStr,
    /// Its path below the source. Empty for the source itself.
    below: &'a Path,
    stat: Stat,
}

fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Source {
    /// Fails if there is nothing here that can be copied.
    pub fn check(&self) -> Result<()> {
        self.stat().map(drop).map_err(|error| file_failure("read", &self.path, &error))
    }

    fn stat(&self) -> io::Result<Stat> {
        let stat = if self.follow_link { fs::stat(&self.path) } else { fs::lstat(&self.path) }?;
        match kind_of(&stat) {
            FileType::RegularFile | FileType::Directory | FileType::Symlink => Ok(stat),
            _ => Err(io::Error::other("it is a device, socket or named pipe")),
        }
    }

    /// The bytes in all of its files.
    pub fn size(&self) -> Result<u64> {
        let mut total = 0u64;
        self.walk(|found| {
            if kind_of(&found.stat) == FileType::RegularFile {
                total = total.saturating_add(found.stat.st_size.try_into().unwrap_or(0));
            }
            Ok(())
        })?;
        Ok(total)
    }

    /// Writes the archive, whose entries are named as [`Layout::of`] says.
    pub fn pack(&self, out: &mut dyn Write, progress: &Progress) -> Result<Skipped> {
        let root = match Layout::of(&self.path) {
            Layout::Named(name) => name.0,
            Layout::Contents | Layout::Archive => ".".into(),
        };
        let (first_names, buffer, skipped) = Default::default();
        let mut packer = Packer { out, progress, root, first_names, buffer, skipped };
        self.walk(|found| packer.add(&found))?;
        let end = packer.out.write_all(&[0; 2 * header::BLOCK_BYTES]);
        end.map_err(|error| file_failure("read", &self.path, &error))?;
        Ok(packer.skipped)
    }

    /// Visits the source and all below it, depth first, without recursion.
    fn walk(&self, visit: impl FnMut(Found) -> io::Result<()>) -> Result<()> {
        let mut below = PathBuf::new();
        self.walk_from(&mut below, visit)
            .map_err(|error| file_failure("read", &join(&self.path, &below), &error))
    }

    /// After an error, `below` says where it happened.
    fn walk_from(
        &self,
        below: &mut PathBuf,
        mut visit: impl FnMut(Found) -> io::Result<()>,
    ) -> io::Result<()> {
        let stat = self.stat()?;
        visit(Found { parent: fs::CWD, name: self.path.as_os_str(), below, stat })?;
        if kind_of(&stat) != FileType::Directory {
            return Ok(());
        }
        let mut cursor = Cursor::open(&self.path)?;
        let mut levels = vec![cursor.list()?.into_iter()];
        while let Some(names) = levels.last_mut() {
            let Some(name) = names.next() else {
                levels.pop();
                if below.pop() {
                    cursor.leave()?;
                }
                continue;
            };
            below.push(&name);
            let mut step = || {
                let parent = cursor.folder().as_fd();
                let stat = fs::statat(parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
                visit(Found { parent, name: &name, below, stat })?;
                let is_folder = kind_of(&stat) == FileType::Directory;
                is_folder.then(|| cursor.enter(&name)).transpose()
            };
            match step() {
                Ok(Some(())) => levels.push(cursor.list()?.into_iter()),
                // A running program may delete a file after its folder was listed.
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                Ok(None) | Err(_) => drop(below.pop()),
            }
        }
        Ok(())
    }
}

/// As [`Path::join`], which would add a slash for an empty `below`.
fn join(root: &Path, below: &Path) -> PathBuf {
    if below.as_os_str().is_empty() { root.into() } else { root.join(below) }
}

struct Packer<'a> {
    out: &'a mut dyn Write,
    progress: &'a Progress,
    root: PathBuf,
    /// The first name of each file that has several, by device and inode.
    first_names: HashMap<(u64, u64), Vec<u8>>,
    buffer: Vec<u8>,
    skipped: Skipped,
}

impl Packer<'_> {
    fn add(&mut self, found: &Found) -> io::Result<()> {
        let path = join(&self.root, found.below);
        let name = path.as_os_str().as_bytes();
        match kind_of(&found.stat) {
            FileType::RegularFile => self.add_file(found, name),
            FileType::Directory => {
                let name = [name, b"/"].concat();
                header::write(self.out, EntryType::Directory, (&name, b""), &found.stat, 0)
            }
            FileType::Symlink => {
                let link = fs::readlinkat(found.parent, found.name, Vec::new())?;
                header::write(self.out, EntryType::Symlink, (name, link.as_bytes()), &found.stat, 0)
            }
            _ => {
                self.skipped.add(format!("{} is a device, socket or named pipe", quote(&path)));
                Ok(())
            }
        }
    }

    fn add_file(&mut self, found: &Found, name: &[u8]) -> io::Result<()> {
        // The file may have become a link or a named pipe since the walk saw it.
        let mut flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !found.below.as_os_str().is_empty());
        let file = File::from(fs::openat(found.parent, found.name, flags, Mode::empty())?);
        let metadata = file.metadata()?;
        let changed = || io::Error::other("it changed during the copy. Copy it again");
        if !metadata.is_file() {
            return Err(changed());
        }
        if metadata.nlink() > 1 {
            let identity = (metadata.dev(), metadata.ino());
            if let Some(first) = self.first_names.get(&identity) {
                return header::write(self.out, EntryType::Link, (name, first), &found.stat, 0);
            }
            self.first_names.insert(identity, name.into());
        }

        // A small file is read before its header is written, as its stated size may be wrong.
        let limit = if metadata.len() == 0 { MAX_UNSIZED_BYTES } else { CHUNK_BYTES as u64 };
        self.buffer.clear();
        let start = (&file).take(limit).read_to_end(&mut self.buffer)? as u64;
        let size = if start < limit { start } else { metadata.len() };
        let mut left = size.checked_sub(start).ok_or_else(changed)?;
        header::write(self.out, EntryType::Regular, (name, b""), &found.stat, size)?;
        let mut chunk = &self.buffer[..];
        loop {
            self.out.write_all(chunk)?;
            self.progress.add(chunk.len());
            if left == 0 {
                return header::pad(self.out, size);
            }
            let wanted = left.min(self.buffer.len() as u64) as usize;
            let length = (&file).read(&mut self.buffer[..wanted])?;
            if length == 0 {
                return Err(changed());
            }
            left -= length as u64;
            chunk = &self.buffer[..length];
        }
    }
}
