//! Unpacks an untrusted layer. No symlink in it is ever followed.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_protocol::Digest;
use berth_tree::{Access, Cursor, TempTree, path_of, remove_at};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::attributes::{Attributes, modified};
use super::header::{self, EntryHeader};
use super::import::relative_path;
use super::sparse::{self, BLOCK, Extent};
use super::xattrs::{self, ACCESS_ACL, DEFAULT_ACL};
use super::{Hashing, OPAQUE, Ownership, ROOT_MARK, WHITEOUT, open_beneath};
use crate::error::{Result, SandboxError, Step};

/// What the target folder contains before a layer is unpacked into it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnpackTarget {
    Empty,
    /// The layer's whiteouts then remove what is there. A whiteout must come before any other entry
    /// of the same name.
    EarlierLayers,
}

/// Figures about a layer, collected while it is unpacked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnpackStats {
    /// About how much disk space the layer takes.
    pub(crate) bytes: u64,
    pub(crate) hole_bytes: u64,
    pub(crate) max_path_bytes: usize,
}

/// Unpacks a layer into a folder, and checks its digest. After an error, the folder has part of the
/// layer.
pub(crate) fn unpack(
    layer: impl Read,
    expected: Digest,
    into: &Path,
    ownership: Ownership,
    target_kind: UnpackTarget,
) -> Result<UnpackStats> {
    let mut hashing = Hashing::new(layer);
    let stats = Unpacker::open(into, ownership, target_kind).and_then(|unpacker| {
        unpacker
            .unpack_entries(BufReader::with_capacity(128 << 10, zstd::Decoder::new(&mut hashing)?))
    });
    // Damage usually shows first as a parse error, and the digest names the real cause.
    io::copy(&mut hashing, &mut io::sink()).step("read a layer")?;
    match hashing.layer().digest {
        actual if actual == expected => stats.step(format_args!("unpack the layer {expected}")),
        actual => Err(SandboxError::new(format!(
            "the layer {expected} is corrupt: its content has the digest {actual}"
        ))),
    }
}

struct Unpacker {
    /// Has a hard link to each file that the layer links to by number. This field must be dropped
    /// before the cursor.
    numbered_links: Option<NumberedLinks>,
    root: OwnedFd,
    cursor: Cursor,
    /// One for each folder from the root to the cursor.
    levels: Vec<Level>,
    ownership: Ownership,
    target_kind: UnpackTarget,
    buffer: Vec<u8>,
    stats: UnpackStats,
}

struct Level {
    /// Writing into a folder changes its time, so this is restored when the cursor leaves.
    time: Timespec,
    /// New files inherit a default ACL, which must then be removed from them.
    has_default_acl: bool,
}

impl Level {
    fn of(dir: BorrowedFd) -> io::Result<Self> {
        let has_default_acl = fs::fgetxattr(dir, DEFAULT_ACL, &mut [0; 0]).is_ok();
        Ok(Self { time: modified(&fs::fstat(dir)?), has_default_acl })
    }
}

struct NumberedLinks {
    dir: TempTree,
    /// The folder's path leads through this descriptor.
    _parent: OwnedFd,
}

impl Unpacker {
    fn open(root: &Path, ownership: Ownership, target_kind: UnpackTarget) -> io::Result<Self> {
        let root = OwnedFd::from(File::open(root)?);
        let cursor = Cursor::new(&root, Access::Write)?;
        let levels = vec![Level::of(cursor.dir())?];
        let buffer = vec![0; 256 << 10];
        Ok(Self {
            numbered_links: None,
            root,
            cursor,
            levels,
            ownership,
            target_kind,
            buffer,
            stats: UnpackStats::default(),
        })
    }

    fn unpack_entries(mut self, tar: impl Read) -> io::Result<UnpackStats> {
        let budget = Cell::new(0);
        let mut archive = tar::Archive::new(header::LimitedReader { tar, budget: &budget });
        let mut entries = archive.entries()?;
        while let Some(mut entry) = header::next(&mut entries, &budget)? {
            let entry_header = EntryHeader::of(&mut entry)?;
            let path = entry_header.path.clone();
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
                if entry_header.is_literal && self.ownership != Ownership::Plain {
                    self.set_root(entry_header.attributes)?;
                }
                continue;
            };
            let created = self
                .move_to(parent, entry_header.depth)
                .and_then(|()| self.create_entry(name, &mut entry, entry_header));
            created.map_err(|error| self.cursor.error_at(name, error))?;
        }
        self.ascend_to(0)?;
        if self.ownership != Ownership::Plain {
            self.finish_dir()?;
        }
        Ok(self.stats)
    }

    fn set_root(&mut self, attributes: Attributes) -> io::Result<()> {
        self.ascend_to(0)?;
        xattrs::clear(&path_of(&self.root).join("."), self.ownership)?;
        self.mark(self.root.as_fd(), ROOT_MARK, b"y")?;
        attributes.apply(self.root.as_fd(), ".".as_ref(), FileType::Directory, self.ownership)?;
        self.levels[0] = Level::of(self.root.as_fd())?;
        Ok(())
    }

    /// Moves the cursor to `path`, and creates missing folders. With a depth, the path starts at
    /// the cursor's ancestor of that depth.
    fn move_to(&mut self, path: &Path, depth: Option<usize>) -> io::Result<()> {
        if depth.is_none() && path.as_os_str() == self.cursor.path().as_os_str() {
            return Ok(());
        } else if depth.is_some_and(|depth| depth > self.cursor.depth()) {
            return Err(io::Error::other("the entry is not below the one before it"));
        }
        let shared =
            || path.iter().zip(self.cursor.path()).take_while(|(one, other)| one == other).count();
        let skipped = if depth.is_some() { 0 } else { shared() };
        self.ascend_to(depth.unwrap_or(skipped))?;
        for name in path.iter().skip(skipped) {
            match self.enter(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
                    self.create_dir(
                        name,
                        Attributes { owner: (0, 0), mode: 0o755, time: now, xattrs: Vec::new() },
                    )?
                }
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                    return Err(io::Error::other("the path leads through a link or a file"));
                }
                entered => entered?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        self.cursor.enter(name)?;
        self.levels.push(Level::of(self.cursor.dir())?);
        Ok(())
    }

    fn ascend_to(&mut self, depth: usize) -> io::Result<()> {
        while self.cursor.depth() > depth {
            self.finish_dir()?;
            self.cursor.leave()?;
            self.levels.pop();
        }
        Ok(())
    }

    fn finish_dir(&mut self) -> io::Result<()> {
        if self.cursor.depth() == self.numbered_links_depth() {
            self.numbered_links = None;
        }
        let time = self.levels[self.cursor.depth()].time;
        Ok(fs::futimens(
            self.cursor.dir(),
            &Timestamps { last_access: time, last_modification: time },
        )?)
    }

    /// How deep the folder of numbered links is. In a pod, each folder in the root is a separate
    /// mount, which a hard link cannot cross.
    fn numbered_links_depth(&self) -> usize {
        usize::from(self.ownership == Ownership::Plain)
    }

    fn numbered_link(&mut self, number: u64) -> io::Result<PathBuf> {
        let numbered_links = match self.numbered_links.take() {
            Some(numbered_links) => numbered_links,
            None => {
                let parent: PathBuf =
                    self.cursor.path().iter().take(self.numbered_links_depth()).collect();
                let parent = open_beneath(&self.root, &parent, OFlags::DIRECTORY)?;
                NumberedLinks { dir: TempTree::new_in(path_of(&parent))?, _parent: parent }
            }
        };
        Ok(self.numbered_links.insert(numbered_links).dir.path().join(number.to_string()))
    }

    fn create_entry(
        &mut self,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
        entry_header: EntryHeader,
    ) -> io::Result<()> {
        let EntryHeader { attributes, is_literal, link_number, sparse_size, .. } = entry_header;
        let path_bytes = self.cursor.path().as_os_str().len() + 1 + name.len();
        self.stats.max_path_bytes = self.stats.max_path_bytes.max(path_bytes);
        self.stats.bytes += BLOCK as u64;
        if !is_literal && name.as_bytes() == OPAQUE {
            if self.target_kind == UnpackTarget::EarlierLayers {
                berth_tree::empty_at(self.cursor.dir())?;
            }
            return self.mark(self.cursor.dir(), "opaque", b"y");
        } else if let Some(deleted) = name.as_bytes().strip_prefix(WHITEOUT).filter(|_| !is_literal)
        {
            return self.create_whiteout(OsStr::from_bytes(deleted));
        }

        let dir = self.cursor.dir();
        let header = entry.header();
        // Some archivers leave numeric fields blank.
        let device = [header.device_major(), header.device_minor()]
            .map(|number| number.ok().flatten().unwrap_or(0));
        let make_node = |kind| {
            let device = fs::makedev(device[0], device[1]);
            create_or_replace(dir, name, || fs::mknodat(dir, name, kind, Mode::RUSR, device))
                .map(|()| kind)
        };
        let target = || {
            entry.link_name()?.map(PathBuf::from).ok_or(io::Error::other("a link has no target"))
        };
        let kind = match header.entry_type() {
            EntryType::Directory => return self.create_dir(name, attributes),
            EntryType::Link => {
                return match link_number {
                    Some(number) => self.link_to_number(name, number),
                    None => self.link_to_path(name, &relative_path(&target()?)?),
                };
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.create_file(name, entry, sparse_size).map(|()| FileType::RegularFile)?
            }
            EntryType::Symlink => {
                let target = target()?;
                create_or_replace(dir, name, || fs::symlinkat(&target, dir, name))
                    .map(|()| FileType::Symlink)?
            }
            EntryType::Fifo => make_node(FileType::Fifo)?,
            EntryType::Char if device == [0, 0] => {
                return if is_literal { self.create_whiteout(name) } else { Ok(()) };
            }
            EntryType::Char if self.ownership == Ownership::Vm => {
                make_node(FileType::CharacterDevice)?
            }
            EntryType::Block if self.ownership == Ownership::Vm => {
                make_node(FileType::BlockDevice)?
            }
            // A container's devices come from the runtime.
            _ => return Ok(()),
        };
        if let Some(number) = link_number {
            let numbered_link = self.numbered_link(number)?;
            let link =
                || fs::linkat(self.cursor.dir(), name, fs::CWD, &numbered_link, AtFlags::empty());
            create_or_replace(fs::CWD, numbered_link.as_os_str(), link)?;
        }
        if kind != FileType::Symlink && self.levels[self.cursor.depth()].has_default_acl {
            let path = path_of(&self.cursor.dir()).join(name);
            // The file has no ACL if the default ACL names no user or group.
            let _ = fs::lremovexattr(&path, ACCESS_ACL);
            fs::chmod(path, Mode::RUSR | Mode::WUSR)?;
        }
        attributes.apply(self.cursor.dir(), name, kind, self.ownership)
    }

    fn create_file(
        &mut self,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
        sparse_size: Option<u64>,
    ) -> io::Result<()> {
        let dir = self.cursor.dir();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(create_or_replace(dir, name, || {
            fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)
        })?);
        let (size, extents) = match sparse_size {
            Some(size) => (size, sparse::decode_map(entry, size)?),
            None => (entry.size(), vec![Extent { offset: 0, length: entry.size() }]),
        };
        let written = sparse::write(&file, size, &extents, entry, &mut self.buffer)?;
        // The first block is counted already.
        self.stats.bytes += written.saturating_sub(1) / BLOCK as u64 * BLOCK as u64;
        self.stats.hole_bytes = self.stats.hole_bytes.saturating_add(size - written);
        Ok(())
    }

    /// Creates or updates a folder, and moves the cursor into it.
    fn create_dir(&mut self, name: &OsStr, attributes: Attributes) -> io::Result<()> {
        let dir = self.cursor.dir();
        let make = || fs::mkdirat(dir, name, Mode::RWXU);
        let (is_new, has_replaced) = match make() {
            Err(Errno::EXIST) if is_dir(dir, name) => (false, false),
            Err(Errno::EXIST) => create_or_replace(dir, name, make).map(|()| (true, true))?,
            made => made.map(|()| (true, false))?,
        };
        if !is_new || self.levels[self.cursor.depth()].has_default_acl {
            fs::chmodat(dir, name, Mode::RWXU, AtFlags::empty())?;
            xattrs::clear(&path_of(&dir).join(name), self.ownership)?;
        }
        attributes.apply(dir, name, FileType::Directory, self.ownership)?;
        self.enter(name)?;
        if has_replaced { self.mark(self.cursor.dir(), "opaque", b"y") } else { Ok(()) }
    }

    fn link_to_path(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        let dir = self.cursor.dir();
        let target_name = target.file_name().unwrap_or_default();
        let target_dir =
            open_beneath(&self.root, target.parent().unwrap_or(Path::new("")), OFlags::DIRECTORY)?;
        create_or_replace(dir, name, || {
            fs::linkat(&target_dir, target_name, dir, name, AtFlags::empty())
        })
    }

    fn link_to_number(&mut self, name: &OsStr, number: u64) -> io::Result<()> {
        let numbered_link = self.numbered_link(number)?;
        let dir = self.cursor.dir();
        create_or_replace(dir, name, || {
            match fs::linkat(fs::CWD, &numbered_link, dir, name, AtFlags::empty()) {
                // The file has the maximum number of links, and the numbered link is one of them.
                Err(Errno::MLINK) => fs::renameat(fs::CWD, &numbered_link, dir, name),
                linked => linked,
            }
        })
    }

    /// Sets one of the overlay's own attributes.
    fn mark(&self, dir: BorrowedFd, name: &str, value: &[u8]) -> io::Result<()> {
        if self.ownership == Ownership::Plain {
            return Ok(());
        }
        Ok(fs::fsetxattr(dir, self.ownership.overlay_xattr(name), value, XattrFlags::empty())?)
    }

    /// Hides what lower layers have under this name. What this layer itself has there stays.
    fn create_whiteout(&self, name: &OsStr) -> io::Result<()> {
        let dir = self.cursor.dir();
        if matches!(name.as_bytes(), b"" | b"." | b"..") {
            return Err(io::Error::other("the whiteout names no file"));
        } else if self.ownership == Ownership::Plain {
            return remove_at(dir, name);
        }
        // Without this mark, the overlay lists a whiteout in a folder that no lower layer has.
        self.mark(dir, "origin", b"")?;
        let make = || fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0);
        match make() {
            Err(Errno::EXIST) if self.target_kind == UnpackTarget::EarlierLayers => {
                create_or_replace(dir, name, make)
            }
            Err(Errno::EXIST) if is_dir(dir, name) => {
                let existing =
                    fs::openat(dir, name, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
                self.mark(existing.as_fd(), "opaque", b"y")
            }
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }
}

fn is_dir(parent: BorrowedFd, name: &OsStr) -> bool {
    let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory)
}

/// Creates an entry, in place of any earlier one of its name.
fn create_or_replace<T>(
    dir: BorrowedFd,
    name: &OsStr,
    create: impl Fn() -> rustix::io::Result<T>,
) -> io::Result<T> {
    match create() {
        Err(Errno::EXIST) => remove_at(dir, name).and_then(|()| Ok(create()?)),
        created => Ok(created?),
    }
}
