//! Writes the files that a session needs in any image: DNS, hosts, git configuration and
//! certificates. This runs inside the sandbox.

use std::fs;
use std::path::Path;

use super::{GIT_CONFIG, Preparation, stale_locks, trust};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::GATEWAY_ADDRESS;
use crate::tools::TOOLS_DIR;

pub(super) fn prepare(preparation: &Preparation) -> Result<()> {
    stale_locks::remove_stale_files();
    replace_file(
        "/etc/resolv.conf".as_ref(),
        format!("nameserver {GATEWAY_ADDRESS}\n").as_bytes(),
    )?;
    prepend_once("/etc/hosts", "127.0.0.1\tlocalhost berth\n::1\tlocalhost ip6-localhost\n")?;
    replace_file(GIT_CONFIG.as_ref(), b"")?;
    prepend_once("/etc/gitconfig", &format!("[include]\n\tpath = {GIT_CONFIG}\n"))?;
    trust::install(preparation)
}

/// Prepares another root filesystem, for a program in a sandbox that replaces the first.
pub struct Preparer(Preparation);

impl Preparer {
    /// Remembers what the sandbox trusts. Fails outside a sandbox.
    pub fn of_this_sandbox() -> Result<Self> {
        let command_line = read_text("/proc/self/cmdline");
        let preparation = trust::installed().filter(|_| command_line.starts_with(TOOLS_DIR));
        preparation.map(Self).ok_or(SandboxError::new("this works only inside a sandbox"))
    }

    /// Writes the files into the root filesystem that is in place.
    pub fn prepare(&self) -> Result<()> {
        prepare(&self.0)
    }

    /// Removes the certificates that [`Self::prepare`] added.
    pub fn unprepare(&self) -> Result<()> {
        trust::uninstall()
    }
}

/// A missing file reads as empty.
pub(super) fn read_text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Adds the lines unless the file has them. They go first, so that what the image or its setup
/// script wrote overrides them.
fn prepend_once(path: &str, lines: &str) -> Result<()> {
    let content = read_text(path);
    if content.contains(lines) {
        Ok(())
    } else {
        replace_file(path.as_ref(), (lines.to_owned() + &content).as_bytes())
    }
}

/// Writes a file. A symlink at `path` is replaced, not followed.
pub(super) fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    clear_path(path)?;
    fs::write(path, content).step(format_args!("write {}", path.display()))
}

/// Creates a symlink, unless it exists. A snapshot has the link already, and creating it again
/// would copy its folders into the writable layer.
pub(super) fn ensure_symlink(path: &Path, target: &str) -> Result<()> {
    if fs::read_link(path).is_ok_and(|existing| existing == Path::new(target)) {
        return Ok(());
    }
    clear_path(path)?;
    std::os::unix::fs::symlink(target, path).step(format_args!("create {}", path.display()))
}

fn clear_path(path: &Path) -> Result<()> {
    // If this fails, creating the new file reports the error.
    let _ = fs::remove_file(path);
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .step(format_args!("create the folder of {}", path.display()))
}
