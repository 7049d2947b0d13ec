//! One checkout of a session, or a submodule of one: its refs, its remote and its base.

use std::fs;

use std::path::{Path, PathBuf};

use berth_tree::TempTree;

use crate::error::{Error, Result};
use crate::git::Git;
use crate::path::GitPath;
use crate::request::{Checkout, Problem, Report, Request};
use crate::state_dir::StateDir;

/// An open checkout or submodule, with the request that is being served.
pub(crate) struct Repo<'a> {
    pub(crate) git: Git,
    pub(crate) git_dir: PathBuf,
    request: &'a Request,
    pub(crate) report: &'a dyn Fn(Report),
    /// The index of the session's repository that this checkout can push to.
    pub(crate) repository: Option<usize>,
    url: Option<String>,
    /// The prefix for its paths in a patch and in messages.
    pub(crate) prefix: String,
    /// The commit that the session began at. An empty repository has none.
    pub(crate) start: Option<String>,
    /// The branch that the session began on, or that the user has named as the pull request's
    /// base.
    pub(crate) base: Option<String>,
    pub(crate) is_submodule: bool,
    /// Whether the session began on its branch, which existed already.
    pub(crate) continues_branch: bool,
}

impl<'a> Repo<'a> {
    /// Fails with [`Error::Gone`] if a turn has removed or replaced the git folder.
    pub(crate) fn open(
        request: &'a Request,
        checkout: &Checkout,
        report: &'a dyn Fn(Report),
    ) -> Result<Self> {
        let git_dir = Path::new(&checkout.directory).join(".git");
        let read_marker =
            |name| fs::read_to_string(git_dir.join(name)).map(|text| text.trim().to_owned());
        let start =
            read_marker("berth-start").map_err(|_| Error::Gone(checkout.directory.clone()))?;
        let names: Vec<_> = checkout.directory.rsplit('/').take(2).collect();
        Ok(Self {
            git: crate::filter::enable(Git::new(&checkout.directory), &request.program),
            request,
            report,
            repository: checkout.repository,
            url: checkout.url.clone(),
            prefix: match request.checkouts.len() {
                1 => String::new(),
                _ => names.iter().rev().map(|name| format!("{name}/")).collect(),
            },
            start: Some(start).filter(|start| !start.is_empty()),
            base: checkout
                .base
                .clone()
                .or(read_marker("berth-base").ok())
                .filter(|base| !base.is_empty()),
            is_submodule: false,
            continues_branch: read_marker("berth-base").is_ok_and(|base| base == request.branch),
            git_dir,
        })
    }

    /// This checkout's initialized submodules, deepest first, and then the checkout itself.
    pub(crate) fn with_submodules(self) -> Vec<Self> {
        let nested = self.submodule_paths().into_iter().filter_map(|path| self.submodule(&path));
        let mut all: Vec<_> = nested.flat_map(Self::with_submodules).collect();
        all.push(self);
        all
    }

    /// The paths that `.gitmodules` lists.
    pub(crate) fn submodule_paths(&self) -> Vec<GitPath> {
        if !self.git.file(".gitmodules").is_file() {
            return Vec::new();
        }
        let listing = self
            .git
            .command(r"config -z --file .gitmodules --get-regexp ^submodule\..*\.path$")
            .paths();
        let value =
            |line: GitPath| Some(GitPath(line.0[memchr::memchr(b'\n', &line.0)? + 1..].into()));
        listing.unwrap_or_default().into_iter().filter_map(value).collect()
    }

    /// Opens the submodule at `path`, if it is initialized and inside this checkout.
    pub(crate) fn submodule(&self, path: &GitPath) -> Option<Self> {
        let (root, parent) = (self.git.file(path), self.git.root.canonicalize().ok()?);
        // `.gitmodules` could name any folder, this one included.
        let is_inside = |real: PathBuf| real.starts_with(&parent) && real != parent;
        if !root.join(".git").exists() || !root.canonicalize().is_ok_and(is_inside) {
            return None;
        }
        let git = crate::filter::enable(Git::new(root), &self.request.program);
        let url = git.command("config remote.origin.url").text().unwrap_or_default();
        let is_same = |checkout: &&Checkout| {
            checkout
                .url
                .as_deref()
                .is_some_and(|checkout_url| normalize_url(checkout_url) == normalize_url(&url))
        };
        let attached = self.request.checkouts.iter().find(is_same);
        let pinned = self
            .git
            .command("rev-parse --verify --quiet")
            .arg(path.with_prefix(&format!("{}:", self.fork_point()?)));
        Some(Self {
            git_dir: git.command("rev-parse --absolute-git-dir").text().ok()?.into(),
            request: self.request,
            report: self.report,
            repository: attached.and_then(|checkout| checkout.repository),
            url: None,
            prefix: format!("{}{path}/", self.prefix),
            start: pinned
                .text()
                .ok()
                .and_then(|pinned| git.commit_id(&pinned))
                .or_else(|| git.commit_id("origin/HEAD")),
            base: None,
            is_submodule: true,
            continues_branch: false,
            git,
        })
    }

    pub(crate) fn session(&self) -> &'a str {
        &self.request.session
    }

    pub(crate) fn branch(&self) -> &'a str {
        &self.request.branch
    }

    pub(crate) fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    /// The ref that holds the remote branch's tip as of the last fetch or push.
    pub(crate) fn tracking_ref(&self) -> String {
        format!("refs/remotes/origin/{}", self.branch())
    }

    pub(crate) fn head(&self) -> Option<String> {
        self.git.commit_id("HEAD")
    }

    pub(crate) fn is_on_branch(&self) -> bool {
        self.git
            .command("symbolic-ref --quiet HEAD")
            .text()
            .is_ok_and(|name| name == self.branch_ref())
    }

    /// `origin`, or the clone URL if a turn has removed or changed that remote.
    pub(crate) fn remote(&self) -> String {
        let is_changed = |url: &String| {
            self.git.command("config remote.origin.url").text().ok().as_ref() != Some(url)
        };
        self.url.clone().filter(is_changed).unwrap_or("origin".into())
    }

    /// The branch that the pull request is for, as far as this checkout knows.
    pub(crate) fn target_branch(&self) -> Option<String> {
        self.base.clone().filter(|base| base != self.branch()).or_else(|| {
            let default =
                self.git.command("symbolic-ref --quiet refs/remotes/origin/HEAD").text().ok()?;
            default.strip_prefix("refs/remotes/origin/").map(str::to_owned)
        })
    }

    pub(crate) fn target_tip(&self) -> Option<String> {
        self.git.commit_id(&format!("refs/remotes/origin/{}", self.target_branch()?))
    }

    /// The commit that the work is based on: the start, or a later commit of the base branch that
    /// the session has merged.
    pub(crate) fn fork_point(&self) -> Option<String> {
        let merged = self
            .target_tip()
            .and_then(|tip| self.git.command("merge-base HEAD").arg(tip).text().ok());
        let is_later = |merged: &String| {
            self.start.as_ref().is_none_or(|start| self.git.is_ancestor(start, merged))
        };
        merged.filter(is_later).or(self.start.clone())
    }

    /// The checkout's name in messages.
    pub(crate) fn name(&self) -> String {
        self.git.root.display().to_string()
    }

    pub(crate) fn notice(&self, message: String) {
        (self.report)(Report::Notice(message));
    }

    /// Reports an error as a problem, so that the other checkouts can continue.
    pub(crate) fn report_error(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let fixable = matches!(error, Error::Fixable(_));
            (self.report)(Report::Problem(Problem {
                message: format!("in {}, {error}", self.name()),
                fixable,
            }));
        }
    }

    pub(crate) fn state_dir(&self) -> StateDir {
        StateDir(self.git_dir.join("berth"))
    }

    /// git with a temporary copy of the index, which lasts as long as the returned folder.
    pub(crate) fn with_index_copy(&self) -> Result<(Git, TempTree)> {
        let (folder, index) = (self.state_dir().temp_dir()?, self.git_dir.join("index"));
        let copy = folder.path().join("index");
        if index.exists() {
            copy_with_time(&index, &copy)?;
        }
        Ok((self.git.with_variable("GIT_INDEX_FILE", copy), folder))
    }

    /// git with a temporary index that holds `tree`, and lasts as long as the returned folder.
    pub(crate) fn with_index_of(&self, tree: &str) -> Result<(Git, TempTree)> {
        let folder = self.state_dir().temp_dir()?;
        let git = self.git.with_variable("GIT_INDEX_FILE", folder.path().join("index"));
        git.command("read-tree").arg(tree).run()?;
        Ok((git, folder))
    }
}

/// Copies an index with its modification time. git compares that time with each file's, to decide
/// which files to read again.
pub(crate) fn copy_with_time(from: &Path, to: &Path) -> Result<()> {
    let time = from.metadata()?.modified()?;
    fs::copy(from, to)?;
    Ok(fs::File::options().write(true).open(to)?.set_modified(time)?)
}

/// The host and path of a repository's URL, in any spelling.
fn normalize_url(url: &str) -> String {
    let rest = url
        .split_once("://")
        .map_or_else(|| url.replacen(':', "/", 1), |(_, rest)| rest.to_owned());
    let (authority, path) = rest.split_once('/').unwrap_or_default();
    let host =
        authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_url_has_one_location() {
        for url in [
            "https://git.test/Acme/lib.git/",
            "git@git.test:acme/lib",
            "ssh://git@git.test:22/acme/lib.git",
        ] {
            assert_eq!(normalize_url(url), "git.test/acme/lib", "{url}");
        }
    }
}
