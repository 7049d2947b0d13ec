//! Requests for a sandbox's files, and the frames in which their bytes travel.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use utoipa::ToSchema;

use super::CHUNK_BYTES;
use crate::{Failure, Invalid};

/// The most entries of one folder that a listing has.
pub const MAX_LISTED_FILES: usize = 5000;

const MAX_FRAME_BYTES: usize = 1 << 20;

/// A file's name or path, which need not be UTF-8. As text, each byte that is not UTF-8 is U+0000
/// and two hexadecimal digits. No real path contains U+0000.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilePath(pub PathBuf);

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_os_str().as_bytes().utf8_chunks() {
            f.write_str(chunk.valid())?;
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\0{byte:02x}"))?;
        }
        Ok(())
    }
}

impl FromStr for FilePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.split('\0');
        let mut bytes = Vec::from(parts.next().unwrap_or_default());
        for part in parts {
            let escape = part.split_at_checked(2).and_then(|(digits, rest)| {
                Some((u8::from_str_radix(digits, 16).ok().filter(|byte| !byte.is_ascii())?, rest))
            });
            let (byte, rest) = escape.ok_or(Invalid::new("a path cannot contain U+0000"))?;
            bytes.push(byte);
            bytes.extend(rest.bytes());
        }
        Ok(Self(OsStr::from_bytes(&bytes).into()))
    }
}

impl_serde_as_string!(FilePath);

/// What a tar archive holds, and so how its entries are named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// One file, link or folder. Every entry starts with this name.
    Named(FilePath),
    /// A folder's contents, which `FOLDER/.` asks for.
    Contents,
    /// Whatever a user's own archive holds.
    Archive,
}

impl Layout {
    /// The layout of a copy from `source`. Both sides work it out from what the user typed, so a
    /// sandbox cannot choose the name of what it sends.
    pub fn of(source: &Path) -> Self {
        let mut parts = source.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
        match parts.find(|part| !part.is_empty()) {
            None | Some(b"." | b"..") => Self::Contents,
            Some(name) => Self::Named(FilePath(OsStr::from_bytes(name).into())),
        }
    }
}

/// Unpacks a tar archive in the sandbox. The client sends frames, and the guest answers with
/// the last frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CopyIn {
    pub path: FilePath,
    pub layout: Layout,
}

/// Sends a file, link or folder as a tar archive, in frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CopyOut {
    pub path: FilePath,
    /// If `path` is a link, whether to send what it points to.
    #[serde(default)]
    pub follow_link: bool,
    /// Whether to add up the files' sizes first, for a progress bar.
    #[serde(default)]
    pub measure: bool,
}

/// Sends a file's size and bytes, in frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReadFile {
    pub path: FilePath,
    /// The most bytes to send.
    pub limit: Option<u64>,
}

/// Sends a listing as JSON, in frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ListFiles {
    pub path: FilePath,
}

keywords!(
    /// What a folder's entry is. A link has the kind of what it points to.
    FileKind, "a kind of file" {
    Folder = "folder",
    File = "file",
    /// A device, socket, named pipe or broken link.
    Other = "other",
});

/// One entry of a folder.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// A byte that is not UTF-8 appears as U+0000 and two hexadecimal digits.
    pub name: FilePath,
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    pub modified_at: Option<Timestamp>,
    /// What the entry points to, if it is a symbolic link.
    pub link: Option<FilePath>,
}

/// The contents of a folder in a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Listing {
    /// The folder's absolute path, with links resolved.
    pub path: FilePath,
    /// Folders first, then by name. At most 5,000.
    pub entries: Vec<FileEntry>,
    /// How many entries the folder has.
    pub total: u64,
}

/// What a copy left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub count: u64,
    /// The first few, each with its reason.
    pub examples: Vec<String>,
}

impl Skipped {
    const MAX_EXAMPLES: usize = 10;

    /// Records one more.
    pub fn add(&mut self, description: String) {
        self.merge(Self { count: 1, examples: vec![description] });
    }

    /// Adds what the other side of the copy left out.
    pub fn merge(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.examples.extend(other.examples);
        self.examples.truncate(Self::MAX_EXAMPLES);
    }
}

/// A part of a transfer: a tag byte, the payload's length in four bytes, and the payload. Bare
/// bytes could not say why a transfer failed halfway.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The size of the files, if the sender knows it. It comes before any data.
    Size(u64),
    Data(Bytes),
    /// The last frame.
    End(Result<Skipped, Failure>),
}

impl Frame {
    /// Writes the frame, and flushes the stream.
    pub async fn write(self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (tag, payload) = match self {
            Self::Size(size) => (b's', serde_json::to_vec(&size)?.into()),
            Self::Data(bytes) => (b'd', bytes),
            Self::End(outcome) => (b'e', serde_json::to_vec(&outcome)?.into()),
        };
        let [a, b, c, d] = (payload.len() as u32).to_be_bytes();
        stream.write_all(&[tag, a, b, c, d]).await?;
        for chunk in payload.chunks(CHUNK_BYTES) {
            stream.write_all(chunk).await?;
        }
        stream.flush().await
    }

    /// Reads the next frame. The end of the stream is an error, since [`Self::End`] comes first.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut header = [0; 5];
        stream.read_exact(&mut header).await?;
        let [tag, length @ ..] = header;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::Error::other("a frame is too long"));
        }
        let mut payload = Vec::with_capacity(length);
        while payload.len() < length {
            let missing = (length - payload.len()) as u64;
            if (&mut *stream).take(missing).read_buf(&mut payload).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        match tag {
            b's' => Ok(Self::Size(serde_json::from_slice(&payload)?)),
            b'd' => Ok(Self::Data(payload.into())),
            b'e' => Ok(Self::End(serde_json::from_slice(&payload)?)),
            _ => Err(io::Error::other("a frame has an unknown tag")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_as_text_and_none_can_hide_a_slash() {
        let path = FilePath(OsStr::from_bytes(b"caf\xe9/100%ff \xc3\xa9\n").into());
        assert_eq!(path.to_string(), "caf\0e9/100%ff é\n");
        assert_eq!(path.to_string().parse(), Ok(path));
        for text in ["a\0", "a\x002f", "a\x0000", "a\0é"] {
            assert!(text.parse::<FilePath>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_source_that_ends_in_a_dot_means_the_folders_contents() {
        for source in ["", ".", "/", "a/.", "a/./", "..", "a/.."] {
            assert_eq!(Layout::of(source.as_ref()), Layout::Contents, "{source}");
        }
        for source in ["b.", "a/b.", "/a/b.//"] {
            assert_eq!(Layout::of(source.as_ref()), Layout::Named(FilePath("b.".into())));
        }
    }

    #[tokio::test]
    async fn a_cut_or_oversized_frame_is_an_error() {
        let mut wire = Vec::new();
        Frame::Data("hello".into()).write(&mut wire).await.unwrap();
        assert_eq!(Frame::read(&mut &wire[..]).await.unwrap(), Frame::Data("hello".into()));
        for length in 0..wire.len() {
            assert!(Frame::read(&mut &wire[..length]).await.is_err());
        }
        assert!(Frame::read(&mut &b"d\xff\xff\xff\xff"[..]).await.is_err());
    }
}
