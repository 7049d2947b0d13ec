//! The files that make an image a session's machine. This runs inside the sandbox.

use std::fs;
use std::path::Path;

use super::{GIT_CONFIG, Preparation, stale, trust};
use crate::error::{Result, Step};
use crate::gateway::GATEWAY_ADDRESS;

pub(super) fn prepare(preparation: &Preparation) -> Result<()> {
    stale::remove_stale_files();
    replace("/etc/resolv.conf".as_ref(), format!("nameserver {GATEWAY_ADDRESS}\n").as_bytes())?;
    add_once("/etc/hosts", "127.0.0.1\tlocalhost berth\n::1\tlocalhost ip6-localhost\n")?;
    replace(GIT_CONFIG.as_ref(), b"")?;
    add_once("/etc/gitconfig", &format!("[include]\n\tpath = {GIT_CONFIG}\n"))?;
    trust::install(preparation)
}

/// A missing file reads as empty.
pub(super) fn text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Puts the lines first, so that what the image or its setup wrote there overrides them.
fn add_once(path: &str, lines: &str) -> Result<()> {
    let content = text(path);
    if content.contains(lines) {
        Ok(())
    } else {
        replace(path.as_ref(), (lines.to_owned() + &content).as_bytes())
    }
}

/// Writes a file, in place of a link if one is there.
pub(super) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    clear(path)?;
    fs::write(path, content).step(format_args!("write {}", path.display()))
}

/// A snapshot has the link already, and making it again would copy its folders up.
pub(super) fn link(path: &Path, target: &str) -> Result<()> {
    if fs::read_link(path).is_ok_and(|existing| existing == Path::new(target)) {
        return Ok(());
    }
    clear(path)?;
    std::os::unix::fs::symlink(target, path).step(format_args!("create {}", path.display()))
}

fn clear(path: &Path) -> Result<()> {
    // If something is left in the way, creating the new file says so.
    let _ = fs::remove_file(path);
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .step(format_args!("create the folder of {}", path.display()))
}
