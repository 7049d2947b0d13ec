//! Decides how much of the host's disk a sandbox may use.
//!
//! Two limits apply. One is the sandbox's own. The other is shared: together, sandboxes must leave
//! a reserve for the server, and room for a checkpoint of what each has written since its last
//! checkpoint.

pub(crate) mod image;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use berth_protocol::limits::default_disk_bytes;

use crate::error::{Result, SandboxError, Step};
use crate::limits::LimitHit;
use crate::thread::lock;

/// With less than this free, the server refuses new sessions.
const SERVER_RESERVE: u64 = 64 << 20;
/// What sandboxes leave free. The server accepts an upload only with 48 MiB more than its reserve.
/// The rest covers writers that are stopped late.
const RESERVE: u64 = SERVER_RESERVE + (64 << 20);
/// Checkpoints beyond this size get a quarter more room, because stopping a large writer late costs
/// more.
const LARGE_CHECKPOINTS: u64 = 320 << 20;
/// What each other writer may use, including its checkpoint, before a watcher stops it.
const LATE_STOP_BYTES: u64 = 32 << 20;
const RESERVED_FILES: u64 = 4096;

/// What a sandbox may write between two checkpoints however full the host is, so that a turn can
/// still clean up.
pub(crate) const MIN_ALLOWANCE: u64 = 8 << 20;

const DEFAULT_MAX_FILES: u64 = 1 << 20;

/// An amount of disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Space {
    /// Bytes of file data.
    pub bytes: u64,
    /// Files, folders and links.
    pub files: u64,
}

impl Space {
    /// The disk limit of a sandbox in `dir`. `bytes` is the environment's setting, if it has
    /// one.
    pub fn limit_in(dir: &Path, bytes: Option<u64>) -> Result<Self> {
        let host = rustix::fs::statvfs(dir).step("measure the host's disk")?;
        Ok(Self::limit_on(
            Self { bytes: host.f_blocks * host.f_frsize, files: host.f_files },
            bytes,
        ))
    }

    fn limit_on(host: Self, requested: Option<u64>) -> Self {
        let bytes = requested.unwrap_or(default_disk_bytes(host.bytes));
        // btrfs has no count of inodes.
        let share = if host.files == 0 { u64::MAX } else { host.files / 3 };
        let files = (bytes / 4096).min(DEFAULT_MAX_FILES).min(share);
        Self { bytes, files: files.max(requested.unwrap_or(0) / 16384).max(1024) }
    }

    /// The free space on the filesystem of `dir`.
    pub(crate) fn free_in(dir: &Path) -> Result<Self> {
        let host = rustix::fs::statvfs(dir).step("measure the host's disk")?;
        let files = if host.f_files == 0 { u64::MAX } else { host.f_favail };
        Ok(Self { bytes: host.f_bavail * host.f_frsize, files })
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            files: self.files.saturating_add(other.files),
        }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            files: self.files.saturating_sub(other.files),
        }
    }

    /// The smaller of each field.
    pub(crate) fn min(self, other: Self) -> Self {
        Self { bytes: self.bytes.min(other.bytes), files: self.files.min(other.files) }
    }

    /// Whether either field is larger than in `other`.
    pub(crate) fn exceeds(self, other: Self) -> bool {
        self.bytes > other.bytes || self.files > other.files
    }
}

/// Fails if unpacking a layer has used up the server's reserve. A small layer always passes, so
/// that its session can resume and clean up.
pub(crate) fn check_reserve(dir: &Path, layer_bytes: u64) -> Result<()> {
    if layer_bytes > MIN_ALLOWANCE && Space::free_in(dir)?.bytes < SERVER_RESERVE {
        return Err(SandboxError::new(format!(
            "the host's disk has no room for a layer of {} MiB. Free some space on it, and try \
             again",
            layer_bytes >> 20
        )));
    }
    Ok(())
}

/// The limit that this process's root filesystem has reached, if any.
pub(crate) fn root_limit_hit() -> Option<LimitHit> {
    let disk = rustix::fs::statvfs("/").ok()?;
    if disk.f_bavail * disk.f_frsize < 4 << 20 {
        return Some(LimitHit::Disk(disk.f_blocks * disk.f_frsize));
    }
    (disk.f_favail == 0).then_some(LimitHit::Files(disk.f_files))
}

/// The part of the host's free bytes that one sandbox will still need.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// Written in the sandbox, and still only in memory.
    unflushed: u64,
    /// Written since its last checkpoint.
    unsaved: u64,
}

/// The demand of every sandbox of this supervisor, by the sandbox's folder.
static DEMANDS: Mutex<BTreeMap<PathBuf, Demand>> = Mutex::new(BTreeMap::new());

/// One sandbox's share of the host's disk.
pub(crate) struct Budget {
    pub(crate) dir: PathBuf,
    pub(crate) limit: Space,
    /// The bytes that the sandbox used at its last checkpoint.
    saved: u64,
}

impl Budget {
    pub(crate) fn new(dir: &Path, limit: Space) -> Self {
        Self { dir: dir.into(), limit, saved: 0 }
    }

    /// Records that a checkpoint was taken when the sandbox used this many bytes.
    pub(crate) fn mark_saved(&mut self, used: u64) {
        self.saved = used;
    }

    /// As [`Self::room_within`], for a sandbox whose disk is watched. This also leaves room for
    /// other writers that are stopped late.
    pub(crate) fn room(&mut self, used: u64) -> Result<Space> {
        let is_large_writer = |(dir, demand): &(&PathBuf, &Demand)| {
            **dir != self.dir && demand.unsaved > MIN_ALLOWANCE
        };
        let late_stops =
            lock(&DEMANDS).iter().filter(is_large_writer).count() as u64 * LATE_STOP_BYTES;
        let free = Space::free_in(&self.dir)?.minus(Space { bytes: late_stops, files: 0 });
        Ok(self.room_within(free, used, 0))
    }

    /// Records what the sandbox uses, and returns how much more the host has room for.
    ///
    /// Measure `free` before `unflushed`, or what is flushed in between counts twice.
    pub(crate) fn room_within(&mut self, free: Space, used: u64, unflushed: u64) -> Space {
        self.saved = self.saved.min(used);
        let this = Demand { unflushed, unsaved: used - self.saved };
        let mut demands = lock(&DEMANDS);
        demands.insert(self.dir.clone(), this);
        let sum = |part: fn(&Demand) -> u64| demands.values().map(part).sum();
        let all = Demand { unflushed: sum(|one| one.unflushed), unsaved: sum(|one| one.unsaved) };
        Space {
            bytes: writable_bytes(free.bytes, this, all),
            files: free.files.saturating_sub(RESERVED_FILES),
        }
    }

    /// Whether the host has less free space than the server's reserve.
    pub(crate) fn is_reserve_taken(&self) -> Result<bool> {
        Ok(Space::free_in(&self.dir)?.bytes < SERVER_RESERVE)
    }

    /// The limit to report for a sandbox that cannot write more than `used`.
    pub(crate) fn hit(&self, used: Space) -> LimitHit {
        let is_near = |used: u64, limit: u64| used >= limit - limit / 8;
        if is_near(used.files, self.limit.files) {
            LimitHit::Files(self.limit.files)
        } else if is_near(used.bytes, self.limit.bytes) {
            LimitHit::Disk(self.limit.bytes)
        } else {
            LimitHit::HostDisk(used.bytes)
        }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        lock(&DEMANDS).remove(&self.dir);
    }
}

/// How many more bytes one sandbox may write. A sandbox that has written little leaves only a
/// little room for the checkpoints of others, so the largest writer stops first.
fn writable_bytes(free: u64, this: Demand, all: Demand) -> u64 {
    let for_checkpoints = all.unsaved.min(this.unsaved.saturating_mul(8));
    let for_checkpoints = for_checkpoints + for_checkpoints.saturating_sub(LARGE_CHECKPOINTS) / 4;
    // Each further byte needs room twice: in the sandbox, and in its checkpoint.
    let shared = free.saturating_sub(RESERVE + all.unflushed + for_checkpoints) / 2;
    shared.max(MIN_ALLOWANCE.saturating_sub(this.unsaved))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_default_follows_the_host_and_a_setting_overrides_it() {
        let limit = |mebibytes: u64, files, requested| {
            Space::limit_on(Space { bytes: mebibytes * MIB, files }, requested)
        };
        assert_eq!(limit(1200, 75_000, None), Space { bytes: 400 * MIB, files: 25_000 });
        assert_eq!(limit(2 << 20, 0, None), Space { bytes: 100 << 30, files: 1 << 20 });
        assert_eq!(limit(1200, 75_000, Some(64 << 30)), Space { bytes: 64 << 30, files: 4 << 20 });
    }

    #[test]
    fn the_largest_writer_stops_with_room_for_its_checkpoint_and_the_others_go_on() {
        let demand = |mebibytes: u64| Demand { unflushed: 0, unsaved: mebibytes * MIB };
        assert_eq!(writable_bytes(754 * MIB, demand(0), demand(0)), 313 * MIB);
        assert_eq!(writable_bytes(441 * MIB, demand(313), demand(313)), 0);
        assert_eq!(
            writable_bytes(754 * MIB, demand(313), Demand { unflushed: 313 * MIB, ..demand(313) }),
            0
        );
        assert_eq!(writable_bytes(440 * MIB, demand(1), demand(314)), 152 * MIB);
        assert_eq!(
            [0, 8].map(|this| writable_bytes(0, demand(this), demand(338))),
            [MIN_ALLOWANCE, 0]
        );
    }

    #[test]
    fn the_host_is_blamed_only_when_the_sandbox_is_far_from_both_of_its_limits() {
        let budget = Budget::new("unused".as_ref(), Space { bytes: 800, files: 80 });
        let hit = |bytes, files| budget.hit(Space { bytes, files });
        assert_eq!(hit(700, 69), LimitHit::Disk(800));
        assert_eq!(hit(0, 70), LimitHit::Files(80));
        assert_eq!(hit(699, 69), LimitHit::HostDisk(699));
    }
}
