//! How much of the host's disk a sandbox may take.
//!
//! Two limits apply. One is the sandbox's own. The other is shared: together, sandboxes leave the
//! server its reserve, and room for the checkpoint of what each has written since its last one.

pub(crate) mod image;
pub(crate) mod quota;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use berth_protocol::limits::default_disk_bytes;

use crate::error::{Result, SandboxError, Step, lock};
use crate::watch::LimitHit;

/// With less than this free, the server refuses new sessions.
const SERVER_RESERVE: u64 = 64 << 20;
/// The server takes an upload only with 48 MiB more. The rest is for writers that are stopped late.
const RESERVE: u64 = SERVER_RESERVE + (64 << 20);
/// Checkpoints beyond this size are given a quarter more room, because a late stop costs more with
/// a large writer.
const LARGE_CHECKPOINTS: u64 = 320 << 20;
/// What each further writer may take, with its checkpoint, before a watcher stops it.
const LATE_STOP: u64 = 32 << 20;
const RESERVED_FILES: u64 = 4096;

/// What a sandbox may write between two checkpoints however full the host is, so that a turn can
/// still clean up.
pub(crate) const MIN_ALLOWANCE: u64 = 8 << 20;

const DEFAULT_MAX_FILES: u64 = 1 << 20;

/// An amount of disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Space {
    pub bytes: u64,
    /// Files, folders and links.
    pub files: u64,
}

impl Space {
    /// The limit of a sandbox in this folder, whose environment asks for `bytes` or has no setting.
    pub fn limit_in(folder: &Path, bytes: Option<u64>) -> Result<Self> {
        let host = rustix::fs::statvfs(folder).step("measure the host's disk")?;
        Ok(Self::limit_on(
            Self { bytes: host.f_blocks * host.f_frsize, files: host.f_files },
            bytes,
        ))
    }

    fn limit_on(host: Self, asked: Option<u64>) -> Self {
        let bytes = asked.unwrap_or(default_disk_bytes(host.bytes));
        // btrfs has no count of inodes.
        let share = if host.files == 0 { u64::MAX } else { host.files / 3 };
        let files = (bytes / 4096).min(DEFAULT_MAX_FILES).min(share);
        Self { bytes, files: files.max(asked.unwrap_or(0) / 16384).max(1024) }
    }

    pub(crate) fn free_in(folder: &Path) -> Result<Self> {
        let host = rustix::fs::statvfs(folder).step("measure the host's disk")?;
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

    pub(crate) fn least(self, other: Self) -> Self {
        Self { bytes: self.bytes.min(other.bytes), files: self.files.min(other.files) }
    }

    pub(crate) fn exceeds(self, other: Self) -> bool {
        self.bytes > other.bytes || self.files > other.files
    }
}

/// Refuses to keep a layer that has taken the reserve. A small one passes, so that its session can
/// resume and clean up.
pub(crate) fn check_reserve(folder: &Path, layer_bytes: u64) -> Result<()> {
    if layer_bytes > MIN_ALLOWANCE && Space::free_in(folder)?.bytes < SERVER_RESERVE {
        return Err(SandboxError::new(format!(
            "the host's disk has no room for a layer of {} MiB. Free some space on it, and try again",
            layer_bytes >> 20
        )));
    }
    Ok(())
}

/// The limit that this process's root filesystem is at, if any.
pub(crate) fn full_root() -> Option<LimitHit> {
    let disk = rustix::fs::statvfs("/").ok()?;
    let is_full = disk.f_bavail * disk.f_frsize < 4 << 20;
    let bytes = is_full.then_some(LimitHit::Disk(disk.f_blocks * disk.f_frsize));
    bytes.or((disk.f_favail == 0).then_some(LimitHit::Files(disk.f_files)))
}

/// What one sandbox is yet to take of the host's free bytes.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// Written in the sandbox, and still only in memory.
    unflushed: u64,
    /// Written since its last checkpoint.
    unsaved: u64,
}

/// By each sandbox's folder.
static DEMANDS: Mutex<BTreeMap<PathBuf, Demand>> = Mutex::new(BTreeMap::new());

/// One sandbox's share of the host's disk.
pub(crate) struct Budget {
    pub(crate) folder: PathBuf,
    pub(crate) limit: Space,
    /// The bytes that it used at its last checkpoint.
    saved: u64,
}

impl Budget {
    pub(crate) fn new(folder: &Path, limit: Space) -> Self {
        Self { folder: folder.into(), limit, saved: 0 }
    }

    pub(crate) fn mark_saved(&mut self, used: u64) {
        self.saved = used;
    }

    /// For a sandbox that is watched. Records what it uses, and returns how much more the host has
    /// room for.
    pub(crate) fn room(&mut self, used: u64) -> Result<Space> {
        let is_large_writer = |(folder, demand): &(&PathBuf, &Demand)| {
            **folder != self.folder && demand.unsaved > MIN_ALLOWANCE
        };
        let late_stops = lock(&DEMANDS).iter().filter(is_large_writer).count() as u64 * LATE_STOP;
        let free = Space::free_in(&self.folder)?.minus(Space { bytes: late_stops, files: 0 });
        Ok(self.room_within(free, used, 0))
    }

    /// Read `free` before `unflushed`, or what is flushed in between counts twice.
    pub(crate) fn room_within(&mut self, free: Space, used: u64, unflushed: u64) -> Space {
        self.saved = self.saved.min(used);
        let own = Demand { unflushed, unsaved: used - self.saved };
        let mut demands = lock(&DEMANDS);
        demands.insert(self.folder.clone(), own);
        let sum = |part: fn(&Demand) -> u64| demands.values().map(part).sum();
        let all = Demand { unflushed: sum(|one| one.unflushed), unsaved: sum(|one| one.unsaved) };
        Space {
            bytes: room(free.bytes, own, all),
            files: free.files.saturating_sub(RESERVED_FILES),
        }
    }

    pub(crate) fn is_reserve_taken(&self) -> Result<bool> {
        Ok(Space::free_in(&self.folder)?.bytes < SERVER_RESERVE)
    }

    /// Which limit a sandbox has met, if it can write no more than `used`.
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
        lock(&DEMANDS).remove(&self.folder);
    }
}

/// A sandbox that has written little gives way only a little to others' checkpoints, so the largest
/// writer stops first.
fn room(free: u64, own: Demand, all: Demand) -> u64 {
    let for_checkpoints = all.unsaved.min(own.unsaved.saturating_mul(8));
    let for_checkpoints = for_checkpoints + for_checkpoints.saturating_sub(LARGE_CHECKPOINTS) / 4;
    // Each further byte needs room twice: in the sandbox, and in its checkpoint.
    let shared = free.saturating_sub(RESERVE + all.unflushed + for_checkpoints) / 2;
    shared.max(MIN_ALLOWANCE.saturating_sub(own.unsaved))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_default_follows_the_host_and_a_setting_overrides_it() {
        let limit = |mebibytes: u64, files, asked| {
            Space::limit_on(Space { bytes: mebibytes * MIB, files }, asked)
        };
        assert_eq!(limit(1200, 75_000, None), Space { bytes: 400 * MIB, files: 25_000 });
        assert_eq!(limit(2 << 20, 0, None), Space { bytes: 100 << 30, files: 1 << 20 });
        assert_eq!(limit(1200, 75_000, Some(64 << 30)), Space { bytes: 64 << 30, files: 4 << 20 });
    }

    #[test]
    fn the_largest_writer_stops_with_room_for_its_checkpoint_and_the_others_go_on() {
        let demand = |mebibytes: u64| Demand { unflushed: 0, unsaved: mebibytes * MIB };
        assert_eq!(room(754 * MIB, demand(0), demand(0)), 313 * MIB);
        assert_eq!(room(441 * MIB, demand(313), demand(313)), 0);
        assert_eq!(room(754 * MIB, demand(313), Demand { unflushed: 313 * MIB, ..demand(313) }), 0);
        assert_eq!(room(440 * MIB, demand(1), demand(314)), 152 * MIB);
        assert_eq!([0, 8].map(|own| room(0, demand(own), demand(338))), [MIN_ALLOWANCE, 0]);
    }
}
