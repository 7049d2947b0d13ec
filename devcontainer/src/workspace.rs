//! Making the checkout appear where the dev container expects it.
//!
//! berth keeps each checkout at a path of its own, and a sandbox cannot mount. So each mount of the
//! repository becomes a symlink, and each volume an ordinary folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::config::text;
use crate::definition::{Definition, default_mount};
use crate::metadata::Metadata;
use crate::users::Account;
use crate::{CONTAINER_FILE, Container, Task, files, inputs};

/// berth's own files for the agent are here, whoever its user is.
const AGENT_DIR: &str = "/root/.claude";

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Mount {
    pub(crate) is_bind: bool,
    pub(crate) source: String,
    pub(crate) target: String,
}

impl Mount {
    /// Takes an object, or a string such as `source=a,target=/b,type=bind`.
    pub(crate) fn parse(value: &Value) -> Self {
        let pairs: Vec<(&str, String)> = match value {
            Value::Object(keys) => keys.iter().map(|(key, it)| (key.as_str(), text(it))).collect(),
            other => (other.as_str().unwrap_or_default().split(','))
                .filter_map(|pair| pair.trim().trim_matches('"').split_once('='))
                .map(|(key, value)| (key, value.to_owned()))
                .collect(),
        };
        let mut mount = Self::default();
        for (key, value) in pairs {
            match key {
                "type" => mount.is_bind = value == "bind",
                "source" | "src" => mount.source = value,
                "target" | "dst" | "destination" => mount.target = value,
                _ => {}
            }
        }
        mount
    }

    /// The link that stands for this mount, and where it leads. `None` if the source is the host's.
    fn link(&self, checkout: &Path) -> Option<(PathBuf, PathBuf)> {
        let source = files::normalize(Path::new(&self.source));
        let target = files::normalize(&Path::new("/").join(&self.target));
        if source.starts_with(checkout) {
            return Some((target, source));
        }
        let below = checkout.strip_prefix(&source).ok().filter(|_| source.parent().is_some())?;
        Some((target.join(below), checkout.to_owned()))
    }
}

const RELINK: &str = r#"for path in "$1"/* "$1"/.[!.]*; do
    [ ! -e "$path" ] || [ -e "$0/${path##*/}" ] || [ "$path" = "$1/.git" ] || ln -sf "$path" "$0"
done"#;

#[derive(Default)]
pub(crate) struct Layout {
    /// The names of the mounts that were refused.
    pub(crate) refused: Vec<String>,
    /// For a folder that has a link to each entry of the checkout, these link new entries too.
    pub(crate) relinks: Vec<Task>,
}

/// Makes the links and folders, and gives the checkouts to `user`.
pub(crate) fn prepare(
    definition: &Definition,
    entries: &[Metadata],
    checkouts: &[String],
    user: &Account,
) -> Result<Layout> {
    let checkout = &definition.root;
    let (key, mounts) = match (&definition.compose, &definition.config.workspace_mount) {
        (Some(compose), _) => ("volumes", compose.mounts()),
        (None, mount) => {
            let mount = mount.iter().map(|text| Mount::parse(&Value::from(text.as_str())));
            ("workspaceMount", mount.filter(|mount| !mount.target.is_empty()).collect())
        }
    };
    let others: Vec<_> = entries.iter().flat_map(|it| &it.mounts).map(Mount::parse).collect();
    let volumes = mounts.iter().chain(&others).filter(|mount| !mount.is_bind);
    let volumes: Vec<_> = volumes.map(|mount| Path::new("/").join(&mount.target)).collect();
    let mut layout = Layout::default();
    for mount in mounts.iter().filter(|mount| mount.is_bind) {
        let found = mount.link(checkout);
        if let Some((at, to)) = found.as_ref().filter(|it| {
            it.0 != *checkout && it.0.parent().is_some() && checkout.starts_with(&it.0)
        }) {
            let outside = volumes.iter().filter(|volume| !volume.starts_with(checkout));
            for below in outside.filter_map(|volume| volume.strip_prefix(at).ok()) {
                let _ = fs::create_dir_all(to.join(below));
            }
            let argv = ["/bin/sh", "-c", RELINK, &at.to_string_lossy(), &to.to_string_lossy()]
                .map(String::from);
            let title = format!("the linking of new files in {}", at.display());
            layout.relinks.push(Task { title, argv: argv.into() });
        }
        if !found.map_or(Ok(false), |(at, to)| link(&at, &to, checkouts))? {
            layout.refused.push(format!("{key} ({}:{})", mount.source, mount.target));
        }
    }
    if definition.compose.is_none() && definition.config.workspace_mount.is_none() {
        link(&default_mount(checkout), checkout, checkouts)?;
    }
    let folder = Path::new(&definition.substitution.workspace_folder);
    if fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none()) {
        link(folder, Path::new(&definition.substitution.project), checkouts)?;
    }

    for volume in &volumes {
        // A command that needs the folder reports that it is missing.
        let _ = files::create_dirs(volume, Some(user.owner()));
    }
    if user.ids.uid != 0 {
        fs::create_dir_all(AGENT_DIR)?;
        fs::set_permissions("/root", Permissions::from_mode(0o755))?;
        let mut trees = checkouts.iter().map(String::as_str).chain([AGENT_DIR]);
        trees.try_for_each(|tree| give(Path::new(tree), user))?;
    }
    Ok(layout)
}

/// Replaces `at` with a link, as a mount would hide it. Returns false if that would change a
/// checkout.
fn link(at: &Path, to: &Path, checkouts: &[String]) -> Result<bool> {
    let (Some(parent), Some(name)) = (at.parent(), at.file_name()) else { return Ok(false) };
    let at = Path::new("/").join(files::resolve(Path::new("/"), parent)?).join(name);
    if at == to {
        return Ok(true);
    } else if checkouts.iter().any(|checkout| at.starts_with(checkout)) {
        return Ok(false);
    }
    if to.symlink_metadata().is_err() {
        fs::create_dir_all(to)?;
    }
    let has_checkout = |path: &Path| checkouts.iter().any(|it| Path::new(it).starts_with(path));
    let mut links = vec![(at.clone(), to.to_owned())];
    if has_checkout(&at) {
        // Such as /workspace. It must stay, so it gets a link to each entry.
        let names = fs::read_dir(to)?.flatten().map(|entry| entry.file_name());
        let names = names.filter(|name| name != ".git" && !has_checkout(&at.join(name)));
        links = names.map(|name| (at.join(&name), to.join(&name))).collect();
    }
    for (at, to) in links {
        fs::create_dir_all(at.parent().unwrap_or(&at))
            .and_then(|()| berth_tree::remove(&at))
            .and_then(|()| symlink(to, &at))
            .with_context(|| format!("cannot make {} lead to the checkout", at.display()))?;
    }
    Ok(true)
}

/// Gives the user the files that berth has checked out since [`prepare`].
pub(crate) fn give_new_files(checkout: &Path) -> Result<()> {
    let container: Container = serde_json::from_slice(&fs::read(CONTAINER_FILE)?)?;
    let Some(user) = container.remote_user else { return Ok(()) };
    let arguments = ["diff-tree", "-r", "-t", "-z", "--name-only", &container.commit, "HEAD"];
    for path in inputs::git(checkout, &arguments)?.split_terminator('\0') {
        // The commit may have deleted it.
        let _ = lchown(checkout.join(path), Some(user.uid), Some(user.gid));
    }
    Ok(())
}

fn give(tree: &Path, user: &Account) -> Result<()> {
    let below = files::walk(tree, |_| true)?.into_iter().map(|path| tree.join(path));
    for path in below.chain([tree.to_owned()]) {
        lchown(&path, Some(user.ids.uid), Some(user.ids.gid))
            .with_context(|| format!("cannot give {} to {}", path.display(), user.name))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_of_the_repository_becomes_a_link() {
        let linked = |source: &str| {
            let mount = Mount::parse(&format!("src={source},target=/w,type=bind").into());
            let (at, to) = mount.link(Path::new("/workspace/acme/app"))?;
            Some(format!("{} {}", at.display(), to.display()))
        };
        for (source, expected) in [
            ("/workspace/acme/app", Some("/w /workspace/acme/app")),
            ("/workspace/acme/app/api", Some("/w /workspace/acme/app/api")),
            ("/workspace/acme/app/..", Some("/w/app /workspace/acme/app")),
            ("/", None),
            ("", None),
            ("/root/.ssh", None),
        ] {
            assert_eq!(linked(source).as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn a_link_never_replaces_part_of_a_checkout() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let checkout = top.join("acme/app");
        fs::create_dir_all(checkout.join("acme")).unwrap();
        fs::write(checkout.join("file"), "kept").unwrap();
        let checkouts = [checkout.to_str().unwrap().to_owned()];
        assert!(link(&top.join("alias"), &checkout, &checkouts).unwrap());
        assert!(!link(&top.join("alias/file"), &checkout, &checkouts).unwrap());
        assert!(link(&top, &checkout, &checkouts).unwrap());
        assert_eq!(fs::read_to_string(top.join("file")).unwrap(), "kept");
        assert!(!top.join("acme").is_symlink());
    }
}
