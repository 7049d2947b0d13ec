//! Mounts a container's root filesystem: its layers, a writable layer of limited size, and berth's
//! program.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::mount::{self, MountFlags};

use super::disk_watch::DiskWatch;
use super::loop_disk::{self, LoopDisks};
use super::quota::Quota;
use super::{ContainerRuntime, lower_dirs};
use crate::disk::{Budget, Space};
use crate::engine::SandboxSpec;
use crate::error::{Result, Step};
use crate::layer::{Overlay, Ownership};
use crate::limits::Limits;
use crate::mounts::{MountGuard, bind_file, mount_overlay};
use crate::supervisor::Config;
use crate::tools::{Tools, copy_program};

/// Mounts berth's program and libraries in `dir`. This happens once, so a sandbox gets the
/// supervisor's version even after an upgrade has replaced the files.
pub(super) fn mount_tools(tools: &Tools, dir: &Path) -> Result<()> {
    const STEP: &str = "mount berth's program for the sandboxes";
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    fs::create_dir(dir).step(STEP)?;
    mount::mount("berth", dir, "tmpfs", flags, c"mode=755").step(STEP)?;
    File::create(dir.join("agent")).step(STEP)?;
    for (file, name) in &tools.0 {
        let target = dir.join(name);
        let is_world_readable = fs::metadata(file).step(STEP)?.mode() & 0o004 != 0;
        if is_world_readable {
            File::create(&target).and_then(|_| bind_file(file, &target)).step(STEP)?;
        } else {
            copy_program(file, &target)?;
        }
    }
    mount::mount_remount(dir, flags | MountFlags::RDONLY, "").step(STEP)
}

/// The folder, in a sandbox's own, where its installed agent is mounted.
pub(super) const AGENT_MOUNT: &str = "agent";
/// The subfolder of a container's folder that has all that the container can write.
pub(super) const DISK: &str = "disk";

/// Without a loop device, a disk up to this size is a tmpfs, whose limit is exact.
const MAX_DISK_IN_MEMORY: u64 = 1 << 30;

/// A container's mounted root filesystem. Dropping it unmounts everything.
pub(super) struct Rootfs {
    pub(super) overlay: Overlay,
    /// Unmounted in this order.
    _mounts: Vec<MountGuard>,
}

/// What enforces the writable layer's size limit.
pub(super) enum DiskLimiter {
    /// The layer has its own filesystem.
    Quota(Quota),
    /// The layer is a folder of the host, and is measured.
    Watch(DiskWatch),
}

impl DiskLimiter {
    /// The most that one `fallocate` may take, if the filesystem does not limit that.
    pub(super) fn max_allocation(&self) -> Option<u64> {
        match self {
            Self::Quota(_) => None,
            Self::Watch(watch) => Some(watch.allowance()),
        }
    }
}

impl Rootfs {
    pub(super) fn mount(
        runtime: &ContainerRuntime,
        config: &Config,
        dir: &Path,
        spec: &SandboxSpec,
        ownership: Ownership,
    ) -> Result<(Self, DiskLimiter)> {
        let layers = lower_dirs::prepare(&runtime.id_maps, config, dir, spec, ownership)?;
        let [writable, tools, merged] = [DISK, "tools", "rootfs"].map(|name| dir.join(name));
        [&writable, &tools, &merged]
            .into_iter()
            .try_for_each(fs::create_dir)
            .step("create a sandbox's folders")?;
        let (disk, mount) = limit_disk(&runtime.disks, dir, &writable, &spec.limits)?;
        let mut mounts = Vec::from_iter(mount);
        let overlay = mount_overlay(&layers, &writable, &merged, ownership)?;
        mounts.insert(0, MountGuard(merged));

        mount::mount_bind_recursive(config.tools_dir(), &tools).step("mount berth's program")?;
        mounts.insert(0, MountGuard(tools.clone()));
        if let Some(program) = &spec.agent_program {
            bind_file(program, &tools.join("agent"))
                .step(format_args!("mount {}", program.display()))?;
        }
        if let Some(digest) = spec.agent_layer {
            // Every user may read its files, so it needs no copy for this sandbox's ids.
            let target = dir.join(AGENT_MOUNT);
            fs::create_dir(&target)
                .and_then(|()| bind_file(&config.layers.join(digest.hex()), &target))
                .step("mount the agent")?;
            mounts.insert(0, MountGuard(target));
        }
        Ok((Self { overlay, _mounts: mounts }, disk))
    }

    /// Fails if the kernel has lost a write to the writable layer. The overlay is volatile, so this
    /// flushes nothing.
    pub(super) fn check_writes(&self) -> Result<()> {
        rustix::fs::fsync(&self.overlay.merged)
            .step("store the sandbox's writes (the host's disk may be full)")
    }
}

/// Limits the size of `target` with the most exact method that this host allows.
fn limit_disk(
    disks: &LoopDisks,
    dir: &Path,
    target: &Path,
    limits: &Limits,
) -> Result<(DiskLimiter, Option<MountGuard>)> {
    let limit = Space::limit_in(dir, limits.disk_bytes)?;
    let with_quota = |(quota, mount)| (DiskLimiter::Quota(quota), Some(mount));
    if loop_disk::can_mount() {
        match Quota::on_image(disks, dir, target, limit) {
            Ok(mounted) => return Ok(with_quota(mounted)),
            // When berth runs in a container, it may have the control device but no node for a new
            // loop device.
            Err(error) => eprintln!("berth: {error}. A watcher limits this sandbox's disk instead"),
        }
    }
    if fits_in_memory(limits) {
        return Quota::in_memory(dir, target, limit).map(with_quota);
    }
    let writable = File::open(target).step("open the sandbox's disk")?;
    Ok((DiskLimiter::Watch(DiskWatch::new(Budget::new(dir, limit), writable)?), None))
}

fn fits_in_memory(limits: &Limits) -> bool {
    limits.disk_bytes.is_some_and(|bytes| bytes <= MAX_DISK_IN_MEMORY.min(limits.memory_bytes / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_in_memory_only_up_to_a_quarter_of_the_memory_and_one_gibibyte() {
        let fits = |disk_bytes, memory_bytes| {
            fits_in_memory(&Limits { disk_bytes, memory_bytes, ..Limits::EXAMPLE })
        };
        assert!(fits(Some(256 << 20), 1 << 30) && !fits(Some(257 << 20), 1 << 30));
        assert!(fits(Some(1 << 30), 64 << 30) && !fits(Some(2 << 30), 64 << 30));
        assert!(!fits(None, 64 << 30));
    }
}
