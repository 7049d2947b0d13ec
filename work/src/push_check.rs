//! Finding credentials in commits that the agent is pushing by itself. berth's own pushes have been
//! screened already.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::git::{Blobs, Change};
use crate::path::{GitPath, some_of};
use crate::policy::scan;
use crate::repo::Repo;
use crate::secrets::is_named_like_a_credential;
use crate::{baseline, history};

/// Fails if an unpublished commit of `tip` adds one. A commit that this checkout does not have
/// passes.
pub(crate) fn check(repo: &Repo, tip: &str) -> Result<()> {
    let git = &repo.git;
    let Some(tip) = git.commit_id(tip) else { return Ok(()) };
    let (included, mut blobs, mut found) =
        (baseline::included(repo), Blobs::new(git)?, BTreeSet::new());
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
            git.changes(parent, commit)?
                .into_iter()
                .for_each(|change| by_path.entry(change.path.clone()).or_default().push(change));
        }
        // What a merge takes from one side is that side's.
        by_path.retain(|path, changes| {
            changes.len() == parents.len() && !included.iter().any(|it| path.is_within(it))
        });
        for (path, changes) in by_path {
            if adds_credential(repo, &mut blobs, &changes)? {
                found.insert(path);
            }
        }
    }
    match found.is_empty() {
        true => Ok(()),
        false => Err(Error::Fixable(format!(
            "these look like credentials: {}. Take them out of the commits, or allow one with: git config --add berth.include PATH",
            some_of(found)
        ))),
    }
}

/// `changes` are of one file, from each parent.
fn adds_credential(repo: &Repo, blobs: &mut Blobs, changes: &[Change]) -> Result<bool> {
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
