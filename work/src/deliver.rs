//! Committing a checkout's work, and pushing it to the session's branch.

use std::collections::BTreeMap;
use std::fs;

use crate::changes::{find_hidden, work_tree};
use crate::error::{Error, Result};
use crate::git::Change;
use crate::history::{self, History, screen_commits};
use crate::left_out::Reason;
use crate::path::{GitPath, some_of};
use crate::policy::{Destination, Policy, conflicts};
use crate::repo::Repo;
use crate::request::{Delivered, Pending, Report, Request};
use crate::summary;
use crate::sync::{self, PUSH, unfinished};

/// How often to try again when someone pushes between berth's fetch and its push.
const PUSH_ATTEMPTS: usize = 5;

pub(crate) fn inspect_all(request: &Request, again: bool, report: &dyn Fn(Report)) -> Result<()> {
    for checkout in &request.checkouts {
        let repos = match Repo::open(request, checkout, report) {
            Ok(repo) => repo.with_submodules(),
            Err(error) if checkout.directory == request.checkouts[0].directory => {
                return Err(error);
            }
            Err(error) => {
                (report(Report::Notice(format!("Nothing is pushed from it: {error}"))), Vec::new())
                    .1
            }
        };
        // A pushed submodule moves the pointer to it, which is work in the checkout that holds it.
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
                other => repo.reporting(other.map(drop)),
            }
        }
    }
    Ok(())
}

/// The tree to commit, and how it differs from `HEAD`.
fn uncommitted(policy: &mut Policy) -> Result<(String, Vec<Change>)> {
    let repo = policy.repo;
    require_resolved(repo)?;
    // First, so that the new commit does not remove what is about to be taken out of an earlier
    // one.
    if policy.services.are_running
        && repo.repository.is_some()
        && unfinished(repo).is_none()
        && repo.is_on_branch()
    {
        screen_commits_at_head(policy)?;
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
    let tree = policy.screen(&parents, &files)?;
    if !policy.unresolved.is_empty() {
        return Err(unresolved(&policy.unresolved));
    }
    Ok((tree.clone(), repo.git.changes(&parents[0], &tree)?))
}

fn unresolved<'a>(paths: impl IntoIterator<Item = &'a GitPath>) -> Error {
    Error::Fixable(format!(
        "nothing was pushed, because there are unresolved conflicts in {}. Resolve them so that both changes are kept, \
         and `git add` the files",
        some_of(paths)
    ))
}

/// A merge whose markers have been edited away can be finished here. Anything else that stopped
/// halfway cannot.
fn require_resolved(repo: &Repo) -> Result<()> {
    let mut sides = BTreeMap::<_, u8>::new();
    for (path, _, stage) in repo.git.index_entries("--unmerged")? {
        *sides.entry(path).or_default() += u8::from(stage > 1);
    }
    let is_edited = |path: &GitPath| {
        let file = repo.git.file(path);
        !file.is_symlink()
            && fs::read(file).is_ok_and(|content| !content.contains(&0) && conflicts(&content) == 0)
    };
    sides.retain(|path, sides| *sides < 2 || !is_edited(path));
    match unfinished(repo).filter(|command| *command != "merge") {
        _ if !sides.is_empty() => Err(unresolved(sides.keys())),
        Some(command) => Err(Error::Fixable(format!(
            "nothing was pushed, because `git {command}` has stopped halfway. Run `git {command} --continue` or \
             `git {command} --abort`"
        ))),
        None => Ok(()),
    }
}

/// The subjects of the commits that a pull request from `tip` would have.
fn subjects(repo: &Repo, tip: &str) -> Result<Vec<String>> {
    let before: Vec<_> = repo
        .target_tip()
        .into_iter()
        .chain(repo.start.clone().filter(|_| !repo.continues_branch))
        .collect();
    history::log(repo, "--no-merges --format=%s", tip, &before)
}

fn inspect(repo: &Repo, again: bool) -> Result<Option<Pending>> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let (_, changes) = uncommitted(&mut policy)?;
    find_hidden(&mut policy)?;
    let tips: Vec<_> =
        repo.head().into_iter().chain(repo.git.commit_id(&repo.branch_ref())).collect();
    let commits = tips.iter().map(|tip| subjects(repo, tip)).collect::<Result<Vec<_>>>()?;
    let commits = commits.into_iter().max_by_key(Vec::len).unwrap_or_default();
    let proposed = History::read(repo)?.proposed.filter(|(branch, ..)| branch == repo.branch());
    let is_proposed =
        proposed.as_ref().is_some_and(|(_, commit, _)| tips.iter().all(|tip| tip == commit));
    // With no commit left, what was pushed is still to be taken back.
    let has_commits = !commits.is_empty() || proposed.is_some();
    let has_work =
        !changes.is_empty() || unfinished(repo).is_some() || (has_commits && !is_proposed);

    let Some(repository) = repo.repository else {
        let unpushed =
            repo.git.call("rev-list -1 HEAD --not --remotes --tags").args(&repo.start).text();
        if repo.is_submodule
            && (!changes.is_empty() || unpushed.is_ok_and(|commits| !commits.is_empty()))
        {
            repo.notice(Reason::Submodule.explain(&repo.prefix));
        }
        return Ok(None);
    };
    policy.left_out.name_new(repo)?;
    if !(has_work || (again && !repo.is_submodule)) {
        return Ok(None);
    }
    let base = repo.target_tip().or(repo.start.clone());
    let examples = base
        .as_ref()
        .map(|base| repo.git.call("log -10 --no-merges --format=%s").arg(base).lines());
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

pub(crate) fn deliver(repo: &Repo, message: &str) -> Result<()> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let pushed = commit(&mut policy, message)
        .and_then(|()| return_to_branch(repo))
        .and_then(|()| push(&mut policy));
    policy.left_out.name_new(repo)?;
    let Some(tip) = pushed? else { return Ok(()) };
    let commits = subjects(repo, &tip)?;
    if commits.is_empty() {
        return mark_proposed(repo, &None);
    }
    if repo.start.is_none() && repo.target_tip().is_none() {
        repo.notice(format!(
            "{} is pushed. The repository was empty, so it has no branch to open a pull request for.",
            repo.branch()
        ));
        return mark_proposed(repo, &None);
    }
    let fork = repo
        .target_tip()
        .and_then(|base| repo.git.call("merge-base").args([&base, &tip]).text().ok());
    let changes =
        repo.git.changes(&repo.git.tree_id(fork.or(repo.start.clone()).as_deref())?, &tip)?;
    let (title, body) = summary::pull_request(&commits, &changes);
    let url = History::read(repo)?
        .proposed
        .filter(|(branch, ..)| branch == repo.branch())
        .and_then(|it| it.2);
    (repo.report)(Report::Delivered(Delivered { base: base_branch(repo)?, title, body, url }));
    Ok(())
}

fn base_branch(repo: &Repo) -> Result<String> {
    if let Some(branch) = repo.target_branch() {
        return Ok(branch);
    }
    let listing = repo.git.call("ls-remote --symref").args([&repo.remote(), "HEAD"]).text()?;
    let default = listing.split_whitespace().find_map(|word| word.strip_prefix("refs/heads/"));
    default.map(str::to_owned).ok_or_else(|| {
        Error::Git("the repository has no default branch. Name one with --base".into())
    })
}

fn commit(policy: &mut Policy, message: &str) -> Result<()> {
    let (repo, (tree, changes)) = (policy.repo, uncommitted(policy)?);
    if changes.is_empty() && unfinished(repo).is_none() {
        return Ok(());
    }
    // A lock that a killed git left behind is the usual cause.
    repo.git
        .call("read-tree --reset -i")
        .arg(tree)
        .run()
        .map_err(|error| Error::Fixable(error.to_string()))?;
    let committing =
        repo.git.call_with_hooks("commit --quiet --cleanup=whitespace --file=-").input(message);
    committing.stream(|line| (repo.report)(Report::Output(line)))?.map_err(|output| {
        let subject = message.lines().next().unwrap_or_default();
        Error::Fixable(format!(
            "git or one of the repository's hooks refused the commit {subject:?}:\n{output}"
        ))
    })
}

/// Puts `HEAD` on the session's branch, with the commits that turns have made elsewhere.
fn return_to_branch(repo: &Repo) -> Result<()> {
    let (git, branch) = (&repo.git, repo.branch());
    let Some(head) = repo.head().filter(|_| !repo.is_on_branch()) else { return Ok(()) };
    match git.commit_id(&repo.branch_ref()).filter(|tip| !git.is_ancestor(tip, &head)) {
        None => drop(git.call("checkout --quiet --no-track -B").arg(branch).run()?),
        Some(tip) => {
            let own = history::unpushed_commits(repo, &head, &tip)?;
            let switched = git.call("checkout --quiet").args([branch, "--"]).run();
            switched.map_err(|error| {
                Error::Fixable(format!("the checkout cannot return to {branch}: {error}"))
            })?;
            if !own.is_empty() {
                let own: Vec<_> = own.iter().map(String::as_str).collect();
                sync::apply(
                    repo,
                    "cherry-pick --keep-redundant-commits",
                    &own,
                    "its commits on another branch",
                )?;
            }
        }
    }
    if !repo.is_submodule {
        repo.notice(format!(
            "{} is on {branch} again, which is the branch that is pushed.",
            repo.name()
        ));
    }
    Ok(())
}

/// Returns the commit that the remote now has, unless there was nothing to push.
fn push(policy: &mut Policy) -> Result<Option<String>> {
    let (repo, git) = (policy.repo, &policy.repo.git);
    for attempt in 1.. {
        let remote = sync::fetch(repo)?;
        screen_branch(policy)?;
        sync::integrate(repo, &remote)?;
        let Some(tip) = repo.head() else { break };
        if remote.tip.as_ref() == Some(&tip) {
            return Ok(Some(tip));
        } else if subjects(repo, &tip)?.is_empty()
            && remote.tip.as_ref().is_none_or(|old| is_merged(repo, old))
        {
            break;
        }
        upload_large_files(repo, &tip)?;
        let pushing =
            git.call_with_hooks(PUSH).args(sync::push_arguments(repo, &tip, remote.tip.as_deref()));
        match pushing.stream(|line| (repo.report)(Report::Output(line)))? {
            Ok(()) => return sync::note_push(repo, &tip).map(|()| Some(tip)),
            Err(_)
                if attempt < PUSH_ATTEMPTS
                    && sync::fetch(repo).is_ok_and(|now| now.tip != remote.tip) => {}
            Err(output) => return Err(explain_refusal(repo.branch(), &output)),
        }
    }
    Ok(None)
}

fn is_merged(repo: &Repo, commit: &str) -> bool {
    History::read(repo).is_ok_and(|history| history.squashed.contains(commit))
        || repo.target_tip().is_some_and(|base| repo.git.is_ancestor(commit, &base))
}

fn screen_branch(policy: &mut Policy) -> Result<()> {
    screen_commits_at_head(policy)?;
    let git = &policy.repo.git;
    // A later commit may have resolved them.
    let has_markers = |path: &&GitPath| {
        git.call("cat-file blob").arg(path.after("HEAD:")).run().is_ok_and(|it| conflicts(&it) > 0)
    };
    let marked: Vec<_> = policy.unresolved.iter().filter(has_markers).collect();
    if !marked.is_empty() {
        return Err(unresolved(marked));
    }
    Ok(())
}

/// The files stay as they are, so what is taken out of a commit is uncommitted again.
fn screen_commits_at_head(policy: &mut Policy) -> Result<()> {
    let (git, Some(head)) = (&policy.repo.git, policy.repo.head()) else { return Ok(()) };
    let screened = screen_commits(policy, &head)?;
    match &screened {
        Some(same) if *same == head => return Ok(()),
        Some(commit) => git
            .call("update-ref -m")
            .args(["berth: leave out what is not work", "HEAD", commit])
            .run()?,
        None => git.call("update-ref -d HEAD").run()?,
    };
    let changes = git.changes(&head, &git.tree_id(screened.as_deref())?)?;
    git.set_entries(changes.iter().map(|change| (&change.path, &change.new)))
}

/// Git LFS does this in a hook, which a repository's own hooks often displace.
fn upload_large_files(repo: &Repo, tip: &str) -> Result<()> {
    if !repo.git_dir.join("lfs/objects").is_dir() {
        return Ok(());
    }
    repo.git.call("lfs push").args([&repo.remote(), tip]).run().map(drop)
}

fn explain_refusal(branch: &str, output: &str) -> Error {
    let has = |words: &[&str]| words.iter().any(|word| output.contains(word));
    if has(&["refusing to allow"]) && has(&["workflow"]) {
        Error::Git(format!(
            "GitHub refused the push of {branch}, because it changes .github/workflows and the token may not. A classic \
             token needs the scope `workflow`, and a fine-grained token or an App the permission \"Workflows: write\". \
             Store such a token with `berth git connect`, or take the work with `berth --teleport` and push it yourself"
        ))
    } else if has(&[
        "could not read Username",
        "Authentication failed",
        "error: 403",
        "Permission to",
    ]) {
        Error::Git(format!(
            "cannot push {branch}. Store a token that may write with `berth git connect HOST`:\n{output}"
        ))
    } else if has(&["unable to access", "RPC failed", "Could not read from remote", " berth: "]) {
        Error::Git(format!("cannot push {branch}. Try again with `berth session pr`:\n{output}"))
    } else {
        Error::Fixable(format!("a hook or the git host refused the push of {branch}:\n{output}"))
    }
}

/// For a session that is leaving its runner.
pub(crate) fn push_commits(repo: &Repo) -> Result<()> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let Some(tip) =
        repo.git.commit_id(&repo.branch_ref()).filter(|tip| repo.start.as_ref() != Some(tip))
    else {
        return Ok(());
    };
    // Its files are stored already, so the checkout must stay as it is, and nothing can be merged.
    if let Some(tip) = screen_commits(&mut policy, &tip)? {
        if !policy.unresolved.is_empty() {
            return Err(unresolved(&policy.unresolved));
        }
        upload_large_files(repo, &tip)?;
        repo.git.call(PUSH).args([repo.remote(), format!("{tip}:{}", repo.branch_ref())]).run()?;
    }
    Ok(())
}

pub(crate) fn mark_proposed(repo: &Repo, url: &Option<String>) -> Result<()> {
    History::update(repo, |history| {
        let earlier = history
            .proposed
            .take()
            .filter(|(branch, ..)| branch == repo.branch())
            .and_then(|it| it.2);
        history.proposed =
            repo.head().map(|head| (repo.branch().into(), head, url.clone().or(earlier)));
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_for_workflows_names_the_permission() {
        let said = "! [remote rejected] a -> a (refusing to allow a GitHub App to create or update workflow \
            `.github/workflows/ci.yml` without `workflows` permission)";
        assert!(
            matches!(explain_refusal("a", said), Error::Git(message) if message.contains("Workflows: write"))
        );
        assert!(matches!(
            explain_refusal("a", "remote: error: File big.bin is 120.00 MB"),
            Error::Fixable(_)
        ));
    }
}
