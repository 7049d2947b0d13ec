//! Finds credentials in commits that the agent pushes by itself. berth's own pushes have already
//! passed through `policy`.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::git::{BlobReader, Change};
use crate::path::GitPath;
use crate::policy::scan;
use crate::repo::Repo;
use crate::secrets::is_named_like_a_credential;
use crate::summary::short_list;
use crate::{baseline, history};

/// Fails if an unpublished commit of `tip` adds a credential. A commit that this checkout does not
/// have passes.
pub(crate) fn check(repo: &Repo, tip: &str) -> Result<()> {
    let git = &repo.git;
    let Some(tip) = git.commit_id(tip) else { return Ok(()) };
    let included = baseline::included(repo);
    let mut blobs = BlobReader::new(git)?;
    let mut found = BTreeSet::new();
    for line in history::log(repo, "--format=%H%x20%P", &tip, &history::published(repo)?)? {
        let [commit, parents @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let parents = if parents.is_empty() {
            vec![git.tree_id(None)?]
        } else {
            parents.iter().map(|id| id.to_string()).collect()
        };
        let mut by_path = BTreeMap::<GitPath, Vec<Change>>::new();
        for parent in &parents {
            for change in git.changes(parent, commit)? {
                by_path.entry(change.path.clone()).or_default().push(change);
            }
        }
        // A file that a merge takes unchanged from one parent is not the merge's change.
        by_path.retain(|path, changes| {
            changes.len() == parents.len() && !included.iter().any(|prefix| path.is_within(prefix))
        });
        for (path, changes) in by_path {
            if adds_credential(repo, &mut blobs, &changes)? {
                found.insert(path);
            }
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    Err(Error::Fixable(format!(
        "these files look like credentials: {}. Remove them from the commits, or allow one with: \
         git config --add berth.include PATH",
        short_list(found)
    )))
}

/// `changes` are of one file, relative to each parent of a commit.
fn adds_credential(repo: &Repo, blobs: &mut BlobReader, changes: &[Change]) -> Result<bool> {
    let Change { path, new, .. } = &changes[0];
    if !new.is_file() {
        return Ok(false);
    } else if changes.iter().all(|change| !change.old.exists())
        && is_named_like_a_credential(&repo.git.file(path))
    {
        return Ok(true);
    }
    let mut keys = scan(blobs, new)?.0;
    for change in changes {
        if !keys.is_empty() {
            keys = &keys - &scan(blobs, &change.old)?.0;
        }
    }
    Ok(!keys.is_empty())
}
