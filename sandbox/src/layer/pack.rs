//! Packing a folder as a layer. Nothing may change the folder meanwhile.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use berth_protocol::image::Layer;
use tar::{Builder, EntryType, Header};

use super::{
    CAPABILITY, ENCODED_XATTR_RECORD, IDS, LITERAL, OPAQUE, Ownership, WHITEOUT, XATTR_RECORD, capability_for,
    keeps_xattr,
};
use crate::error::{Result, Step};

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A whole root filesystem. Whoever owns the folder becomes root, and other mounts in it are left empty.
    Folder(&'a Path),
    /// The changes in an overlay that is still mounted at `merged`.
    Overlay { upper: &'a Path, merged: &'a Path, ownership: Ownership },
}

pub(crate) fn pack(source: Source, out: &File) -> Result<Layer> {
    let (Source::Folder(root) | Source::Overlay { upper: root, .. }) = source;
    let top = fs::metadata(root).step(format_args!("read {}", root.display()))?;
    super::compress(out, |out| {
        let mut packer = Packer { source, top, tar: Builder::new(out), linked: HashMap::new() };
        let mut pending = vec![(root, PathBuf::new())];
        while let Some((root, folder)) = pending.pop() {
            let mut names = fs::read_dir(root.join(&folder))
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>())
                .step(format_args!("list /{}", folder.display()))?;
            names.sort_unstable();
            for name in names {
                let path = folder.join(name);
                let contents = packer.add(root, &path).step(format_args!("pack /{}", path.display()))?;
                pending.extend(contents.map(|root| (root, path)));
            }
        }
        packer.tar.finish().step("finish a layer")
    })
}

struct Packer<'a, W: Write> {
    source: Source<'a>,
    top: Metadata,
    tar: Builder<W>,
    /// The first path of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl<'a, W: Write> Packer<'a, W> {
    /// Adds one entry. For a folder, returns the root below which its contents are to be read.
    fn add(&mut self, root: &'a Path, path: &Path) -> io::Result<Option<&'a Path>> {
        let on_disk = root.join(path);
        let metadata = fs::symlink_metadata(&on_disk)?;
        let kind = metadata.file_type();
        let mut header = self.header(&metadata);
        if kind.is_char_device() && metadata.rdev() == 0 {
            return self.add_deletion(header, path).map(|()| None);
        } else if kind.is_socket() || kind.is_char_device() || kind.is_block_device() {
            return Ok(None);
        }
        self.add_records(path, &on_disk, &metadata)?;
        if kind.is_dir() {
            header.set_entry_type(EntryType::Directory);
            self.tar.append_data(&mut header, path, io::empty())?;
            return self.contents(root, path, &metadata);
        }
        let first = (metadata.nlink() > 1)
            .then(|| self.linked.entry((metadata.dev(), metadata.ino())).or_insert(path.to_owned()));
        if let Some(first) = first.filter(|first| *first != path) {
            header.set_entry_type(EntryType::Link);
            self.tar.append_link(&mut header, path, first)?;
        } else if kind.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            self.tar.append_data(&mut header, path, io::empty())?;
        } else if kind.is_fifo() {
            header.set_entry_type(EntryType::Fifo);
            self.tar.append_data(&mut header, path, io::empty())?;
        } else {
            header.set_size(metadata.len());
            self.tar.append_data(&mut header, path, File::open(on_disk)?.take(metadata.len()))?;
        }
        Ok(None)
    }

    fn header(&self, metadata: &Metadata) -> Header {
        let (root_uid, root_gid) = match self.source {
            Source::Folder(_) => (self.top.uid(), self.top.gid()),
            Source::Overlay { ownership, .. } => ownership.root(),
        };
        // A folder that a user unpacked is all theirs; one from a user namespace is shifted as a whole.
        let inside = |id: u32, root: u32| match id.checked_sub(root) {
            Some(offset) if offset == 0 || (root >= IDS && offset < IDS) => offset,
            _ => id,
        };
        let mut header = Header::new_gnu();
        header.set_uid(inside(metadata.uid(), root_uid).into());
        header.set_gid(inside(metadata.gid(), root_gid).into());
        header.set_mode(metadata.mode() & 0o7777);
        header.set_mtime(metadata.mtime().max(0).unsigned_abs());
        header.set_size(0);
        header.set_entry_type(EntryType::Regular);
        header
    }

    /// Adds what a tar header cannot hold.
    fn add_records(&mut self, path: &Path, on_disk: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut records = Vec::new();
        // Build tools compare times to the nanosecond.
        if metadata.mtime_nsec() != 0 {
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
        self.tar.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        if metadata.is_symlink() {
            self.add_link_target(fs::read_link(on_disk)?.as_os_str())?;
        }
        Ok(())
    }

    /// Writes the target as a GNU long link, which keeps it byte for byte. The tar crate would tidy it.
    fn add_link_target(&mut self, target: &OsStr) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::GNULongLink);
        header.set_size(target.len() as u64 + 1);
        self.tar.append_data(&mut header, "LongLink", target.as_bytes().chain(&[0][..]))
    }

    fn add_deletion(&mut self, mut header: Header, path: &Path) -> io::Result<()> {
        if looks_like_whiteout(path) {
            self.tar.append_pax_extensions([(LITERAL, &b"1"[..])])?;
            header.set_entry_type(EntryType::Char);
            return self.tar.append_data(&mut header, path, io::empty());
        }
        let name = [WHITEOUT, path.file_name().unwrap_or_default().as_bytes()].concat();
        self.tar.append_data(&mut header, path.with_file_name(OsString::from_vec(name)), io::empty())
    }

    fn contents(&mut self, root: &'a Path, path: &Path, metadata: &Metadata) -> io::Result<Option<&'a Path>> {
        let (merged, ownership) = match self.source {
            Source::Folder(_) => return Ok((metadata.dev() == self.top.dev()).then_some(root)),
            Source::Overlay { merged, .. } if root == merged => return Ok(Some(root)),
            Source::Overlay { merged, ownership, .. } => (merged, ownership),
        };
        let mark = |name| xattr::get(root.join(path), ownership.overlay_xattr(name));
        // A renamed lower folder keeps its contents below, under the old name.
        let renamed = mark("redirect")?.is_some();
        if renamed || mark("opaque")?.is_some_and(|value| value == b"y") {
            self.tar.append_data(&mut self.header(metadata), path.join(OsStr::from_bytes(OPAQUE)), io::empty())?;
        }
        Ok(Some(if renamed { merged } else { root }))
    }
}

fn looks_like_whiteout(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(WHITEOUT))
}
