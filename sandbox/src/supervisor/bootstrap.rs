//! Builds a first root filesystem on the host, because there is no image yet to build it in.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Result, SandboxError, Step};
use crate::mounts::{PUBLIC_PATH, bind_to_public_path, unshare_mounts};

const SCRIPT: &str = include_str!("../../../images/bootstrap.sh");

/// Runs `images/bootstrap.sh` with `dir` as its scratch space. The script writes a tar to `tar`.
pub(super) fn run(dir: &Path, tar: OwnedFd, log: OwnedFd) -> Result<()> {
    unshare_mounts()?;
    fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).step("open the scratch folder")?;
    copy_if_hidden("/etc/resolv.conf".as_ref(), PUBLIC_PATH.as_ref(), dir)
        .step("copy the resolver's settings")?;
    let _bound = bind_to_public_path(dir)?;
    let mut bash = Command::new("bash");
    bash.args(["-c", SCRIPT, "bootstrap"]).env("TMPDIR", PUBLIC_PATH).env("HOME", PUBLIC_PATH);
    bash.stdin(Stdio::null()).stdout(tar).stderr(log);
    let status = bash.status().step("start the bootstrap script")?;
    if !status.success() {
        return Err(SandboxError::new(format!(
            "cannot build the base system: the bootstrap script failed ({status}). Its output has \
             the cause"
        )));
    }
    Ok(())
}

/// Copies the target of `link` into `dir` if it is below `covered`, so that the link still works
/// once `dir` is mounted there. WSL 2 links `/etc/resolv.conf` into `/mnt/wsl`.
fn copy_if_hidden(link: &Path, covered: &Path, dir: &Path) -> std::io::Result<()> {
    let Ok(target) = fs::canonicalize(link) else { return Ok(()) };
    let Ok(inside) = target.strip_prefix(covered) else { return Ok(()) };
    let copy = dir.join(inside);
    copy.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(copy, fs::read(&target)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_into_the_covered_dir_still_leads_to_its_text() {
        let scratch = tempfile::tempdir().unwrap();
        let [link, covered, dir] =
            ["resolv.conf", "mnt", "job"].map(|name| scratch.path().join(name));
        fs::create_dir_all(covered.join("wsl")).unwrap();
        fs::write(covered.join("wsl/resolv.conf"), "nameserver 127.0.0.1").unwrap();
        std::os::unix::fs::symlink("mnt/wsl/resolv.conf", &link).unwrap();
        copy_if_hidden(&link, &covered, &dir).unwrap();

        fs::remove_dir_all(&covered).and_then(|()| fs::rename(dir, covered)).unwrap();
        assert_eq!(fs::read_to_string(link).unwrap(), "nameserver 127.0.0.1");
    }
}
