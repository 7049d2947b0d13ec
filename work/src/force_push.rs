//! Restores other people's commits after the agent has removed them with a force push.

use crate::error::{Error, Result};
use crate::history::{History, lost_commits, reflog};
use crate::repo::Repo;
use crate::request::ReplacedTip;
use crate::sync::{
    PUSH, PUSH_REFLOG_MESSAGE, command_in_progress, fetch, merge_theirs, push_arguments,
    record_push,
};

/// Undoes each force push by the agent that removed someone else's commit, and pushes a merge of
/// both sides instead.
pub(crate) fn restore_lost_commits(repo: &Repo, replaced: &[ReplacedTip]) -> Result<()> {
    let git = &repo.git;
    let log = reflog(repo, &repo.tracking_ref());
    let checked = History::read(repo)?.checked;
    // The proxy also knows the tips that this checkout never fetched.
    let reported = replaced
        .iter()
        .filter(|tip| Some(tip.repository) == repo.repository)
        .map(|tip| tip.commit.clone());
    let logged = log
        .windows(2)
        .take_while(|pair| pair[0].1 == PUSH_REFLOG_MESSAGE)
        .map(|pair| pair[1].0.clone());
    let is_kept =
        |old: &String| checked.contains(old) || git.is_ancestor(old, &repo.tracking_ref());
    let candidates: Vec<_> = reported.rev().chain(logged).filter(|old| !is_kept(old)).collect();
    for old in candidates {
        let Some(tip) = fetch(repo)?.tip else { break };
        if git.commit_id(&old).is_none() {
            let lost = |error| {
                Error::Git(format!(
                    "cannot restore the commit {old}, which a force push replaced: {error}"
                ))
            };
            git.command("fetch --quiet --no-recurse-submodules")
                .args([&repo.remote(), &old])
                .run()
                .map_err(lost)?;
        }
        if lost_commits(repo, &old, &tip)?.is_empty() {
            History::update(repo, |history| history.checked.extend([old]))?;
            continue;
        }
        let mut current = tip.clone();
        let has_newer = !lost_commits(repo, &tip, &old)?.is_empty();
        if !has_newer {
            // Push their commits back first, so that they are safe even if the merge fails.
            git.command(PUSH).args(push_arguments(repo, &old, Some(&tip))).run()?;
            record_push(repo, &old)?;
            current = old.clone();
        }
        let message = format!(
            "A force push removed other people's commits from {}. berth puts them back.",
            repo.branch()
        );
        repo.notice(message);
        // Do not push commits that the agent has not pushed itself. They wait for their delivery.
        if has_newer || (repo.head().as_ref() == Some(&tip) && command_in_progress(repo).is_none())
        {
            for theirs in [&tip, &old] {
                merge_theirs(repo, theirs, &repo.head().unwrap_or_default())?;
            }
            let merged = repo.head().unwrap_or_default();
            git.command(PUSH).args(push_arguments(repo, &merged, Some(&current))).run()?;
            record_push(repo, &merged)?;
        }
    }
    Ok(())
}
