//! Stops a VM from using the disk space that the host reserves for the server.
//!
//! A VM's disk cannot shrink while the VM runs. So the disk is no larger than the room on the host
//! at the start. If others then use that room, a VM that goes on writing is killed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::disks::{OUTBOX, WRITABLE};
use crate::disk::{Budget, Space};
use crate::error::{Result, SandboxError, Step};
use crate::watch::time_to_fill;

const MIN_SIZE: u64 = 128 << 20;

/// The state of one VM's disk watcher.
pub(super) struct DiskGuard {
    budget: Budget,
    /// The usable size to create the VM's disk with.
    pub(super) size: Space,
    /// What the VM's disks used on the host at the last check.
    used: u64,
}

impl DiskGuard {
    pub(super) fn new(dir: &Path, limit_bytes: Option<u64>) -> Result<Self> {
        let mut budget = Budget::new(dir, Space::limit_in(dir, limit_bytes)?);
        let room = budget.room(0)?.bytes;
        let size = Space { bytes: disk_bytes(budget.limit.bytes, room), ..budget.limit };
        Ok(Self { budget, size, used: 0 })
    }

    /// Fails if the VM must be killed. Otherwise returns how long to wait before the next check.
    pub(super) fn check(&mut self, was_saved: bool) -> Result<Duration> {
        let allocated =
            |name| self.budget.dir.join(name).metadata().map(|file| file.blocks() * 512);
        let used = allocated(WRITABLE)
            .and_then(|writable| Ok(writable + allocated(OUTBOX)?))
            .step("measure the virtual machine's disks")?;
        if was_saved {
            self.budget.mark_saved(used);
        }
        let room = self.budget.room(used)?.bytes;
        let has_grown = used > self.used;
        self.used = used;
        if room == 0 && has_grown && self.budget.is_reserve_taken()? {
            return Err(SandboxError::new(
                "berth stopped the virtual machine, because it went on writing while the host's \
                 disk was full. Free some space on the host",
            ));
        }
        Ok(time_to_fill(room))
    }
}

/// The host's room is rounded down by at most an eighth, so that VMs can share a disk template.
fn disk_bytes(limit: u64, room: u64) -> u64 {
    let room = room.max(MIN_SIZE);
    let step = 1 << (room.ilog2() - 3);
    limit.min(room - room % step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_has_its_limit_unless_the_host_has_less_room() {
        let mebibytes = |limit: u64, room: u64| disk_bytes(limit << 20, room << 20) >> 20;
        assert_eq!([mebibytes(1000, 5000), mebibytes(64, 0)], [1000, 64]);
        assert_eq!(
            [1024, 1151, 1152, 0].map(|room| mebibytes(9000, room)),
            [1024, 1024, 1152, 128]
        );
    }
}
