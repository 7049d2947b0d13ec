//! Decides which changes are work. Every commit, patch and bundle that berth makes or pushes passes
//! through here.

use std::collections::{BTreeMap, BTreeSet};

use crate::baseline::{self, Baseline, Stamp};
use crate::error::Result;
use crate::git::{BlobReader, Change, Entry};
use crate::left_out::{LeftOut, Reason};
use crate::path::GitPath;
use crate::repo::Repo;
use crate::secrets::{is_named_like_a_credential, private_keys};
use crate::services::Services;

/// The kind of folder that a package manager or a tool fills.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dependencies {
    Installed,
    /// Nobody misses a cache, so no notice reports it.
    Cache,
}

/// The folder's kind, if a package manager or a tool fills it.
pub(crate) fn dependency_folder(repo: &Repo, folder: &GitPath) -> Option<Dependencies> {
    let has = |name| repo.git.file(folder).join(name).exists();
    match folder.name() {
        name if name == b"node_modules" || has("pyvenv.cfg") || has("conda-meta") => {
            Some(Dependencies::Installed)
        }
        name if name == b"__pycache__" || name.ends_with(b".egg-info") || has("CACHEDIR.TAG") => {
            Some(Dependencies::Cache)
        }
        _ => None,
    }
}

/// Counts the conflicts in a file that still have git's markers.
pub(crate) fn count_conflicts(content: &[u8]) -> usize {
    count_markers(0, content) / 3
}

/// Adds to `seen` the number of conflict markers that come in the right order.
fn count_markers(seen: usize, content: &[u8]) -> usize {
    let markers: [&[u8]; 3] = [b"<<<<<<< ", b"=======", b">>>>>>> "];
    let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', content).map(|end| end + 1));
    starts.fold(seen, |seen, start| {
        seen + usize::from(content[start..].starts_with(markers[seen % 3]))
    })
}

/// The private keys in a blob, and how many conflicts it has.
pub(crate) fn scan(blobs: &mut BlobReader, entry: &Entry) -> Result<(BTreeSet<String>, usize)> {
    let (mut keys, mut markers) = (BTreeSet::new(), 0);
    if entry.is_file() {
        blobs.scan(&entry.id, |piece| {
            keys.extend(private_keys(piece));
            markers = count_markers(markers, piece);
        })?;
    }
    Ok((keys, markers / 3))
}

/// The largest file that Git LFS accepts on GitHub. git would read every byte of a larger file,
/// even of a sparse disk image.
const MAX_FILE_BYTES: u64 = 5 << 30;

/// Who gets the result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Destination {
    /// A commit that others will see.
    Branch,
    /// A patch or a bundle for the session's user, who should see a conflict as it is.
    User,
}

/// Decides what is work in one checkout, and collects what it leaves out.
pub(crate) struct Policy<'a> {
    pub(crate) repo: &'a Repo<'a>,
    pub(crate) baseline: Baseline,
    pub(crate) services: Services,
    pub(crate) left_out: LeftOut,
    /// The files in which a merge has left conflict markers. Leaving one out would drop the other
    /// side's changes.
    pub(crate) unresolved: Vec<GitPath>,
    destination: Destination,
    included: Vec<GitPath>,
    folders: BTreeMap<GitPath, Option<Dependencies>>,
}

impl<'a> Policy<'a> {
    pub(crate) fn new(repo: &'a Repo<'a>, destination: Destination) -> Result<Self> {
        Ok(Self {
            repo,
            baseline: Baseline::current(repo)?,
            services: Services::find(),
            left_out: LeftOut::default(),
            unresolved: Vec::new(),
            destination,
            included: baseline::included(repo),
            folders: BTreeMap::new(),
        })
    }

    pub(crate) fn is_for_branch(&self) -> bool {
        self.destination == Destination::Branch
    }

    fn is_included(&self, path: &GitPath) -> bool {
        self.included.iter().any(|included| path.is_within(included))
    }

    /// The dependency folder that contains the path, unless the repository tracked that folder when
    /// the session started.
    pub(crate) fn enclosing_dependencies(
        &mut self,
        path: &GitPath,
    ) -> Option<(GitPath, Dependencies)> {
        let repo = self.repo;
        let is_tracked = |folder: &GitPath| {
            let in_start = |start| {
                repo.git
                    .command("cat-file -e")
                    .arg(folder.with_prefix(&format!("{start}:")))
                    .succeeds()
            };
            repo.start.as_ref().is_some_and(in_start)
        };
        path.folders().find_map(|folder| {
            let classify = || dependency_folder(repo, &folder).filter(|_| !is_tracked(&folder));
            self.folders.entry(folder.clone()).or_insert_with(classify).map(|kind| (folder, kind))
        })
    }

    /// Whether a new file is work, judged by its path and metadata and not its content.
    pub(crate) fn accepts_new(&mut self, path: &GitPath) -> bool {
        let (repo, file) = (self.repo, self.repo.git.file(path));
        let is_as_found = |path: &GitPath| {
            self.baseline.found.get(path).is_some_and(|stamp| *stamp == Stamp::of_tree(repo, path))
        };
        if berth_copy::is_draft(path.name()) {
            return false;
        } else if self.is_included(path) {
            return true;
        } else if self.baseline.has_created(path)
            || self.baseline.was_ignored(repo, path)
            || is_as_found(path)
        {
            // `changes` reports those that a turn has changed.
            return false;
        }
        match self.enclosing_dependencies(path) {
            Some((_, Dependencies::Cache)) => {}
            Some((folder, Dependencies::Installed)) => {
                self.left_out.add(Reason::Dependencies, &folder)
            }
            None if self.services.created(&file) => self.left_out.add(Reason::Service, path),
            None if !path.is_folder() && is_named_like_a_credential(&file) => {
                self.left_out.add(Reason::Credential, path)
            }
            None if file.symlink_metadata().is_ok_and(|status| status.len() > MAX_FILE_BYTES) => {
                self.left_out.add(Reason::TooLarge, path)
            }
            None => return true,
        }
        false
    }

    /// Returns `tree` with each change that is not work undone. `parents` are trees. Changes are
    /// relative to the first, and a file that one of the others has is someone else's.
    pub(crate) fn filter_tree(&mut self, parents: &[String], tree: &str) -> Result<String> {
        let git = &self.repo.git;
        let mut changes = git.changes(&parents[0], tree)?;
        for other in &parents[1..] {
            let in_other: BTreeMap<_, _> = git
                .changes(other, tree)?
                .into_iter()
                .map(|change| (change.path, change.old))
                .collect();
            changes.retain(|change| in_other.contains_key(&change.path));
            // A file that the other side added is not new.
            for change in changes.iter_mut().filter(|change| !change.old.exists()) {
                change.old = in_other[&change.path].clone();
            }
        }
        if changes.is_empty() {
            return Ok(tree.into());
        }
        let mut blobs = BlobReader::new(git)?;
        let mut corrections = Vec::new();
        for change in changes {
            let entry = self.filter_change(&change, parents.len() > 1, &mut blobs)?;
            if entry != change.new {
                corrections.push((change.path, entry));
            }
        }
        if corrections.is_empty() {
            return Ok(tree.into());
        }
        let (git, _index) = self.repo.with_index_of(tree)?;
        git.set_entries(corrections.iter().map(|(path, entry)| (path, entry)))?;
        git.command("write-tree").text()
    }

    /// Returns the entry that the path should have: the new one if the change is work, and
    /// otherwise the old one.
    fn filter_change(
        &mut self,
        Change { path, old, new }: &Change,
        is_merge: bool,
        blobs: &mut BlobReader,
    ) -> Result<Entry> {
        if new.is_submodule() {
            return Ok(if self.accepts_submodule(path, &new.id) { new } else { old }.clone());
        } else if !new.exists() || self.is_included(path) {
            return Ok(new.clone());
        } else if !old.exists() && (self.was_short_lived(path) || !self.accepts_new(path)) {
            return Ok(old.clone());
        }
        let is_scripts_mode = old.is_file() && self.baseline.modes.get(path) == Some(&new.mode);
        let new =
            Entry { mode: if is_scripts_mode { old.mode } else { new.mode }, id: new.id.clone() };
        if !new.is_file() || new.id == old.id {
            return Ok(new);
        }
        let Some(new) = self.without_moved_edits(path, old, new, blobs)? else {
            self.left_out.add(Reason::Setup, path);
            return Ok(old.clone());
        };
        let (keys, markers) = scan(blobs, &new)?;
        let markers = if self.is_for_branch() { markers } else { 0 };
        let (old_keys, old_markers) =
            if markers > 0 || !keys.is_empty() { scan(blobs, old)? } else { Default::default() };
        let reason = if !keys.is_subset(&old_keys) {
            Reason::Credential
        } else if markers > old_markers && is_merge {
            self.unresolved.push(path.clone());
            return Ok(new);
        } else if markers > old_markers {
            Reason::ConflictMarkers
        } else if self.services.are_writing(&self.repo.git.file(path)) {
            Reason::Service
        } else {
            return Ok(new);
        };
        self.left_out.add(reason, path);
        Ok(old.clone())
    }

    /// Whether a committed file has been deleted again while services are running, as happens to a
    /// journal or a pid file. Its creator is no longer known, and the branch's final files are the
    /// same without it.
    fn was_short_lived(&self, path: &GitPath) -> bool {
        let git = &self.repo.git;
        self.services.are_running
            && self.is_for_branch()
            && git.file(path).symlink_metadata().is_err()
            && git.command("cat-file -e").arg(path.with_prefix("HEAD:")).succeeds()
    }

    /// Does the filter's job for a file that git may have stored without it.
    fn without_moved_edits(
        &self,
        path: &GitPath,
        old: &Entry,
        new: Entry,
        blobs: &mut BlobReader,
    ) -> Result<Option<Entry>> {
        let versions = self
            .baseline
            .moved
            .contains(path)
            .then(|| self.baseline.versions(&self.repo.state_dir(), path));
        let Some(versions) = versions.transpose()?.flatten() else { return Ok(Some(new)) };
        let known = if old.is_file() { blobs.read(&old.id)? } else { versions[0].clone() };
        let content = blobs.read(&new.id)?;
        match crate::filter::clean(&versions, &known, &content) {
            Some(cleaned) if cleaned != content => Ok(Some(Entry {
                id: self.repo.git.command("hash-object -w --stdin").input(cleaned).text()?,
                ..new
            })),
            cleaned => Ok(cleaned.map(|_| new)),
        }
    }

    /// Whether others can fetch the submodule's commit. A pointer to any other commit would break
    /// their clones.
    fn accepts_submodule(&mut self, path: &GitPath, commit: &str) -> bool {
        if !self.repo.submodule_paths().contains(path) {
            // It is a repository that a turn made or cloned here. `changes` adds its files.
            return false;
        }
        self.repo.submodule(path).is_none_or(|submodule| {
            let unpushed = submodule
                .git
                .command("rev-list -1")
                .arg(commit)
                .args(["--not", "--remotes", "--tags"])
                .text();
            unpushed.ok().is_none_or(|commits| commits.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_needs_all_three_markers() {
        assert_eq!(
            count_conflicts(b"a\r\n<<<<<<< HEAD\r\nb\r\n=======\r\nc\r\n>>>>>>> theirs\r\n"),
            1
        );
        assert_eq!(count_conflicts(b"Title\n=======\n>>>>>>> quoted\n <<<<<<< HEAD\n"), 0);
    }
}
