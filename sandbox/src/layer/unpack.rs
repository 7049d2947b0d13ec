//! Unpacking a layer that nobody vouches for. No link in it is ever followed.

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
use super::check::inside;
use super::header::{self, Description};
use super::sparse::{self, BLOCK, Extent};
use super::xattrs::{self, ACCESS_ACL, DEFAULT_ACL};
use super::{Measured, OPAQUE, Ownership, ROOT_MARK, WHITEOUT, beneath};
use crate::error::{Result, SandboxError, Step};

/// What a folder holds before a layer is unpacked into it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Onto {
    Nothing,
    /// The layer's whiteouts then remove what is there. They must come before its other entries of
    /// those names.
    EarlierLayers,
}

/// What a layer turned out to hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unpacked {
    /// About how much disk it takes.
    pub(crate) bytes: u64,
    pub(crate) hole_bytes: u64,
    pub(crate) max_path_bytes: usize,
}

/// On an error, the folder holds a part of the layer.
pub(crate) fn unpack(
    layer: impl Read,
    expected: Digest,
    into: &Path,
    ownership: Ownership,
    onto: Onto,
) -> Result<Unpacked> {
    let mut measured = Measured::new(layer);
    let unpacked = Tree::open(into, ownership, onto).and_then(|tree| {
        tree.fill(BufReader::with_capacity(128 << 10, zstd::Decoder::new(&mut measured)?))
    });
    // Damage usually shows first as a parse error, and the digest names the real cause.
    io::copy(&mut measured, &mut io::sink()).step("read a layer")?;
    match measured.layer().digest {
        actual if actual == expected => unpacked.step(format_args!("unpack the layer {expected}")),
        actual => Err(SandboxError::new(format!(
            "the layer {expected} is corrupt: its content has the digest {actual}"
        ))),
    }
}

struct Tree {
    /// Has a name for each file that the layer links to by number. It is dropped before the
    /// cursor.
    stash: Option<Stash>,
    root: OwnedFd,
    cursor: Cursor,
    /// One for each folder from the root to the cursor.
    levels: Vec<Level>,
    ownership: Ownership,
    onto: Onto,
    buffer: Vec<u8>,
    unpacked: Unpacked,
}

struct Level {
    /// Writing into a folder changes its time, so it is put back on leaving.
    time: Timespec,
    /// New files inherit it, so they must be rid of it.
    has_default_acl: bool,
}

impl Level {
    fn of(folder: BorrowedFd) -> io::Result<Self> {
        let has_default_acl = fs::fgetxattr(folder, DEFAULT_ACL, &mut [0; 0]).is_ok();
        Ok(Self { time: modified(&fs::fstat(folder)?), has_default_acl })
    }
}

struct Stash {
    folder: TempTree,
    /// The folder's path leads through it.
    _parent: OwnedFd,
}

impl Tree {
    fn open(root: &Path, ownership: Ownership, onto: Onto) -> io::Result<Self> {
        let root = OwnedFd::from(File::open(root)?);
        let cursor = Cursor::new(&root, Access::Write)?;
        let (levels, buffer) = (vec![Level::of(cursor.folder())?], vec![0; 256 << 10]);
        Ok(Self {
            stash: None,
            root,
            cursor,
            levels,
            ownership,
            onto,
            buffer,
            unpacked: Unpacked::default(),
        })
    }

    fn fill(mut self, tar: impl Read) -> io::Result<Unpacked> {
        let budget = Cell::new(0);
        let mut archive = tar::Archive::new(header::Limited { tar, budget: &budget });
        let mut entries = archive.entries()?;
        while let Some(mut entry) = header::next(&mut entries, &budget)? {
            let description = Description::of(&mut entry)?;
            let path = description.path.clone();
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
                if description.is_literal && self.ownership != Ownership::Plain {
                    self.set_root(description.attributes)?;
                }
                continue;
            };
            let placed = self
                .go_to(parent, description.depth)
                .and_then(|()| self.place(name, &mut entry, description));
            placed.map_err(|error| self.cursor.error_at(name, error))?;
        }
        self.climb_to(0)?;
        if self.ownership != Ownership::Plain {
            self.finish_folder()?;
        }
        Ok(self.unpacked)
    }

    fn set_root(&mut self, attributes: Attributes) -> io::Result<()> {
        self.climb_to(0)?;
        xattrs::clear(&path_of(&self.root).join("."), self.ownership)?;
        self.mark(self.root.as_fd(), ROOT_MARK, b"y")?;
        attributes.apply(self.root.as_fd(), ".".as_ref(), FileType::Directory, self.ownership)?;
        self.levels[0] = Level::of(self.root.as_fd())?;
        Ok(())
    }

    /// With a depth, the path starts at the cursor's folder of that depth. Folders that are missing
    /// are made.
    fn go_to(&mut self, path: &Path, depth: Option<usize>) -> io::Result<()> {
        if depth.is_none() && path.as_os_str() == self.cursor.path().as_os_str() {
            return Ok(());
        } else if depth.is_some_and(|depth| depth > self.cursor.depth()) {
            return Err(io::Error::other("the entry is not below the one before it"));
        }
        let shared =
            || path.iter().zip(self.cursor.path()).take_while(|(one, other)| one == other).count();
        let skipped = if depth.is_some() { 0 } else { shared() };
        self.climb_to(depth.unwrap_or(skipped))?;
        for name in path.iter().skip(skipped) {
            match self.enter(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
                    self.make_folder(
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
        self.levels.push(Level::of(self.cursor.folder())?);
        Ok(())
    }

    fn climb_to(&mut self, depth: usize) -> io::Result<()> {
        while self.cursor.depth() > depth {
            self.finish_folder()?;
            self.cursor.leave()?;
            self.levels.pop();
        }
        Ok(())
    }

    fn finish_folder(&mut self) -> io::Result<()> {
        if self.cursor.depth() == self.stash_depth() {
            self.stash = None;
        }
        let time = self.levels[self.cursor.depth()].time;
        Ok(fs::futimens(
            self.cursor.folder(),
            &Timestamps { last_access: time, last_modification: time },
        )?)
    }

    /// In a pod, each folder in the root is a mount of its own, and no link crosses those.
    fn stash_depth(&self) -> usize {
        usize::from(self.ownership == Ownership::Plain)
    }

    fn stashed(&mut self, number: u64) -> io::Result<PathBuf> {
        let stash = match self.stash.take() {
            Some(stash) => stash,
            None => {
                let parent: PathBuf = self.cursor.path().iter().take(self.stash_depth()).collect();
                let parent = beneath(&self.root, &parent, OFlags::DIRECTORY)?;
                Stash { folder: TempTree::new_in(path_of(&parent))?, _parent: parent }
            }
        };
        Ok(self.stash.insert(stash).folder.path().join(number.to_string()))
    }

    fn place(
        &mut self,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
        description: Description,
    ) -> io::Result<()> {
        let Description { attributes, is_literal, link_number, sparse_size, .. } = description;
        let path_bytes = self.cursor.path().as_os_str().len() + 1 + name.len();
        self.unpacked.max_path_bytes = self.unpacked.max_path_bytes.max(path_bytes);
        self.unpacked.bytes += BLOCK as u64;
        if !is_literal && name.as_bytes() == OPAQUE {
            if self.onto == Onto::EarlierLayers {
                berth_tree::empty_at(self.cursor.folder())?;
            }
            return self.mark(self.cursor.folder(), "opaque", b"y");
        } else if let Some(deleted) = name.as_bytes().strip_prefix(WHITEOUT).filter(|_| !is_literal)
        {
            return self.white_out(OsStr::from_bytes(deleted));
        }

        let (folder, header) = (self.cursor.folder(), entry.header());
        // Some archivers leave numeric fields blank.
        let device = [header.device_major(), header.device_minor()]
            .map(|number| number.ok().flatten().unwrap_or(0));
        let make_node = |kind| {
            let device = fs::makedev(device[0], device[1]);
            replacing(folder, name, || fs::mknodat(folder, name, kind, Mode::RUSR, device))
                .map(|()| kind)
        };
        let target = || {
            entry.link_name()?.map(PathBuf::from).ok_or(io::Error::other("a link has no target"))
        };
        let kind = match header.entry_type() {
            EntryType::Directory => return self.make_folder(name, attributes),
            EntryType::Link => {
                return match link_number {
                    Some(number) => self.link_to_number(name, number),
                    None => self.link_to_path(name, &inside(&target()?)?),
                };
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.make_file(name, entry, sparse_size).map(|()| FileType::RegularFile)?
            }
            EntryType::Symlink => {
                let target = target()?;
                replacing(folder, name, || fs::symlinkat(&target, folder, name))
                    .map(|()| FileType::Symlink)?
            }
            EntryType::Fifo => make_node(FileType::Fifo)?,
            EntryType::Char if device == [0, 0] => {
                return if is_literal { self.white_out(name) } else { Ok(()) };
            }
            EntryType::Char if self.ownership == Ownership::Machine => {
                make_node(FileType::CharacterDevice)?
            }
            EntryType::Block if self.ownership == Ownership::Machine => {
                make_node(FileType::BlockDevice)?
            }
            // A container's devices come from the runtime.
            _ => return Ok(()),
        };
        if let Some(number) = link_number {
            let stashed = self.stashed(number)?;
            let link =
                || fs::linkat(self.cursor.folder(), name, fs::CWD, &stashed, AtFlags::empty());
            replacing(fs::CWD, stashed.as_os_str(), link)?;
        }
        if kind != FileType::Symlink && self.levels[self.cursor.depth()].has_default_acl {
            let path = path_of(&self.cursor.folder()).join(name);
            // It has none if the default ACL names no user or group.
            let _ = fs::lremovexattr(&path, ACCESS_ACL);
            fs::chmod(path, Mode::RUSR | Mode::WUSR)?;
        }
        attributes.apply(self.cursor.folder(), name, kind, self.ownership)
    }

    fn make_file(
        &mut self,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
        sparse_size: Option<u64>,
    ) -> io::Result<()> {
        let (folder, flags) = (
            self.cursor.folder(),
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
        );
        let file = File::from(replacing(folder, name, || {
            fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)
        })?);
        let (size, extents) = match sparse_size {
            Some(size) => (size, sparse::decode_map(entry, size)?),
            None => (entry.size(), vec![Extent { offset: 0, length: entry.size() }]),
        };
        let written = sparse::write(&file, size, &extents, entry, &mut self.buffer)?;
        // The first block is counted already.
        self.unpacked.bytes += written.saturating_sub(1) / BLOCK as u64 * BLOCK as u64;
        self.unpacked.hole_bytes = self.unpacked.hole_bytes.saturating_add(size - written);
        Ok(())
    }

    /// The cursor moves into it.
    fn make_folder(&mut self, name: &OsStr, attributes: Attributes) -> io::Result<()> {
        let folder = self.cursor.folder();
        let make = || fs::mkdirat(folder, name, Mode::RWXU);
        let (is_new, has_replaced) = match make() {
            Err(Errno::EXIST) if is_folder(folder, name) => (false, false),
            Err(Errno::EXIST) => replacing(folder, name, make).map(|()| (true, true))?,
            made => made.map(|()| (true, false))?,
        };
        if !is_new || self.levels[self.cursor.depth()].has_default_acl {
            fs::chmodat(folder, name, Mode::RWXU, AtFlags::empty())?;
            xattrs::clear(&path_of(&folder).join(name), self.ownership)?;
        }
        attributes.apply(folder, name, FileType::Directory, self.ownership)?;
        self.enter(name)?;
        if has_replaced { self.mark(self.cursor.folder(), "opaque", b"y") } else { Ok(()) }
    }

    fn link_to_path(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        let (folder, target_name) = (self.cursor.folder(), target.file_name().unwrap_or_default());
        let target_folder =
            beneath(&self.root, target.parent().unwrap_or(Path::new("")), OFlags::DIRECTORY)?;
        replacing(folder, name, || {
            fs::linkat(&target_folder, target_name, folder, name, AtFlags::empty())
        })
    }

    fn link_to_number(&mut self, name: &OsStr, number: u64) -> io::Result<()> {
        let (stashed, folder) = (self.stashed(number)?, self.cursor.folder());
        replacing(folder, name, || {
            match fs::linkat(fs::CWD, &stashed, folder, name, AtFlags::empty()) {
                // The file has as many names as it can, and the stash has one of them.
                Err(Errno::MLINK) => fs::renameat(fs::CWD, &stashed, folder, name),
                linked => linked,
            }
        })
    }

    /// Sets one of the overlay's own attributes.
    fn mark(&self, folder: BorrowedFd, name: &str, value: &[u8]) -> io::Result<()> {
        if self.ownership == Ownership::Plain {
            return Ok(());
        }
        Ok(fs::fsetxattr(folder, self.ownership.overlay_xattr(name), value, XattrFlags::empty())?)
    }

    /// Hides what lower layers have under this name. What this layer itself has there stays.
    fn white_out(&self, name: &OsStr) -> io::Result<()> {
        let folder = self.cursor.folder();
        if matches!(name.as_bytes(), b"" | b"." | b"..") {
            return Err(io::Error::other("the whiteout names no file"));
        } else if self.ownership == Ownership::Plain {
            return remove_at(folder, name);
        }
        // Without this mark, the overlay lists a whiteout in a folder that no lower layer has.
        self.mark(folder, "origin", b"")?;
        let make = || fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0);
        match make() {
            Err(Errno::EXIST) if self.onto == Onto::EarlierLayers => replacing(folder, name, make),
            Err(Errno::EXIST) if is_folder(folder, name) => {
                let own =
                    fs::openat(folder, name, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
                self.mark(own.as_fd(), "opaque", b"y")
            }
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }
}

fn is_folder(parent: BorrowedFd, name: &OsStr) -> bool {
    let status = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    status.is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Directory)
}

/// Creates an entry, in place of any earlier one of its name.
fn replacing<T>(
    folder: BorrowedFd,
    name: &OsStr,
    create: impl Fn() -> rustix::io::Result<T>,
) -> io::Result<T> {
    match create() {
        Err(Errno::EXIST) => remove_at(folder, name).and_then(|()| Ok(create()?)),
        created => Ok(created?),
    }
}
