//! The baseline: the files in a checkout that the setup and start scripts created, edited or
//! removed. These changes are not work.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::path::GitPath;
use crate::repo::Repo;
use crate::state_dir::{StateDir, replace_file};

/// The baseline's file in the state folder.
pub(crate) const FILE: &str = "baseline.json";

const BLOCK_START: &[u8] = b"# berth: written by setup or the start script\n";
const BLOCK_END: &[u8] = b"# berth: end\n";

/// What scripts changed in one checkout. It is stored, so its fields must not be renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// Untracked files and folders that a script created. `info/exclude` lists them, so `git add
    /// -A` skips them.
    pub(crate) created: BTreeMap<GitPath, Stamp>,
    /// Ignored files and folders. `info/exclude` lists them too, in case a turn changes
    /// `.gitignore`. A folder's stamp is the time at which it was recorded.
    pub(crate) ignored: BTreeMap<GitPath, Stamp>,
    /// Untracked files that existed before any script ran, as in a reused clone. One becomes work
    /// if a turn changes it.
    pub(crate) found: BTreeMap<GitPath, Stamp>,
    /// Tracked text files whose edits the filter hides. The number names the stored copies from
    /// before and after the edit.
    pub(crate) edited: BTreeMap<GitPath, usize>,
    /// The paths in `edited` to which a turn has moved a file. The turn may have committed the
    /// file before the filter knew this path.
    pub(crate) moved: BTreeSet<GitPath>,
    /// Tracked files that a script removed, or changed in a way that cannot be merged by line.
    /// They have git's `skip-worktree` bit.
    pub(crate) replaced: BTreeMap<GitPath, Stamp>,
    /// The modes that scripts gave to tracked files.
    pub(crate) modes: BTreeMap<GitPath, u32>,
}

/// A file's modification time in nanoseconds, and its size. Snapshots and checkpoints preserve
/// both. `None` means that there is no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp(pub(crate) Option<(i64, u64)>);

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        let time = |file: &fs::Metadata| {
            file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
        };
        Self(path.symlink_metadata().ok().map(|file| (time(&file), file.size())))
    }

    /// As [`Self::of`] for a file. For a folder, the latest time of the files in it and their
    /// number. Python's caches do not count.
    pub(crate) fn of_tree(repo: &Repo, path: &GitPath) -> Self {
        if !path.is_folder() {
            return Self::of(&repo.git.file(path));
        }
        let mut folders = vec![repo.git.file(path)];
        let (mut latest, mut count) = (0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    latest = latest.max(Self::of(&entry.path()).0.unwrap_or_default().0);
                    count += 1;
                } else if !matches!(entry.file_name().to_str(), Some("__pycache__" | ".git")) {
                    folders.push(entry.path());
                }
            }
        }
        Self((count > 0).then_some((latest, count)))
    }
}

impl Baseline {
    pub(crate) fn read(state_dir: &StateDir) -> Result<Self> {
        state_dir.read(FILE)
    }

    /// Reads the baseline and updates it for what turns have moved. It also releases the files that
    /// have become work: those that `berth.include` names, and those that a script removed and a
    /// turn created again.
    pub(crate) fn current(repo: &Repo) -> Result<Self> {
        let mut baseline = Self::read(&repo.state_dir())?;
        if crate::moves::track_moves(repo, &mut baseline)? {
            baseline.write(repo)?;
        }
        let is_recreated = |path: &GitPath, stamp: &Stamp| {
            stamp.0.is_none() && Stamp::of(&repo.git.file(path)).0.is_some()
        };
        let recreated = baseline
            .replaced
            .iter()
            .filter(|(path, stamp)| is_recreated(path, stamp))
            .map(|(path, _)| path.clone());
        let released: Vec<_> = recreated.chain(included(repo)).collect();
        baseline.release(repo, |path| {
            released.iter().any(|other| path.is_within(other) || other.is_within(path))
        })?;
        Ok(baseline)
    }

    /// Removes paths from the baseline, so that git sees those files as they are.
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

    /// Stores the baseline, and updates berth's lines in `info/exclude` and `info/attributes`.
    pub(crate) fn write(&self, repo: &Repo) -> Result<()> {
        repo.state_dir().write(FILE, self)?;
        let untracked = self.created.keys().chain(self.ignored.keys());
        let excluded = untracked.flat_map(|path| [path.pattern(), b"\n".into()].concat());
        write_block(&repo.git_dir.join("info/exclude"), excluded.collect())?;
        let filtered = self
            .edited
            .keys()
            .flat_map(|path| [path.pattern(), b" filter=berth\n".into()].concat());
        write_block(&repo.git_dir.join("info/attributes"), filtered.collect())
    }

    /// Whether a script created this file, or a folder that contains it.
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

    /// An edited file's content before and after the scripts, or `None` if no script edited it.
    pub(crate) fn versions(
        &self,
        state_dir: &StateDir,
        path: &GitPath,
    ) -> Result<Option<[Vec<u8>; 2]>> {
        let Some(number) = self.edited.get(path) else { return Ok(None) };
        let read = |ending| fs::read(state_dir.0.join(format!("edits/{number}.{ending}")));
        Ok(Some([read("before")?, read("after")?]))
    }

    /// Stores a file's content before and after a script's edit.
    pub(crate) fn add_edit(
        &mut self,
        state_dir: &StateDir,
        path: &GitPath,
        before: &[u8],
        after: &[u8],
    ) -> Result<()> {
        let unused = self.edited.values().max().map_or(0, |last| last + 1);
        let number = *self.edited.entry(path.clone()).or_insert(unused);
        state_dir.write_bytes(&format!("edits/{number}.before"), before)?;
        state_dir.write_bytes(&format!("edits/{number}.after"), after)
    }
}

/// The paths that the git setting `berth.include` names. They are work, whatever they look like.
pub(crate) fn included(repo: &Repo) -> Vec<GitPath> {
    let paths = repo.git.command("config -z --get-all berth.include").paths().unwrap_or_default();
    paths
        .into_iter()
        .map(|path| GitPath(path.0.strip_prefix(b"./").unwrap_or(&path.0).into()))
        .collect()
}

/// Replaces berth's block of lines at the end of a file that others also write to.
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
        if new.last().is_some_and(|last| *last != b'\n') {
            new.push(b'\n');
        }
        new.extend([BLOCK_START, &lines, BLOCK_END].concat());
    }
    if new == old { Ok(()) } else { replace_file(path, &new) }
}
