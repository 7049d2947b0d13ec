//! Packs files as a layer. No symlink is followed, even one that appears during the packing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use berth_protocol::image::Layer;
use berth_tree::{Access, Cursor, path_of};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use tar::{Builder, EntryType, Header};

use super::attributes::Attributes;
use super::changes::{Change, Changes};
use super::manifest::{Overlay, Scan};
use super::marks::{self, MARKS_FILE};
use super::sparse::{self, Extent, ExtentReader};
use super::xattrs::{View, Xattr};
use super::{DEPTH, LINK_NUMBER, LITERAL, MAX_PATH, OPAQUE, Ownership, ROOT_MARK, WHITEOUT};
use crate::error::{Result, Step};

/// Once the paths of hard-linked files take this much memory, further ones are linked by number.
const MAX_LINK_PATH_BYTES: usize = 64 << 20;

/// The limits of ext4. A writable layer in memory allows more, but a resume has to put the file on
/// a disk.
const MAX_FILE_BYTES_ON_DISK: i64 = (1 << 44) - 4096;
const MAX_XATTR_BYTES_ON_DISK: usize = 4060;

type Tar<'out> = Builder<&'out mut dyn Write>;
type Records = Vec<(String, Vec<u8>)>;

/// Packs a whole root filesystem. Whoever owns the folder becomes root, and other mounts in it are
/// left empty.
pub(crate) fn pack_dir(root: &Path, out: &File) -> Result<Layer> {
    pack(out, |tar| {
        let mut add_all = || {
            let opened = File::open(root)?;
            let top = fs::fstat(&opened)?;
            let ownership = Ownership::Shifted { uid: top.st_uid, gid: top.st_gid };
            let mut packer = Packer::new(Path::new(""), ownership, View::Mounted, tar);
            berth_tree::walk(&mut Cursor::new(opened, Access::Read)?, |cursor, name| {
                packer.add(cursor, name).map(|stat| is_dir(&stat) && stat.st_dev == top.st_dev)
            })
        };
        add_all().step(format_args!("pack {}", root.display()))
    })
}

/// Packs each part's changes below its prefix. Also returns whether there were no changes.
pub(crate) fn pack_changes(parts: &[(&Path, Changes)], out: &File) -> Result<(Layer, bool)> {
    let mut is_empty = true;
    let layer = pack(out, |tar| {
        for (prefix, changes) in parts {
            let ownership = changes.overlay.ownership;
            let view = if changes.overlay.is_nested { View::Nested } else { View::Mounted };
            let mut packer = Packer::new(prefix, ownership, view, tar);
            packer.is_in_memory =
                ownership != Ownership::Plain && changes.overlay.is_in_memory()?;
            packer
                .add_changes(changes, ownership != Ownership::Plain && view == View::Mounted)
                .step("pack the session's files")?;
            is_empty &= packer.is_empty;
        }
        Ok(())
    })?;
    Ok((layer, is_empty))
}

/// Packs a folder that layers were unpacked into.
pub(crate) fn repack(dir: &Path, ownership: Ownership, out: &File) -> Result<Layer> {
    const STEP: &str = "pack the unpacked layers";
    let open = || File::open(dir).map(OwnedFd::from).step(STEP);
    let tree =
        Overlay { upper: open()?, merged: open()?, index: None, ownership, is_nested: false };
    let has_root = tree.mark(tree.upper.as_fd(), ROOT_MARK).step(STEP)?.is_some();
    let (nothing, all) = (Scan::default(), Scan::of(&tree)?);
    let changes = Changes::between(&nothing, &all, &tree)?;
    pack(out, |tar| {
        Packer::new(Path::new(""), ownership, View::Unpacked, tar)
            .add_changes(&changes, has_root)
            .step(STEP)
    })
}

fn pack(out: &File, fill: impl FnOnce(&mut Tar) -> Result<()>) -> Result<Layer> {
    super::compress(out, |out| {
        let mut tar = Builder::new(out);
        fill(&mut tar)?;
        tar.finish().step("finish a layer")
    })
}

/// How the later names of a hard-linked file refer to its first name.
enum LinkTarget {
    Path(Vec<u8>),
    Number(usize),
}

struct Packer<'a, 'out> {
    /// The path of the tree's root in the layer.
    prefix: &'a Path,
    ownership: Ownership,
    view: View,
    tar: &'a mut Tar<'out>,
    /// The hard-linked files that are in the layer, by device and inode.
    linked: HashMap<(u64, u64), LinkTarget>,
    link_path_bytes: usize,
    is_in_memory: bool,
    is_empty: bool,
}

impl<'a, 'out> Packer<'a, 'out> {
    fn new(prefix: &'a Path, ownership: Ownership, view: View, tar: &'a mut Tar<'out>) -> Self {
        Self {
            prefix,
            ownership,
            view,
            tar,
            linked: HashMap::new(),
            link_path_bytes: 0,
            is_in_memory: false,
            is_empty: true,
        }
    }

    /// Files are read as the overlay shows them.
    fn add_changes(&mut self, changes: &Changes, has_root: bool) -> io::Result<()> {
        let mut cursor = Cursor::new(&changes.overlay.merged, Access::Read)?;
        if has_root && changes.has_root_changed() {
            self.add(&cursor, ".".as_ref())?;
        }
        changes.visit(|depth, name, change| {
            if has_root && self.is_empty {
                self.add(&cursor, ".".as_ref())?;
            }
            while cursor.depth() > depth {
                cursor.leave()?;
            }
            self.add_change(&mut cursor, name, change)
                .map_err(|error| cursor.error_at(name, error))?;
            // A folder is visited whenever anything below it has changed.
            if changes.overlay.is_nested
                && depth == 0
                && cursor.depth() == 1
                && let Some(dir) = changes.after.top_dir(name)
            {
                self.add_marks(&cursor, &marks::encode(changes.after, dir))?;
            }
            Ok(())
        })
    }

    fn add_marks(&mut self, cursor: &Cursor, list: &[u8]) -> io::Result<()> {
        let mut header = empty_header(EntryType::Regular);
        header.set_mode(0o600);
        header.set_size(list.len() as u64);
        self.append(header, cursor, MARKS_FILE.as_bytes(), Vec::new(), list)
    }

    fn add_change(&mut self, cursor: &mut Cursor, name: &OsStr, change: Change) -> io::Result<()> {
        let whiteout_header = || empty_header(EntryType::Regular);
        match change {
            Change::Deleted if is_literal(name) => self.append(
                empty_header(EntryType::Char),
                cursor,
                name.as_bytes(),
                vec![record(LITERAL, 1)],
                io::empty(),
            ),
            Change::Deleted => self.append(
                whiteout_header(),
                cursor,
                &[WHITEOUT, name.as_bytes()].concat(),
                Vec::new(),
                io::empty(),
            ),
            Change::Written | Change::Replaced => {
                if is_dir(&self.add(cursor, name)?) {
                    cursor.enter(name)?;
                }
                if change == Change::Replaced {
                    self.append(whiteout_header(), cursor, OPAQUE, Vec::new(), io::empty())?;
                }
                Ok(())
            }
        }
    }

    fn add(&mut self, cursor: &Cursor, name: &OsStr) -> io::Result<Stat> {
        let stat = fs::statat(cursor.dir(), name, AtFlags::SYMLINK_NOFOLLOW)?;
        if !self.ownership.stores(&stat) {
            return Ok(stat);
        }
        let _readable = ReadableGuard::new(cursor, name, &stat, self.ownership)?;
        let attributes =
            Attributes::read(&path_of(&cursor.dir()).join(name), &stat, self.ownership, self.view)?;
        if self.is_in_memory {
            check_fits_on_disk(&stat, &attributes)?;
        }
        let (mut header, mut records) = to_header(attributes);
        records.extend(is_literal(name).then(|| record(LITERAL, 1)));

        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => EntryType::Directory,
            _ if stat.st_nlink > 1 && self.record_link(cursor, name, &stat, &mut records)? => {
                EntryType::Link
            }
            FileType::Symlink => {
                let target = fs::readlinkat(cursor.dir(), name, Vec::new())?;
                self.add_long(EntryType::GNULongLink, target.as_bytes())
                    .map(|()| EntryType::Symlink)?
            }
            FileType::Fifo => EntryType::Fifo,
            FileType::CharacterDevice => EntryType::Char,
            FileType::BlockDevice => EntryType::Block,
            _ => {
                return self
                    .add_file(header, cursor, name, records, stat.st_size as u64)
                    .map(|()| stat);
            }
        };
        header.set_entry_type(kind);
        if matches!(kind, EntryType::Char | EntryType::Block) {
            header.set_device_major(fs::major(stat.st_rdev))?;
            header.set_device_minor(fs::minor(stat.st_rdev))?;
        }
        self.append(header, cursor, name.as_bytes(), records, io::empty()).map(|()| stat)
    }

    fn add_file(
        &mut self,
        mut header: Header,
        cursor: &Cursor,
        name: &OsStr,
        mut records: Records,
        size: u64,
    ) -> io::Result<()> {
        if size == 0 {
            return self.append(header, cursor, name.as_bytes(), records, io::empty());
        }
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(cursor.dir(), name, flags, Mode::empty())?);
        let (map, mut extents) = match sparse::extents(&file, size)? {
            Some(extents) => {
                records.extend(sparse::VERSION.map(|(key, value)| record(key, value)));
                records.push(record(sparse::REAL_SIZE, size));
                (sparse::encode_map(&extents), extents)
            }
            None => (Vec::new(), vec![Extent { offset: 0, length: size }]),
        };
        header.set_size(map.len() as u64 + extents.iter().map(|extent| extent.length).sum::<u64>());
        self.append(
            header,
            cursor,
            name.as_bytes(),
            records,
            map.chain(ExtentReader { file: &file, extents: &mut extents }),
        )
    }

    /// Returns whether the file is in the layer already. If so, the next entry becomes a hard link
    /// to it.
    fn record_link(
        &mut self,
        cursor: &Cursor,
        name: &OsStr,
        stat: &Stat,
        records: &mut Records,
    ) -> io::Result<bool> {
        let id = (stat.st_dev, stat.st_ino);
        let is_known = self.linked.contains_key(&id);
        if !is_known {
            // Without privileges, a path may lead through a folder that the unpacker cannot enter.
            let may_use_path =
                self.ownership != Ownership::Plain && self.link_path_bytes < MAX_LINK_PATH_BYTES;
            let path = self.path(cursor, name.as_bytes()).filter(|_| may_use_path);
            self.link_path_bytes += path.as_ref().map_or(0, Vec::len);
            let number = LinkTarget::Number(self.linked.len());
            self.linked.insert(id, path.map_or(number, LinkTarget::Path));
        }
        match &self.linked[&id] {
            LinkTarget::Number(number) => records.push(record(LINK_NUMBER, number)),
            LinkTarget::Path(path) if is_known => {
                self.add_long(EntryType::GNULongLink, &path.clone())?
            }
            LinkTarget::Path(_) => {}
        }
        Ok(is_known)
    }

    /// An entry's path in the layer, unless that is too long.
    fn path(&self, cursor: &Cursor, name: &[u8]) -> Option<Vec<u8>> {
        let parts =
            [self.prefix.as_os_str().as_bytes(), cursor.path().as_os_str().as_bytes(), name];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        (parts.iter().map(|part| part.len() + 1).sum::<usize>() <= MAX_PATH)
            .then(|| parts.join(&b'/'))
    }

    fn append(
        &mut self,
        mut header: Header,
        cursor: &Cursor,
        name: &[u8],
        mut records: Records,
        content: impl Read,
    ) -> io::Result<()> {
        let path = self.path(cursor, name).unwrap_or_else(|| {
            records.push(record(DEPTH, self.prefix.iter().count() + cursor.depth()));
            name.to_vec()
        });
        self.tar.append_pax_extensions(
            records.iter().map(|(key, value)| (key.as_str(), value.as_slice())),
        )?;
        let field = &mut header.as_old_mut().name;
        let length = path.len().min(field.len());
        field[..length].copy_from_slice(&path[..length]);
        if length < path.len() {
            self.add_long(EntryType::GNULongName, &path)?;
        }
        header.set_cksum();
        self.is_empty = false;
        self.tar.append(&header, content)
    }

    /// Writes the next entry's path or link target byte for byte. The tar crate would normalise it.
    fn add_long(&mut self, kind: EntryType, text: &[u8]) -> io::Result<()> {
        let mut header = empty_header(kind);
        header.set_size(text.len() as u64 + 1);
        self.tar.append_data(&mut header, "LongLink", text.chain(&[0][..]))
    }
}

/// Makes a file readable by its unprivileged owner, and restores the file's mode on drop.
struct ReadableGuard(OwnedFd, Mode);

impl ReadableGuard {
    fn new(
        cursor: &Cursor,
        name: &OsStr,
        stat: &Stat,
        ownership: Ownership,
    ) -> io::Result<Option<Self>> {
        let mode = Mode::from_raw_mode(stat.st_mode);
        let may_read =
            || fs::accessat(cursor.dir(), name, fs::Access::READ_OK, AtFlags::EACCESS).is_ok();
        if ownership != Ownership::Plain || mode.contains(Mode::RUSR) || may_read() {
            return Ok(None);
        }
        let handle = fs::openat(
            cursor.dir(),
            name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        fs::chmod(path_of(&handle), mode | Mode::RUSR)?;
        Ok(Some(Self(handle, mode)))
    }
}

impl Drop for ReadableGuard {
    fn drop(&mut self) {
        let _ = fs::chmod(path_of(&self.0), self.1);
    }
}

fn check_fits_on_disk(stat: &Stat, attributes: &Attributes) -> io::Result<()> {
    let problem = if stat.st_size > MAX_FILE_BYTES_ON_DISK {
        "the file is 16 TiB or longer"
    } else if attributes.xattrs.iter().map(Xattr::bytes_on_ext4).sum::<usize>()
        > MAX_XATTR_BYTES_ON_DISK
    {
        "the file's extended attributes take more than 4 KB"
    } else {
        return Ok(());
    };
    Err(io::Error::other(format!(
        "{problem}, so a resume could not restore it. Shrink or remove it"
    )))
}

/// A header, and records for what a header cannot hold.
fn to_header(Attributes { owner, mode, time, xattrs }: Attributes) -> (Header, Records) {
    let mut header = empty_header(EntryType::Regular);
    header.set_uid(owner.0);
    header.set_gid(owner.1);
    header.set_mode(mode);
    header.set_mtime(time.tv_sec.max(0).unsigned_abs());
    let mut records: Records = xattrs.into_iter().map(Xattr::into_record).collect();
    // Build tools compare times to the nanosecond.
    if time.tv_nsec != 0 || time.tv_sec < 0 {
        records.push(record("mtime", format_args!("{}.{:09}", time.tv_sec, time.tv_nsec)));
    }
    (header, records)
}

fn record(key: &str, value: impl ToString) -> (String, Vec<u8>) {
    (key.to_owned(), value.to_string().into_bytes())
}

fn empty_header(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn is_dir(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

/// Whether an entry with this name needs [`LITERAL`]. Without it, the entry would be read as a
/// whiteout, or skipped as an image's root is.
fn is_literal(name: &OsStr) -> bool {
    name == "." || name.as_bytes().starts_with(WHITEOUT)
}
