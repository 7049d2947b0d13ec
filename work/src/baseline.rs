//! What is in a checkout that no turn wrote: the files that setup and the start script made, edited
//! or removed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::path::GitPath;
use crate::repo::{Notes, Repo, replace_file};

pub(crate) const FILE: &str = "baseline.json";

const BLOCK_START: &[u8] = b"# berth: written by setup or the start script\n";
const BLOCK_END: &[u8] = b"# berth: end\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// Files and folders that git does not track. `info/exclude` lists them, so `git add -A`
    /// passes them by.
    pub(crate) created: BTreeMap<GitPath, Stamp>,
    /// Those that the repository ignores. They are listed too, in case a turn changes
    /// `.gitignore`. A folder has the time at which it was recorded.
    pub(crate) ignored: BTreeMap<GitPath, Stamp>,
    /// Untracked files that were there before any script, as in a clone that is reused. A turn may
    /// make them work.
    pub(crate) found: BTreeMap<GitPath, Stamp>,
    /// Tracked text files, whose edits the filter hides. The number names the copies from before
    /// and after.
    pub(crate) edited: BTreeMap<GitPath, usize>,
    /// Those of them that a turn has moved here. It may have committed one before the filter knew
    /// this path.
    pub(crate) moved: BTreeSet<GitPath>,
    /// Tracked files that were removed, or changed in a way that has no lines. They have git's
    /// `skip-worktree` bit.
    pub(crate) replaced: BTreeMap<GitPath, Stamp>,
    /// The modes that tracked files were given.
    pub(crate) modes: BTreeMap<GitPath, u32>,
}

/// A file's time in nanoseconds and its size, which snapshots and checkpoints keep. `None` if there
/// is no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp(pub(crate) Option<(i64, u64)>);

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        let time = |file: &fs::Metadata| {
            file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
        };
        Self(path.symlink_metadata().ok().map(|file| (time(&file), file.size())))
    }

    /// For a folder: the latest time of the files in it, and their number. Python's caches do not
    /// count.
    pub(crate) fn of_tree(repo: &Repo, path: &GitPath) -> Self {
        if !path.is_folder() {
            return Self::of(&repo.git.file(path));
        }
        let (mut folders, mut latest, mut count) = (vec![repo.git.file(path)], 0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    (latest, count) =
                        (latest.max(Self::of(&entry.path()).0.unwrap_or_default().0), count + 1);
                } else if !matches!(entry.file_name().to_str(), Some("__pycache__" | ".git")) {
                    folders.push(entry.path());
                }
            }
        }
        Self((count > 0).then_some((latest, count)))
    }
}

impl Baseline {
    pub(crate) fn read(notes: &Notes) -> Result<Self> {
        notes.read(FILE)
    }

    /// Reads it, follows what turns have moved, and gives up the files that have become work: those
    /// that `berth.include` names, and those that a script removed and a turn made again.
    pub(crate) fn current(repo: &Repo) -> Result<Self> {
        let (mut baseline, included) = (Self::read(&repo.notes())?, included(repo));
        if crate::moves::follow(repo, &mut baseline)? {
            baseline.write(repo)?;
        }
        let is_back = |path: &GitPath, stamp: &Stamp| {
            stamp.0.is_none() && Stamp::of(&repo.git.file(path)).0.is_some()
        };
        let back = baseline
            .replaced
            .iter()
            .filter(|(path, stamp)| is_back(path, stamp))
            .map(|(path, _)| path.clone());
        let released: Vec<_> = back.chain(included).collect();
        baseline.release(repo, |path| {
            released.iter().any(|other| path.is_within(other) || other.is_within(path))
        })?;
        Ok(baseline)
    }

    /// From now on, git sees these files as they are.
    pub(crate) fn release(
        &mut self,
        repo: &Repo,
        is_released: impl Fn(&GitPath) -> bool,
    ) -> Result<()> {
        let mut tracked: BTreeSet<_> =
            self.edited.extract_if(.., |path, _| is_released(path)).map(|pair| pair.0).collect();
        tracked
            .extend(self.replaced.extract_if(.., |path, _| is_released(path)).map(|pair| pair.0));
        let mut others = self.modes.extract_if(.., |path, _| is_released(path)).count();
        for files in [&mut self.created, &mut self.ignored, &mut self.found] {
            others += files.extract_if(.., |path, _| is_released(path)).count();
        }
        if !tracked.is_empty() {
            let entries = repo.git.index_entries("")?;
            let entries =
                entries.iter().filter(|(path, _, stage)| *stage == 0 && tracked.contains(path));
            repo.git.set_entries(entries.map(|(path, entry, _)| (path, entry)))?;
        }
        if others + tracked.len() > 0 { self.write(repo) } else { Ok(()) }
    }

    pub(crate) fn write(&self, repo: &Repo) -> Result<()> {
        repo.notes().write(FILE, self)?;
        let untracked = self.created.keys().chain(self.ignored.keys());
        let excluded = untracked.flat_map(|path| [path.pattern(), b"\n".into()].concat());
        write_block(&repo.git_dir.join("info/exclude"), excluded.collect())?;
        let filtered = self
            .edited
            .keys()
            .flat_map(|path| [path.pattern(), b" filter=berth\n".into()].concat());
        write_block(&repo.git_dir.join("info/attributes"), filtered.collect())
    }

    /// Whether a script made this file, or a folder that holds it.
    pub(crate) fn has_created(&self, path: &GitPath) -> bool {
        let is_listed = |path: &GitPath| self.created.contains_key(path);
        is_listed(path)
            || self.ignored.contains_key(path)
            || path.folders().any(|folder| is_listed(&folder))
    }

    /// Whether the file was in an ignored folder when that was recorded.
    pub(crate) fn was_ignored(&self, repo: &Repo, path: &GitPath) -> bool {
        let time = |stamp: &Stamp| stamp.0.map(|(time, _)| time);
        let recorded = path.folders().find_map(|folder| self.ignored.get(&folder));
        recorded.is_some_and(|recorded| time(&Stamp::of(&repo.git.file(path))) < time(recorded))
    }

    /// An edited file's content from before and after the scripts.
    pub(crate) fn versions(&self, notes: &Notes, path: &GitPath) -> Result<Option<[Vec<u8>; 2]>> {
        let Some(number) = self.edited.get(path) else { return Ok(None) };
        let read = |ending| fs::read(notes.0.join(format!("edits/{number}.{ending}")));
        Ok(Some([read("before")?, read("after")?]))
    }

    pub(crate) fn add_edit(
        &mut self,
        notes: &Notes,
        path: &GitPath,
        before: &[u8],
        after: &[u8],
    ) -> Result<()> {
        let unused = self.edited.values().max().map_or(0, |last| last + 1);
        let number = *self.edited.entry(path.clone()).or_insert(unused);
        notes.write_bytes(&format!("edits/{number}.before"), before)?;
        notes.write_bytes(&format!("edits/{number}.after"), after)
    }
}

/// The paths that the git setting `berth.include` names. They are work, whatever they look like.
pub(crate) fn included(repo: &Repo) -> Vec<GitPath> {
    let paths = repo.git.call("config -z --get-all berth.include").paths().unwrap_or_default();
    paths
        .into_iter()
        .map(|path| GitPath(path.0.strip_prefix(b"./").unwrap_or(&path.0).into()))
        .collect()
}

/// Puts berth's lines at the end of a file that others write to as well.
fn write_block(path: &Path, lines: Vec<u8>) -> Result<()> {
    let old = fs::read(path).unwrap_or_default();
    let find = |marker| memchr::memmem::find(&old, marker);
    let mut new = match (find(BLOCK_START), find(BLOCK_END)) {
        (Some(start), Some(end)) if start < end => {
            [&old[..start], &old[end + BLOCK_END.len()..]].concat()
        }
        _ => old.clone(),
    };
    if !lines.is_empty() {
        new.extend(new.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        new.extend([BLOCK_START, &lines, BLOCK_END].concat());
    }
    if new == old { Ok(()) } else { replace_file(path, &new) }
}
