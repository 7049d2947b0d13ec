//! Running git in the user's local checkout.

mod applied;
mod origin;
mod teleport;
mod upload;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use berth_protocol::account::GitIdentity;

pub(crate) use self::applied::LastApplied;

/// A git work tree on the user's machine.
pub(crate) struct Checkout {
    /// The top folder of the work tree.
    root: PathBuf,
}

impl Checkout {
    /// Finds the checkout that contains `dir`.
    pub(crate) fn find(dir: &Path) -> Result<Self> {
        let command = Self { root: dir.to_owned() }.git(["rev-parse", "--show-toplevel"]);
        let root = run_text(command).with_context(|| {
            failure!(
                NotAGitCheckout,
                "{} is not in a git checkout. Run this in your repository",
                dir.display()
            )
        })?;
        Ok(Self { root: root.into() })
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

    /// Runs git, and returns its output if it succeeds.
    fn try_git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Option<String> {
        run_text(self.git(arguments)).ok()
    }

    fn has_commit(&self, id: &str) -> bool {
        self.try_git(["cat-file", "-e", "--end-of-options", &format!("{id}^{{commit}}")]).is_some()
    }

    /// The tracked files that have uncommitted changes.
    fn edited_files(&self) -> Result<Vec<String>> {
        let listing =
            run(self.git(["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no"]))?;
        Ok(paths(&listing).iter().filter_map(|line| Some(line.get(3..)?.to_owned())).collect())
    }
}

/// The author that git would use for a commit in `dir`, if the user has set a name and an email
/// address.
pub(crate) fn git_identity(dir: &Path) -> Option<GitIdentity> {
    let settings = Checkout { root: dir.to_owned() }.try_git([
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

/// Runs a git command, and returns its stdout.
fn run(mut command: Command) -> Result<Vec<u8>> {
    let output = command.output().map_err(|error| {
        failure!(GitFailed, "cannot run git: {error}. Check that git is installed and in PATH")
    })?;
    if !output.status.success() {
        fail!(
            GitFailed,
            "git: {}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("fatal: ")
        );
    }
    Ok(output.stdout)
}

/// The same as [`run`], as text without the last line end.
fn run_text(command: Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&run(command)?).trim_end_matches('\n').to_owned())
}

/// The first few paths, for a message.
fn summarize_paths(paths: &[String]) -> String {
    crate::output::sanitize(&berth_work::short_list(paths))
}

/// The paths in the output of a git command with `-z`.
fn paths(listing: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(listing).split_terminator('\0').map(str::to_owned).collect()
}
