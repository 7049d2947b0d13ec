//! Keeping a checkout in step with its branch on the remote, so that nobody else's commit is lost.

use std::fs;

use crate::error::{Error, Result};
use crate::history::{History, at_risk, reflog};
use crate::path::some_of;
use crate::repo::Repo;
use crate::request::ReplacedTip;

/// What git writes in a tracking ref's log when this checkout has pushed.
pub(crate) const PUSHED: &str = "update by push";

/// The branch on the remote.
pub(crate) struct Remote {
    pub(crate) tip: Option<String>,
    /// Whether it has moved since this checkout last heard of it.
    has_moved: bool,
}

/// Fetches the session's branch and the base branch.
pub(crate) fn fetch(repo: &Repo) -> Result<Remote> {
    let known = repo.git.commit_id(&repo.tracking_ref());
    // A pattern may match nothing, and a plain name may not.
    let refspec = |name: &str| format!("+refs/heads/{name}*:refs/remotes/origin/{name}*");
    let refspecs = [repo.branch().to_owned()]
        .into_iter()
        .chain(repo.target_branch())
        .map(|name| refspec(&name));
    repo.git
        .call("fetch --quiet --no-recurse-submodules --no-prune")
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

/// So that a plain `git pull` and `git status` know the branch.
pub(crate) fn set_upstream(repo: &Repo) -> Result<()> {
    let key = |name| format!("branch.{}.{name}", repo.branch());
    if !repo.git.call("config").arg(key("merge")).succeeds() {
        repo.git.call("config").args([key("remote"), "origin".into()]).run()?;
        repo.git.call("config").args([key("merge"), repo.branch_ref()]).run()?;
    }
    Ok(())
}

/// The git command that has stopped halfway, if one has.
pub(crate) fn unfinished(repo: &Repo) -> Option<&'static str> {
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

pub(crate) fn before_turn(repo: &Repo) -> Result<()> {
    let remote = fetch(repo)?;
    let own = repo.git.commit_id(&repo.branch_ref());
    if unfinished(repo).is_some() {
        return Ok(());
    } else if repo.is_on_branch()
        || own.as_ref().is_some_and(|own| repo.git.is_ancestor(own, "HEAD"))
    {
        return integrate(repo, &remote);
    }
    // The agent is looking at another branch, and is left there.
    match remote.tip.filter(|tip| own.is_none_or(|own| repo.git.is_ancestor(&own, tip))) {
        Some(tip) => repo.git.call("update-ref").args([repo.branch_ref(), tip]).run().map(drop),
        None => Ok(()),
    }
}

/// Afterwards, pushing `HEAD` by force loses nothing of anyone else's.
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
        let is_theirs = log.first().is_some_and(|(_, reason)| reason != PUSHED);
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
                "Someone has rewritten {branch}, and {} now follows their history.",
                repo.name()
            );
            repo.notice(message);
        } else {
            merge_theirs(repo, tip, &head)?;
        }
    }
    // The branch has been deleted, and the next push makes it again.
    if let Some((last, _)) = log.first().filter(|_| remote.tip.is_none())
        && !at_risk(repo, last, &head)?.is_empty()
    {
        merge_theirs(repo, last, &head)?;
    }
    // A branch that was there before the session is not berth's to start afresh.
    log.first()
        .filter(|_| !repo.continues_branch)
        .map_or(Ok(()), |(pushed, _)| follow_squash(repo, pushed))
}

fn merge_theirs(repo: &Repo, tip: &str, head: &str) -> Result<()> {
    let (git, branch, theirs) = (&repo.git, repo.branch(), at_risk(repo, tip, head)?);
    let Some(first) = theirs.first() else {
        // A person's merge, such as of the base branch, is no commit at risk. It is wanted all the
        // same.
        let is_new =
            !reflog(repo, "HEAD").iter().any(|(id, _)| id == tip) && !git.is_ancestor(tip, head);
        let is_pushed = reflog(repo, &repo.tracking_ref())
            .iter()
            .any(|(id, reason)| id == tip && reason == PUSHED);
        let is_squashed = History::read(repo)?.squashed.contains(tip);
        return if is_new && !is_pushed && !is_squashed { merge(repo, tip) } else { Ok(()) };
    };
    // If the agent has amended or dropped the commits that theirs follow, its version of those
    // stands.
    let is_dropped = |parent: &String| {
        let was_here = reflog(repo, "HEAD").iter().any(|(id, _)| id == parent);
        was_here
            && !git.is_ancestor(parent, head)
            && repo.start.as_ref().is_none_or(|it| !git.is_ancestor(parent, it))
    };
    if let Some(parent) = git.commit_id(&format!("{first}^")).filter(is_dropped) {
        let message = format!("Supersede the earlier commits of {branch}");
        let joined = git
            .call("commit-tree HEAD^{tree} -p HEAD -p")
            .args([&parent, "-m", &message])
            .text()?;
        git.call("update-ref -m").args([&format!("commit: {message}"), "HEAD", &joined]).run()?;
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
        .call("log --no-walk=unsorted --format=%s%x20(%an)")
        .args(theirs.iter().take(100))
        .lines()?;
    let (name, subjects) = (repo.name(), some_of(subjects));
    repo.notice(match is_restoring {
        true => format!(
            "Merged back into {name} other people's commits that a turn had dropped: {subjects}"
        ),
        false => format!("Pulled into {name} what others have pushed to {branch}: {subjects}"),
    });
    Ok(())
}

fn merge(repo: &Repo, tip: &str) -> Result<()> {
    let message = format!("Merge what others have pushed to {}", repo.branch());
    let what = format!("what others have pushed to {}", repo.branch());
    apply(repo, "merge --ff --allow-unrelated-histories -m", &[&message, tip], &what)
}

/// Once a pull request has been squashed or rebased into its base, the next one must not repeat its
/// commits.
fn follow_squash(repo: &Repo, pushed: &str) -> Result<()> {
    let git = &repo.git;
    let Some(base) = repo.target_tip().filter(|_| git.is_ancestor(pushed, "HEAD")) else {
        return Ok(());
    };
    let Ok(fork) = git.call("merge-base").args([pushed, &base]).text() else { return Ok(()) };
    if fork == pushed || fork == base || git.tree_id(Some(&fork))? == git.tree_id(Some(pushed))? {
        return Ok(());
    }
    let is_in_base = |tip: &str| {
        let marks = git.call("cherry").args([&base, tip]).lines().unwrap_or_default();
        !marks.is_empty() && marks.iter().all(|line| line.starts_with('-'))
    };
    let squashed = git
        .call("commit-tree --no-gpg-sign -m squashed -p")
        .args([fork, format!("{pushed}^{{tree}}")])
        .text()?;
    if is_in_base(&squashed) || is_in_base(pushed) {
        History::update(repo, |history| history.squashed.extend([pushed.into()]))?;
        let target = repo.target_branch().unwrap_or_default();
        apply(repo, "rebase --onto", &[&base, pushed], &target)?;
        let message = format!(
            "{} has been merged into {target}, so {} now follows {target}.",
            repo.branch(),
            repo.name()
        );
        repo.notice(message);
    }
    Ok(())
}

/// Runs a merge, a rebase or a cherry-pick, which brings in `what`. A conflict stays in the files,
/// for the agent.
pub(crate) fn apply(repo: &Repo, command: &str, arguments: &[&str], what: &str) -> Result<()> {
    let git = repo.git.with_setting("merge.autoStash=true").with_setting("rebase.autoStash=true");
    let (before, outcome) = (repo.head(), git.call(command).args(arguments).run());
    let conflicts = git.call("diff --name-only -z --diff-filter=U").paths()?;
    if !conflicts.is_empty() {
        let finish = unfinished(repo)
            .map_or(String::new(), |command| format!(", and run `git {command} --continue`"));
        return Err(Error::Fixable(format!(
            "the session's changes conflict with {what}, in {}. Resolve the conflicts so that both changes are kept, \
             `git add` the files{finish}",
            some_of(conflicts)
        )));
    }
    outcome
        .map_err(|error| Error::Fixable(format!("the session cannot take in {what}: {error}")))?;
    let changes = before.map_or(Ok(Vec::new()), |before| git.changes(&before, "HEAD"))?;
    for change in changes.iter().filter(|change| change.new.is_submodule()) {
        if let Err(error) =
            git.call("submodule update --init --recursive --").arg(change.path.after("")).run()
        {
            repo.notice(format!(
                "The submodule {}{} could not be updated: {error}",
                repo.prefix, change.path
            ));
        }
    }
    Ok(())
}

/// Moves the branch on the remote to `commit`, if it is still at `expected`.
pub(crate) fn push_arguments(repo: &Repo, commit: &str, expected: Option<&str>) -> [String; 3] {
    let lease =
        format!("--force-with-lease={}:{}", repo.branch_ref(), expected.unwrap_or_default());
    [lease, repo.remote(), format!("{commit}:{}", repo.branch_ref())]
}

pub(crate) const PUSH: &str = "push --quiet --no-follow-tags --no-signed --recurse-submodules=no";

/// git does this itself only for a remote with a name and a matching refspec.
pub(crate) fn note_push(repo: &Repo, commit: &str) -> Result<()> {
    repo.git.call("update-ref -m").args([PUSHED, &repo.tracking_ref(), commit]).run()?;
    set_upstream(repo)
}

/// Undoes a forced push of the agent's that has removed someone else's commit, and pushes both
/// instead.
pub(crate) fn protect(repo: &Repo, replaced: &[ReplacedTip]) -> Result<()> {
    let (git, log, checked) =
        (&repo.git, reflog(repo, &repo.tracking_ref()), History::read(repo)?.checked);
    // The proxy also knows the tips that this checkout never fetched.
    let reported = replaced
        .iter()
        .filter(|tip| Some(tip.repository) == repo.repository)
        .map(|tip| tip.commit.clone());
    let logged =
        log.windows(2).take_while(|pair| pair[0].1 == PUSHED).map(|pair| pair[1].0.clone());
    let is_kept =
        |old: &String| checked.contains(old) || git.is_ancestor(old, &repo.tracking_ref());
    let candidates: Vec<_> = reported.rev().chain(logged).filter(|old| !is_kept(old)).collect();
    for old in candidates {
        let Some(tip) = fetch(repo)?.tip else { break };
        if git.commit_id(&old).is_none() {
            let lost =
                |error| Error::Git(format!("a forced push replaced the commit {old}, and {error}"));
            git.call("fetch --quiet --no-recurse-submodules")
                .args([&repo.remote(), &old])
                .run()
                .map_err(lost)?;
        }
        if at_risk(repo, &old, &tip)?.is_empty() {
            History::update(repo, |history| history.checked.extend([old]))?;
            continue;
        }
        let (mut current, has_newer) = (tip.clone(), !at_risk(repo, &tip, &old)?.is_empty());
        if !has_newer {
            // Whatever becomes of the merge, the remote has their commits again.
            git.call(PUSH).args(push_arguments(repo, &old, Some(&tip))).run()?;
            note_push(repo, &old)?;
            current = old.clone();
        }
        let message = format!(
            "A forced push removed other people's commits from {}. berth puts them back.",
            repo.branch()
        );
        repo.notice(message);
        // Commits that the agent has not pushed itself wait for their delivery.
        if has_newer || (repo.head().as_ref() == Some(&tip) && unfinished(repo).is_none()) {
            [&tip, &old].into_iter().try_for_each(|theirs| {
                merge_theirs(repo, theirs, &repo.head().unwrap_or_default())
            })?;
            let merged = repo.head().unwrap_or_default();
            git.call(PUSH).args(push_arguments(repo, &merged, Some(&current))).run()?;
            note_push(repo, &merged)?;
        }
    }
    Ok(())
}
