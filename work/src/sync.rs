//! Keeps a checkout up to date with its branch on the remote, so that nobody else's commit is lost.

use std::fs;

use crate::error::{Error, Result};
use crate::history::{History, lost_commits, reflog};
use crate::repo::Repo;
use crate::summary::short_list;

/// The reflog message that git writes for a tracking ref after a push. git does not translate it.
pub(crate) const PUSH_REFLOG_MESSAGE: &str = "update by push";

/// The state of the session's branch on the remote.
pub(crate) struct Remote {
    pub(crate) tip: Option<String>,
    /// Whether the tip has changed since this checkout last fetched or pushed.
    has_moved: bool,
}

/// Fetches the session's branch and the base branch.
pub(crate) fn fetch(repo: &Repo) -> Result<Remote> {
    let known = repo.git.commit_id(&repo.tracking_ref());
    // A refspec with a pattern may match nothing, but a plain name fails if the branch is missing.
    let refspec = |name: &str| format!("+refs/heads/{name}*:refs/remotes/origin/{name}*");
    let refspecs = [repo.branch().to_owned()]
        .into_iter()
        .chain(repo.target_branch())
        .map(|name| refspec(&name));
    repo.git
        .command("fetch --quiet --no-recurse-submodules --no-prune")
        .arg(repo.remote())
        .args(refspecs)
        .run()?;
    let fetched = fs::read(repo.git_dir.join("FETCH_HEAD")).unwrap_or_default();
    let exists =
        String::from_utf8_lossy(&fetched).contains(&format!("\tbranch '{}' of ", repo.branch()));
    let tip = exists.then(|| repo.git.commit_id(&repo.tracking_ref())).flatten();
    if tip.is_some() {
        set_upstream(repo)?;
    }
    Ok(Remote { has_moved: tip != known, tip })
}

/// Sets the branch's upstream, so that a plain `git pull` and `git status` work.
pub(crate) fn set_upstream(repo: &Repo) -> Result<()> {
    let key = |name| format!("branch.{}.{name}", repo.branch());
    if !repo.git.command("config").arg(key("merge")).succeeds() {
        repo.git.command("config").args([key("remote"), "origin".into()]).run()?;
        repo.git.command("config").args([key("merge"), repo.branch_ref()]).run()?;
    }
    Ok(())
}

/// The git command that is in progress, such as a rebase that stopped at a conflict.
pub(crate) fn command_in_progress(repo: &Repo) -> Option<&'static str> {
    let marks = [
        ("rebase-merge", "rebase"),
        ("rebase-apply/applying", "am"),
        ("rebase-apply", "rebase"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
        ("REVERT_HEAD", "revert"),
        ("MERGE_HEAD", "merge"),
    ];
    marks.into_iter().find(|(mark, _)| repo.git_dir.join(mark).exists()).map(|(_, command)| command)
}

/// Fetches, and merges what others have pushed. It does not merge while a git command is in
/// progress.
pub(crate) fn before_turn(repo: &Repo) -> Result<()> {
    let remote = fetch(repo)?;
    let session_tip = repo.git.commit_id(&repo.branch_ref());
    if command_in_progress(repo).is_some() {
        return Ok(());
    } else if repo.is_on_branch()
        || session_tip.as_ref().is_some_and(|session_tip| repo.git.is_ancestor(session_tip, "HEAD"))
    {
        return integrate(repo, &remote);
    }
    // The agent has checked out another branch. Leave it there, and only fast-forward the session's
    // branch.
    match remote
        .tip
        .filter(|tip| session_tip.is_none_or(|session_tip| repo.git.is_ancestor(&session_tip, tip)))
    {
        Some(tip) => repo.git.command("update-ref").args([repo.branch_ref(), tip]).run().map(drop),
        None => Ok(()),
    }
}

/// Merges or rebases on to the remote's commits. Afterwards, a force push of `HEAD` loses nobody
/// else's commit.
pub(crate) fn integrate(repo: &Repo, remote: &Remote) -> Result<()> {
    let (git, branch) = (&repo.git, repo.branch());
    let Some(head) = repo.head() else {
        return remote
            .tip
            .as_ref()
            .map_or(Ok(()), |tip| apply(repo, "merge", &[tip], "the remote's commits"));
    };
    let log = reflog(repo, &repo.tracking_ref());
    if let Some(tip) = remote.tip.as_ref().filter(|tip| **tip != head) {
        let is_theirs = log.first().is_some_and(|(_, reason)| reason != PUSH_REFLOG_MESSAGE);
        let shared =
            log.iter().map(|(id, _)| id).find(|id| *id != tip && git.is_ancestor(id, &head));
        if let Some(shared) = shared.filter(|shared| is_theirs && !git.is_ancestor(shared, tip))
            && (remote.has_moved || !git.is_ancestor(tip, &head))
        {
            History::update(repo, |history| history.rewrites.push((shared.clone(), tip.clone())))?;
            // Merging would bring back what they have removed.
            apply(
                repo,
                "rebase --onto",
                &[tip, shared],
                &format!("someone's rewritten history of {branch}"),
            )?;
            let message = format!(
                "Someone has rewritten {branch}, so berth rebased {} on to their version.",
                repo.name()
            );
            repo.notice(message);
        } else {
            merge_theirs(repo, tip, &head)?;
        }
    }
    // The branch has been deleted, and the next push makes it again.
    if let Some((last, _)) = log.first().filter(|_| remote.tip.is_none())
        && !lost_commits(repo, last, &head)?.is_empty()
    {
        merge_theirs(repo, last, &head)?;
    }
    // berth never restarts a branch that existed before the session.
    match log.first() {
        Some((pushed, _)) if !repo.continues_branch => rebase_after_squash(repo, pushed),
        _ => Ok(()),
    }
}

/// Merges other people's commits from `tip` into `head`, which is checked out.
pub(crate) fn merge_theirs(repo: &Repo, tip: &str, head: &str) -> Result<()> {
    let (git, branch) = (&repo.git, repo.branch());
    let theirs = lost_commits(repo, tip, head)?;
    let Some(first) = theirs.first() else {
        // No commit would be lost. But a person's merge commit, such as of the base branch, should
        // still be merged.
        let is_new =
            !reflog(repo, "HEAD").iter().any(|(id, _)| id == tip) && !git.is_ancestor(tip, head);
        let is_pushed = reflog(repo, &repo.tracking_ref())
            .iter()
            .any(|(id, reason)| id == tip && reason == PUSH_REFLOG_MESSAGE);
        let is_squashed = History::read(repo)?.squashed.contains(tip);
        return if is_new && !is_pushed && !is_squashed { merge(repo, tip) } else { Ok(()) };
    };
    // If the agent has amended or dropped the commits that theirs are based on, the agent's version
    // wins.
    let is_dropped = |parent: &String| {
        let was_here = reflog(repo, "HEAD").iter().any(|(id, _)| id == parent);
        was_here
            && !git.is_ancestor(parent, head)
            && repo.start.as_ref().is_none_or(|start| !git.is_ancestor(parent, start))
    };
    if let Some(parent) = git.commit_id(&format!("{first}^")).filter(is_dropped) {
        let message = format!("Supersede the earlier commits of {branch}");
        let joined = git
            .command("commit-tree HEAD^{tree} -p HEAD -p")
            .args([&parent, "-m", &message])
            .text()?;
        git.command("update-ref -m")
            .args([&format!("commit: {message}"), "HEAD", &joined])
            .run()?;
    }
    History::update(repo, |history| {
        let new: Vec<_> =
            theirs.iter().filter(|id| !history.received.contains(id)).cloned().collect();
        history.received.extend(new);
    })?;
    // If the agent has dropped them, its own commits that followed stay dropped.
    let is_restoring = reflog(repo, "HEAD").iter().any(|(id, _)| id == tip);
    let last = theirs
        .last()
        .filter(|last| is_restoring && theirs.iter().all(|id| git.is_ancestor(id, last)));
    merge(repo, last.map_or(tip, String::as_str))?;
    let subjects = git
        .command("log --no-walk=unsorted --format=%s%x20(%an)")
        .args(theirs.iter().take(100))
        .lines()?;
    let (name, subjects) = (repo.name(), short_list(subjects));
    repo.notice(if is_restoring {
        format!(
            "A turn dropped other people's commits, so berth merged them back into {name}: \
             {subjects}"
        )
    } else {
        format!("Merged what others have pushed to {branch} into {name}: {subjects}")
    });
    Ok(())
}

fn merge(repo: &Repo, tip: &str) -> Result<()> {
    let message = format!("Merge what others have pushed to {}", repo.branch());
    let what = format!("what others have pushed to {}", repo.branch());
    apply(repo, "merge --ff --allow-unrelated-histories -m", &[&message, tip], &what)
}

/// Rebases on to the base if the pull request was squashed or rebased into it, so that the next
/// pull request does not repeat its commits.
fn rebase_after_squash(repo: &Repo, pushed: &str) -> Result<()> {
    let git = &repo.git;
    let Some(base) = repo.target_tip().filter(|_| git.is_ancestor(pushed, "HEAD")) else {
        return Ok(());
    };
    let Ok(fork) = git.command("merge-base").args([pushed, &base]).text() else { return Ok(()) };
    if fork == pushed || fork == base || git.tree_id(Some(&fork))? == git.tree_id(Some(pushed))? {
        return Ok(());
    }
    let is_in_base = |tip: &str| {
        let marks = git.command("cherry").args([&base, tip]).lines().unwrap_or_default();
        !marks.is_empty() && marks.iter().all(|line| line.starts_with('-'))
    };
    let squashed = git
        .command("commit-tree --no-gpg-sign -m squashed -p")
        .args([fork, format!("{pushed}^{{tree}}")])
        .text()?;
    if is_in_base(&squashed) || is_in_base(pushed) {
        History::update(repo, |history| history.squashed.extend([pushed.into()]))?;
        let target = repo.target_branch().unwrap_or_default();
        apply(repo, "rebase --onto", &[&base, pushed], &target)?;
        let message = format!(
            "{} has been merged into {target}, so berth rebased {} on to {target}.",
            repo.branch(),
            repo.name()
        );
        repo.notice(message);
    }
    Ok(())
}

/// Runs a merge, a rebase or a cherry-pick. `what` describes the incoming commits, for messages. A
/// conflict is left in the files for the agent to resolve.
pub(crate) fn apply(repo: &Repo, command: &str, arguments: &[&str], what: &str) -> Result<()> {
    let git = repo.git.with_setting("merge.autoStash=true").with_setting("rebase.autoStash=true");
    let before = repo.head();
    let outcome = git.command(command).args(arguments).run();
    let conflicts = git.command("diff --name-only -z --diff-filter=U").paths()?;
    if !conflicts.is_empty() {
        let finish = command_in_progress(repo)
            .map_or(String::new(), |command| format!(", and run `git {command} --continue`"));
        return Err(Error::Fixable(format!(
            "the session's changes conflict with {what}, in {}. Resolve the conflicts so that \
             both changes are kept, `git add` the files{finish}",
            short_list(conflicts)
        )));
    }
    outcome.map_err(|error| Error::Fixable(format!("cannot merge {what}: {error}")))?;
    let changes = before.map_or(Ok(Vec::new()), |before| git.changes(&before, "HEAD"))?;
    for change in changes.iter().filter(|change| change.new.is_submodule()) {
        if let Err(error) = git
            .command("submodule update --init --recursive --")
            .arg(change.path.with_prefix(""))
            .run()
        {
            repo.notice(format!(
                "The submodule {}{} could not be updated: {error}",
                repo.prefix, change.path
            ));
        }
    }
    Ok(())
}

/// The arguments that move the remote branch to `commit`, but only if it is still at `expected`.
pub(crate) fn push_arguments(repo: &Repo, commit: &str, expected: Option<&str>) -> [String; 3] {
    let lease =
        format!("--force-with-lease={}:{}", repo.branch_ref(), expected.unwrap_or_default());
    [lease, repo.remote(), format!("{commit}:{}", repo.branch_ref())]
}

/// The start of every push command.
pub(crate) const PUSH: &str = "push --quiet --no-follow-tags --no-signed --recurse-submodules=no";

/// Updates the tracking ref after a push. git does this itself only for a named remote with a
/// matching refspec.
pub(crate) fn record_push(repo: &Repo, commit: &str) -> Result<()> {
    repo.git
        .command("update-ref -m")
        .args([PUSH_REFLOG_MESSAGE, &repo.tracking_ref(), commit])
        .run()?;
    set_upstream(repo)
}
