//! The user's own git checkout.

mod origin;
mod teleport;
mod upload;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use berth_protocol::account::GitIdentity;

pub(crate) struct Checkout {
    /// The top of its work tree.
    root: PathBuf,
}

impl Checkout {
    /// The one that holds this folder.
    pub(crate) fn around(folder: &Path) -> Result<Self> {
        let found = text(Self { root: folder.to_owned() }.git(["rev-parse", "--show-toplevel"]));
        Ok(Self {
            root: found
                .with_context(|| format!("{} is not in a git checkout", folder.display()))?
                .into(),
        })
    }

    fn git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new("git");
        command
            .arg("-C")
            .arg(&self.root)
            .args(arguments)
            .stdin(Stdio::null())
            .env("GIT_OPTIONAL_LOCKS", "0");
        command
    }

    /// What git says, if it succeeds.
    fn ask<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Option<String> {
        text(self.git(arguments)).ok()
    }

    fn has_commit(&self, id: &str) -> bool {
        self.ask(["cat-file", "-e", "--end-of-options", &format!("{id}^{{commit}}")]).is_some()
    }

    /// The tracked files that have uncommitted changes.
    fn edited_files(&self) -> Result<Vec<String>> {
        let listing = bytes(self.git([
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=no",
        ]))?;
        Ok(paths(&listing).iter().filter_map(|line| Some(line.get(3..)?.to_owned())).collect())
    }
}

/// The name and address that git would put in a commit in this folder, if the user has set both.
pub(crate) fn git_identity(folder: &Path) -> Option<GitIdentity> {
    let settings = Checkout { root: folder.to_owned() }.ask([
        "config",
        "--get-regexp",
        r"^(user|author)\.(name|email)$",
    ])?;
    let setting = |key: String| {
        settings.lines().rev().find_map(|line| line.strip_prefix(&key)?.strip_prefix(' '))
    };
    let find = |field: &str| {
        let configured =
            || ["author", "user"].iter().find_map(|section| setting(format!("{section}.{field}")));
        std::env::var(format!("GIT_AUTHOR_{}", field.to_uppercase()))
            .ok()
            .or_else(|| configured().map(str::to_owned))
    };
    GitIdentity { name: find("name")?, email: find("email")? }.checked().ok()
}

fn bytes(mut command: Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run git. Is it installed?")?;
    if !output.status.success() {
        bail!(
            "git: {}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("fatal: ")
        );
    }
    Ok(output.stdout)
}

fn text(command: Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(command)?).trim_end_matches('\n').to_owned())
}

/// The first few paths, for a message.
fn some_of(paths: &[String]) -> String {
    const SHOWN: usize = 20;
    let rest = paths
        .len()
        .checked_sub(SHOWN + 1)
        .map_or(String::new(), |more| format!(", and {} more", more + 1));
    crate::output::plain(&paths[..paths.len().min(SHOWN)].join(", ")) + &rest
}

/// The paths in the output of a git command with `-z`.
fn paths(listing: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(listing).split_terminator('\0').map(str::to_owned).collect()
}
