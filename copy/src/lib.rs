//! Copies files over a stream, as a tar archive. The command line and the guest both use it, one
//! on each side, so it uses only system calls that macOS has too.
//!
//! A [`Source`] packs, and a [`Target`] unpacks by the rules of `docker cp`. Both block, so
//! [`send`] and [`receive`] run them on a thread, and carry the bytes.

#![forbid(unsafe_code)]

mod cursor;
mod header;
mod pack;
mod target;
#[cfg(test)]
mod tests;
mod transfer;
mod unpack;

use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::{ErrorCode, Failure};

pub use pack::Source;
pub use target::{Origin, Target};
pub use transfer::{Output, interrupted, receive, send};

/// How many bytes are read, sent or written at once.
const CHUNK_BYTES: usize = 256 << 10;

const DRAFT_PREFIX: &str = ".berth-cp-";

/// Whether this is the name that a file has while it is being copied.
pub fn is_draft(name: &[u8]) -> bool {
    name.strip_prefix(DRAFT_PREFIX.as_bytes()).is_some_and(|id| id.len() == 32)
}

type Result<T> = std::result::Result<T, Failure>;

/// How far a copy has come, in bytes of files' contents.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    /// Set once the sender has added up the sizes.
    pub total: OnceLock<u64>,
}

impl Progress {
    /// The bytes copied so far.
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    /// Counts more bytes as copied.
    pub fn add(&self, bytes: usize) {
        self.done.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// The failure of an `action`, such as "read", on a file.
pub fn file_failure(action: &str, path: &Path, error: &io::Error) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => ErrorCode::FileNotFound,
        _ => ErrorCode::CopyFailed,
    };
    Failure::new(code, format!("cannot {action} {}: {error}", quote(path)))
}

/// A path for a message. A long one keeps its end, which says the most.
fn quote(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.char_indices().rev().nth(300) {
        Some((start, _)) => format!("{:?}", format!("...{}", &text[start..])),
        None => format!("{text:?}"),
    }
}
