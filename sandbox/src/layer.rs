//! Layers: OCI tars compressed with zstd, and their unpacked form, which is an overlay's lower folder.
//!
//! One extension: an entry with the PAX record `BERTH.literal` means just what it says, although its name starts with
//! `.wh.`. So a real file of such a name survives, and the deletion of one is a character device numbered 0:0.

mod check;
mod manifest;
mod pack;
mod unpack;

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use berth_protocol::Hasher;
use berth_protocol::image::Layer;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};

pub(crate) use check::{compress_archive, decompressed};
pub(crate) use manifest::{Manifest, Overlay};
pub(crate) use pack::{pack_changes, pack_folder};
pub(crate) use unpack::{Onto, unpack};

use crate::error::{Result, Step};

const LITERAL: &str = "BERTH.literal";
const XATTR_RECORD: &str = "SCHILY.xattr.";
/// libarchive's form, in base64. The tar crate cannot read back a record that holds a line feed.
const ENCODED_XATTR_RECORD: &str = "LIBARCHIVE.xattr.";
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const CAPABILITY: &str = "security.capability";

/// The ids that a sandbox has.
pub(crate) const IDS: u32 = 65536;
const NOBODY: u32 = 65534;

/// A layer in an unnamed temporary file.
pub struct PackedLayer {
    pub layer: Layer,
    pub(crate) file: File,
}

impl PackedLayer {
    /// Opens the layer at its start. Readers share one position, so use one at a time.
    pub fn open(&self) -> Result<tokio::fs::File> {
        let mut file = self.file.try_clone().step("open a layer")?;
        file.rewind().step("open a layer")?;
        Ok(file.into())
    }

    pub(crate) fn write(scratch: &Path, produce: impl FnOnce(&File) -> Result<Layer>) -> Result<Self> {
        let file = tempfile::tempfile_in(scratch).step(format_args!("create a file in {}", scratch.display()))?;
        Ok(Self { layer: produce(&file)?, file })
    }
}

/// How the keeper sees a sandbox's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ownership {
    /// It is the host's root. A sandbox's ids start at these.
    Shifted { uid: u32, gid: u32 },
    /// It is the root of a user namespace, whose first ids are the sandbox's.
    Namespaced,
    /// They are this process's own plain files, in no overlay.
    Plain,
}

impl Ownership {
    /// The sandbox's root, as a user and a group.
    pub(crate) fn root(self) -> (u32, u32) {
        match self {
            Self::Shifted { uid, gid } => (uid, gid),
            Self::Namespaced => (0, 0),
            Self::Plain => (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
        }
    }

    fn overlay_xattr(self, name: &str) -> String {
        match self {
            Self::Shifted { .. } => format!("trusted.overlay.{name}"),
            Self::Namespaced | Self::Plain => format!("user.overlay.{name}"),
        }
    }
}

/// Opens a path below `root`, and refuses one that leads through a link.
pub(crate) fn beneath(root: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// A path to an open file, for calls that take no descriptor.
pub(crate) fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Writes one layer that has the effect of these. `packed` holds them end to end, the lowest first.
pub(crate) fn squash(
    layers: &[Layer],
    packed: &File,
    scratch: &Path,
    ownership: Ownership,
    out: &File,
) -> Result<Layer> {
    for layer in layers {
        unpack(io::Read::take(packed, layer.bytes), layer.digest, scratch, ownership, Onto::EarlierLayers)?;
    }
    let open = || File::open(scratch).map(OwnedFd::from).step("open the joined layers");
    let joined = Overlay { upper: open()?, merged: open()?, index: None, ownership };
    pack_changes(&[(Path::new(""), &joined, &Manifest::default().compare(&joined)?.1)], out)
}

/// Copies a layer, and learns its digest on the way.
pub(crate) fn copy(mut from: impl io::Read, out: &File) -> io::Result<Layer> {
    let mut measured = Measured::new(out);
    io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut from), &mut measured).map(|_| measured.layer())
}

/// Whether a layer carries this extended attribute. The overlay's own never travel: they could redirect lookups.
fn keeps_xattr(name: &str) -> bool {
    name == CAPABILITY || (name.starts_with("user.") && !name.starts_with("user.overlay."))
}

/// Rewrites a file capability for the root of another user namespace. Revision 3 names that root; revision 2 does not.
fn capability_for(root: u32, value: &[u8]) -> Vec<u8> {
    let Some(sets) = value.get(..20) else { return value.to_vec() };
    let mut value = sets.to_vec();
    value[3] = if root == 0 { 2 } else { 3 };
    if root != 0 {
        value.extend(root.to_le_bytes());
    }
    value
}

/// Passes bytes through, and learns their digest and length.
struct Measured<T> {
    inner: T,
    hasher: Hasher,
    bytes: u64,
}

impl<T> Measured<T> {
    fn new(inner: T) -> Self {
        Self { inner, hasher: Hasher::default(), bytes: 0 }
    }

    fn count(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        bytes.len()
    }

    fn layer(self) -> Layer {
        Layer { digest: self.hasher.finish(), bytes: self.bytes }
    }
}

impl<W: Write> Write for Measured<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|written| self.count(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: io::Read> io::Read for Measured<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.inner.read(bytes).map(|read| self.count(&bytes[..read]))
    }
}

/// Compresses the tar that `write_tar` writes.
fn compress(out: &File, write_tar: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Layer> {
    let encoder = zstd::Encoder::new(Measured::new(out), 1).step("start compressing a layer")?;
    let mut buffered = BufWriter::with_capacity(128 << 10, encoder);
    write_tar(&mut buffered)?;
    let encoder = buffered.into_inner().map_err(io::IntoInnerError::into_error);
    Ok(encoder.and_then(zstd::Encoder::finish).step("write a layer")?.layer())
}

#[cfg(test)]
mod tests;
