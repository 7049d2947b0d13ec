//! A small ext4 filesystem that can be filled.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::FallocateFlags;

use super::{require, run_ok};

pub(crate) struct Disk {
    filler: PathBuf,
}

impl Disk {
    /// It lasts as long as the bed's mount namespace.
    pub(crate) fn mount(folder: &Path, mebibytes: u64) -> Self {
        require("loop-devices");
        let image = folder.with_extension("ext4");
        fs::create_dir_all(folder)
            .and_then(|()| File::create(&image)?.set_len(mebibytes << 20))
            .unwrap();
        run_ok(Command::new("mkfs.ext4").args(["-q", "-m", "0"]).arg(&image));
        run_ok(Command::new("mount").args(["-o", "loop"]).arg(image).arg(folder));
        File::create(folder.join("filler")).unwrap();
        Self { filler: folder.join("filler") }
    }

    pub(crate) fn fill(&self) {
        let filler = File::options().write(true).open(&self.filler).unwrap();
        for step in [64 << 20, 1 << 20, 4 << 10] {
            while rustix::fs::fallocate(
                &filler,
                FallocateFlags::empty(),
                filler.metadata().unwrap().len(),
                step,
            )
            .is_ok()
            {}
        }
    }

    pub(crate) fn empty(&self) {
        File::create(&self.filler).and_then(|filler| filler.sync_all()).unwrap();
    }
}
