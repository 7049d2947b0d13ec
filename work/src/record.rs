//! Records what a script wrote in a checkout, by comparing the checkout before and after the
//! script.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::baseline::{self, Baseline, Stamp};
use crate::error::Result;
use crate::filter::UnfilteredReader;
use crate::git::{BlobReader, Change};
use crate::path::GitPath;
use crate::policy::dependency_folder;
use crate::repo::{Repo, copy_with_time};

const BEFORE: &str = "before.json";
const INDEX_BEFORE: &str = "before.index";

/// A new folder with more files than this is recorded as a whole, because git slows down with each
/// pattern.
const MAX_LISTED_FILES: usize = 500;

/// The state of a checkout before a script. It is stored, so its fields must not be renamed.
#[derive(Serialize, Deserialize)]
struct Before {
    /// The ref that `HEAD` names, and its commit.
    branch: Option<String>,
    commit: Option<String>,
    /// The tracked files, with their uncommitted changes.
    tree: String,
    /// The untracked and ignored paths.
    others: BTreeSet<GitPath>,
}

fn tracked_tree(repo: &Repo) -> Result<String> {
    let (git, _index) = repo.with_index_copy()?;
    git.command("add --update").run()?;
    git.command("write-tree").text()
}

/// The untracked files, and the ignored files and folders.
pub(crate) fn other_files(repo: &Repo) -> Result<[Vec<GitPath>; 2]> {
    let flags = "--porcelain -z --untracked-files=all --ignored=matching --ignore-submodules=all \
                 --no-renames";
    let lines = repo.git.command(&format!("status {flags}")).paths()?;
    let with_mark = |mark: &[u8]| {
        lines.iter().filter_map(|line| Some(GitPath(line.0.strip_prefix(mark)?.into()))).collect()
    };
    Ok([with_mark(b"?? "), with_mark(b"!! ")])
}

/// Saves the state of the checkout, for [`record_changes`] to compare with.
pub(crate) fn save_state(repo: &Repo) -> Result<()> {
    let (state_dir, index) = (repo.state_dir(), repo.git_dir.join("index"));
    Baseline::current(repo)?;
    let before = Before {
        branch: repo.git.command("symbolic-ref --quiet HEAD").text().ok(),
        commit: repo.head(),
        tree: tracked_tree(repo)?,
        others: other_files(repo)?.into_iter().flatten().collect(),
    };
    if index.exists() {
        copy_with_time(&index, &state_dir.0.join(INDEX_BEFORE))?;
    } else {
        let _ = fs::remove_file(state_dir.0.join(INDEX_BEFORE));
    }
    state_dir.write(BEFORE, &before)
}

/// Where the untracked files came from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// A reused clone has files from earlier sessions, and this session may write them again.
    Checkout,
    Script,
}

/// Adds to the baseline what has changed since [`save_state`]. With no saved state and no baseline
/// yet, it adds everything that is uncommitted.
pub(crate) fn record_changes(repo: &Repo, source: Source) -> Result<()> {
    let state_dir = repo.state_dir();
    let before: Option<Before> = state_dir.read(BEFORE)?;
    let is_first = !state_dir.0.join(baseline::FILE).exists();
    // An upload's uncommitted changes are the user's own.
    if before.is_none() && (!is_first || repo.git_dir.join("berth-upload").exists()) {
        return Ok(());
    }
    if let Some(before) = &before {
        undo_commits(repo, before)?;
    }
    let mut baseline = Baseline::read(&state_dir)?;
    let old_tree = match &before {
        Some(before) => before.tree.clone(),
        None => repo.git.tree_id(repo.head().as_deref())?,
    };
    let changes = repo.git.changes(&old_tree, &tracked_tree(repo)?)?;
    let edited = record_tracked(repo, &mut baseline, &changes)?;

    let is_new =
        |path: &GitPath| before.as_ref().is_none_or(|before| !before.others.contains(path));
    let [untracked, ignored] =
        other_files(repo)?.map(|paths| paths.into_iter().filter(is_new).collect::<Vec<_>>());
    let now = Stamp::of(state_dir.temp_dir()?.path());
    for path in ignored {
        let stamp = if path.is_folder() { now } else { Stamp::of(&repo.git.file(&path)) };
        if !baseline.has_created(&path) {
            baseline.ignored.insert(path, stamp);
        }
    }
    match source {
        Source::Checkout => baseline
            .found
            .extend(untracked.into_iter().map(|path| (path.clone(), Stamp::of_tree(repo, &path)))),
        Source::Script => baseline.created.extend(
            group_by_folder(repo, untracked)?.into_iter().map(|path| (path, Stamp::default())),
        ),
    }
    // The start script may have written them again.
    baseline.created.iter_mut().for_each(|(path, stamp)| *stamp = Stamp::of_tree(repo, path));
    baseline.write(repo)?;

    // Refresh their index entries, because git treats a file whose size differs as changed, without
    // running the filter.
    repo.git.with_setting("core.fileMode=false").update_paths("", &edited)?;
    let entries =
        if baseline.replaced.is_empty() { Vec::new() } else { repo.git.index_entries("")? };
    let skipped = entries
        .iter()
        .filter(|(path, _, stage)| *stage == 0 && baseline.replaced.contains_key(path));
    repo.git.update_paths("--skip-worktree", skipped.map(|(path, ..)| path))?;
    let _ = fs::remove_file(state_dir.0.join(BEFORE));
    Ok(())
}

/// Writes the index again in a later second. git does not trust a file's time if it is in the same
/// second as the index, and reads the file again.
pub(crate) fn refresh_index(repo: &Repo) -> Result<()> {
    /// Reading the files of a smaller index again costs less than the wait.
    const LARGE_INDEX: u64 = 50_000;
    let Some((written, LARGE_INDEX..)) = Stamp::of(&repo.git_dir.join("index")).0 else {
        return Ok(());
    };
    // A file's clock lags the system's by a few milliseconds.
    let next_second = UNIX_EPOCH
        + Duration::from_secs(written as u64 / 1_000_000_000 + 1)
        + Duration::from_millis(20);
    std::thread::sleep(
        next_second
            .duration_since(SystemTime::now())
            .unwrap_or_default()
            .min(Duration::from_secs(2)),
    );
    // This fails if setup has left a lock. The snapshot is still usable.
    repo.git.command("update-index -q --refresh --force-write-index").succeeds();
    Ok(())
}

/// Removes the baseline and the state folder, so that git sees every file as it is.
pub(crate) fn clear(repo: &Repo) -> Result<()> {
    Baseline::read(&repo.state_dir())?.release(repo, |_| true)?;
    let _ = berth_tree::remove(repo.state_dir().0);
    Ok(())
}

/// Turns what a script has staged, committed or checked out into uncommitted changes, so that it
/// stays out of the branch.
fn undo_commits(repo: &Repo, before: &Before) -> Result<()> {
    let git = &repo.git;
    if let Some(branch) = &before.branch {
        git.command("symbolic-ref HEAD").arg(branch).run()?;
    }
    if repo.head() != before.commit {
        let reset = match &before.commit {
            Some(commit) if before.branch.is_some() => git.command("update-ref HEAD").arg(commit),
            Some(commit) => git.command("update-ref --no-deref HEAD").arg(commit),
            None => git.command("update-ref -d HEAD"),
        };
        reset.run()?;
    }
    let saved = repo.state_dir().0.join(INDEX_BEFORE);
    let index = repo.git_dir.join("index");
    if saved.exists() {
        fs::rename(saved, index)?;
    } else {
        let _ = fs::remove_file(index);
    }
    Ok(())
}

/// Adds changes of tracked files to the baseline. Returns the edited files that have no other
/// uncommitted change.
fn record_tracked(
    repo: &Repo,
    baseline: &mut Baseline,
    changes: &[Change],
) -> Result<Vec<GitPath>> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let filters: BTreeMap<_, _> =
        repo.git.filters(changes.iter().map(|change| &change.path))?.into_iter().collect();
    let index: BTreeMap<_, _> =
        repo.git.index_entries("")?.into_iter().map(|(path, entry, _)| (path, entry)).collect();
    let mut edited = Vec::new();
    let mut stored = UnfilteredReader::new(&repo.git)?;
    for Change { path, old, new } in changes {
        let file = repo.git.file(path);
        let are_files = old.is_file() && new.is_file();
        if are_files && old.mode != new.mode {
            baseline.modes.insert(path.clone(), new.mode);
        }
        if are_files && old.id == new.id {
            continue;
        }
        let is_small = file.metadata().is_ok_and(|file| file.len() <= BlobReader::MAX_BYTES / 2);
        if are_files && is_small && filters.get(path).is_none_or(|filter| filter == "berth") {
            let after = fs::read(&file)?;
            let before = stored.read(path, &GitPath(old.id.clone().into()), &after)?;
            if before != after
                && (before.len() as u64) < BlobReader::MAX_BYTES
                && !before.contains(&0)
                && !after.contains(&0)
            {
                baseline.add_edit(&repo.state_dir(), path, &before, &after)?;
                if index.get(path).is_some_and(|entry| entry.id == old.id) {
                    edited.push(path.clone());
                }
                continue;
            }
        }
        baseline.replaced.insert(path.clone(), Stamp::of(&file));
    }
    Ok(edited)
}

/// Replaces the files of each dependency folder, and of each large new folder, by that folder.
fn group_by_folder(repo: &Repo, files: Vec<GitPath>) -> Result<BTreeSet<GitPath>> {
    if files.is_empty() {
        return Ok(BTreeSet::new());
    }
    let tracked = repo.git.command("ls-files -z").paths()?;
    let tracked: BTreeSet<_> = tracked.iter().flat_map(|path| path.folders()).collect();
    let (mut paths, mut by_folder) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    let mut known = BTreeMap::new();
    for file in files {
        let new_folders: Vec<_> =
            file.folders().filter(|folder| !tracked.contains(folder)).collect();
        let mut holds_dependencies = |folder: &&GitPath| {
            *known
                .entry((*folder).clone())
                .or_insert_with(|| dependency_folder(repo, folder).is_some())
        };
        if let Some(folder) = new_folders.iter().find(&mut holds_dependencies) {
            paths.insert(folder.clone());
        } else if let Some(top) = new_folders.first() {
            by_folder.entry(top.clone()).or_default().push(file);
        } else {
            paths.insert(file);
        }
    }
    for (folder, files) in by_folder {
        paths.extend(if files.len() > MAX_LISTED_FILES { vec![folder] } else { files });
    }
    Ok(paths)
}
