//! Making a first root filesystem, where there is no image yet to do it in.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Result, SandboxError, Step};
use crate::mounts::{OPEN_PATH, bind_on_open_path, own_mounts};

const SCRIPT: &str = include_str!("../../../images/bootstrap.sh");

pub(super) fn run(folder: &Path, tar: OwnedFd, log: OwnedFd) -> Result<()> {
    own_mounts()?;
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).step("open the scratch folder")?;
    let _bound = bind_on_open_path(folder)?;
    let mut bash = Command::new("bash");
    bash.args(["-c", SCRIPT, "bootstrap"]).env("TMPDIR", OPEN_PATH).env("HOME", OPEN_PATH);
    match bash.stdin(Stdio::null()).stdout(tar).stderr(log).status().step("start the bootstrap script")? {
        status if status.success() => Ok(()),
        status => Err(SandboxError::new(format!("the base system could not be made ({status})"))),
    }
}
