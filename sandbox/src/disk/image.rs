//! Empty ext4 filesystems in sparse files. mkfs runs once for each size, and every later image is a
//! copy.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use super::Space;
use crate::error::{Result, Step, lock, run};
use crate::syscalls::{attach_loop_device, free_loop_device};

const MKFS: &str = "/sbin/mkfs.ext4";
const LOOP_CONTROL: &str = "/dev/loop-control";
const BLOCK: u64 = 4096;
const INODE_SIZE: u64 = 256;
const MAX_TEMPLATES: usize = 16;

/// A folder of empty files in every image. Removing it gives a sandbox that has run out of inodes a
/// few more.
pub(super) const SPARE_FOLDER: &str = "spare-files";
pub(super) const SPARE_FILES: u64 = 128;

/// The blocks of an image that are not zero, each with its offset.
type Template = Arc<Vec<(u64, Vec<u8>)>>;

#[derive(Default)]
pub(crate) struct Templates(Mutex<HashMap<Space, Template>>);

pub(crate) fn can_mount() -> bool {
    crate::supervisor::is_host_root()
        && Path::new(MKFS).exists()
        && File::open(LOOP_CONTROL).is_ok()
}

/// With ext4's own share: inode tables, bitmaps, and the 2% or 16 MiB that it holds back.
fn image_size(usable: Space) -> u64 {
    let own = usable.files * INODE_SIZE
        + usable.bytes / 4096
        + (usable.bytes / 40).min(16 << 20)
        + (1 << 20);
    (usable.bytes + own).next_multiple_of(1 << 20)
}

impl Templates {
    /// Writes a filesystem with this much room to an empty file.
    pub(crate) fn write(&self, image: &File, usable: Space, scratch: &Path) -> Result<()> {
        let template = self.get(usable, scratch)?;
        image
            .set_len(image_size(usable))
            .and_then(|()| {
                template.iter().try_for_each(|(offset, block)| image.write_all_at(block, *offset))
            })
            .step("make the sandbox's disk")
    }

    fn get(&self, usable: Space, scratch: &Path) -> Result<Template> {
        let mut templates = lock(&self.0);
        if let Some(template) = templates.get(&usable) {
            return Ok(template.clone());
        } else if templates.len() == MAX_TEMPLATES {
            templates.clear();
        }
        let template = make(usable, scratch)?;
        Ok(templates.entry(usable).or_insert(template).clone())
    }
}

fn make(usable: Space, scratch: &Path) -> Result<Template> {
    const STEP: &str = "make a disk of the environment's size";
    let folder = berth_tree::TempTree::new_in(scratch).step(STEP)?;
    let (path, content) = (folder.path().join("image"), folder.path().join("content"));
    let spare = content.join(SPARE_FOLDER);
    fs::create_dir_all(&spare).step(STEP)?;
    (0..SPARE_FILES)
        .try_for_each(|number| fs::write(spare.join(number.to_string()), ""))
        .step(STEP)?;
    let image = File::create_new(&path).step(STEP)?;
    image.set_len(image_size(usable)).step(STEP)?;
    let options = format!(
        "-q -m0 -b{BLOCK} -I{INODE_SIZE} -N{} -O ^has_journal,^resize_inode,sparse_super2 \
         -E lazy_itable_init,num_backup_sb=0,nodiscard -d",
        (usable.files + SPARE_FILES + 16).min(image_size(usable) / BLOCK).min(1 << 31)
    );
    run(Command::new(MKFS).args(options.split_whitespace()).arg(content).arg(path), STEP)?;
    read_blocks(&image).map(Arc::new).step(STEP)
}

fn read_blocks(image: &File) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let (mut blocks, mut next) = (Vec::new(), 0);
    loop {
        let offset = match rustix::fs::seek(image, SeekFrom::Data(next)) {
            Err(Errno::NXIO) => return Ok(blocks),
            found => found? / BLOCK * BLOCK,
        };
        let mut block = vec![0; BLOCK as usize];
        image.read_exact_at(&mut block, offset)?;
        blocks.extend(block.iter().any(|byte| *byte != 0).then_some((offset, block)));
        next = offset + BLOCK;
    }
}

/// A filesystem that is ready to be attached. Its loop device and its space are freed when it is
/// unmounted.
pub(super) struct Mounted {
    /// It has no name, so the host gets its space back however the sandbox ends.
    pub(super) image: File,
    pub(super) mount: OwnedFd,
}

/// Makes containers' filesystems. Mounting one waits for the disk, so one of the default size is
/// kept ready.
#[derive(Default)]
pub(crate) struct Disks {
    pub(crate) templates: Arc<Templates>,
    ready: Option<(Space, Mutex<Receiver<Mounted>>)>,
}

impl Disks {
    pub(crate) fn keeping_ready(usable: Space, scratch: PathBuf) -> Self {
        let (templates, (sender, ready)) = (Arc::<Templates>::default(), sync_channel(0));
        let own = templates.clone();
        // After any failure here, each sandbox makes its own disk and reports the error.
        let _ = std::thread::Builder::new().spawn(move || {
            while mount_new(&own, usable, &scratch).is_ok_and(|disk| sender.send(disk).is_ok()) {}
        });
        Self { templates, ready: Some((usable, Mutex::new(ready))) }
    }

    pub(super) fn take(&self, usable: Space, scratch: &Path) -> Result<Mounted> {
        let ready = self.ready.as_ref().filter(|(size, _)| *size == usable);
        ready
            .and_then(|(_, ready)| lock(ready).try_recv().ok())
            .map_or_else(|| mount_new(&self.templates, usable, scratch), Ok)
    }
}

fn mount_new(templates: &Templates, usable: Space, scratch: &Path) -> Result<Mounted> {
    const STEP: &str = "mount the sandbox's disk";
    let image = tempfile::tempfile_in(scratch).step(STEP)?;
    templates.write(&image, usable, scratch)?;
    Ok(Mounted { mount: mount(&image).step(STEP)?, image })
}

fn mount(image: &File) -> io::Result<OwnedFd> {
    let control = File::open(LOOP_CONTROL)?;
    loop {
        let path = format!("/dev/loop{}", free_loop_device(&control)?);
        let device = File::options().read(true).write(true).open(&path)?;
        match attach_loop_device(&device, image, BLOCK as u32) {
            // Another process took it first.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => continue,
            attached => attached?,
        }
        let ext4 = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&ext4, "source", path.as_str())?;
        // Nothing on it outlives the mount, so the host's disk is never flushed for it.
        for flag in ["noinit_itable", "no_prefetch_block_bitmaps", "nobarrier", "noauto_da_alloc"] {
            fsconfig_set_flag(&ext4, flag)?;
        }
        fsconfig_set_string(&ext4, "errors", "remount-ro")?;
        fsconfig_create(&ext4)?;
        return Ok(fsmount(&ext4, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?);
    }
}
