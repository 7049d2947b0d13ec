//! What a container's filesystem is made of.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step, run};
use crate::keeper::Keeper;
use crate::layer::{Overlay, Ownership, path_of};
use crate::unshare::unshare;

/// A path that every user can traverse. The runtime must reach a bundle as the sandbox's root, and a home folder is
/// often closed to that user.
pub(crate) const OPEN_PATH: &str = "/mnt";

/// Where a sandbox sees berth's own program.
pub(super) const TOOLS_DIR: &str = "/.berth";

/// The overlay's options must fit in one page.
const MOST_LAYERS: usize = 180;

/// Gives the calling thread its own copy of the mount table.
pub(crate) fn own_mounts() -> Result<()> {
    unshare(UnshareFlags::NEWNS).step("create a mount namespace")
}

pub(crate) struct Mount(PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = mount::unmount(&self.0, UnmountFlags::DETACH) {
            eprintln!("berth: cannot unmount {}: {error}", self.0.display());
        }
    }
}

pub(crate) fn bind_on_open_path(folder: &Path) -> Result<Mount> {
    mount::mount_bind_recursive(folder, OPEN_PATH).step(format_args!("mount on {OPEN_PATH}"))?;
    Ok(Mount(OPEN_PATH.into()))
}

/// Shows `file` at the existing file `target`, read-only.
fn bind_file(file: &Path, target: &Path) -> io::Result<()> {
    mount::mount_bind(file, target)?;
    // In a user namespace, a remount must repeat the flags that the host has locked.
    let locked = rustix::fs::statvfs(target)?.f_flag & StatVfsMountFlags::NOEXEC;
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount_remount(target, flags | MountFlags::from_bits_retain(locked.bits() as _), "")?)
}

/// This program with the host's loader and libraries, so that it runs in any image.
///
/// They are mounted once, so a sandbox gets the keeper's own version even after an upgrade has replaced the files.
pub(crate) struct Tools {
    folder: PathBuf,
    /// The command that starts the guest, in a sandbox's paths.
    pub(super) guest_argv: Vec<String>,
}

impl Tools {
    pub(crate) fn mount(folder: PathBuf) -> Result<Self> {
        let program = std::env::current_exe().step("find berth's program")?;
        let maps = fs::read_to_string("/proc/self/maps").step("list berth's libraries")?;
        let mut libraries: Vec<_> = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
        libraries.retain(|path| *path != program);
        libraries.dedup();
        let mut files = vec![(program.as_path(), "berth".to_owned())];
        files.extend(libraries.into_iter().map(|path| (path, load_name(path))));

        let mount_all = || {
            fs::create_dir(&folder)?;
            mount::mount("berth", &folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
            File::create(folder.join("agent"))?;
            for (file, name) in &files {
                let target = folder.join(name);
                File::create(&target)?;
                if fs::metadata(file)?.mode() & 0o004 != 0 {
                    bind_file(file, &target)?;
                } else {
                    // Built under a strict umask, it is closed to the sandbox's users.
                    fs::copy(file, &target)
                        .and_then(|_| fs::set_permissions(&target, fs::Permissions::from_mode(0o755)))?;
                }
            }
            io::Result::Ok(mount::mount_remount(
                &folder,
                MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV,
                "",
            )?)
        };
        mount_all().step("mount berth's program for the sandboxes")?;

        let loader =
            files.iter().map(|(_, name)| name).find(|name| name.starts_with("ld-") || name.starts_with("ld64"));
        let mut guest_argv = loader.map_or_else(Vec::new, |loader| {
            vec![format!("{TOOLS_DIR}/{loader}"), "--library-path".into(), TOOLS_DIR.into()]
        });
        guest_argv.extend([format!("{TOOLS_DIR}/berth"), crate::guest::ARGUMENT.into()]);
        Ok(Self { folder, guest_argv })
    }
}

/// The name by which the loader asks for a library: the shortest link to it in its folder that still has a version.
fn load_name(library: &Path) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let own = name(library);
    let Some((stem, version)) = own.split_once(".so.") else { return own };
    let major = format!("{stem}.so.{}", version.split('.').next().unwrap_or_default());
    if library.with_file_name(&major).exists() { major } else { own }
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
        let (upper, work) = (disk.join("upper"), disk.join("work"));
        let mut mounts = Vec::new();
        [&disk, &tools, &merged].into_iter().try_for_each(fs::create_dir).step("create a sandbox's folders")?;
        if let Some(bytes) = sandbox.limits.disk_bytes {
            mounts.insert(0, limited_disk(&disk, bytes, ownership)?);
        }
        let (uid, gid) = ownership.root();
        [&upper, &work]
            .into_iter()
            .try_for_each(fs::create_dir)
            .and_then(|()| chown(&upper, Some(uid), Some(gid)))
            .step("create the writable layer")?;

        // The topmost comes first. The kernel refuses a repeat, and a lower copy would add nothing.
        let mut layers = Vec::new();
        for digest in sandbox.layers.iter().rev() {
            let path = keeper.config.layers().join(digest.hex());
            if !layers.contains(&path) {
                layers.push(path);
            }
        }
        mount_overlay(&layers, &upper, &work, &merged, ownership)?;
        mounts.insert(0, Mount(merged.clone()));

        mount::mount_bind_recursive(&keeper.tools.folder, &tools).step("mount berth's program")?;
        mounts.insert(0, Mount(tools.clone()));
        if let Some(program) = &sandbox.agent_program {
            bind_file(program, &tools.join("agent")).step(format_args!("mount {}", program.display()))?;
        }
        let open = |folder: &Path| File::open(folder).map(OwnedFd::from).step("open the overlay's folders");
        let index = matches!(ownership, Ownership::Shifted { .. }).then(|| open(&work.join("index")).ok()).flatten();
        Ok(Self {
            overlay: Overlay { upper: open(&upper)?, merged: open(&merged)?, index, ownership },
            _mounts: mounts,
        })
    }
}

/// Folders are named by descriptor: that is short, needs no escaping, and shows the sandbox no path of the host.
fn mount_overlay(layers: &[PathBuf], upper: &Path, work: &Path, target: &Path, ownership: Ownership) -> Result<()> {
    if layers.len() > MOST_LAYERS {
        return Err(SandboxError::new(format!(
            "the image and the checkpoint have more than the limit of {MOST_LAYERS} layers"
        )));
    }
    let folders = [upper, work].into_iter().chain(layers.iter().map(PathBuf::as_path));
    let folders = folders.map(File::open).collect::<io::Result<Vec<_>>>().step("open a sandbox's layers")?;
    let names: Vec<_> = folders.iter().map(|folder| path_of(folder).display().to_string()).collect();
    let features = match ownership {
        Ownership::Shifted { .. } => "redirect_dir=on,index=on,metacopy=off",
        Ownership::Namespaced | Ownership::Plain => "userxattr",
    };
    // `volatile` skips every fsync. The writable layer never outlives its mount.
    let options =
        format!("upperdir={},workdir={},lowerdir={},{features},volatile", names[0], names[1], names[2..].join(":"));
    let options = CString::new(options).step("name the overlay's options")?;
    mount::mount("berth", target, "overlay", MountFlags::empty(), options.as_c_str())
        .step("mount the overlay (it needs Linux 5.11, and a data folder on ext4, XFS or btrfs)")
}

/// Root gets a sparse ext4 image. An ordinary user can mount only memory.
fn limited_disk(target: &Path, bytes: u64, ownership: Ownership) -> Result<Mount> {
    const STEP: &str = "make a disk of the environment's size";
    if ownership == Ownership::Namespaced {
        let options = CString::new(format!("size={bytes},mode=755")).step(STEP)?;
        mount::mount("berth", target, "tmpfs", MountFlags::empty(), options.as_c_str()).step(STEP)?;
    } else {
        let image = target.with_extension("ext4");
        File::create(&image).and_then(|file| file.set_len(bytes)).step(STEP)?;
        run(Command::new("/sbin/mkfs.ext4").args(["-q", "-m0", "-O", "^has_journal"]).arg(&image), STEP)?;
        run(Command::new("mount").args(["-o", "loop,noinit_itable,discard"]).arg(&image).arg(target), STEP)?;
    }
    Ok(Mount(target.into()))
}
