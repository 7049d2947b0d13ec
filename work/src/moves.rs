//! Following what a script wrote when a turn moves it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;

use crate::baseline::{Baseline, Stamp};
use crate::error::Result;
use crate::path::GitPath;
use crate::repo::Repo;

/// How many pairs of a missing and a new file are compared, besides those of one name.
const MAX_COMPARISONS: usize = 5000;

/// Adds the new places to the baseline, and returns whether there were any.
pub(crate) fn follow(repo: &Repo, baseline: &mut Baseline) -> Result<bool> {
    let is_missing = |path: &&GitPath| repo.git.file(path).symlink_metadata().is_err();
    let made = baseline
        .created
        .iter()
        .chain(baseline.ignored.iter().filter(|(path, _)| !path.is_folder()));
    let made: BTreeSet<_> =
        made.filter(|(path, _)| is_missing(path)).filter_map(|(_, stamp)| stamp.0).collect();
    let edited: Vec<_> = baseline.edited.keys().filter(is_missing).cloned().collect();
    if made.is_empty() && edited.is_empty() {
        return Ok(false);
    }
    let mut new = repo.git.call("ls-files -z --cached --others --exclude-standard").paths()?;
    let old = repo
        .git
        .call("ls-tree -r -z --name-only")
        .arg(repo.git.tree_id(repo.start.as_deref())?)
        .paths()?;
    let old: BTreeSet<_> = old.into_iter().collect();
    new.retain(|path| {
        !old.contains(path) && !baseline.edited.contains_key(path) && !baseline.has_created(path)
    });

    // A move keeps a file's time to the nanosecond.
    let folders: BTreeSet<_> =
        new.iter().filter(|_| !made.is_empty()).flat_map(GitPath::folders).collect();
    let candidates = new.iter().chain(&folders).filter(|_| !made.is_empty());
    let found: Vec<_> = candidates
        .filter(|path| Stamp::of_tree(repo, path).0.is_some_and(|it| made.contains(&it)))
        .collect();
    // With no stamp, each is named as changed.
    baseline.created.extend(found.iter().map(|path| ((*path).clone(), Stamp::default())));
    Ok(follow_edits(repo, baseline, &edited, &new)? || !found.is_empty())
}

fn follow_edits(
    repo: &Repo,
    baseline: &mut Baseline,
    missing: &[GitPath],
    new: &[GitPath],
) -> Result<bool> {
    let (notes, mut by_name, mut has_found) = (repo.notes(), BTreeMap::<_, Vec<_>>::new(), false);
    new.iter().for_each(|path| by_name.entry(path.name()).or_default().push(path));
    for old in missing {
        let Some([before, after]) = baseline.versions(&notes, old)? else { continue };
        let others = new.iter().take(MAX_COMPARISONS / missing.len());
        let mut candidates = by_name.get(old.name()).into_iter().flatten().copied().chain(others);
        let is_it = |path: &&GitPath| {
            let file = repo.git.file(path);
            let may_be = file
                .symlink_metadata()
                .is_ok_and(|file| file.is_file() && file.len() < 4 * after.len() as u64 + 4096);
            may_be
                && !baseline.edited.contains_key(path)
                && fs::read(file).is_ok_and(|it| is_copy(&it, &before, &after))
        };
        if let Some(path) = candidates.find(is_it) {
            baseline.add_edit(&notes, path, &before, &after)?;
            baseline.moved.insert(path.clone());
            has_found = true;
        }
    }
    Ok(has_found)
}

/// Whether it has most lines of the edited file, and among them any that the edit added.
fn is_copy(content: &[u8], before: &[u8], after: &[u8]) -> bool {
    let [content, before, after] = [content, before, after]
        .map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<HashSet<_>>());
    let mut added = after.difference(&before).peekable();
    2 * after.intersection(&content).count() > after.len()
        && (added.peek().is_none() || added.any(|line| content.contains(line)))
}
