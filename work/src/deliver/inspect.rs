//! Finds the checkouts that have work to deliver.

use super::commit::uncommitted;
use super::subjects;
use crate::changes::find_hidden;
use crate::error::Result;
use crate::history::History;
use crate::left_out::Reason;
use crate::policy::{Destination, Policy};
use crate::repo::Repo;
use crate::request::{Pending, Report, Request};
use crate::summary;
use crate::sync::command_in_progress;

/// Reports each checkout and submodule that has work to deliver. With `again`, work that was
/// delivered before counts too.
pub(crate) fn inspect_all(request: &Request, again: bool, report: &dyn Fn(Report)) -> Result<()> {
    for checkout in &request.checkouts {
        let repos = match Repo::open(request, checkout, report) {
            Ok(repo) => repo.with_submodules(),
            Err(error) if checkout.directory == request.checkouts[0].directory => {
                return Err(error);
            }
            Err(error) => {
                report(Report::Notice(format!("One checkout was not pushed: {error}")));
                continue;
            }
        };
        // Pushing a submodule changes the pointer to it, which is work in the parent checkout.
        let mut has_pending_submodule = false;
        for repo in repos {
            match inspect(&repo, again || has_pending_submodule) {
                Ok(Some(mut pending)) => {
                    if has_pending_submodule && pending.uncommitted.is_empty() {
                        pending.message = "Update submodules\n".into();
                    }
                    has_pending_submodule = true;
                    report(Report::Pending(pending));
                }
                other => repo.report_error(other.map(drop)),
            }
        }
    }
    Ok(())
}

fn inspect(repo: &Repo, again: bool) -> Result<Option<Pending>> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let (_, changes) = uncommitted(&mut policy)?;
    find_hidden(&mut policy)?;
    let tips: Vec<_> =
        repo.head().into_iter().chain(repo.git.commit_id(&repo.branch_ref())).collect();
    let commits = tips.iter().map(|tip| subjects(repo, tip)).collect::<Result<Vec<_>>>()?;
    let commits = commits.into_iter().max_by_key(Vec::len).unwrap_or_default();
    let proposed = History::read(repo)?.last_delivery(repo.branch());
    let is_proposed =
        proposed.as_ref().is_some_and(|(commit, _)| tips.iter().all(|tip| tip == commit));
    // If the agent has dropped all its commits, those that were pushed must still be removed.
    let has_commits = !commits.is_empty() || proposed.is_some();
    let has_work =
        !changes.is_empty() || command_in_progress(repo).is_some() || (has_commits && !is_proposed);

    let Some(repository) = repo.repository else {
        let unpushed =
            repo.git.command("rev-list -1 HEAD --not --remotes --tags").args(&repo.start).text();
        if repo.is_submodule
            && (!changes.is_empty() || unpushed.is_ok_and(|commits| !commits.is_empty()))
        {
            repo.notice(Reason::Submodule.explain(&repo.prefix));
        }
        return Ok(None);
    };
    policy.left_out.report_new(repo)?;
    if !(has_work || (again && !repo.is_submodule)) {
        return Ok(None);
    }
    let base = repo.target_tip().or(repo.start.clone());
    let examples = base
        .as_ref()
        .map(|base| repo.git.command("log -10 --no-merges --format=%s").arg(base).lines());
    let shorten =
        |lines: Vec<String>| lines.iter().take(100).map(|line| format!("{line:.200}")).collect();
    Ok(Some(Pending {
        directory: repo.name(),
        repository,
        uncommitted: summary::listing(&changes, ""),
        message: summary::commit_message(&changes),
        commits: shorten(commits),
        examples: shorten(examples.transpose()?.unwrap_or_default()),
        template: base.map(|base| summary::template(repo, &base)).transpose()?.flatten(),
    }))
}
