//! A filesystem that belongs to one container, so that a write past the limit fails as on any full
//! disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, FallocateFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags};

use super::image::{Disks, Mounted, SPARE_FILES, SPARE_FOLDER};
use super::{Budget, Space};
use crate::error::{Result, Step};
use crate::mounts::Mount;
use crate::watch::{LimitHit, time_to_fill};

/// With more room than this on the host, nothing is held back: no sandbox can fill it between two
/// checks.
const PLENTY: u64 = 4 << 30;

/// Freed blocks go back to the host once they add up to this.
const TRIM_THRESHOLD: u64 = 16 << 20;

pub(crate) struct Quota {
    budget: Budget,
    target: PathBuf,
    root: File,
    /// Absent for a filesystem in memory.
    image: Option<Image>,
    /// The size that it may grow to after it was found full, until it has cleaned up.
    grace: Option<u64>,
    was_full: bool,
}

struct Image {
    file: File,
    /// A file beside the writable layer that takes the blocks which the sandbox may not have. They
    /// cost the host nothing.
    ballast: File,
    /// What the image took of the host beyond its files after the last trim.
    overhead: u64,
}

/// An agent needs to write a little before it can delete anything, so a full disk gets this much
/// more.
fn grace_bytes(limit: Space) -> u64 {
    (limit.bytes / 8).min(32 << 20)
}

pub(crate) fn with_grace(limit: Space) -> Space {
    Space { bytes: limit.bytes + grace_bytes(limit), ..limit }
}

impl Quota {
    pub(crate) fn on_image(
        disks: &Disks,
        folder: &Path,
        target: &Path,
        limit: Space,
    ) -> Result<(Self, Mount)> {
        const STEP: &str = "mount the sandbox's disk";
        let Mounted { image: file, mount } = disks.take(with_grace(limit), folder)?;
        rustix::mount::move_mount(mount, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .step(STEP)?;
        let mount = Mount(target.into());
        let ballast = File::create(target.join("ballast")).step(STEP)?;
        Ok((Self::new(folder, target, limit, Some(Image { file, ballast, overhead: 0 }))?, mount))
    }

    pub(crate) fn in_memory(folder: &Path, target: &Path, limit: Space) -> Result<(Self, Mount)> {
        const STEP: &str = "mount the sandbox's disk";
        let options = format!("size={},nr_inodes={},mode=755", limit.bytes, limit.files);
        let options = std::ffi::CString::new(options).step(STEP)?;
        rustix::mount::mount("berth", target, "tmpfs", MountFlags::empty(), options.as_c_str())
            .step(STEP)?;
        let mount = Mount(target.into());
        Ok((Self::new(folder, target, limit, None)?, mount))
    }

    fn new(folder: &Path, target: &Path, limit: Space, image: Option<Image>) -> Result<Self> {
        let (budget, root) =
            (Budget::new(folder, limit), File::open(target).step("open the sandbox's disk")?);
        let mut quota =
            Self { budget, target: target.into(), root, image, grace: None, was_full: false };
        quota.check(false, false).map(|_| quota)
    }

    /// What the sandbox's files take, and what is left for more.
    fn measure(&self) -> io::Result<(Space, Space)> {
        let disk = rustix::fs::fstatvfs(&self.root)?;
        let ballast = self.image.as_ref().map_or(Ok(0), |image| allocated(&image.ballast))?;
        let bytes = ((disk.f_blocks - disk.f_bfree) * disk.f_frsize).saturating_sub(ballast);
        let left = Space { bytes: disk.f_bavail * disk.f_frsize, files: disk.f_favail };
        Ok((Space { bytes, files: disk.f_files - disk.f_ffree }, left))
    }

    /// Fits the filesystem to the room on the host. Returns the limit if it has just been met, and
    /// when to look again.
    pub(crate) fn check(
        &mut self,
        was_saved: bool,
        is_asked: bool,
    ) -> Result<(Option<LimitHit>, Duration)> {
        const STEP: &str = "keep the sandbox's disk within its limit";
        let (limit, (used, left)) = (self.budget.limit, self.measure().step(STEP)?);
        if was_saved {
            self.budget.mark_saved(used.bytes);
        }
        let free = Space::free_in(&self.budget.folder)?;
        let on_host = self
            .image
            .as_mut()
            .map(|image| image.trim(&self.root, used.bytes))
            .transpose()
            .step(STEP)?;
        let room = self
            .budget
            .room_within(free, used.bytes, used.bytes.saturating_sub(on_host.unwrap_or(u64::MAX)))
            .bytes;
        let size = limit.bytes.min(if room > PLENTY { u64::MAX } else { used.bytes + room });

        // A large write is refused before the last block is taken.
        let is_full = left.bytes < (limit.bytes / 16).min(4 << 20) || left.files == 0;
        let hit = (is_full && !self.was_full).then(|| self.budget.hit(used));
        self.was_full = is_full;
        if used.bytes + grace_bytes(limit) < size {
            self.grace = None;
        }
        if is_full && is_asked {
            self.grace.get_or_insert(used.bytes + grace_bytes(limit));
        }
        let wanted = size.max(self.grace.unwrap_or(0)).saturating_sub(used.bytes);
        let adds_files = is_asked && left.files == 0;
        if adds_files || wanted.abs_diff(left.bytes) > (wanted / 64).clamp(256 << 10, 8 << 20) {
            self.resize(used.bytes, left.bytes, wanted, adds_files).step(STEP)?;
            self.was_full &= !is_asked;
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
                // It has grown past that size meanwhile. The next check tries again.
                Err(Errno::INVAL) => Ok(()),
                remounted => Ok(remounted?),
            };
        };
        if adds_files {
            berth_tree::remove_at(&self.root, SPARE_FOLDER.as_ref())?;
        }
        let length = ballast.metadata()?.len();
        if wanted >= left {
            return ballast.set_len(length.saturating_sub(wanted - left));
        }
        match rustix::fs::fallocate(ballast, FallocateFlags::empty(), length, left - wanted) {
            // The sandbox took some meanwhile.
            Err(Errno::NOSPC) => Ok(()),
            grown => Ok(grown?),
        }
    }
}

fn allocated(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.blocks() * 512)
}

impl Image {
    /// Gives freed blocks back to the host, and returns what the image takes there.
    fn trim(&mut self, root: &File, used: u64) -> io::Result<u64> {
        self.overhead = self.overhead.min(allocated(&self.file)?.saturating_sub(used));
        if allocated(&self.file)? > used + self.overhead + TRIM_THRESHOLD {
            // A host's filesystem that cannot punch holes gets the space back when the sandbox
            // ends.
            let _ = crate::syscalls::trim(root);
            self.overhead = allocated(&self.file)?.saturating_sub(used);
        }
        Ok(allocated(&self.file)?.saturating_sub(self.overhead))
    }
}
