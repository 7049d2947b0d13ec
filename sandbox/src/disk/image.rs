//! Writes empty ext4 filesystems to sparse files. mkfs runs once for each size, and every later
//! image is a copy.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use std::sync::{Arc, Mutex};

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::Space;
use crate::error::{Result, Step};
use crate::program::run_program;
use crate::thread::lock;

pub(crate) const MKFS: &str = "/sbin/mkfs.ext4";

pub(crate) const BLOCK: u64 = 4096;
const INODE_SIZE: u64 = 256;
const MAX_TEMPLATES: usize = 16;

/// A folder of empty files in every image. Removing it gives a sandbox that has run out of inodes a
/// few more.
pub(crate) const SPARE_DIR: &str = "spare-files";
pub(crate) const SPARE_FILES: u64 = 128;

/// The blocks of an image that are not zero, each with its offset.
type Template = Arc<Vec<(u64, Vec<u8>)>>;

/// A cache of empty filesystems, by their usable size.
#[derive(Default)]
pub(crate) struct Templates(Mutex<HashMap<Space, Template>>);

/// The size of an image with this much usable space. ext4 also needs inode tables, bitmaps, and a
/// reserve of 2% or 16 MiB.
fn image_size(usable: Space) -> u64 {
    let overhead = usable.files * INODE_SIZE
        + usable.bytes / 4096
        + (usable.bytes / 40).min(16 << 20)
        + (1 << 20);
    (usable.bytes + overhead).next_multiple_of(1 << 20)
}

impl Templates {
    /// Writes a filesystem with this much usable space to the empty file `image`.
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
        }
        if templates.len() == MAX_TEMPLATES {
            templates.clear();
        }
        let template = run_mkfs(usable, scratch)?;
        Ok(templates.entry(usable).or_insert(template).clone())
    }
}

fn run_mkfs(usable: Space, scratch: &Path) -> Result<Template> {
    const STEP: &str = "make a disk of the environment's size";
    let dir = berth_tree::TempTree::new_in(scratch).step(STEP)?;
    let (path, content) = (dir.path().join("image"), dir.path().join("content"));
    let spare = content.join(SPARE_DIR);
    fs::create_dir_all(&spare).step(STEP)?;
    (0..SPARE_FILES)
        .try_for_each(|number| fs::write(spare.join(number.to_string()), ""))
        .step(STEP)?;
    let image = File::create_new(&path).step(STEP)?;
    image.set_len(image_size(usable)).step(STEP)?;
    let options = format!(
        "-q -m0 -b{BLOCK} -I{INODE_SIZE} -N{} -O ^has_journal,^resize_inode,sparse_super2 -E \
         lazy_itable_init,num_backup_sb=0,nodiscard -d",
        (usable.files + SPARE_FILES + 16).min(image_size(usable) / BLOCK).min(1 << 31)
    );
    run_program(Command::new(MKFS).args(options.split_whitespace()).arg(content).arg(path), STEP)?;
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
