//! Converts an archive from another tool to a layer. An archive that would write outside its root
//! is refused here, and again when it is unpacked.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use berth_protocol::image::Layer;

use crate::error::{Result, Step};

/// Reads a tar that is plain, gzip or zstd.
pub(crate) fn decompressed<'a>(archive: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut archive = BufReader::with_capacity(128 << 10, archive);
    Ok(match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(archive)?),
        _ => Box::new(archive),
    })
}

/// Checks a tar, and writes it to `out` as a layer.
pub(crate) fn compress_archive(archive: impl Read, out: &File) -> Result<Layer> {
    super::compress(out, |out| {
        let copied = decompressed(archive).and_then(|from| {
            let mut tee = Tee { from, to: out };
            check_paths(&mut tee)?;
            io::copy(&mut tee, &mut io::sink())
        });
        copied.map(drop).step("use the archive (a tar, plain or compressed with gzip or zstd)")
    })
}

/// Fails if an entry's path or link target leads out of the archive, or through a symlink.
fn check_paths(archive: impl Read) -> io::Result<()> {
    // No link in this set is below another, so a link that a path leads through sorts just before
    // that path.
    let mut links = BTreeSet::<PathBuf>::new();
    let mut archive = tar::Archive::new(archive);
    let mut entries = archive.entries()?.peekable();
    if let Some(Err(_)) = entries.peek() {
        // The tar crate's error would quote the unreadable header, which for another kind of file
        // is noise.
        return Err(io::Error::other("the file does not start with a tar header"));
    }
    for entry in entries {
        let entry = entry?;
        let path = relative_path(&entry.path()?)?;
        let kind = entry.header().entry_type();
        let target = entry
            .link_name()?
            .filter(|_| kind.is_hard_link())
            .map(|target| relative_path(&target))
            .transpose()?;
        for path in [Some(&path), target.as_ref()].into_iter().flatten() {
            if let Some(link) =
                links.range::<PathBuf, _>(..path).next_back().filter(|link| path.starts_with(link))
            {
                return Err(io::Error::other(format!("{path:?} leads through the link {link:?}")));
            }
        }
        if kind.is_symlink() || target.is_some_and(|target| links.contains(&target)) {
            let later = links.range::<PathBuf, _>((Bound::Excluded(&path), Bound::Unbounded));
            for below in
                later.take_while(|link| link.starts_with(&path)).cloned().collect::<Vec<_>>()
            {
                links.remove(&below);
            }
            links.insert(path);
        } else {
            links.remove(&path);
        }
    }
    Ok(())
}

/// An entry's path below the layer's root. An absolute path starts at that root too.
pub(super) fn relative_path(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!(
            "{:.200} leads out of the image",
            format!("{path:?}")
        )));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

struct Tee<R, W> {
    from: R,
    to: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.from.read(bytes)?;
        self.to.write_all(&bytes[..read]).map(|()| read)
    }
}
