//! Unpacking a layer that nobody vouches for. No link in it is ever followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use berth_protocol::Digest;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::check::inside;
use super::{
    CAPABILITY, ENCODED_XATTR_RECORD, IDS, LITERAL, Measured, NOBODY, OPAQUE, Ownership, WHITEOUT, XATTR_RECORD,
    beneath, capability_for, keeps_xattr, path_of,
};
use crate::error::{Result, SandboxError, Step};

/// What a folder holds before a layer is unpacked into it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Onto {
    Nothing,
    /// The layer's whiteouts then remove what is there. They must come before its other entries of those names.
    EarlierLayers,
}

/// Returns about how much disk the layer takes. On an error, the folder holds a part of it.
pub(crate) fn unpack(layer: impl Read, expected: Digest, into: &Path, ownership: Ownership, onto: Onto) -> Result<u64> {
    let mut measured = Measured::new(layer);
    let unpacked = File::open(into)
        .and_then(|root| Tree { root: root.into(), ownership, onto }.fill(zstd::Decoder::new(&mut measured)?));
    // Damage usually shows first as a parse error, and the digest names the real cause.
    io::copy(&mut measured, &mut io::sink()).step("read a layer")?;
    match measured.layer().digest {
        actual if actual == expected => unpacked.step(format_args!("unpack the layer {expected}")),
        actual => {
            Err(SandboxError::new(format!("the layer {expected} is corrupt: its content has the digest {actual}")))
        }
    }
}

const BLOCK: usize = 4096;

struct Tree {
    root: OwnedFd,
    ownership: Ownership,
    onto: Onto,
}

struct Attributes {
    owner: (Uid, Gid),
    mode: Mode,
    times: Timestamps,
    xattrs: Vec<(String, Vec<u8>)>,
    literal: bool,
}

impl Tree {
    fn fill(&self, tar: impl Read) -> io::Result<u64> {
        let mut bytes = 0;
        // Writing into a folder changes its time, so folders get theirs last.
        let mut folders = Vec::new();
        let mut last_parent: Option<(PathBuf, OwnedFd)> = None;
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = inside(&entry.path()?)?;
            bytes += entry.size().max(1).next_multiple_of(BLOCK as u64);
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let placed = (|| {
                let (_, folder) = match last_parent.take().filter(|(last, _)| last == parent) {
                    Some(same) => last_parent.insert(same),
                    None => last_parent.insert((parent.to_owned(), self.make_folders(parent)?)),
                };
                let attributes = self.attributes(&mut entry)?;
                self.place(folder, name, &mut entry, &attributes).map(|()| attributes.times)
            })();
            let times = placed.map_err(|error| io::Error::other(format!("{path:?}: {error}")))?;
            if entry.header().entry_type().is_dir() {
                folders.push((path, times));
            }
        }
        for (path, times) in folders {
            // A later entry may have replaced the folder.
            if let Ok(folder) = self.folder(&path) {
                fs::futimens(folder, &times)?;
            }
        }
        Ok(bytes)
    }

    fn folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        beneath(&self.root, path, OFlags::DIRECTORY)
    }

    fn make_folders(&self, path: &Path) -> io::Result<OwnedFd> {
        match (self.folder(path), path.parent(), path.file_name()) {
            (Err(Errno::NOENT), Some(parent), Some(name)) => {
                fs::mkdirat(self.make_folders(parent)?, name, Mode::from(0o755))?;
                let (folder, (uid, gid)) = (self.folder(path)?, self.owner(0, 0));
                fs::fchown(&folder, Some(uid), Some(gid))?;
                Ok(folder)
            }
            (Err(Errno::LOOP), ..) => Err(io::Error::other("the path leads through a link")),
            (folder, ..) => Ok(folder?),
        }
    }

    fn is_plain(&self) -> bool {
        self.ownership == Ownership::Plain
    }

    fn owner(&self, uid: u64, gid: u64) -> (Uid, Gid) {
        let (root_uid, root_gid) = self.ownership.root();
        let (uid, gid) = if self.is_plain() { (0, 0) } else { (uid, gid) };
        let known = |id: u64| u32::try_from(id).ok().filter(|id| *id < IDS).unwrap_or(NOBODY);
        (Uid::from_raw(root_uid + known(uid)), Gid::from_raw(root_gid + known(gid)))
    }

    fn attributes(&self, entry: &mut Entry<impl Read>) -> io::Result<Attributes> {
        let header = entry.header();
        // Some archivers leave numeric fields blank.
        let owner = self.owner(header.uid().unwrap_or(0), header.gid().unwrap_or(0));
        // With no privilege, a folder must be writable to be filled.
        let needed = if self.is_plain() && header.entry_type().is_dir() { 0o700 } else { 0 };
        let mode = Mode::from_raw_mode(header.mode().unwrap_or(0o644) & 0o7777 | needed);
        let mut time = Timespec { tv_sec: header.mtime().unwrap_or(0) as i64, tv_nsec: 0 };
        let (mut xattrs, mut literal) = (Vec::new(), false);
        let global = header.entry_type().is_pax_global_extensions();
        for record in if global { None } else { entry.pax_extensions()? }.into_iter().flatten().flatten() {
            let key = record.key().unwrap_or_default();
            let plain = key.strip_prefix(XATTR_RECORD).map(|name| (name, record.value_bytes().to_vec()));
            let encoded =
                || key.strip_prefix(ENCODED_XATTR_RECORD).zip(BASE64_STANDARD_NO_PAD.decode(record.value_bytes()).ok());
            match plain.or_else(encoded) {
                Some((CAPABILITY, value)) => {
                    xattrs.push((CAPABILITY.into(), capability_for(self.ownership.root().0, &value)))
                }
                Some((name, value)) if keeps_xattr(name) => xattrs.push((name.to_owned(), value)),
                None if key == "mtime" => time = record.value().ok().and_then(parse_time).unwrap_or(time),
                _ => literal |= key == LITERAL,
            }
        }
        xattrs.retain(|_| !self.is_plain());
        Ok(Attributes {
            owner,
            mode,
            times: Timestamps { last_access: time, last_modification: time },
            xattrs,
            literal,
        })
    }

    fn place(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
        attributes: &Attributes,
    ) -> io::Result<()> {
        if !attributes.literal && name.as_bytes() == OPAQUE {
            if self.onto == Onto::EarlierLayers {
                std::fs::read_dir(path_of(folder))?.try_for_each(|entry| remove(folder, &entry?.file_name()))?;
            }
            return self.make_opaque(folder);
        }
        if let Some(deleted) = name.as_bytes().strip_prefix(WHITEOUT).filter(|_| !attributes.literal) {
            return self.white_out(folder, OsStr::from_bytes(deleted));
        }
        let link_target = |entry: &Entry<_>| {
            entry.link_name()?.map(|target| target.into_owned()).ok_or(io::Error::other("a link has no target"))
        };
        match entry.header().entry_type() {
            EntryType::Directory => {
                let replaced = match fs::mkdirat(folder, name, Mode::RWXU) {
                    Err(Errno::EXIST) if open_folder(folder, name).is_ok() => false,
                    Err(Errno::EXIST) => {
                        replacing(folder, name, || fs::mkdirat(folder, name, Mode::RWXU)).map(|()| true)?
                    }
                    made => made.map(|()| false)?,
                };
                let made = open_folder(folder, name)?;
                if replaced {
                    self.make_opaque(&made)?;
                } else if self.onto == Onto::EarlierLayers && !self.is_plain() {
                    let names = xattr::list_deref(path_of(&made))?.filter_map(|name| name.into_string().ok());
                    names.filter(|name| keeps_xattr(name)).try_for_each(|name| fs::fremovexattr(&made, name))?;
                }
                apply(&made, attributes)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file =
                    File::from(replacing(folder, name, || fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR))?);
                write_sparse(entry.size(), entry, &file)?;
                apply(&file.into(), attributes)
            }
            EntryType::Symlink => {
                let target = link_target(entry)?;
                replacing(folder, name, || fs::symlinkat(&target, folder, name))?;
                fs::chownat(
                    folder,
                    name,
                    Some(attributes.owner.0),
                    Some(attributes.owner.1),
                    AtFlags::SYMLINK_NOFOLLOW,
                )?;
                Ok(fs::utimensat(folder, name, &attributes.times, AtFlags::SYMLINK_NOFOLLOW)?)
            }
            EntryType::Link => {
                let target = inside(&link_target(entry)?)?;
                let target_folder = self.folder(target.parent().unwrap_or(Path::new("")))?;
                let target_name = target.file_name().unwrap_or_default();
                replacing(folder, name, || fs::linkat(&target_folder, target_name, folder, name, AtFlags::empty()))
            }
            EntryType::Fifo => {
                replacing(folder, name, || fs::mknodat(folder, name, FileType::Fifo, Mode::RUSR, 0))?;
                apply(
                    &fs::openat(folder, name, OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?,
                    attributes,
                )
            }
            EntryType::Char if attributes.literal => self.white_out(folder, name),
            // A sandbox's devices come from the runtime.
            _ => Ok(()),
        }
    }

    fn make_opaque(&self, folder: &OwnedFd) -> io::Result<()> {
        if self.is_plain() {
            return Ok(());
        }
        Ok(fs::fsetxattr(folder, self.ownership.overlay_xattr("opaque"), b"y", XattrFlags::empty())?)
    }

    /// Hides what lower layers have under this name. What this layer itself has there stays.
    fn white_out(&self, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        if matches!(name.as_bytes(), b"" | b"." | b"..") {
            return Err(io::Error::other("the whiteout names no file"));
        } else if self.is_plain() {
            return remove(folder, name)
                .or_else(|error| (error.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(error));
        }
        // Without this mark, the overlay lists a whiteout in a folder that no lower layer has.
        fs::fsetxattr(folder, self.ownership.overlay_xattr("origin"), b"", XattrFlags::empty())?;
        let make = || fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0);
        match make() {
            Err(Errno::EXIST) if self.onto == Onto::EarlierLayers => replacing(folder, name, make),
            Err(Errno::EXIST) => open_folder(folder, name).map_or(Ok(()), |own| self.make_opaque(&own)),
            made => Ok(made?),
        }
    }
}

fn open_folder(parent: &OwnedFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Creates an entry, in place of any earlier one of its name.
fn replacing<T>(folder: &OwnedFd, name: &OsStr, create: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
    match create() {
        Err(Errno::EXIST) => remove(folder, name).and_then(|()| Ok(create()?)),
        created => Ok(created?),
    }
}

fn remove(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => berth_tree::remove_at(folder, name),
        removed => Ok(removed?),
    }
}

/// Leaves a hole for each long run of zeros, so that a sparse file takes no more disk than it did.
fn write_sparse(size: u64, mut content: impl Read, mut file: &File) -> io::Result<()> {
    const CHUNK: u64 = 256 << 10;
    let mut chunk = Vec::with_capacity(size.min(CHUNK) as usize);
    while (&mut content).take(CHUNK).read_to_end(&mut chunk)? > 0 {
        if chunk.len() as u64 == CHUNK && chunk.chunks(BLOCK).all(|block| block == [0; BLOCK]) {
            let end = file.seek(io::SeekFrom::Current(CHUNK as i64))?;
            file.set_len(end)?;
        } else {
            file.write_all(&chunk)?;
        }
        chunk.clear();
    }
    Ok(())
}

/// In this order, because a change of owner clears the set-id bits and the capabilities.
fn apply(file: &OwnedFd, attributes: &Attributes) -> io::Result<()> {
    fs::fchown(file, Some(attributes.owner.0), Some(attributes.owner.1))?;
    fs::fchmod(file, attributes.mode)?;
    for (name, value) in &attributes.xattrs {
        fs::fsetxattr(file, name, value, XattrFlags::empty())?;
    }
    Ok(fs::futimens(file, &attributes.times)?)
}

fn parse_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: format!("{fraction:0<9.9}").parse::<u32>().ok()?.into() })
}
