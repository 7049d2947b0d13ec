//! Mounts ext4 images through loop devices, as the writable disks of containers. This needs root.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use crate::disk::Space;
use crate::disk::image::{BLOCK, MKFS, Templates};
use crate::error::{Result, Step};
use crate::supervisor::is_host_root;
use crate::syscalls::{attach_loop_device, free_loop_device};
use crate::thread::lock;

const LOOP_CONTROL: &str = "/dev/loop-control";

/// Whether this process can create and mount ext4 images.
pub(super) fn can_mount() -> bool {
    is_host_root() && Path::new(MKFS).exists() && File::open(LOOP_CONTROL).is_ok()
}

/// A mounted filesystem that is not attached anywhere yet. Unmounting it frees its loop device and
/// its space.
pub(super) struct LoopDisk {
    /// An unnamed file, so the host gets the space back however the sandbox ends.
    pub(super) image: File,
    pub(super) mount: OwnedFd,
}

/// Creates a [`LoopDisk`] for each container.
#[derive(Default)]
pub(super) struct LoopDisks {
    templates: Arc<Templates>,
    /// A disk that was mounted ahead of time, and its size.
    spare: Option<(Space, Mutex<Receiver<LoopDisk>>)>,
}

impl LoopDisks {
    /// Always has one disk of this size mounted in advance, because mounting waits for the host's
    /// disk.
    pub(super) fn with_spare(usable: Space, scratch: PathBuf) -> Self {
        let templates = Arc::<Templates>::default();
        let (sender, spare) = sync_channel(0);
        let shared = templates.clone();
        // After any failure here, each sandbox creates its own disk and reports the error.
        let _ = std::thread::Builder::new().spawn(move || {
            while create(&shared, usable, &scratch).is_ok_and(|disk| sender.send(disk).is_ok()) {}
        });
        Self { templates, spare: Some((usable, Mutex::new(spare))) }
    }

    /// Returns the spare disk if it is ready and has this size, and otherwise a new disk.
    pub(super) fn take(&self, usable: Space, scratch: &Path) -> Result<LoopDisk> {
        if let Some((size, spare)) = &self.spare
            && *size == usable
            && let Ok(disk) = lock(spare).try_recv()
        {
            return Ok(disk);
        }
        create(&self.templates, usable, scratch)
    }
}

fn create(templates: &Templates, usable: Space, scratch: &Path) -> Result<LoopDisk> {
    const STEP: &str = "mount the sandbox's disk";
    let image = tempfile::tempfile_in(scratch).step(STEP)?;
    templates.write(&image, usable, scratch)?;
    Ok(LoopDisk { mount: mount(&image).step(STEP)?, image })
}

fn mount(image: &File) -> io::Result<OwnedFd> {
    let control = File::open(LOOP_CONTROL)?;
    loop {
        let path = format!("/dev/loop{}", free_loop_device(&control)?);
        let device = File::options().read(true).write(true).open(&path)?;
        match attach_loop_device(&device, image, BLOCK as u32) {
            // Another process took the device first.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => continue,
            attached => attached?,
        }
        let ext4 = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&ext4, "source", path.as_str())?;
        // Nothing on this filesystem outlives the mount, so it never flushes the host's disk.
        for flag in ["noinit_itable", "no_prefetch_block_bitmaps", "nobarrier", "noauto_da_alloc"] {
            fsconfig_set_flag(&ext4, flag)?;
        }
        fsconfig_set_string(&ext4, "errors", "remount-ro")?;
        fsconfig_create(&ext4)?;
        return Ok(fsmount(&ext4, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?);
    }
}
