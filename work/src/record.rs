//! Recording what a script wrote in a checkout, by comparing its state before and after.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::baseline::{self, Baseline, Stamp};
use crate::error::Result;
use crate::filter::Versions;
use crate::git::{Blobs, Change};
use crate::path::GitPath;
use crate::policy::dependency_folder;
use crate::repo::{Repo, copy_with_time};

const BEFORE: &str = "before.json";
const INDEX_BEFORE: &str = "before.index";

/// A new folder with more files than this is recorded as a whole, because git slows down with each
/// pattern.
const MAX_LISTED_FILES: usize = 500;

#[derive(Serialize, Deserialize)]
struct Before {
    /// The ref that `HEAD` names, and its commit.
    branch: Option<String>,
    commit: Option<String>,
    /// The tracked files, with their uncommitted changes.
    tree: String,
    others: BTreeSet<GitPath>,
}

fn tracked_tree(repo: &Repo) -> Result<String> {
    let (git, _index) = repo.with_index_copy()?;
    git.call("add --update").run()?;
    git.call("write-tree").text()
}

/// The untracked files, and the ignored files and folders.
pub(crate) fn other_files(repo: &Repo) -> Result<[Vec<GitPath>; 2]> {
    let flags = "--porcelain -z --untracked-files=all --ignored=matching --ignore-submodules=all --no-renames";
    let lines = repo.git.call(&format!("status {flags}")).paths()?;
    let with = |mark: &[u8]| {
        lines.iter().filter_map(|line| Some(GitPath(line.0.strip_prefix(mark)?.into()))).collect()
    };
    Ok([with(b"?? "), with(b"!! ")])
}

pub(crate) fn before(repo: &Repo) -> Result<()> {
    let (notes, index) = (repo.notes(), repo.git_dir.join("index"));
    Baseline::current(repo)?;
    let before = Before {
        branch: repo.git.call("symbolic-ref --quiet HEAD").text().ok(),
        commit: repo.head(),
        tree: tracked_tree(repo)?,
        others: other_files(repo)?.into_iter().flatten().collect(),
    };
    match index.exists() {
        true => copy_with_time(&index, &notes.0.join(INDEX_BEFORE))?,
        false => drop(fs::remove_file(notes.0.join(INDEX_BEFORE))),
    }
    notes.write(BEFORE, &before)
}

/// Where the untracked files came from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// A clone that is reused holds files of earlier sessions, and this one may well write them
    /// again.
    Checkout,
    Script,
}

pub(crate) fn after(repo: &Repo, source: Source) -> Result<()> {
    let notes = repo.notes();
    let before: Option<Before> = notes.read(BEFORE)?;
    let is_first = !notes.0.join(baseline::FILE).exists();
    // An upload's uncommitted changes are the user's own.
    if before.is_none() && (!is_first || repo.git_dir.join("berth-upload").exists()) {
        return Ok(());
    }
    before.as_ref().map(|before| undo_commits(repo, before)).transpose()?;
    let mut baseline = Baseline::read(&notes)?;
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
    let now = Stamp::of(notes.temporary()?.path());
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
        Source::Script => baseline
            .created
            .extend(group(repo, untracked)?.into_iter().map(|path| (path, Stamp::default()))),
    }
    // The start script may have written them again.
    baseline.created.iter_mut().for_each(|(path, stamp)| *stamp = Stamp::of_tree(repo, path));
    baseline.write(repo)?;

    // git takes a file of another size for changed, without asking the filter.
    repo.git.with_setting("core.fileMode=false").update_paths("", &edited)?;
    let entries =
        if baseline.replaced.is_empty() { Vec::new() } else { repo.git.index_entries("")? };
    let skipped = entries
        .iter()
        .filter(|(path, _, stage)| *stage == 0 && baseline.replaced.contains_key(path));
    repo.git.update_paths("--skip-worktree", skipped.map(|(path, ..)| path))?;
    drop(fs::remove_file(notes.0.join(BEFORE)));
    Ok(())
}

/// git does not trust the time of a file from the same second as its index. So this writes the
/// index again, later.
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
    // It fails if setup has left a lock, and the snapshot is good all the same.
    repo.git.call("update-index -q --refresh --force-write-index").succeeds();
    Ok(())
}

pub(crate) fn forget(repo: &Repo) -> Result<()> {
    Baseline::read(&repo.notes())?.release(repo, |_| true)?;
    drop(berth_tree::remove(repo.notes().0));
    Ok(())
}

/// What a script has staged, committed or checked out becomes its uncommitted changes, and so stays
/// out of the branch.
fn undo_commits(repo: &Repo, before: &Before) -> Result<()> {
    let (git, copy, index) =
        (&repo.git, repo.notes().0.join(INDEX_BEFORE), repo.git_dir.join("index"));
    if let Some(branch) = &before.branch {
        git.call("symbolic-ref HEAD").arg(branch).run()?;
    }
    match &before.commit {
        commit if repo.head() == *commit => {}
        Some(commit) if before.branch.is_some() => {
            drop(git.call("update-ref HEAD").arg(commit).run()?)
        }
        Some(commit) => drop(git.call("update-ref --no-deref HEAD").arg(commit).run()?),
        None => drop(git.call("update-ref -d HEAD").run()?),
    }
    match copy.exists() {
        true => fs::rename(copy, index)?,
        false => drop(fs::remove_file(index)),
    }
    Ok(())
}

/// Returns the edited files that have no other uncommitted change.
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
    let (mut edited, mut stored) = (Vec::new(), Versions::new(&repo.git)?);
    for Change { path, old, new } in changes {
        let (file, are_files) = (repo.git.file(path), old.is_file() && new.is_file());
        if are_files && old.mode != new.mode {
            baseline.modes.insert(path.clone(), new.mode);
        }
        if are_files && old.id == new.id {
            continue;
        }
        let is_small = file.metadata().is_ok_and(|file| file.len() <= Blobs::MAX_BYTES / 2);
        if are_files && is_small && filters.get(path).is_none_or(|filter| filter == "berth") {
            let after = fs::read(&file)?;
            let before = stored.read(path, &GitPath(old.id.clone().into()), &after)?;
            if before != after
                && (before.len() as u64) < Blobs::MAX_BYTES
                && !before.contains(&0)
                && !after.contains(&0)
            {
                baseline.add_edit(&repo.notes(), path, &before, &after)?;
                edited.extend(
                    index.get(path).filter(|entry| entry.id == old.id).map(|_| path.clone()),
                );
                continue;
            }
        }
        baseline.replaced.insert(path.clone(), Stamp::of(&file));
    }
    Ok(edited)
}

/// Replaces the files of each dependency folder, and of each large new folder, by that folder.
fn group(repo: &Repo, files: Vec<GitPath>) -> Result<BTreeSet<GitPath>> {
    if files.is_empty() {
        return Ok(BTreeSet::new());
    }
    let tracked = repo.git.call("ls-files -z").paths()?;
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
        match (new_folders.iter().find(&mut holds_dependencies), new_folders.first()) {
            (Some(folder), _) => drop(paths.insert(folder.clone())),
            (None, Some(top)) => by_folder.entry(top.clone()).or_default().push(file),
            (None, None) => drop(paths.insert(file)),
        }
    }
    for (folder, files) in by_folder {
        paths.extend(if files.len() > MAX_LISTED_FILES { vec![folder] } else { files });
    }
    Ok(paths)
}
