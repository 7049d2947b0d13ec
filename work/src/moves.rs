//! Tracks files that a script wrote when a turn moves or renames them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;

use crate::baseline::{Baseline, Stamp};
use crate::error::Result;
use crate::path::GitPath;
use crate::repo::Repo;

/// How many pairs of a missing file and a new file are compared, not counting pairs with the same
/// name.
const MAX_COMPARISONS: usize = 5000;

/// Adds the new paths of moved files to the baseline, and returns whether there were any.
pub(crate) fn track_moves(repo: &Repo, baseline: &mut Baseline) -> Result<bool> {
    let is_missing = |path: &&GitPath| repo.git.file(path).symlink_metadata().is_err();
    let missing_stamps = baseline
        .created
        .iter()
        .chain(baseline.ignored.iter().filter(|(path, _)| !path.is_folder()));
    let missing_stamps: BTreeSet<_> = missing_stamps
        .filter(|(path, _)| is_missing(path))
        .filter_map(|(_, stamp)| stamp.0)
        .collect();
    let edited: Vec<_> = baseline.edited.keys().filter(is_missing).cloned().collect();
    if missing_stamps.is_empty() && edited.is_empty() {
        return Ok(false);
    }
    let mut new = repo.git.command("ls-files -z --cached --others --exclude-standard").paths()?;
    let old = repo
        .git
        .command("ls-tree -r -z --name-only")
        .arg(repo.git.tree_id(repo.start.as_deref())?)
        .paths()?;
    let old: BTreeSet<_> = old.into_iter().collect();
    new.retain(|path| {
        !old.contains(path) && !baseline.edited.contains_key(path) && !baseline.has_created(path)
    });

    // A move keeps a file's time to the nanosecond.
    let folders: BTreeSet<_> =
        new.iter().filter(|_| !missing_stamps.is_empty()).flat_map(GitPath::folders).collect();
    let candidates = new.iter().chain(&folders).filter(|_| !missing_stamps.is_empty());
    let found: Vec<_> = candidates
        .filter(|path| {
            Stamp::of_tree(repo, path).0.is_some_and(|stamp| missing_stamps.contains(&stamp))
        })
        .collect();
    // An empty stamp makes each of them be reported as changed.
    baseline.created.extend(found.iter().map(|path| ((*path).clone(), Stamp::default())));
    Ok(track_edited_files(repo, baseline, &edited, &new)? || !found.is_empty())
}

fn track_edited_files(
    repo: &Repo,
    baseline: &mut Baseline,
    missing: &[GitPath],
    new: &[GitPath],
) -> Result<bool> {
    let state_dir = repo.state_dir();
    let mut has_found = false;
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for path in new {
        by_name.entry(path.name()).or_default().push(path);
    }
    for old in missing {
        let Some([before, after]) = baseline.versions(&state_dir, old)? else { continue };
        let others = new.iter().take(MAX_COMPARISONS / missing.len());
        let mut candidates = by_name.get(old.name()).into_iter().flatten().copied().chain(others);
        let is_moved_copy = |path: &&GitPath| {
            let file = repo.git.file(path);
            let has_likely_size = file
                .symlink_metadata()
                .is_ok_and(|file| file.is_file() && file.len() < 4 * after.len() as u64 + 4096);
            has_likely_size
                && !baseline.edited.contains_key(path)
                && fs::read(file).is_ok_and(|content| is_copy(&content, &before, &after))
        };
        if let Some(path) = candidates.find(is_moved_copy) {
            baseline.add_edit(&state_dir, path, &before, &after)?;
            baseline.moved.insert(path.clone());
            has_found = true;
        }
    }
    Ok(has_found)
}

/// Whether `content` has most lines of the edited file, including at least one that the edit added.
fn is_copy(content: &[u8], before: &[u8], after: &[u8]) -> bool {
    let [content, before, after] = [content, before, after]
        .map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<HashSet<_>>());
    let mut added = after.difference(&before).peekable();
    2 * after.intersection(&content).count() > after.len()
        && (added.peek().is_none() || added.any(|line| content.contains(line)))
}
