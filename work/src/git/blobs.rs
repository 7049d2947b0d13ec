//! Reads many blobs through one `git cat-file --batch` process.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::Git;
use crate::error::{Error, Result};

/// A running `git cat-file --batch`.
pub(crate) struct BlobReader {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl BlobReader {
    /// `read` returns about this much of a blob at most.
    pub(crate) const MAX_BYTES: u64 = 16 << 20;

    pub(crate) fn new(git: &Git) -> Result<Self> {
        let mut child = git
            .command("cat-file --batch")
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, output })
    }

    /// Reads a blob, but not much more than [`Self::MAX_BYTES`] of it.
    pub(crate) fn read(&mut self, name: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.scan(name, |piece| {
            content.extend(if (content.len() as u64) < Self::MAX_BYTES { piece } else { &[] })
        })?;
        Ok(content)
    }

    /// Passes all of a blob to `take`, in pieces that end at a newline where possible.
    pub(crate) fn scan(
        &mut self,
        name: impl AsRef<[u8]>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let mut piece = Vec::new();
        self.child
            .stdin
            .as_ref()
            .expect("it is piped")
            .write_all(&[name.as_ref(), b"\n"].concat())?;
        self.output.read_until(b'\n', &mut piece)?;
        let header = String::from_utf8_lossy(&piece);
        let size: Option<u64> =
            header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok());
        let size = size
            .ok_or_else(|| Error::Git(format!("git cannot read an object: {}", header.trim())))?;
        let mut rest = self.output.by_ref().take(size);
        loop {
            piece.clear();
            rest.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            rest.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)?;
            if piece.is_empty() {
                return Ok(self.output.read_exact(&mut [0])?);
            }
            take(&piece);
        }
    }
}

impl Drop for BlobReader {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
