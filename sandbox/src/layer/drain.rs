//! Reads a temporary file once, and frees its disk space while reading. So a layer never needs room
//! for two copies.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::FallocateFlags;

/// Space is freed in steps of this size, so a smaller file stays complete.
const FREE_STEP_BYTES: u64 = 4 << 20;

/// A reader that punches a hole behind itself.
pub(crate) struct DrainingReader {
    file: File,
    position: u64,
    freed: u64,
    /// Set before anything is freed.
    pub(super) is_consumed: Arc<AtomicBool>,
}

impl DrainingReader {
    /// Reads from the start, whatever the file's position.
    pub(crate) fn new(file: File) -> Self {
        Self { file, position: 0, freed: 0, is_consumed: Arc::default() }
    }
}

impl Read for DrainingReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.position - self.freed >= FREE_STEP_BYTES {
            self.is_consumed.store(true, Ordering::SeqCst);
            // Where this is not supported, the disk comes back when the file is closed.
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(&self.file, flags, self.freed, FREE_STEP_BYTES);
            self.freed += FREE_STEP_BYTES;
        }
        self.file.read_at(bytes, self.position).inspect(|read| self.position += *read as u64)
    }
}
