//! Layers: OCI tars compressed with zstd, and their unpacked form, which is an overlay's lower
//! folder.
//!
//! The PAX records that start with `BERTH.` are extensions, for what a plain tar cannot hold.

mod attributes;
mod changes;
mod check;
mod drain;
mod header;
mod manifest;
mod pack;
mod sparse;
mod unpack;
mod xattrs;

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_protocol::Hasher;
use berth_protocol::image::Layer;
use bytes::Bytes;
use futures_util::{Stream, stream};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use serde::{Deserialize, Serialize};

pub(crate) use attributes::inherit_root;
pub(crate) use berth_tree::path_of;
pub(crate) use changes::Changes;
pub(crate) use check::{compress_archive, decompressed};
pub(crate) use drain::Drain;
pub(crate) use manifest::{Manifest, Overlay, Scan};
pub(crate) use pack::{pack_changes, pack_folder, repack};
pub(crate) use unpack::{Onto, Unpacked, unpack};

use crate::cancel;
use crate::error::{Result, Step};

/// The entry means just what it says. So a real file whose name starts with `.wh.` survives, and
/// the deletion of one is a character device numbered 0:0. The entry `.` has the attributes of the
/// root only with this record.
const LITERAL: &str = "BERTH.literal";
/// The entry's path starts after this many components of the previous entry's. Paths over
/// [`MAX_PATH`] are written so, which keeps a layer's size linear in the depth of its tree.
const DEPTH: &str = "BERTH.depth";
/// A hard link with this record refers to the last file that had the same number, and not to a
/// path.
const LINK_NUMBER: &str = "BERTH.link";

/// The kernel's limit, which counts a final zero.
const MAX_PATH: usize = 4096;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Beside the overlay's own attributes, on an unpacked layer whose root has stored attributes.
const ROOT_MARK: &str = "berth";

/// The ids that a sandbox has.
pub(crate) const IDS: u32 = 65536;
pub(crate) const NOBODY: u32 = 65534;

/// A layer in an unnamed temporary file.
pub struct PackedLayer {
    pub layer: Layer,
    pub(crate) file: File,
    is_spent: Arc<AtomicBool>,
}

impl PackedLayer {
    pub(crate) fn new(layer: Layer, file: File) -> Self {
        Self { layer, file, is_spent: Arc::default() }
    }

    /// Reads the layer, and frees its disk on the way unless it is small.
    pub fn drain(&self) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + use<>> {
        let mut drain = Drain::new(self.file.try_clone().step("open a layer")?);
        drain.is_spent = self.is_spent.clone();
        Ok(stream::try_unfold(drain, |mut drain| async {
            let reading = tokio::task::spawn_blocking(move || {
                let mut chunk = vec![0; 256 << 10];
                let read = drain.read(&mut chunk)?;
                chunk.truncate(read);
                Ok((read > 0).then(|| (chunk.into(), drain)))
            });
            reading.await.map_err(io::Error::other)?
        }))
    }

    /// Whether [`Self::drain`] has freed a part of it, so that it cannot be read again.
    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Ordering::SeqCst)
    }

    /// Opens the layer at its start. Readers share one position, so use one at a time.
    pub fn open(&self) -> Result<tokio::fs::File> {
        let mut file = self.file.try_clone().step("open a layer")?;
        file.rewind().step("open a layer")?;
        Ok(file.into())
    }

    pub(crate) fn write(
        scratch: &Path,
        produce: impl FnOnce(&File) -> Result<Layer>,
    ) -> Result<Self> {
        let file = tempfile::tempfile_in(scratch)
            .step(format_args!("create a file in {}", scratch.display()))?;
        Ok(Self::new(produce(&file)?, file))
    }
}

/// How the supervisor sees a sandbox's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ownership {
    /// It is the host's root. A sandbox's ids start at these.
    Shifted { uid: u32, gid: u32 },
    /// It is the root of a user namespace, whose first ids are the sandbox's.
    Namespaced,
    /// As [`Self::Namespaced`], with the sandbox's ids elsewhere. A range that ends below nobody's
    /// id ends with nobody.
    Remapped { first: u32, count: u32 },
    /// They are a virtual machine's, whose root is a real one: it has every id, and can make
    /// devices.
    Machine,
    /// They are this process's own plain files, in no overlay.
    Plain,
}

impl Ownership {
    /// The sandbox's root, as a user and a group.
    pub(crate) fn root(self) -> (u32, u32) {
        match self {
            Self::Shifted { uid, gid } => (uid, gid),
            Self::Namespaced | Self::Machine => (0, 0),
            Self::Remapped { first, .. } => (first, first),
            Self::Plain => {
                (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
            }
        }
    }

    /// From the ids on disk to those that the sandbox sees.
    pub(crate) fn to_layer(self, uid: u32, gid: u32) -> (u32, u32) {
        if let Self::Remapped { first, count } = self {
            let inside = |id: u32| {
                id.checked_sub(first)
                    .filter(|id| count > NOBODY || id + 1 < count)
                    .unwrap_or(NOBODY)
            };
            return (inside(uid), inside(gid));
        }
        // A folder that a user unpacked is all theirs; one from a user namespace is shifted as a
        // whole.
        let inside = |id: u32, root: u32| match id.checked_sub(root) {
            Some(offset) if offset == 0 || (self != Self::Plain && root >= IDS && offset < IDS) => {
                offset
            }
            _ => id,
        };
        let root = self.root();
        (inside(uid, root.0), inside(gid, root.1))
    }

    pub(crate) fn to_host(self, uid: u64, gid: u64) -> (u32, u32) {
        let outside = |id: u64, root: u32| match (self, u32::try_from(id).unwrap_or(u32::MAX)) {
            (Self::Plain | Self::Machine, id) if id != 0 && id != u32::MAX => id,
            (Self::Remapped { count, .. }, id) => {
                root + if id < count { id } else { NOBODY.min(count - 1) }
            }
            (_, id) => root + if id < IDS { id } else { NOBODY },
        };
        let root = self.root();
        (outside(uid, root.0), outside(gid, root.1))
    }

    /// Whether a layer holds such a file. A socket is nothing without its process, and a device 0:0
    /// is a whiteout.
    fn stores(self, status: &Stat) -> bool {
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Socket => false,
            FileType::CharacterDevice if status.st_rdev == 0 => false,
            FileType::CharacterDevice | FileType::BlockDevice => self == Self::Machine,
            _ => true,
        }
    }

    /// Whether an error says that this user may not give plain files an owner or an attribute. The
    /// session's own commands then could not either.
    fn lacks_right(self, error: &io::Error) -> bool {
        self == Self::Plain
            && matches!(error.raw_os_error(), Some(libc::EPERM | libc::EINVAL | libc::EOPNOTSUPP))
    }

    fn overlay_xattr(self, name: &str) -> String {
        match self {
            Self::Shifted { .. } | Self::Machine => format!("trusted.overlay.{name}"),
            Self::Namespaced | Self::Remapped { .. } | Self::Plain => {
                format!("user.overlay.{name}")
            }
        }
    }
}

/// Opens a path below `root`, and refuses one that leads through a link.
pub(crate) fn beneath(root: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Unpacks layers onto each other. `packed` holds them end to end, the lowest first, and is
/// drained.
pub(crate) fn unpack_all(
    layers: &[Layer],
    packed: File,
    into: &Path,
    ownership: Ownership,
) -> Result<()> {
    let mut packed = Drain::new(packed);
    layers.iter().try_for_each(|layer| {
        unpack((&mut packed).take(layer.bytes), layer.digest, into, ownership, Onto::EarlierLayers)
            .map(drop)
    })
}

/// Writes one layer that has the effect of these. `packed` is as for [`unpack_all`].
pub(crate) fn squash(
    layers: &[Layer],
    packed: File,
    scratch: &Path,
    ownership: Ownership,
    out: &File,
) -> Result<Layer> {
    unpack_all(layers, packed, scratch, ownership)?;
    repack(scratch, ownership, out)
}

/// Copies a layer, and learns its digest on the way.
pub(crate) fn copy(from: impl Read, mut out: &File) -> io::Result<Layer> {
    let mut measured = Measured::new(from);
    io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut measured), &mut out)
        .map(|_| measured.layer())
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

impl<R: Read> Read for Measured<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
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
