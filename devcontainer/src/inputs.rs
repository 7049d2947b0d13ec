//! Which of a repository's files decide its dev container, and so when to build again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_protocol::{Digest, Hasher};
use serde_json::json;

use crate::definition::{Definition, Source};
use crate::dockerfile::Tree;
use crate::{Inputs, Inspection, config, features, files};

/// More paths than this become the whole repository, so that they fit in one argument.
const MAX_PATH_BYTES: usize = 32 << 10;

/// Raise this when the same inputs should give another image.
const BUILDER_VERSION: u32 = 1;

pub(crate) fn inspect(definition: &Definition) -> Result<Inspection> {
    let (image, paths) = image_inputs(definition)?;
    let mut all = BTreeSet::new();
    for path in paths.into_iter().chain(other_inputs(definition)) {
        for traced in files::trace(&definition.root, &path)? {
            all.insert(pathspec(&definition.root, &traced));
        }
    }
    let fits = all.iter().map(String::len).sum::<usize>() <= MAX_PATH_BYTES;
    let paths = if fits { Vec::from_iter(all) } else { vec![".".to_owned()] };
    let listing = listing(&definition.root, &paths)?;
    Ok(Inspection { image, inputs: Inputs { paths, listing } })
}

/// Returns the digest of all that a build reads, and the paths or globs that it reads.
///
/// The digest is of the files themselves, and not of git's ids, so it is right for an upload too.
fn image_inputs(definition: &Definition) -> Result<(Digest, Vec<PathBuf>)> {
    let Definition { root, config, compose, .. } = definition;
    let mut paths = features::local_folders(definition)?;
    paths.push(definition.lock_file());
    let mut hasher = Hasher::default();
    let repository = Tree::whole(root.clone());
    for path in &paths {
        hash_tree(&repository, path, &mut hasher)?;
    }
    let source = match &definition.source {
        Source::Environment => json!(null),
        Source::Image(reference) => json!(reference),
        Source::Dockerfile(file) => {
            let context = file.open_context(root)?;
            for pattern in file.sources()? {
                paths.push(file.context.join(&pattern));
                for found in context.select(&pattern)? {
                    hash_tree(&context, &found, &mut hasher)?;
                    paths.push(file.context.join(context.resolve(&found)?));
                }
            }
            paths.extend(file.ignore_files());
            paths.push(file.path.clone());
            json!([file.text, file.args, file.target])
        }
    };
    // A feature is told the users, and local ones are named relative to the file.
    let users = (!config.features.is_empty()).then(|| {
        let keys = ["containerUser", "remoteUser"].map(|key| &definition.raw[key]);
        let keys = definition.substitution.apply(&json!(keys));
        json!([keys, compose.as_ref().map(|it| &it.service["user"]), definition.file])
    });
    let order = &config.override_feature_install_order;
    hasher.update(
        json!([BUILDER_VERSION, source, config.features, order, users]).to_string().as_bytes(),
    );
    Ok((hasher.finish(), paths))
}

/// The paths that decide only which file is read, or what it says beyond the image.
fn other_inputs(definition: &Definition) -> Vec<PathBuf> {
    let mut paths = Vec::from(config::usual_places(&definition.setting));
    paths.push(definition.setting.join(".devcontainer/*/devcontainer.json"));
    paths.push(definition.file.clone());
    // The commands usually run scripts from here.
    let folder = definition.file.parent().filter(|dir| dir.iter().any(|it| it == ".devcontainer"));
    paths.extend(folder.map(Path::to_owned));
    paths.extend(definition.compose.iter().flat_map(|compose| compose.inputs.clone()));
    paths
}

/// Hashes what a copy of `path` would have, except git's own folder, which differs in each clone.
fn hash_tree(tree: &Tree, path: &Path, hasher: &mut Hasher) -> Result<()> {
    let top = tree.resolve(path)?;
    for below in [PathBuf::new()].into_iter().chain(tree.contents(&top)?) {
        let inside = files::normalize(&top.join(&below));
        let file = files::normalize(&tree.root.join(&inside));
        let Ok(metadata) = file.symlink_metadata() else { continue };
        if inside.iter().any(|name| name == ".git") {
            continue;
        }
        let mut content = Hasher::default();
        if metadata.is_symlink() {
            content.update(fs::read_link(&file)?.as_os_str().as_encoded_bytes());
        } else if metadata.is_file() {
            io::copy(&mut File::open(&file)?, &mut content)?;
        }
        let (name, mode) = (path.join(below), metadata.mode());
        hasher.update(format!("{name:?} {mode} {}\n", content.finish()).as_bytes());
    }
    Ok(())
}

/// Git lists a submodule as one entry, so a path in one becomes the submodule's.
fn pathspec(root: &Path, path: &Path) -> String {
    let is_submodule = |dir: &&Path| *dir != Path::new("") && root.join(dir).join(".git").exists();
    let path = path.ancestors().filter(is_submodule).last().unwrap_or(path).to_string_lossy();
    // A glob may match folders, and git would then not list what is in them.
    format!("./{path}{}", if path.contains(['*', '?', '[']) { "*" } else { "" })
}

/// The digest of these files' names and ids in the checkout's latest commit.
pub(crate) fn listing(checkout: &Path, paths: &[String]) -> Result<Digest> {
    let empty = git(checkout, &["hash-object", "-t", "tree", "/dev/null"])?;
    let mut arguments = vec!["diff-tree", "-r", "-z", "--no-abbrev", empty.trim(), "HEAD", "--"];
    arguments.extend(paths.iter().map(String::as_str));
    Ok(Digest::of(git(checkout, &arguments)?))
}

pub(crate) fn git(checkout: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.args(arguments).current_dir(checkout).stderr(Stdio::inherit());
    let output = command.output().context("cannot start git")?;
    ensure!(output.status.success(), "git {} ended with {}", arguments[0], output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
