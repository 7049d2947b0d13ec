//! Reading a temporary file once, and giving its disk back on the way. A layer so never needs room
//! for two copies.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::FallocateFlags;

/// A smaller file stays whole.
const STEP: u64 = 4 << 20;

pub(crate) struct Drain {
    file: File,
    position: u64,
    freed: u64,
    /// Set before anything is freed.
    pub(super) is_spent: Arc<AtomicBool>,
}

impl Drain {
    /// Reads from the start, whatever the file's position.
    pub(crate) fn new(file: File) -> Self {
        Self { file, position: 0, freed: 0, is_spent: Arc::default() }
    }
}

impl Read for Drain {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.position - self.freed >= STEP {
            self.is_spent.store(true, Ordering::SeqCst);
            // Where this is not supported, the disk comes back when the file is closed.
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(&self.file, flags, self.freed, STEP);
            self.freed += STEP;
        }
        self.file.read_at(bytes, self.position).inspect(|read| self.position += *read as u64)
    }
}
