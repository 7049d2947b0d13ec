//! Paths within a tree, and copying files with their attributes.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_LINKS: usize = 40;

/// Removes `.` and `..`. A relative path cannot leave its start.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut out = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(out.pop()),
            other => out.push(other),
        }
    }
    out
}

/// Follows the symlinks in `path` as if `root` were `/`. Returns the links that it passed, and
/// lastly the path itself. All are relative to `root`.
pub(crate) fn trace(root: &Path, path: &Path) -> Result<Vec<PathBuf>> {
    let names = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut left, mut at, mut passed) = (names(path), PathBuf::new(), Vec::new());
    while let Some(name) = left.pop() {
        match name.to_str() {
            Some("/") => at.clear(),
            Some(".") => {}
            Some("..") => drop(at.pop()),
            _ => match fs::read_link(root.join(&at).join(&name)) {
                Ok(target) => {
                    passed.push(at.join(name));
                    ensure!(passed.len() < MAX_LINKS, "{} is a loop of links", path.display());
                    left.extend(names(&target));
                }
                Err(_) => at.push(name),
            },
        }
    }
    passed.push(at);
    Ok(passed)
}

/// The last path of [`trace`].
pub(crate) fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    Ok(trace(root, path)?.pop().unwrap_or_default())
}

/// Reads a file of a tree, without a byte-order mark or CRLF line ends.
pub(crate) fn read_text(root: &Path, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(root.join(resolve(root, path)?))
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "{} is over the limit of 1 MiB", path.display());
    Ok(berth_protocol::clean_text(&String::from_utf8_lossy(&bytes)))
}

/// The paths below `dir`, relative to it, in order and with parents first. It leaves out what is in
/// a folder for which `enters` is false.
pub(crate) fn walk(dir: &Path, enters: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(dir.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() && enters(&path) {
                folders.push(path.clone());
            }
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// What a copy gets in place of the original's attributes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    pub(crate) owner: Option<(u32, u32)>,
    pub(crate) mode: Option<u32>,
}

/// Creates a folder and its parents. Those that are new get `owner`.
pub(crate) fn create_dirs(path: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
    fs::create_dir_all(path)?;
    let Some((uid, gid)) = owner else { return Ok(()) };
    missing.into_iter().try_for_each(|dir| lchown(dir, Some(uid), Some(gid)))
}

/// Copies a file, a symlink, or a folder without its contents. A folder that exists stays as it is.
pub(crate) fn copy_entry(from: &Path, to: &Path, attributes: Attributes) -> Result<()> {
    let copy = || -> io::Result<()> {
        let original = from.symlink_metadata()?;
        if original.is_dir() && to.is_dir() {
            return Ok(());
        }
        create_dirs(to.parent().unwrap_or(to), attributes.owner)?;
        berth_tree::remove(to)?;
        let (uid, gid) = attributes.owner.unwrap_or((original.uid(), original.gid()));
        if original.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
            return lchown(to, Some(uid), Some(gid));
        } else if original.is_dir() {
            fs::create_dir(to)?;
        } else if original.is_file() {
            let mut file = File::create(to)?;
            io::copy(&mut File::open(from)?, &mut file)?;
            file.set_modified(original.modified()?)?;
        } else {
            return Ok(());
        }
        // The owner comes first, because changing it clears the setuid bits and the capabilities.
        lchown(to, Some(uid), Some(gid))?;
        if let Ok(Some(capabilities)) = xattr::get(from, "security.capability") {
            xattr::set(to, "security.capability", &capabilities)?;
        }
        fs::set_permissions(to, Permissions::from_mode(attributes.mode.unwrap_or(original.mode())))
    };
    copy().with_context(|| format!("cannot write {}", to.display()))
}

/// Copies a file, or a folder with all its contents.
pub(crate) fn copy_tree(from: &Path, to: &Path, attributes: Attributes) -> Result<()> {
    copy_entry(from, to, attributes)?;
    let contents = if from.is_dir() { walk(from, |_| true)? } else { Vec::new() };
    contents.iter().try_for_each(|path| copy_entry(&from.join(path), &to.join(path), attributes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_never_lead_out_of_a_tree() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("a")).unwrap();
        for (link, target) in [("a/abs", "/etc"), ("a/up", "../../../b"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        let traced = |path: &str| trace(root, Path::new(path));
        assert_eq!(traced("a/abs/x").unwrap(), ["a/abs", "etc/x"].map(PathBuf::from));
        assert_eq!(traced("./a/up").unwrap(), ["a/up", "b"].map(PathBuf::from));
        assert!(traced("loop").is_err());
    }
}
