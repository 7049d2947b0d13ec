//! The user's own git checkout.

mod origin;
mod teleport;
mod upload;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

pub(crate) struct Checkout {
    /// The top of its work tree.
    root: PathBuf,
}

impl Checkout {
    /// The one that holds this folder.
    pub(crate) fn around(folder: &Path) -> Result<Self> {
        let found = text(Self { root: folder.to_owned() }.git(["rev-parse", "--show-toplevel"]));
        Ok(Self { root: found.with_context(|| format!("{} is not in a git checkout", folder.display()))?.into() })
    }

    fn git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.root).args(arguments).stdin(Stdio::null()).env("GIT_OPTIONAL_LOCKS", "0");
        command
    }

    /// What git says, if it succeeds.
    fn ask<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Option<String> {
        text(self.git(arguments)).ok()
    }

    fn has_commit(&self, id: &str) -> bool {
        self.ask(["cat-file", "-e", "--end-of-options", &format!("{id}^{{commit}}")]).is_some()
    }

    /// With `untracked`, files that git neither tracks nor ignores count too.
    fn is_dirty(&self, untracked: bool) -> Result<bool> {
        let which = if untracked { "--untracked-files=normal" } else { "--untracked-files=no" };
        Ok(!bytes(self.git(["status", "--porcelain", which]))?.is_empty())
    }
}

fn bytes(mut command: Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run git. Is it installed?")?;
    if !output.status.success() {
        bail!("git: {}", String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("fatal: "));
    }
    Ok(output.stdout)
}

fn text(command: Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(command)?).trim_end_matches('\n').to_owned())
}

/// The first few paths, for a message.
fn some_of(paths: &[String]) -> String {
    const SHOWN: usize = 20;
    let rest = paths.len().checked_sub(SHOWN + 1).map_or(String::new(), |more| format!(", and {} more", more + 1));
    crate::output::plain(&paths[..paths.len().min(SHOWN)].join(", ")) + &rest
}

/// The paths in the output of a git command with `-z`.
fn paths(listing: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(listing).split_terminator('\0').map(str::to_owned).collect()
}
