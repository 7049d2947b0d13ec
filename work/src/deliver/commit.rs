//! Commits a checkout's uncommitted work on the session's branch.

use std::collections::BTreeMap;
use std::fs;

use crate::changes::work_tree;
use crate::error::{Error, Result};
use crate::git::Change;
use crate::history;
use crate::path::GitPath;
use crate::policy::{Policy, count_conflicts};
use crate::repo::Repo;
use crate::request::Report;
use crate::rewrite::filter_commits_at_head;
use crate::summary::short_list;
use crate::sync::{self, command_in_progress};

/// Returns the tree to commit, and how it differs from `HEAD`.
pub(super) fn uncommitted(policy: &mut Policy) -> Result<(String, Vec<Change>)> {
    let repo = policy.repo;
    require_resolved(repo)?;
    // Rewrite earlier commits first. Otherwise the new commit would delete a file that is about to
    // be removed from them.
    if policy.services.are_running
        && repo.repository.is_some()
        && command_in_progress(repo).is_none()
        && repo.is_on_branch()
    {
        filter_commits_at_head(policy)?;
        policy.unresolved.clear();
    }
    let mut parents = vec![repo.git.tree_id(repo.head().as_deref())?];
    parents.extend(
        repo.git
            .commit_id("MERGE_HEAD")
            .map(|theirs| repo.git.tree_id(Some(&theirs)))
            .transpose()?,
    );
    let files = work_tree(policy)?;
    let tree = policy.filter_tree(&parents, &files)?;
    if !policy.unresolved.is_empty() {
        return Err(unresolved_error(&policy.unresolved));
    }
    Ok((tree.clone(), repo.git.changes(&parents[0], &tree)?))
}

pub(super) fn unresolved_error<'a>(paths: impl IntoIterator<Item = &'a GitPath>) -> Error {
    Error::Fixable(format!(
        "nothing was pushed, because there are unresolved conflicts in {}. Resolve them so that \
         both changes are kept, and `git add` the files",
        short_list(paths)
    ))
}

/// Fails on unresolved conflicts, or on an unfinished rebase, cherry-pick or similar. A merge whose
/// markers have been edited away passes, because the commit finishes it.
fn require_resolved(repo: &Repo) -> Result<()> {
    let mut sides = BTreeMap::<_, u8>::new();
    for (path, _, stage) in repo.git.index_entries("--unmerged")? {
        *sides.entry(path).or_default() += u8::from(stage > 1);
    }
    let is_edited = |path: &GitPath| {
        let file = repo.git.file(path);
        !file.is_symlink()
            && fs::read(file)
                .is_ok_and(|content| !content.contains(&0) && count_conflicts(&content) == 0)
    };
    sides.retain(|path, sides| *sides < 2 || !is_edited(path));
    match command_in_progress(repo).filter(|command| *command != "merge") {
        _ if !sides.is_empty() => Err(unresolved_error(sides.keys())),
        Some(command) => Err(Error::Fixable(format!(
            "nothing was pushed, because `git {command}` is still in progress. Run `git {command} \
             --continue` or `git {command} --abort`"
        ))),
        None => Ok(()),
    }
}

/// Commits the uncommitted work, and runs the repository's hooks.
pub(super) fn commit(policy: &mut Policy, message: &str) -> Result<()> {
    let repo = policy.repo;
    let (tree, changes) = uncommitted(policy)?;
    if changes.is_empty() && command_in_progress(repo).is_none() {
        return Ok(());
    }
    // A lock that a killed git left behind is the usual cause.
    repo.git
        .command("read-tree --reset -i")
        .arg(tree)
        .run()
        .map_err(|error| Error::Fixable(error.to_string()))?;
    let command =
        repo.git.command_with_hooks("commit --quiet --cleanup=whitespace --file=-").input(message);
    command.stream(|line| (repo.report)(Report::Output(line)))?.map_err(|output| {
        let subject = message.lines().next().unwrap_or_default();
        Error::Fixable(format!(
            "git or one of the repository's hooks refused the commit {subject:?}:\n{output}"
        ))
    })
}

/// Checks out the session's branch, and brings along the commits that turns made elsewhere.
pub(super) fn return_to_branch(repo: &Repo) -> Result<()> {
    let (git, branch) = (&repo.git, repo.branch());
    let Some(head) = repo.head().filter(|_| !repo.is_on_branch()) else { return Ok(()) };
    match git.commit_id(&repo.branch_ref()).filter(|tip| !git.is_ancestor(tip, &head)) {
        None => {
            git.command("checkout --quiet --no-track -B").arg(branch).run()?;
        }
        Some(tip) => {
            let unpushed = history::unpushed_commits(repo, &head, &tip)?;
            let switched = git.command("checkout --quiet").args([branch, "--"]).run();
            switched.map_err(|error| {
                Error::Fixable(format!(
                    "cannot switch back to the session's branch {branch}: {error}"
                ))
            })?;
            if !unpushed.is_empty() {
                let unpushed: Vec<_> = unpushed.iter().map(String::as_str).collect();
                sync::apply(
                    repo,
                    "cherry-pick --keep-redundant-commits",
                    &unpushed,
                    "the commits that it made on another branch",
                )?;
            }
        }
    }
    if !repo.is_submodule {
        repo.notice(format!(
            "Switched {} back to {branch}, because berth pushes only that branch.",
            repo.name()
        ));
    }
    Ok(())
}
