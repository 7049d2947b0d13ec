//! Packs and unpacks layers. A packed layer is an OCI tar compressed with zstd. An unpacked layer
//! is a lower folder of an overlay.
//!
//! Layers are stored, so their format must stay readable. The PAX records that start with `BERTH.`
//! are extensions, for what a plain tar cannot express.
//!
//! A checkpoint goes through `manifest` (scan the files), `changes` (compare two scans) and `pack`.
//! `unpack` reverses that.

mod attributes;
mod changes;
mod drain;
mod header;
mod import;
mod manifest;
mod marks;
mod ownership;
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
use rustix::fs::{Mode, OFlags, ResolveFlags};

pub(crate) use attributes::inherit_root;
pub(crate) use berth_tree::path_of;
pub(crate) use changes::Changes;
pub(crate) use drain::DrainingReader;
pub(crate) use import::{compress_archive, decompressed};
pub(crate) use manifest::{Manifest, Overlay, Scan};
pub(crate) use marks::{MARKS_FILE, Mark, decode_marks};
pub(crate) use ownership::{IDS, NOBODY, Ownership};
pub(crate) use pack::{pack_changes, pack_dir, repack};
pub(crate) use unpack::{UnpackStats, UnpackTarget, unpack};

use crate::cancel;
use crate::error::{Result, Step};

/// The entry's name has no special meaning. So a real file whose name starts with `.wh.` survives,
/// and its deletion is stored as a character device numbered 0:0. The entry `.` sets the root's
/// attributes only if it has this record.
const LITERAL: &str = "BERTH.literal";
/// The entry's path starts after this many components of the previous entry's path. This is used
/// for paths over [`MAX_PATH`], and makes a layer's size linear in the depth of its tree.
const DEPTH: &str = "BERTH.depth";
/// A hard link with this record refers to the last file that had the same number, and not to a
/// path.
const LINK_NUMBER: &str = "BERTH.link";

/// The kernel's limit, which counts a final zero.
const MAX_PATH: usize = 4096;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// The name of an overlay attribute that marks an unpacked layer whose root has stored attributes.
const ROOT_MARK: &str = "berth";

/// A layer in an unnamed temporary file.
pub struct PackedLayer {
    /// The layer's digest and size.
    pub layer: Layer,
    pub(crate) file: File,
    is_consumed: Arc<AtomicBool>,
}

impl PackedLayer {
    pub(crate) fn new(layer: Layer, file: File) -> Self {
        Self { layer, file, is_consumed: Arc::default() }
    }

    /// Streams the layer. Unless the layer is small, its disk space is freed as it is read.
    pub fn drain(&self) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + use<>> {
        let mut drain = DrainingReader::new(self.file.try_clone().step("open a layer")?);
        drain.is_consumed = self.is_consumed.clone();
        Ok(stream::try_unfold(drain, |mut drain| async {
            let reading = crate::thread::spawn_blocking(move || {
                let mut chunk = vec![0; 256 << 10];
                let read = drain.read(&mut chunk)?;
                chunk.truncate(read);
                Ok((read > 0).then(|| (chunk.into(), drain)))
            });
            reading.await.map_err(io::Error::other)?
        }))
    }

    /// Whether [`Self::drain`] has freed part of the layer, so that it cannot be read again.
    pub fn is_consumed(&self) -> bool {
        self.is_consumed.load(Ordering::SeqCst)
    }

    /// Opens the layer at its start. Readers share one position, so use one at a time.
    pub fn open(&self) -> Result<tokio::fs::File> {
        let mut file = self.file.try_clone().step("open a layer")?;
        file.rewind().step("open a layer")?;
        Ok(file.into())
    }

    /// Creates a file in `scratch`, and has `produce` write the layer to it.
    pub(crate) fn write(
        scratch: &Path,
        produce: impl FnOnce(&File) -> Result<Layer>,
    ) -> Result<Self> {
        let file = tempfile::tempfile_in(scratch)
            .step(format_args!("create a file in {}", scratch.display()))?;
        Ok(Self::new(produce(&file)?, file))
    }
}

/// Opens a path below `root`, and refuses one that leads through a link.
pub(crate) fn open_beneath(
    root: &OwnedFd,
    path: &Path,
    flags: OFlags,
) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Unpacks layers on top of each other. `packed` has them one after another, the lowest first, and
/// is consumed.
pub(crate) fn unpack_all(
    layers: &[Layer],
    packed: File,
    into: &Path,
    ownership: Ownership,
) -> Result<()> {
    let mut packed = DrainingReader::new(packed);
    layers.iter().try_for_each(|layer| {
        unpack(
            (&mut packed).take(layer.bytes),
            layer.digest,
            into,
            ownership,
            UnpackTarget::EarlierLayers,
        )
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

/// Copies a layer, and returns its digest and size.
pub(crate) fn copy(from: impl Read, mut out: &File) -> io::Result<Layer> {
    let mut hashing = Hashing::new(from);
    io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut hashing), &mut out)
        .map(|_| hashing.layer())
}

/// A reader or writer that hashes and counts the bytes passing through.
struct Hashing<T> {
    inner: T,
    hasher: Hasher,
    bytes: u64,
}

impl<T> Hashing<T> {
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

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|written| self.count(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        self.inner.read(bytes).map(|read| self.count(&bytes[..read]))
    }
}

/// Compresses the tar that `write_tar` writes.
fn compress(out: &File, write_tar: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Layer> {
    let encoder = zstd::Encoder::new(Hashing::new(out), 1).step("start compressing a layer")?;
    let mut buffered = BufWriter::with_capacity(128 << 10, encoder);
    write_tar(&mut buffered)?;
    let encoder = buffered.into_inner().map_err(io::IntoInnerError::into_error);
    Ok(encoder.and_then(zstd::Encoder::finish).step("write a layer")?.layer())
}

#[cfg(test)]
mod tests;
