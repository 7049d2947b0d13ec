//! One checkout of a session, or a submodule of one, and berth's notes in its git folder.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use berth_tree::TempTree;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::git::Git;
use crate::path::GitPath;
use crate::request::{Checkout, Problem, Report, Request};

pub(crate) struct Repo<'a> {
    pub(crate) git: Git,
    pub(crate) git_dir: PathBuf,
    request: &'a Request,
    pub(crate) report: &'a dyn Fn(Report),
    /// Which of the session's repositories it can push to.
    pub(crate) repository: Option<usize>,
    url: Option<String>,
    /// What comes before its paths in a patch and in messages.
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
    pub(crate) fn open(
        request: &'a Request,
        checkout: &Checkout,
        report: &'a dyn Fn(Report),
    ) -> Result<Self> {
        let git_dir = Path::new(&checkout.directory).join(".git");
        let note = |name| fs::read_to_string(git_dir.join(name)).map(|text| text.trim().to_owned());
        let start = note("berth-start").map_err(|_| Error::Gone(checkout.directory.clone()))?;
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
            base: checkout.base.clone().or(note("berth-base").ok()).filter(|base| !base.is_empty()),
            is_submodule: false,
            continues_branch: note("berth-base").is_ok_and(|base| base == request.branch),
            git_dir,
        })
    }

    /// Its submodules that are checked out, the deepest first, and then itself.
    pub(crate) fn with_submodules(self) -> Vec<Self> {
        let nested = self.submodule_paths().into_iter().filter_map(|path| self.submodule(&path));
        let mut all: Vec<_> = nested.flat_map(Self::with_submodules).collect();
        all.push(self);
        all
    }

    /// Those that `.gitmodules` lists.
    pub(crate) fn submodule_paths(&self) -> Vec<GitPath> {
        if !self.git.file(".gitmodules").is_file() {
            return Vec::new();
        }
        let listing = self
            .git
            .call(r"config -z --file .gitmodules --get-regexp ^submodule\..*\.path$")
            .paths();
        let value =
            |line: GitPath| Some(GitPath(line.0[memchr::memchr(b'\n', &line.0)? + 1..].into()));
        listing.unwrap_or_default().into_iter().filter_map(value).collect()
    }

    pub(crate) fn submodule(&self, path: &GitPath) -> Option<Self> {
        let (root, parent) = (self.git.file(path), self.git.root.canonicalize().ok()?);
        // `.gitmodules` could name any folder, this one included.
        root.join(".git").exists().then_some(())?;
        root.canonicalize().ok().filter(|real| real.starts_with(&parent) && *real != parent)?;
        let git = crate::filter::enable(Git::new(root), &self.request.program);
        let url = git.call("config remote.origin.url").text().unwrap_or_default();
        let is_same = |checkout: &&Checkout| {
            checkout.url.as_deref().is_some_and(|own| location(own) == location(&url))
        };
        let attached = self.request.checkouts.iter().find(is_same);
        let pinned = self
            .git
            .call("rev-parse --verify --quiet")
            .arg(path.after(&format!("{}:", self.fork_point()?)));
        Some(Self {
            git_dir: git.call("rev-parse --absolute-git-dir").text().ok()?.into(),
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

    /// Where the branch was on the remote when this checkout last heard from it.
    pub(crate) fn tracking_ref(&self) -> String {
        format!("refs/remotes/origin/{}", self.branch())
    }

    pub(crate) fn head(&self) -> Option<String> {
        self.git.commit_id("HEAD")
    }

    pub(crate) fn is_on_branch(&self) -> bool {
        self.git
            .call("symbolic-ref --quiet HEAD")
            .text()
            .is_ok_and(|name| name == self.branch_ref())
    }

    /// `origin`, unless a turn has removed that or pointed it elsewhere.
    pub(crate) fn remote(&self) -> String {
        let is_changed = |url: &String| {
            self.git.call("config remote.origin.url").text().ok().as_ref() != Some(url)
        };
        self.url.clone().filter(is_changed).unwrap_or("origin".into())
    }

    /// The branch that the work is proposed for, as far as this checkout knows.
    pub(crate) fn target_branch(&self) -> Option<String> {
        self.base.clone().filter(|base| base != self.branch()).or_else(|| {
            let default =
                self.git.call("symbolic-ref --quiet refs/remotes/origin/HEAD").text().ok()?;
            default.strip_prefix("refs/remotes/origin/").map(str::to_owned)
        })
    }

    pub(crate) fn target_tip(&self) -> Option<String> {
        self.git.commit_id(&format!("refs/remotes/origin/{}", self.target_branch()?))
    }

    /// The commit that the work follows: the start, or a later one of the base branch that the
    /// session has taken in.
    pub(crate) fn fork_point(&self) -> Option<String> {
        let merged =
            self.target_tip().and_then(|tip| self.git.call("merge-base HEAD").arg(tip).text().ok());
        let is_later = |merged: &String| {
            self.start.as_ref().is_none_or(|start| self.git.is_ancestor(start, merged))
        };
        merged.filter(is_later).or(self.start.clone())
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> String {
        self.git.root.display().to_string()
    }

    pub(crate) fn notice(&self, message: String) {
        (self.report)(Report::Notice(message));
    }

    /// Reports an error, so that the other checkouts can go on.
    pub(crate) fn reporting(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let fixable = matches!(error, Error::Fixable(_));
            (self.report)(Report::Problem(Problem {
                message: format!("in {}, {error}", self.name()),
                fixable,
            }));
        }
    }

    pub(crate) fn notes(&self) -> Notes {
        Notes(self.git_dir.join("berth"))
    }

    /// git with a copy of the index, which lasts as long as the folder.
    pub(crate) fn with_index_copy(&self) -> Result<(Git, TempTree)> {
        let (folder, index) = (self.notes().temporary()?, self.git_dir.join("index"));
        let copy = folder.path().join("index");
        if index.exists() {
            copy_with_time(&index, &copy)?;
        }
        Ok((self.git.with_variable("GIT_INDEX_FILE", copy), folder))
    }
}

/// git reads again each file that is no older than its index, so a copy of that must keep its time.
pub(crate) fn copy_with_time(from: &Path, to: &Path) -> Result<()> {
    let time = from.metadata()?.modified()?;
    fs::copy(from, to)?;
    Ok(fs::File::options().write(true).open(to)?.set_modified(time)?)
}

/// The host and path of a repository's URL, in any spelling.
fn location(url: &str) -> String {
    let rest = url
        .split_once("://")
        .map_or_else(|| url.replacen(':', "/", 1), |(_, rest)| rest.to_owned());
    let (authority, path) = rest.split_once('/').unwrap_or_default();
    let host =
        authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
}

/// The folder `berth` in a git folder. Snapshots and checkpoints hold it, so its formats only ever
/// gain fields.
pub(crate) struct Notes(pub(crate) PathBuf);

impl Notes {
    pub(crate) fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            content => Ok(serde_json::from_slice(&content?)?),
        }
    }

    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write_bytes(name, &serde_json::to_vec(value)?)
    }

    pub(crate) fn write_bytes(&self, name: &str, content: &[u8]) -> Result<()> {
        replace_file(&self.0.join(name), content)
    }

    pub(crate) fn temporary(&self) -> Result<TempTree> {
        fs::create_dir_all(&self.0)?;
        Ok(TempTree::new_in(&self.0)?)
    }
}

/// A reader sees the old content or the new, and never a part.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    file.persist(path).map(drop).map_err(|error| error.error.into())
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
            assert_eq!(location(url), "git.test/acme/lib", "{url}");
        }
    }
}
