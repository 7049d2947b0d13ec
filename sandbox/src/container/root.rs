//! What a container's filesystem is made of.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::mount::{self, MountFlags};

use super::Limits;
use crate::disk::quota::Quota;
use crate::disk::{Budget, Space, image};
use crate::engine::SandboxSpec;
use crate::error::{Result, Step};
use crate::layer::{Overlay, Ownership};
use crate::mounts::{Mount, bind_file, mount_overlay};
use crate::supervisor::Supervisor;
use crate::tools::{Tools, copy_program};
use crate::watch::disk::DiskWatch;

/// They are mounted once, so a sandbox gets the supervisor's own version even after an upgrade has
/// replaced the files.
pub(crate) fn mount_tools(tools: &Tools, folder: &Path) -> Result<()> {
    const STEP: &str = "mount berth's program for the sandboxes";
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    fs::create_dir(folder).step(STEP)?;
    mount::mount("berth", folder, "tmpfs", flags, c"mode=755").step(STEP)?;
    File::create(folder.join("agent")).step(STEP)?;
    for (file, name) in &tools.0 {
        let target = folder.join(name);
        match fs::metadata(file).step(STEP)?.mode() & 0o004 {
            0 => copy_program(file, &target)?,
            _ => File::create(&target).and_then(|_| bind_file(file, &target)).step(STEP)?,
        }
    }
    mount::mount_remount(folder, flags | MountFlags::RDONLY, "").step(STEP)
}

/// Small disks of an ordinary user are in memory, where the limit is exact.
const MAX_DISK_IN_MEMORY: u64 = 1 << 30;

/// A sandbox's root: its layers under a fresh writable one.
pub(super) struct Root {
    pub(super) overlay: Overlay,
    /// Unmounted in this order.
    _mounts: Vec<Mount>,
}

/// What keeps the writable layer within its limit.
pub(super) enum Disk {
    Quota(Quota),
    Watched(DiskWatch),
}

impl Root {
    pub(super) fn mount(
        supervisor: &Supervisor,
        folder: &Path,
        sandbox: &SandboxSpec,
        ownership: Ownership,
    ) -> Result<(Self, Disk)> {
        let layers = super::lower::folders(supervisor, folder, sandbox, ownership)?;
        let (writable, tools, merged) =
            (folder.join("disk"), folder.join("tools"), folder.join("rootfs"));
        [&writable, &tools, &merged]
            .into_iter()
            .try_for_each(fs::create_dir)
            .step("create a sandbox's folders")?;
        let (disk, mount) = limited_disk(supervisor, folder, &writable, &sandbox.limits)?;
        let mut mounts = Vec::from_iter(mount);
        let overlay = mount_overlay(&layers, &writable, &merged, ownership)?;
        mounts.insert(0, Mount(merged));

        mount::mount_bind_recursive(supervisor.config.tools(), &tools)
            .step("mount berth's program")?;
        mounts.insert(0, Mount(tools.clone()));
        if let Some(program) = &sandbox.agent_program {
            bind_file(program, &tools.join("agent"))
                .step(format_args!("mount {}", program.display()))?;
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

fn limited_disk(
    supervisor: &Supervisor,
    folder: &Path,
    target: &Path,
    limits: &Limits,
) -> Result<(Disk, Option<Mount>)> {
    let limit = Space::limit_in(folder, limits.disk_bytes)?;
    let own = |(quota, mount)| (Disk::Quota(quota), Some(mount));
    if image::can_mount() {
        match Quota::on_image(&supervisor.disks, folder, target, limit) {
            Ok(mounted) => return Ok(own(mounted)),
            // A container may have the control device, and no node for a new loop device.
            Err(error) => eprintln!("berth: {error}. A watcher limits this sandbox's disk"),
        }
    }
    if limits
        .disk_bytes
        .is_some_and(|bytes| bytes <= MAX_DISK_IN_MEMORY.min(limits.memory_bytes / 4))
    {
        return Quota::in_memory(folder, target, limit).map(own);
    }
    let writable = File::open(target).step("open the sandbox's disk")?;
    Ok((Disk::Watched(DiskWatch::new(Budget::new(folder, limit), writable)?), None))
}
