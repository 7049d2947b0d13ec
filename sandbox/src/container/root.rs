//! What a container's filesystem is made of.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::{self, MountFlags};

use crate::engine::SandboxSpec;
use crate::error::{Result, Step, run};
use crate::keeper::Keeper;
use crate::layer::{Overlay, Ownership};
use crate::mounts::{Mount, bind_file, make_disk, mount_overlay};
use crate::tools::{Tools, copy_program};

/// They are mounted once, so a sandbox gets the keeper's own version even after an upgrade has replaced the files.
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

/// A sandbox's root: its layers under a fresh writable one.
pub(super) struct Root {
    pub(super) overlay: Overlay,
    /// Unmounted in this order.
    _mounts: Vec<Mount>,
}

impl Root {
    pub(super) fn mount(keeper: &Keeper, folder: &Path, sandbox: &SandboxSpec) -> Result<Self> {
        let ownership = keeper.config.ownership;
        let (disk, tools, merged) = (folder.join("disk"), folder.join("tools"), folder.join("rootfs"));
        let mut mounts = Vec::new();
        [&disk, &tools, &merged].into_iter().try_for_each(fs::create_dir).step("create a sandbox's folders")?;
        if let Some(bytes) = sandbox.limits.disk_bytes {
            mounts.insert(0, limited_disk(&disk, bytes, ownership)?);
        }
        let overlay = mount_overlay(&sandbox.stack_in(&keeper.config.layers), &disk, &merged, ownership)?;
        mounts.insert(0, Mount(merged));

        mount::mount_bind_recursive(keeper.config.tools(), &tools).step("mount berth's program")?;
        mounts.insert(0, Mount(tools.clone()));
        if let Some(program) = &sandbox.agent_program {
            bind_file(program, &tools.join("agent")).step(format_args!("mount {}", program.display()))?;
        }
        Ok(Self { overlay, _mounts: mounts })
    }
}

/// Root gets a sparse ext4 image. An ordinary user can mount only memory.
fn limited_disk(target: &Path, bytes: u64, ownership: Ownership) -> Result<Mount> {
    const STEP: &str = "mount a disk of the environment's size";
    if ownership == Ownership::Namespaced {
        let options = CString::new(format!("size={bytes},mode=755")).step(STEP)?;
        mount::mount("berth", target, "tmpfs", MountFlags::empty(), options.as_c_str()).step(STEP)?;
    } else {
        let image = target.with_extension("ext4");
        make_disk(&image, bytes)?;
        run(Command::new("mount").args(["-o", "loop,noinit_itable,discard"]).arg(&image).arg(target), STEP)?;
    }
    Ok(Mount(target.into()))
}
