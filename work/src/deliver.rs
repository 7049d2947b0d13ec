//! Delivers a checkout's work: commits it, pushes the session's branch, and reports what the pull
//! request should say.

mod commit;
mod inspect;
mod push;

pub(crate) use inspect::inspect_all;
pub(crate) use push::push_commits;

use self::commit::{commit, return_to_branch};
use self::push::push;
use crate::error::{Error, Result};
use crate::history::{self, History};
use crate::policy::{Destination, Policy};
use crate::repo::Repo;
use crate::request::{Delivered, Report};
use crate::summary;

/// The subjects of the commits that a pull request from `tip` would have.
fn subjects(repo: &Repo, tip: &str) -> Result<Vec<String>> {
    let before: Vec<_> = repo
        .target_tip()
        .into_iter()
        .chain(repo.start.clone().filter(|_| !repo.continues_branch))
        .collect();
    history::log(repo, "--no-merges --format=%s", tip, &before)
}

/// Commits what is uncommitted with `message`, pushes, and reports the result.
pub(crate) fn deliver(repo: &Repo, message: &str) -> Result<()> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let pushed = commit(&mut policy, message)
        .and_then(|()| return_to_branch(repo))
        .and_then(|()| push(&mut policy));
    policy.left_out.report_new(repo)?;
    let Some(tip) = pushed? else { return Ok(()) };
    let commits = subjects(repo, &tip)?;
    if commits.is_empty() {
        return mark_proposed(repo, &None);
    }
    if repo.start.is_none() && repo.target_tip().is_none() {
        repo.notice(format!(
            "{} is pushed. The repository was empty, so it has no branch to open a pull request \
             for.",
            repo.branch()
        ));
        return mark_proposed(repo, &None);
    }
    let fork = repo
        .target_tip()
        .and_then(|base| repo.git.command("merge-base").args([&base, &tip]).text().ok());
    let changes =
        repo.git.changes(&repo.git.tree_id(fork.or(repo.start.clone()).as_deref())?, &tip)?;
    let (title, body) = summary::pull_request(&commits, &changes);
    let url = History::read(repo)?.last_delivery(repo.branch()).and_then(|(_, url)| url);
    (repo.report)(Report::Delivered(Delivered { base: base_branch(repo)?, title, body, url }));
    Ok(())
}

/// The branch that the pull request is for.
fn base_branch(repo: &Repo) -> Result<String> {
    if let Some(branch) = repo.target_branch() {
        return Ok(branch);
    }
    let listing = repo.git.command("ls-remote --symref").args([&repo.remote(), "HEAD"]).text()?;
    let default = listing.split_whitespace().find_map(|word| word.strip_prefix("refs/heads/"));
    default.map(str::to_owned).ok_or_else(|| {
        Error::Git("the repository has no default branch. Name one with --base".into())
    })
}

/// Records that the pull request describes the branch as it is now.
pub(crate) fn mark_proposed(repo: &Repo, url: &Option<String>) -> Result<()> {
    History::update(repo, |history| {
        let earlier = history.last_delivery(repo.branch()).and_then(|(_, url)| url);
        history.proposed =
            repo.head().map(|head| (repo.branch().into(), head, url.clone().or(earlier)));
    })
}
