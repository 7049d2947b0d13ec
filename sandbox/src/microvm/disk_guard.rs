//! Keeping a virtual machine out of the host's reserve.
//!
//! Its disk cannot shrink while it runs. So the disk is no larger than the host has room for at the
//! start. If others then take that room, a machine that goes on writing is ended.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::disks::{OUTBOX, WRITABLE};
use crate::disk::{Budget, Space};
use crate::error::{Result, SandboxError, Step};
use crate::watch::time_to_fill;

const MIN_SIZE: u64 = 128 << 20;

pub(super) struct DiskGuard {
    budget: Budget,
    pub(super) size: Space,
    /// What its disks took of the host at the last check.
    used: u64,
}

impl DiskGuard {
    pub(super) fn new(folder: &Path, limit_bytes: Option<u64>) -> Result<Self> {
        let mut budget = Budget::new(folder, Space::limit_in(folder, limit_bytes)?);
        // In steps of at most an eighth, so that machines can share a template.
        let room = budget.room(0)?.bytes.max(MIN_SIZE);
        let size = Space {
            bytes: budget.limit.bytes.min(room - room % (1 << (room.ilog2() - 3))),
            ..budget.limit
        };
        Ok(Self { budget, size, used: 0 })
    }

    /// Returns when to look again.
    pub(super) fn check(&mut self, was_saved: bool) -> Result<Duration> {
        let allocated =
            |name| self.budget.folder.join(name).metadata().map(|file| file.blocks() * 512);
        let used = allocated(WRITABLE)
            .and_then(|own| Ok(own + allocated(OUTBOX)?))
            .step("measure the machine's disks")?;
        if was_saved {
            self.budget.mark_saved(used);
        }
        let (room, has_grown) =
            (self.budget.room(used)?.bytes, used > std::mem::replace(&mut self.used, used));
        if room == 0 && has_grown && self.budget.is_reserve_taken()? {
            return Err(SandboxError::new(
                "the virtual machine went on writing when the host's disk was full",
            ));
        }
        Ok(time_to_fill(room))
    }
}
