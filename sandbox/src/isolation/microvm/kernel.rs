//! Fetches and checks the kernel that VMs boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Result, SandboxError, Step};

pub(super) const KERNEL: &str = "vmlinuz";
pub(super) const INITRD: &str = "initrd";
pub(super) const MODULES: &str = "modules.erofs";

const SCRIPT: &str = include_str!("../../../../images/kernel.sh");

/// Downloads Debian's cloud kernel into `dir`, replacing any that is there. Returns the kernel's
/// release. This blocks.
pub fn fetch_kernel(dir: &Path) -> Result<String> {
    let step = format!("write to {}", dir.display());
    let staged = fs::create_dir_all(dir).and_then(|()| tempfile::tempdir_in(dir)).step(&step)?;
    let mut bash = Command::new("bash");
    let output = bash
        .args(["-c", SCRIPT, "kernel"])
        .current_dir(&staged)
        .stdin(Stdio::null())
        .output()
        .step("start bash")?;
    if !output.status.success() {
        return Err(SandboxError::new(format!(
            "cannot fetch the kernel: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    for name in [MODULES, INITRD, KERNEL] {
        fs::rename(staged.path().join(name), dir.join(name)).step(&step)?;
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Returns the canonical path of `dir` if it has a complete kernel.
pub(super) fn check(dir: &Path) -> Result<PathBuf> {
    match [KERNEL, INITRD, MODULES].into_iter().find(|name| !dir.join(name).is_file()) {
        Some(name) => Err(SandboxError::new(format!(
            "there is no kernel for virtual machines: {} lacks {name}. Fetch one with: berth \
             image kernel",
            dir.display()
        ))),
        None => dir.canonicalize().step("find the kernel"),
    }
}
