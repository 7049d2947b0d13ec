//! Mount helpers that containers and VMs share.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use crate::error::{Result, SandboxError, Step};
use crate::layer::{Overlay, Ownership, inherit_root, path_of};
use crate::syscalls::unshare;

/// A path that every user can traverse. A runtime must reach its files as the sandbox's root, who
/// often cannot enter a home folder.
pub(crate) const PUBLIC_PATH: &str = "/mnt";

/// The overlay's options must fit in one page.
const MAX_LAYERS: usize = 180;

/// Gives the calling thread its own copy of the mount table.
pub(crate) fn unshare_mounts() -> Result<()> {
    unshare(UnshareFlags::NEWNS).step("create a mount namespace")
}

/// Unmounts this path on drop.
pub(crate) struct MountGuard(pub(crate) PathBuf);

impl Drop for MountGuard {
    fn drop(&mut self) {
        if let Err(error) = mount::unmount(&self.0, UnmountFlags::DETACH) {
            eprintln!("berth: cannot unmount {}: {error}", self.0.display());
        }
    }
}

/// Mounts `dir` at [`PUBLIC_PATH`].
pub(crate) fn bind_to_public_path(dir: &Path) -> Result<MountGuard> {
    mount::mount_bind_recursive(dir, PUBLIC_PATH).step(format_args!("mount on {PUBLIC_PATH}"))?;
    Ok(MountGuard(PUBLIC_PATH.into()))
}

/// Mounts a file or a folder read-only over `target`, which must exist.
pub(crate) fn bind_file(file: &Path, target: &Path) -> io::Result<()> {
    mount::mount_bind(file, target)?;
    // In a user namespace, a remount must repeat the flags that the host has locked.
    let locked = rustix::fs::statvfs(target)?.f_flag & StatVfsMountFlags::NOEXEC;
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount_remount(target, flags | MountFlags::from_bits_retain(locked.bits() as _), "")?)
}

/// Mounts the layers, the topmost first, under a fresh writable one in `disk`.
///
/// Folders are named by descriptor. Such a name is short, needs no escaping, and shows the sandbox
/// no path of the host.
pub(crate) fn mount_overlay(
    layers: &[PathBuf],
    disk: &Path,
    target: &Path,
    ownership: Ownership,
) -> Result<Overlay> {
    if layers.len() > MAX_LAYERS {
        return Err(SandboxError::new(format!(
            "the image and the checkpoint have more than the limit of {MAX_LAYERS} layers"
        )));
    }
    let [upper, work] = ["upper", "work"].map(|name| disk.join(name));
    let (uid, gid) = ownership.root();
    [&upper, &work]
        .into_iter()
        .try_for_each(fs::create_dir)
        .and_then(|()| chown(&upper, Some(uid), Some(gid)))
        .and_then(|()| inherit_root(layers, &upper, ownership))
        .step("create the writable layer")?;
    let dirs = [&upper, &work].into_iter().chain(layers);
    let dirs =
        dirs.map(File::open).collect::<io::Result<Vec<_>>>().step("open a sandbox's layers")?;
    let names: Vec<_> = dirs.iter().map(|dir| path_of(dir).display().to_string()).collect();
    let features = match ownership {
        // With `xino`, files show one device number although the writable layer has a filesystem of
        // its own.
        Ownership::Shifted { .. } => "redirect_dir=on,index=on,metacopy=off,xino=auto",
        Ownership::Vm => "redirect_dir=on,index=on,metacopy=off",
        Ownership::Namespaced | Ownership::Remapped { .. } | Ownership::Plain => "userxattr",
    };
    // `volatile` skips every fsync. The writable layer never outlives its mount.
    let options = format!(
        "upperdir={},workdir={},lowerdir={},{features},volatile",
        names[0],
        names[1],
        names[2..].join(":")
    );
    let options = CString::new(options).step("encode the overlay's options")?;
    mount::mount("berth", target, "overlay", MountFlags::empty(), options.as_c_str()).step(
        "mount the overlay (that needs Linux 5.19, and a data folder on ext4, XFS or btrfs)",
    )?;
    let open = |dir: &Path| File::open(dir).map(OwnedFd::from).step("open the overlay's folders");
    let index = matches!(ownership, Ownership::Shifted { .. } | Ownership::Vm)
        .then(|| open(&work.join("index")).ok())
        .flatten();
    Ok(Overlay { upper: open(&upper)?, merged: open(target)?, index, ownership, is_nested: false })
}
