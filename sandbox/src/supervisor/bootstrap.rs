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
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755))
        .step("open the scratch folder")?;
    copy_if_hidden("/etc/resolv.conf".as_ref(), OPEN_PATH.as_ref(), folder)
        .step("copy the resolver's settings")?;
    let _bound = bind_on_open_path(folder)?;
    let mut bash = Command::new("bash");
    bash.args(["-c", SCRIPT, "bootstrap"]).env("TMPDIR", OPEN_PATH).env("HOME", OPEN_PATH);
    match bash
        .stdin(Stdio::null())
        .stdout(tar)
        .stderr(log)
        .status()
        .step("start the bootstrap script")?
    {
        status if status.success() => Ok(()),
        status => Err(SandboxError::new(format!("the base system could not be made ({status})"))),
    }
}

/// Keeps `link` working once `folder` is mounted over `covered`. WSL 2 links `/etc/resolv.conf`
/// into `/mnt/wsl`.
fn copy_if_hidden(link: &Path, covered: &Path, folder: &Path) -> std::io::Result<()> {
    let Ok(target) = fs::canonicalize(link) else { return Ok(()) };
    let Ok(inside) = target.strip_prefix(covered) else { return Ok(()) };
    let copy = folder.join(inside);
    copy.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(copy, fs::read(&target)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_into_the_covered_folder_still_leads_to_its_text() {
        let scratch = tempfile::tempdir().unwrap();
        let [link, covered, folder] =
            ["resolv.conf", "mnt", "job"].map(|name| scratch.path().join(name));
        fs::create_dir_all(covered.join("wsl")).unwrap();
        fs::write(covered.join("wsl/resolv.conf"), "nameserver 127.0.0.1").unwrap();
        std::os::unix::fs::symlink("mnt/wsl/resolv.conf", &link).unwrap();
        copy_if_hidden(&link, &covered, &folder).unwrap();

        fs::remove_dir_all(&covered).and_then(|()| fs::rename(folder, covered)).unwrap();
        assert_eq!(fs::read_to_string(link).unwrap(), "nameserver 127.0.0.1");
    }
}
