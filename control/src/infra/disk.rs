//! The free space of the server's disks, and the reserve that keeps its database writable when one
//! is full.
//!
//! The reserve has two parts. SQLite's write-ahead log has blocks allocated ahead of its end, which
//! no other process can take. The file `reserve` is given up a step at a time, for everything else.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytesize::ByteSize;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use super::error::{ControlError, Result};
use super::storage::DATABASE;

const RESERVE: &str = "reserve";
const STEP: u64 = 4 << 20;
const MIN_FREE_INODES: u64 = 64;

/// What a user can do about a full disk.
pub(crate) const ADVICE: &str = "Delete sessions that you no longer need (berth session delete), \
                                 or have the operator free space";

/// Why part of the reserve is released. A process that is filling the disk takes whatever is
/// released, so each reason leaves some for the more urgent ones below it.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// The disk has been found full.
    Background,
    /// A user is stopping or deleting a session.
    Request,
    /// The database could not be opened or written otherwise.
    Database,
}

/// The disks of the database and the blobs. The default has none, as with PostgreSQL and S3.
#[derive(Default)]
pub(crate) struct Disk {
    /// The size of the whole reserve. Space is short once less than the same again is free.
    size: u64,
    reserve: Option<Reserve>,
    blob_folder: Option<PathBuf>,
}

struct Reserve {
    folder: PathBuf,
    file: File,
    resizing: Mutex<()>,
}

impl Reserve {
    fn bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }
}

/// The free space of a folder's filesystem, if the filesystem reports it.
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    let lacks_inodes = disk.f_files > 0 && disk.f_favail < MIN_FREE_INODES;
    Some(if lacks_inodes { 0 } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
}

impl Disk {
    /// Opens the reserve. Call this before opening the database, which needs some space.
    pub(crate) fn open(
        database_folder: Option<&Path>,
        blob_folder: Option<PathBuf>,
        size: u64,
    ) -> Result<Self> {
        let open = |folder: &Path| -> Result<_> {
            let path = folder.join(RESERVE);
            let file = File::options().create(true).write(true).truncate(false).open(&path);
            let file = file.map_err(|error| {
                ControlError::internal(format_args!("open {}", path.display()), &error)
            })?;
            Ok(Reserve { folder: folder.into(), file, resizing: Mutex::default() })
        };
        let disk = Self { size, reserve: database_folder.map(open).transpose()?, blob_folder };
        disk.make_room(STEP, Need::Database);
        Ok(disk)
    }

    pub(crate) fn reserve_bytes(&self) -> Option<u64> {
        self.reserve.as_ref().map(Reserve::bytes)
    }

    /// The free space of the fuller disk.
    pub(crate) fn free_bytes(&self) -> Option<u64> {
        let folders = self.reserve.iter().map(|reserve| &reserve.folder).chain(&self.blob_folder);
        folders.filter_map(|folder| free_bytes(folder)).min()
    }

    /// What one session's earlier checkpoints may take of the blobs' disk.
    pub(crate) fn max_history_bytes(&self) -> u64 {
        let disk = self
            .blob_folder
            .as_ref()
            .and_then(|folder| statvfs(folder).ok())
            .filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| disk.f_blocks.saturating_mul(disk.f_frsize) / 10)
    }

    /// Whether the database's disk is short of space.
    pub(crate) fn is_low(&self) -> bool {
        let Some(reserve) = &self.reserve else { return false };
        free_bytes(&reserve.folder)
            .is_some_and(|free| free + reserve.bytes() < self.size.saturating_mul(2))
    }

    fn free_for_blobs(&self) -> u64 {
        self.blob_folder.as_deref().and_then(free_bytes).unwrap_or(u64::MAX)
    }

    /// The message for users while either disk is low on space.
    pub(crate) fn problem(&self) -> Option<String> {
        (self.is_low() || self.free_for_blobs() < self.size).then(|| {
            format!(
                "the berth server's disk is full or nearly so, and new sessions, uploads and long \
                 output are refused. {ADVICE}"
            )
        })
    }

    /// Fails while either disk is low on space.
    pub(crate) fn require_space(&self) -> Result<()> {
        self.problem().map_or(Ok(()), |problem| Err(ControlError::disk_full(problem)))
    }

    /// Fails unless the blobs' disk has `needed` bytes free. The message names `bytes`, the blob's
    /// size.
    pub(crate) fn require_room(&self, needed: u64, bytes: u64) -> Result<()> {
        match self.free_for_blobs() {
            free if free > needed => Ok(()),
            _ => Err(ControlError::disk_full(format!(
                "the berth server's disk is full: it has no room for {}. {ADVICE}",
                ByteSize(bytes)
            ))),
        }
    }

    /// Releases enough of the reserve for `bytes` to be free, if `need` may take that much. Returns
    /// whether that much is now free.
    pub(crate) fn make_room(&self, bytes: u64, need: Need) -> bool {
        let Some(reserve) = &self.reserve else { return true };
        let _resizing = reserve.resizing.lock().expect("no panic holds this lock");
        let missing = bytes.saturating_sub(free_bytes(&reserve.folder).unwrap_or(u64::MAX));
        let floor = match need {
            Need::Background => self.size / 4 * 3,
            Need::Request => self.size / 4,
            Need::Database => 0,
        };
        let left = reserve.bytes().checked_sub(missing).filter(|left| *left >= floor);
        missing == 0 || left.is_some_and(|left| reserve.file.set_len(left).is_ok())
    }

    /// Releases space for a request that stops or deletes a session. Its runner may also need the
    /// space, for a last checkpoint.
    pub(crate) fn make_room_for_request(&self) {
        self.make_room(STEP, Need::Request);
    }

    /// Takes back the reserve when there is room, and gives some up when there is none.
    pub(crate) fn maintain(&self) {
        let Some(reserve) = &self.reserve else { return };
        if allocate_log(&reserve.folder) == Err(Errno::NOSPC)
            && self.make_room(2 * STEP, Need::Database)
        {
            let _ = allocate_log(&reserve.folder);
        }
        let Some(free) = free_bytes(&reserve.folder) else { return };
        if free < STEP / 4 {
            self.make_room(STEP, Need::Background);
            return;
        }
        let _resizing = reserve.resizing.lock().expect("no panic holds this lock");
        let reserved = reserve.bytes();
        let spare = free.saturating_sub(4 * STEP);
        // If either fails, the next call tries again, and `is_low` counts what is missing.
        if reserved > self.size {
            let _ = reserve.file.set_len(self.size);
        } else if reserved < self.size && spare > 0 {
            let _ = fallocate(
                &reserve.file,
                FallocateFlags::empty(),
                reserved,
                spare.min(self.size - reserved),
            );
        }
    }
}

/// Allocates blocks ahead of the write-ahead log's end. SQLite takes no lock on that file, so
/// closing it here drops none of SQLite's locks.
fn allocate_log(folder: &Path) -> rustix::io::Result<()> {
    let Ok(log) = File::options().write(true).open(folder.join(format!("{DATABASE}-wal"))) else {
        return Ok(());
    };
    let Ok(file) = log.metadata() else { return Ok(()) };
    let wanted = (file.len() + STEP / 2).next_multiple_of(STEP).max(2 * STEP);
    if file.blocks() * 512 < wanted {
        fallocate(&log, FallocateFlags::KEEP_SIZE, 0, wanted)
    } else {
        Ok(())
    }
}
