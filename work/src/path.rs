//! Paths as git stores them: bytes, relative to the top of a checkout.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A path in a checkout. A folder's path ends with a slash. It is stored percent-encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct GitPath(pub(crate) Vec<u8>);

impl GitPath {
    /// Reads the output of a git command with `-z`.
    pub(crate) fn list(listing: &[u8]) -> impl Iterator<Item = Self> {
        listing
            .split(|byte| *byte == 0)
            .filter(|path| !path.is_empty())
            .map(|path| Self(path.into()))
    }

    /// Writes the input of a git command with `-z`.
    pub(crate) fn join<'a>(paths: impl IntoIterator<Item = &'a Self>) -> Vec<u8> {
        paths.into_iter().flat_map(|path| path.0.iter().copied().chain([0])).collect()
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.0.ends_with(b"/")
    }

    pub(crate) fn with_suffix(&self, ending: &str) -> Self {
        Self([&self.0, ending.as_bytes()].concat())
    }

    /// The folders that contain this path, outermost first. For a folder, its own path is the last.
    pub(crate) fn folders(&self) -> impl Iterator<Item = Self> {
        memchr::memchr_iter(b'/', &self.0).map(|slash| Self(self.0[..=slash].into()))
    }

    /// Whether this path is `other`, or is under it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.as_ref().starts_with(other)
    }

    /// The last component.
    pub(crate) fn name(&self) -> &[u8] {
        self.as_ref().file_name().unwrap_or_default().as_bytes()
    }

    /// `prefix` and the path as one argument, such as `HEAD:src/main.rs`.
    pub(crate) fn with_prefix(&self, prefix: &str) -> OsString {
        OsString::from_vec([prefix.as_bytes(), &self.0].concat())
    }

    /// A pattern for git's ignore and attributes files that matches this path.
    pub(crate) fn pattern(&self) -> Vec<u8> {
        let escape = |byte: &u8| match byte {
            b'\\' | b'*' | b'?' | b'[' => vec![b'\\', *byte],
            // Neither file format can escape these bytes, so match them by class.
            _ if byte.is_ascii_control() => b"[[:cntrl:]]".into(),
            b' ' => b"[[:space:]]".into(),
            _ => vec![*byte],
        };
        [b'/'].into_iter().chain(self.0.iter().flat_map(escape)).collect()
    }
}

impl AsRef<Path> for GitPath {
    fn as_ref(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl fmt::Display for GitPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0).replace(char::is_control, "?"))
    }
}

impl From<OsString> for GitPath {
    fn from(path: OsString) -> Self {
        Self(path.into_vec())
    }
}

impl From<String> for GitPath {
    fn from(stored: String) -> Self {
        Self(percent_decode_str(&stored).collect())
    }
}

impl From<GitPath> for String {
    fn from(path: GitPath) -> Self {
        percent_encode(&path.0, ESCAPED).to_string()
    }
}
