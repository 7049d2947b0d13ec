//! Limits a container's disk with a filesystem of its own, so that a write past the limit fails as
//! on any full disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, FallocateFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags};

use super::loop_disk::{LoopDisk, LoopDisks};
use crate::disk::image::{SPARE_DIR, SPARE_FILES};
use crate::disk::{Budget, Space};
use crate::error::{Result, Step};
use crate::limits::LimitHit;
use crate::mounts::MountGuard;
use crate::watch::time_to_fill;

/// While the host has more room than this, the filesystem has its full size: no sandbox can fill
/// that much between two checks.
const AMPLE_ROOM: u64 = 4 << 30;

/// Freed blocks go back to the host once they add up to this.
const TRIM_THRESHOLD: u64 = 16 << 20;

/// A container's filesystem, which is resized to fit the room on the host.
pub(super) struct Quota {
    budget: Budget,
    target: PathBuf,
    root: File,
    /// Absent for a filesystem in memory.
    image: Option<Image>,
    /// The size that the sandbox may grow to after its disk was found full, until it has cleaned
    /// up.
    grace: Option<u64>,
    was_full: bool,
}

struct Image {
    file: File,
    /// A file beside the writable layer that occupies the blocks which the sandbox may not use.
    /// Its blocks are never written, so they cost the host nothing.
    ballast: File,
    /// How much more the image took on the host than its files did, after the last trim.
    overhead: u64,
}

/// An agent needs to write a little before it can delete anything, so a full disk gets this much
/// more.
fn grace_bytes(limit: Space) -> u64 {
    (limit.bytes / 8).min(32 << 20)
}

/// The size to create a filesystem with, so that it has room for [`grace_bytes`].
pub(super) fn with_grace(limit: Space) -> Space {
    Space { bytes: limit.bytes + grace_bytes(limit), ..limit }
}

/// A large write fails before the last block is taken, so a nearly full disk counts as full.
fn is_full(left: Space, limit: Space) -> bool {
    left.bytes < (limit.bytes / 16).min(4 << 20) || left.files == 0
}

/// Small differences are left alone, so that a sandbox which writes is not resized at every check.
fn is_worth_resizing(left: u64, wanted: u64) -> bool {
    wanted.abs_diff(left) > (wanted / 64).clamp(256 << 10, 8 << 20)
}

impl Quota {
    /// Mounts an ext4 image at `target`. This needs root.
    pub(super) fn on_image(
        disks: &LoopDisks,
        dir: &Path,
        target: &Path,
        limit: Space,
    ) -> Result<(Self, MountGuard)> {
        const STEP: &str = "mount the sandbox's disk";
        let LoopDisk { image: file, mount } = disks.take(with_grace(limit), dir)?;
        rustix::mount::move_mount(mount, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .step(STEP)?;
        let mount = MountGuard(target.into());
        let ballast = File::create(target.join("ballast")).step(STEP)?;
        Ok((Self::new(dir, target, limit, Some(Image { file, ballast, overhead: 0 }))?, mount))
    }

    /// Mounts a tmpfs at `target`.
    pub(super) fn in_memory(dir: &Path, target: &Path, limit: Space) -> Result<(Self, MountGuard)> {
        const STEP: &str = "mount the sandbox's disk";
        let options = format!("size={},nr_inodes={},mode=755", limit.bytes, limit.files);
        let options = std::ffi::CString::new(options).step(STEP)?;
        rustix::mount::mount("berth", target, "tmpfs", MountFlags::empty(), options.as_c_str())
            .step(STEP)?;
        let mount = MountGuard(target.into());
        Ok((Self::new(dir, target, limit, None)?, mount))
    }

    fn new(dir: &Path, target: &Path, limit: Space, image: Option<Image>) -> Result<Self> {
        let budget = Budget::new(dir, limit);
        let root = File::open(target).step("open the sandbox's disk")?;
        let mut quota =
            Self { budget, target: target.into(), root, image, grace: None, was_full: false };
        quota.check(false, false).map(|_| quota)
    }

    /// The space that the sandbox's files use, and the space that is free.
    fn measure(&self) -> io::Result<(Space, Space)> {
        let disk = rustix::fs::fstatvfs(&self.root)?;
        let ballast = self.image.as_ref().map_or(Ok(0), |image| allocated_bytes(&image.ballast))?;
        let bytes = ((disk.f_blocks - disk.f_bfree) * disk.f_frsize).saturating_sub(ballast);
        let left = Space { bytes: disk.f_bavail * disk.f_frsize, files: disk.f_favail };
        Ok((Space { bytes, files: disk.f_files - disk.f_ffree }, left))
    }

    /// Resizes the filesystem to fit the room on the host. Returns the limit if it was just
    /// reached, and how long to wait before the next check.
    ///
    /// `was_saved` says that a checkpoint was taken since the last check. `is_queried` says that
    /// the runner wants the result, and so a full disk gets its grace.
    pub(super) fn check(
        &mut self,
        was_saved: bool,
        is_queried: bool,
    ) -> Result<(Option<LimitHit>, Duration)> {
        const STEP: &str = "keep the sandbox's disk within its limit";
        let limit = self.budget.limit;
        let (used, left) = self.measure().step(STEP)?;
        if was_saved {
            self.budget.mark_saved(used.bytes);
        }
        let free = Space::free_in(&self.budget.dir)?;
        let on_host = self
            .image
            .as_mut()
            .map(|image| image.trim(&self.root, used.bytes))
            .transpose()
            .step(STEP)?;
        let unflushed = on_host.map_or(0, |on_host| used.bytes.saturating_sub(on_host));
        let room = self.budget.room_within(free, used.bytes, unflushed).bytes;
        let size = limit.bytes.min(if room > AMPLE_ROOM { u64::MAX } else { used.bytes + room });

        let is_full = is_full(left, limit);
        let hit = (is_full && !self.was_full).then(|| self.budget.hit(used));
        self.was_full = is_full;
        if used.bytes + grace_bytes(limit) < size {
            self.grace = None;
        }
        if is_full && is_queried {
            self.grace.get_or_insert(used.bytes + grace_bytes(limit));
        }
        let wanted = size.max(self.grace.unwrap_or(0)).saturating_sub(used.bytes);
        let adds_files = is_queried && left.files == 0;
        if adds_files || is_worth_resizing(left.bytes, wanted) {
            self.resize(used.bytes, left.bytes, wanted, adds_files).step(STEP)?;
            self.was_full &= !is_queried;
        }
        Ok((hit, time_to_fill(room.min(wanted.max(256 << 20)))))
    }

    /// Leaves the sandbox `wanted` free bytes in place of `left`.
    fn resize(&self, used: u64, left: u64, wanted: u64, adds_files: bool) -> io::Result<()> {
        let Some(Image { ballast, .. }) = &self.image else {
            let files =
                adds_files.then(|| format!(",nr_inodes={}", self.budget.limit.files + SPARE_FILES));
            let options = format!("size={}{}", (used + wanted).max(1), files.unwrap_or_default());
            return match rustix::mount::mount_remount(&self.target, MountFlags::empty(), options) {
                // The sandbox has grown past that size since it was measured. The next check tries
                // again.
                Err(Errno::INVAL) => Ok(()),
                remounted => Ok(remounted?),
            };
        };
        if adds_files {
            berth_tree::remove_at(&self.root, SPARE_DIR.as_ref())?;
        }
        let length = ballast.metadata()?.len();
        if wanted >= left {
            return ballast.set_len(length.saturating_sub(wanted - left));
        }
        match rustix::fs::fallocate(ballast, FallocateFlags::empty(), length, left - wanted) {
            // The sandbox has used some of that space since it was measured.
            Err(Errno::NOSPC) => Ok(()),
            grown => Ok(grown?),
        }
    }
}

fn allocated_bytes(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.blocks() * 512)
}

impl Image {
    /// Gives freed blocks back to the host, and returns how much the sandbox's files take there.
    fn trim(&mut self, root: &File, used: u64) -> io::Result<u64> {
        self.overhead = self.overhead.min(allocated_bytes(&self.file)?.saturating_sub(used));
        if allocated_bytes(&self.file)? > used + self.overhead + TRIM_THRESHOLD {
            // A host's filesystem that cannot punch holes gets the space back when the sandbox
            // ends.
            let _ = crate::syscalls::trim(root);
            self.overhead = allocated_bytes(&self.file)?.saturating_sub(used);
        }
        Ok(allocated_bytes(&self.file)?.saturating_sub(self.overhead))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn space(mebibytes: u64, files: u64) -> Space {
        Space { bytes: mebibytes * MIB, files }
    }

    #[test]
    fn a_disk_is_full_just_before_its_last_block_or_at_its_last_inode() {
        let large = space(1024, 1000);
        assert!(is_full(space(3, 10), large) && !is_full(space(4, 10), large));
        assert!(is_full(space(500, 0), large));
        assert!(!is_full(space(1, 10), space(16, 1000)));
    }

    #[test]
    fn grace_is_an_eighth_of_the_limit_and_at_most_32_mebibytes() {
        assert_eq!(with_grace(space(64, 7)), space(72, 7));
        assert_eq!(with_grace(space(1024, 7)), space(1056, 7));
    }

    #[test]
    fn a_nearly_full_disk_is_resized_for_a_smaller_difference() {
        assert!(is_worth_resizing(2 * MIB, MIB));
        assert!(!is_worth_resizing(1025 * MIB, 1024 * MIB));
    }
}
