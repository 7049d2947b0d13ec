//! The folder with the kernel that virtual machines boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Result, SandboxError, Step};

pub(super) const KERNEL: &str = "vmlinuz";
pub(super) const INITRD: &str = "initrd";
pub(super) const MODULES: &str = "modules.erofs";

const SCRIPT: &str = include_str!("../../../images/kernel.sh");

/// Puts Debian's cloud kernel in the folder, in place of any that is there, and returns its
/// release. This blocks.
pub fn fetch_kernel(folder: &Path) -> Result<String> {
    let step = format!("write to {}", folder.display());
    let staged =
        fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).step(&step)?;
    let mut bash = Command::new("bash");
    let ran = bash
        .args(["-c", SCRIPT, "kernel"])
        .current_dir(&staged)
        .stdin(Stdio::null())
        .output()
        .step("start bash")?;
    if !ran.status.success() {
        return Err(SandboxError::new(format!(
            "cannot fetch the kernel: {}",
            String::from_utf8_lossy(&ran.stderr).trim()
        )));
    }
    for name in [MODULES, INITRD, KERNEL] {
        fs::rename(staged.path().join(name), folder.join(name)).step(&step)?;
    }
    Ok(String::from_utf8_lossy(&ran.stdout).trim().into())
}

pub(super) fn check(folder: &Path) -> Result<PathBuf> {
    match [KERNEL, INITRD, MODULES].into_iter().find(|name| !folder.join(name).is_file()) {
        Some(name) => Err(SandboxError::new(format!(
            "there is no kernel for virtual machines: {} lacks {name}. Fetch one with: berth image kernel",
            folder.display()
        ))),
        None => folder.canonicalize().step("find the kernel"),
    }
}
