//! Unpacks a tar archive that may be hostile.
//!
//! Every write goes through a [`Cursor`], by a single name, so neither `..` nor a link can lead out
//! of the target. A file gets its name only when it is complete.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_protocol::tunnel::{Layout, Skipped};
use berth_protocol::{ErrorCode, Failure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use crate::cursor::{Cursor, open_folder};
use crate::header::Attributes;
use crate::target::Placement;
use crate::{CHUNK_BYTES, DRAFT_PREFIX, Origin, Progress, Result, Target, file_failure, quote};

/// The tar library keeps an entry's headers in memory, however long they claim to be.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Reads at most `allowance` bytes. The end of the input is an error, because a whole archive ends
/// with an empty block, at which the tar library stops.
struct Bounded<'a> {
    input: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            return Err(io::Error::other("the archive is cut short"));
        }
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is over 1 MiB"))?);
        Ok(length)
    }
}

fn invalid_archive(error: io::Error) -> Failure {
    Failure::new(
        ErrorCode::CopyFailed,
        format!("cannot read the tar archive: {:.200}", error.to_string()),
    )
}

impl Target {
    /// Unpacks the archive. After a failure, each file is either as it was or completely copied.
    pub fn unpack(&self, input: &mut dyn BufRead, progress: &Progress) -> Result<Skipped> {
        let is_gzip = input.fill_buf().map_err(invalid_archive)?.starts_with(&[0x1f, 0x8b]);
        if !is_gzip || self.layout != Layout::Archive {
            return self.unpack_tar(input, progress);
        }
        let mut input = flate2::bufread::MultiGzDecoder::new(input);
        let skipped = self.unpack_tar(&mut input, progress)?;
        // The checksum comes last.
        io::copy(&mut input, &mut io::sink()).map(|_| skipped).map_err(invalid_archive)
    }

    fn write_failure(&self, path: &Path, error: &io::Error) -> Failure {
        let mut failure = file_failure("write", path, error);
        if self.origin == Origin::User && error.kind() == io::ErrorKind::StorageFull {
            failure.message += ". The session's disk is full. Delete some files, or raise the limit for new sessions with: berth env update ENV --disk SIZE";
        }
        failure
    }

    fn unpack_tar(&self, input: &mut dyn Read, progress: &Progress) -> Result<Skipped> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive = tar::Archive::new(Bounded { input, allowance: &allowance });
        let mut entries = archive.entries().map_err(invalid_archive)?;
        let mut next = entries.next().transpose().map_err(invalid_archive)?;
        let is_folder = !matches!(self.layout, Layout::Named(_))
            || next.as_ref().is_some_and(|first| first.header().entry_type().is_dir());
        let mut unpacker = Unpacker::open(self, self.place(is_folder)?, progress)?;
        while let Some(mut entry) = next {
            let names = unpacker.names_of(&entry.path_bytes()).map_err(invalid_archive)?;
            allowance.set(u64::MAX);
            let added = unpacker.add(&names, &mut entry);
            added.map_err(|error| self.write_failure(&unpacker.path_of(&names), &error))?;
            io::copy(&mut entry, &mut io::sink()).map_err(invalid_archive)?;
            allowance.set(MAX_HEADER_BYTES);
            next = entries.next().transpose().map_err(invalid_archive)?;
        }
        unpacker.go_to(&[]).map_err(|error| file_failure("write", &self.path, &error))?;
        Ok(unpacker.skipped)
    }
}

struct Unpacker<'a> {
    target: &'a Target,
    placement: Placement,
    progress: &'a Progress,
    root: File,
    cursor: Cursor,
    /// For each folder that the cursor is in, what to set when it leaves. Any sooner, and the
    /// folder's contents would change its time, or be refused by its mode.
    pending: Vec<Option<Attributes>>,
    /// The inodes of the files that this copy made.
    written: HashSet<u64>,
    buffer: Vec<u8>,
    skipped: Skipped,
}

impl<'a> Unpacker<'a> {
    fn open(target: &'a Target, placement: Placement, progress: &'a Progress) -> Result<Self> {
        let failure = |error| file_failure("copy to", &target.path, &error);
        let cursor = Cursor::open(&placement.folder).map_err(failure)?;
        let root = cursor.folder().try_clone().map_err(failure)?;
        let (pending, written, skipped) = Default::default();
        let buffer = vec![0; CHUNK_BYTES];
        Ok(Self { target, placement, progress, root, cursor, pending, written, buffer, skipped })
    }

    /// The names that lead from the placement's folder to an entry of the archive.
    fn names_of(&self, path: &[u8]) -> io::Result<Vec<OsString>> {
        let parts = path.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
        let mut parts = parts.map(OsStr::from_bytes);
        let is_asked_for = match &self.target.layout {
            Layout::Named(name) => parts.next() == Some(name.0.as_os_str()),
            Layout::Contents | Layout::Archive => true,
        };
        let names: Vec<_> =
            self.placement.name.iter().cloned().chain(parts.map(Into::into)).collect();
        if !is_asked_for || names.iter().any(|name| name == "..") {
            let path = quote(OsStr::from_bytes(path).as_ref());
            return Err(io::Error::other(format!("{path} is outside the target")));
        }
        Ok(names)
    }

    fn path_of(&self, names: &[OsString]) -> PathBuf {
        self.placement.folder.join(PathBuf::from_iter(names))
    }

    fn skip(&mut self, names: &[OsString], why: &str) {
        self.skipped.add(format!("{} {why}", quote(&self.path_of(names))));
    }

    fn add(&mut self, names: &[OsString], entry: &mut Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        // berth packs no holes, and a few bytes of them could be endless.
        if kind.is_gnu_sparse() && self.target.layout != Layout::Archive {
            return Err(io::Error::other("its header is damaged"));
        }
        // With no names, the entry is the target folder, which keeps its own mode.
        let Some((name, folders)) = names.split_last().filter(|_| !kind.is_pax_global_extensions())
        else {
            return Ok(());
        };
        // The tar library would read this entry's contents into memory with its attributes.
        if kind.is_pax_local_extensions() {
            return Err(io::Error::other("its header is damaged"));
        }
        let mut attributes = Attributes::read(entry)?;
        if self.target.origin == Origin::Sandbox {
            attributes.mode &= 0o1777;
        }
        if kind.is_dir() {
            return self.add_folder(names, attributes);
        }
        if folders.is_empty()
            && self.placement.name.is_some()
            && self.target.layout == Layout::Contents
        {
            return Err(io::Error::other("the source is not a folder"));
        }
        self.go_to(folders)?;
        if let Ok(existing) = stat_at(self.cursor.folder(), name) {
            if FileType::from_raw_mode(existing.st_mode) == FileType::Directory {
                return Err(io::Error::other("a folder is in the way. Remove it first"));
            }
            if self.written.contains(&existing.st_ino) && self.target.layout != Layout::Archive {
                self.skip(names, "has the same name as another file, on a disk that ignores case");
                return Ok(());
            }
        }
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.add_file(name, entry, attributes)
            }
            EntryType::Symlink => {
                let link = entry.link_name_bytes().unwrap_or_default();
                let draft = Draft::new(self.cursor.folder());
                fs::symlinkat(OsStr::from_bytes(&link), draft.folder, &draft.name)?;
                let times = times(attributes.modified);
                if_allowed(fs::utimensat(
                    draft.folder,
                    &draft.name,
                    &times,
                    AtFlags::SYMLINK_NOFOLLOW,
                ))?;
                draft.rename(name)
            }
            EntryType::Link => {
                self.add_hard_link(name, &entry.link_name_bytes().unwrap_or_default())
            }
            _ => {
                self.skip(names, "is a device or named pipe");
                Ok(())
            }
        }
    }

    /// Moves the cursor, and creates the folders that are missing on the way.
    fn go_to(&mut self, names: &[OsString]) -> io::Result<()> {
        let shared = self.cursor.names().iter().zip(names).take_while(|(a, b)| a == b).count();
        while self.pending.len() > shared {
            let left = self.cursor.leave()?;
            if let Some(attributes) = self.pending.pop().flatten() {
                set_attributes(&left, attributes)?;
            }
        }
        for name in &names[shared..] {
            match fs::mkdirat(self.cursor.folder(), name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            self.cursor.enter(name).map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::NOTDIR | Errno::LOOP) => io::Error::other(format!(
                    "{} is a file or a link, and a folder must go there. Remove it first",
                    quote(Path::new(name))
                )),
                _ => error,
            })?;
            self.pending.push(None);
        }
        Ok(())
    }

    fn add_folder(&mut self, names: &[OsString], attributes: Attributes) -> io::Result<()> {
        self.go_to(names)?;
        // Until it is complete, a private folder is closed to others, and a read-only one is open
        // to this copy.
        set_mode(self.cursor.folder(), (attributes.mode & 0o755) | 0o700)?;
        self.pending[names.len() - 1] = Some(attributes);
        Ok(())
    }

    fn add_file(
        &mut self,
        name: &OsStr,
        contents: &mut impl Read,
        attributes: Attributes,
    ) -> io::Result<()> {
        let draft = Draft::new(self.cursor.folder());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o600);
        let mut file = File::from(fs::openat(draft.folder, &draft.name, flags, mode)?);
        while let length @ 1.. = contents.read(&mut self.buffer)? {
            file.write_all(&self.buffer[..length])?;
            self.progress.add(length);
        }
        set_attributes(&file, attributes)?;
        self.written.insert(fs::fstat(&file)?.st_ino);
        draft.rename(name)
    }

    fn add_hard_link(&self, name: &OsStr, first: &[u8]) -> io::Result<()> {
        let foreign = || io::Error::other("it is a hard link to a file that is not in the copy");
        let names = self.names_of(first)?;
        let (first, folders) = names.split_last().ok_or_else(foreign)?;
        let root = self.root.try_clone()?;
        let folder = folders.iter().try_fold(root, |folder, name| open_folder(folder, name))?;
        if !self.written.contains(&stat_at(&folder, first)?.st_ino) {
            return Err(foreign());
        }
        let draft = Draft::new(self.cursor.folder());
        fs::linkat(&folder, first, draft.folder, &draft.name, AtFlags::empty())?;
        draft.rename(name)
    }
}

/// A temporary name beside a file's own. Whatever still has that name is removed on drop.
struct Draft<'a> {
    folder: &'a File,
    name: String,
}

impl<'a> Draft<'a> {
    fn new(folder: &'a File) -> Self {
        Self { folder, name: format!("{DRAFT_PREFIX}{}", uuid::Uuid::new_v4().simple()) }
    }

    fn rename(self, name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(self.folder, &self.name, self.folder, name)?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(self.folder, &self.name, AtFlags::empty());
    }
}

fn stat_at(folder: &File, name: &OsStr) -> io::Result<Stat> {
    Ok(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn times(modified: Timespec) -> Timestamps {
    let last_access = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT };
    Timestamps { last_access, last_modification: modified }
}

/// Some disks have no modes, and only a folder's owner may set its mode and time.
fn if_allowed(result: std::result::Result<(), impl Into<io::Error>>) -> io::Result<()> {
    result.map_err(Into::into).or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::PERM | Errno::NOTSUP) => Ok(()),
        _ => Err(error),
    })
}

fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    if_allowed(file.set_permissions(Permissions::from_mode(mode)))
}

fn set_attributes(file: &File, attributes: Attributes) -> io::Result<()> {
    set_mode(file, attributes.mode)?;
    if_allowed(fs::futimens(file, &times(attributes.modified)))
}
