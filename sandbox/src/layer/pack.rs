//! Packing files as a layer. No link is followed, even if one appears meanwhile.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use berth_protocol::image::Layer;
use rustix::fs::OFlags;
use tar::{Builder, EntryType, Header};

use super::manifest::{Change, Changes, Overlay};
use super::{
    CAPABILITY, ENCODED_XATTR_RECORD, IDS, LITERAL, OPAQUE, WHITEOUT, XATTR_RECORD, beneath, capability_for,
    keeps_xattr, path_of,
};
use crate::error::{Result, Step};

/// Packs a whole root filesystem. Whoever owns the folder becomes root, and other mounts in it are left empty.
pub(crate) fn pack_folder(root: &Path, out: &File) -> Result<Layer> {
    let opened = File::open(root).and_then(|folder| Ok((folder.metadata()?, OwnedFd::from(folder))));
    let (top, opened) = opened.step(format_args!("read {}", root.display()))?;
    pack(out, |tar| {
        let mut packer = Packer::new(&opened, Path::new(""), (top.uid(), top.gid()), tar);
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let mut names = fs::read_dir(root.join(&folder))
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>())
                .step(format_args!("list /{}", folder.display()))?;
            names.sort_unstable();
            for path in names.into_iter().map(|name| folder.join(name)) {
                let metadata = packer.add(&path).step(format_args!("pack /{}", path.display()))?;
                pending.extend((metadata.is_dir() && metadata.dev() == top.dev()).then_some(path));
            }
        }
        Ok(())
    })
}

/// Each part's changes go below its prefix. Files are read as the overlay shows them.
pub(crate) fn pack_changes(parts: &[(&Path, &Overlay, &Changes)], out: &File) -> Result<Layer> {
    pack(out, |tar| {
        for (prefix, overlay, changes) in parts {
            let mut packer = Packer::new(&overlay.merged, prefix, overlay.ownership.root(), tar);
            for (path, change) in &changes.0 {
                match change {
                    Change::Written => packer.add(path).map(drop),
                    Change::Replaced => {
                        packer.add(path).and_then(|_| packer.add_mark(&path.join(OsStr::from_bytes(OPAQUE))))
                    }
                    Change::Deleted => packer.add_deletion(path),
                }
                .step(format_args!("pack /{}", prefix.join(path).display()))?;
            }
        }
        Ok(())
    })
}

fn pack(out: &File, fill: impl FnOnce(&mut Builder<&mut dyn Write>) -> Result<()>) -> Result<Layer> {
    super::compress(out, |out| {
        let mut tar = Builder::new(out);
        fill(&mut tar)?;
        tar.finish().step("finish a layer")
    })
}

struct Packer<'a, 'out> {
    root: &'a OwnedFd,
    /// What the layer calls `root`.
    prefix: &'a Path,
    root_ids: (u32, u32),
    tar: &'a mut Builder<&'out mut dyn Write>,
    /// The first path of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    /// The folder of the last entry.
    parent: Option<(PathBuf, OwnedFd)>,
}

impl<'a, 'out> Packer<'a, 'out> {
    fn new(
        root: &'a OwnedFd,
        prefix: &'a Path,
        root_ids: (u32, u32),
        tar: &'a mut Builder<&'out mut dyn Write>,
    ) -> Self {
        Self { root, prefix, root_ids, tar, linked: HashMap::new(), parent: None }
    }

    fn append(&mut self, mut header: Header, path: &Path, content: impl Read) -> io::Result<()> {
        self.tar.append_data(&mut header, self.prefix.join(path), content)
    }

    fn add(&mut self, path: &Path) -> io::Result<Metadata> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let (_, parent) = match self.parent.take().filter(|(last, _)| last == folder) {
            Some(same) => self.parent.insert(same),
            None => self.parent.insert((folder.to_owned(), beneath(self.root, folder, OFlags::DIRECTORY)?)),
        };
        let on_disk = path_of(parent).join(path.file_name().unwrap_or_default());
        let metadata = fs::symlink_metadata(&on_disk)?;
        let kind = metadata.file_type();
        if kind.is_char_device() && metadata.rdev() == 0 {
            return self.add_deletion(path).map(|()| metadata);
        } else if kind.is_socket() || kind.is_char_device() || kind.is_block_device() {
            return Ok(metadata);
        }
        let mut header = self.header(&metadata);
        self.add_records(path, &on_disk, &metadata)?;
        let first = (!kind.is_dir() && metadata.nlink() > 1)
            .then(|| self.linked.entry((metadata.dev(), metadata.ino())).or_insert(path.to_owned()).clone());
        if let Some(first) = first.filter(|first| first != path) {
            header.set_entry_type(EntryType::Link);
            self.add_link_target(self.prefix.join(first).as_os_str())?;
        } else if kind.is_dir() {
            header.set_entry_type(EntryType::Directory);
        } else if kind.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            self.add_link_target(fs::read_link(on_disk)?.as_os_str())?;
        } else if kind.is_fifo() {
            header.set_entry_type(EntryType::Fifo);
        } else {
            let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(on_disk)?;
            header.set_size(metadata.len());
            // A file that has shrunk meanwhile must still fill its entry.
            let content = file.chain(io::repeat(0)).take(metadata.len());
            return self.append(header, path, content).map(|()| metadata);
        }
        self.append(header, path, io::empty()).map(|()| metadata)
    }

    fn header(&self, metadata: &Metadata) -> Header {
        let (root_uid, root_gid) = self.root_ids;
        // A folder that a user unpacked is all theirs; one from a user namespace is shifted as a whole.
        let inside = |id: u32, root: u32| match id.checked_sub(root) {
            Some(offset) if offset == 0 || (root >= IDS && offset < IDS) => offset,
            _ => id,
        };
        let mut header = empty_header(EntryType::Regular);
        header.set_uid(inside(metadata.uid(), root_uid).into());
        header.set_gid(inside(metadata.gid(), root_gid).into());
        header.set_mode(metadata.mode() & 0o7777);
        header.set_mtime(metadata.mtime().max(0).unsigned_abs());
        header
    }

    /// Adds what a tar header cannot hold.
    fn add_records(&mut self, path: &Path, on_disk: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut records = Vec::new();
        // Build tools compare times to the nanosecond.
        if metadata.mtime_nsec() != 0 || metadata.mtime() < 0 {
            records
                .push(("mtime".to_owned(), format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec()).into_bytes()));
        }
        if looks_like_whiteout(path) {
            records.push((LITERAL.to_owned(), b"1".to_vec()));
        }
        if metadata.is_file() || metadata.is_dir() {
            for name in
                xattr::list(on_disk)?.filter_map(|name| name.into_string().ok()).filter(|name| keeps_xattr(name))
            {
                let value = xattr::get(on_disk, &name)?.unwrap_or_default();
                let value = if name == CAPABILITY { capability_for(0, &value) } else { value };
                records.push(match value.contains(&b'\n') {
                    true => {
                        (format!("{ENCODED_XATTR_RECORD}{name}"), BASE64_STANDARD_NO_PAD.encode(value).into_bytes())
                    }
                    false => (format!("{XATTR_RECORD}{name}"), value),
                });
            }
        }
        self.tar.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))
    }

    /// Writes the target as a GNU long link, which keeps it byte for byte. The tar crate would tidy it.
    fn add_link_target(&mut self, target: &OsStr) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::GNULongLink);
        header.set_size(target.len() as u64 + 1);
        self.tar.append_data(&mut header, "LongLink", target.as_bytes().chain(&[0][..]))
    }

    fn add_deletion(&mut self, path: &Path) -> io::Result<()> {
        let name = [WHITEOUT, path.file_name().unwrap_or_default().as_bytes()].concat();
        if !looks_like_whiteout(path) {
            return self.add_mark(&path.with_file_name(OsString::from_vec(name)));
        }
        self.tar.append_pax_extensions([(LITERAL, &b"1"[..])])?;
        self.append(empty_header(EntryType::Char), path, io::empty())
    }

    fn add_mark(&mut self, path: &Path) -> io::Result<()> {
        self.append(empty_header(EntryType::Regular), path, io::empty())
    }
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

fn looks_like_whiteout(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(WHITEOUT))
}
