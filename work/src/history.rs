//! Whose commits are whose, and taking out of unpushed commits what is no work.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::policy::Policy;
use crate::repo::Repo;

const FILE: &str = "history.json";

/// What berth remembers of the branch, beyond git's own logs of its refs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// Commits that berth wrote in place of the session's own.
    rewritten: BTreeSet<String>,
    /// Other people's commits that it has taken in, the oldest first.
    pub(crate) received: Vec<String>,
    /// The branch's tip before and after each time that a person rewrote it.
    pub(crate) rewrites: Vec<(String, String)>,
    /// Tips whose history may go, because it was squashed or rebased into the base.
    pub(crate) squashed: BTreeSet<String>,
    /// Tips that a forced push has replaced with no loss to anyone else.
    pub(crate) checked: BTreeSet<String>,
    /// The branch, commit and pull request of the last delivery.
    pub(crate) proposed: Option<(String, String, Option<String>)>,
}

impl History {
    pub(crate) fn read(repo: &Repo) -> Result<Self> {
        repo.notes().read(FILE)
    }

    pub(crate) fn update(repo: &Repo, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut history = Self::read(repo)?;
        change(&mut history);
        repo.notes().write(FILE, &history)
    }
}

/// The commits that a ref has pointed to, the latest first, each with the reason that git gives.
pub(crate) fn reflog(repo: &Repo, name: &str) -> Vec<(String, String)> {
    let lines = repo
        .git
        .call("log --walk-reflogs --format=%H%x20%gs")
        .args([name, "--"])
        .lines()
        .unwrap_or_default();
    lines
        .iter()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, reason)| (id.into(), reason.into()))
        .collect()
}

/// Whether this entry of `HEAD`'s log is for a commit that was made here, and not just moved to.
fn is_creation(reason: &str) -> bool {
    let (action, detail) = reason.split_once(": ").unwrap_or((reason, ""));
    let rebase_steps = ["(pick)", "(reword)", "(squash)", "(fixup)", "(continue)", "(edit)"];
    let creates =
        matches!(action.split(' ').next(), Some("commit" | "revert" | "cherry-pick" | "am"))
            || rebase_steps.iter().any(|step| action.ends_with(step))
            || detail.starts_with("Merge made by");
    creates && !detail.eq_ignore_ascii_case("fast-forward")
}

/// `git log` for the commits that `included` has and `excluded` lacks, the oldest first. Missing
/// ones are passed over.
pub(crate) fn log<'a>(
    repo: &Repo,
    flags: &str,
    included: &str,
    excluded: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<String>> {
    let input: String = [format!("{included}\n")]
        .into_iter()
        .chain(excluded.into_iter().map(|id| format!("^{id}\n")))
        .collect();
    repo.git
        .call(&format!("log --reverse --topo-order --ignore-missing {flags} --stdin"))
        .input(input)
        .lines()
}

/// The commits of `tip` that no remote has, and that `other` has no copy of, the oldest first.
pub(crate) fn unpushed_commits(repo: &Repo, tip: &str, other: &str) -> Result<Vec<String>> {
    let published = ["--not", "--remotes", "--glob=refs/berth/uploaded/*", other];
    let mut commits = repo
        .git
        .call("rev-list --reverse --no-merges")
        .arg(tip)
        .args(published)
        .args(&repo.start)
        .lines()?;
    if !commits.is_empty() {
        let marks = repo.git.call("cherry").args([other, tip]).lines()?;
        commits.retain(|commit| marks.contains(&format!("+ {commit}")));
    }
    Ok(commits)
}

pub(crate) struct Commit {
    pub(crate) id: String,
    /// The author's address and time.
    pub(crate) author: String,
    pub(crate) subject: String,
}

/// As [`log`], without merges. `included` may have a commit on each line.
pub(crate) fn commits(repo: &Repo, included: &str, excluded: &[String]) -> Result<Vec<Commit>> {
    let parse = |line: &String| {
        let mut fields = line.splitn(3, '\t').map(str::to_owned);
        Some(Commit { id: fields.next()?, author: fields.next()?, subject: fields.next()? })
    };
    Ok(log(repo, "--no-merges --format=%H%x09%ae%x20%at%x09%s", included, excluded)?
        .iter()
        .filter_map(parse)
        .collect())
}

/// Other people's commits that would be lost if `replacement` took the place of `tip`, the oldest
/// first.
///
/// A commit is not lost if it has been in this checkout and `replacement` has a rebased copy of it.
/// When in doubt, a commit is somebody else's.
pub(crate) fn at_risk(repo: &Repo, tip: &str, replacement: &str) -> Result<Vec<String>> {
    let (history, heads) = (History::read(repo)?, reflog(repo, "HEAD"));
    let safe: Vec<_> = history
        .squashed
        .iter()
        .cloned()
        .chain(repo.target_tip())
        .chain([replacement.into()])
        .collect();
    let dropped = commits(repo, tip, &safe)?;
    if dropped.is_empty() {
        return Ok(Vec::new());
    }
    let seen: Vec<_> = heads.iter().map(|(id, _)| id.clone()).chain(safe).collect();
    let unseen: BTreeSet<_> =
        commits(repo, tip, &seen)?.into_iter().map(|commit| commit.id).collect();
    let copies = commits(repo, replacement, &[tip.into()])?;
    let copies: BTreeSet<_> = copies.iter().map(|copy| (&copy.author, &copy.subject)).collect();

    // Every commit that the branch is known to have had. A rebased or amended copy keeps its author
    // and time.
    let earlier =
        reflog(repo, &repo.tracking_ref()).into_iter().map(|(id, _)| id).chain(repo.start.clone());
    let tips = earlier.chain([tip.into()]).collect::<Vec<_>>().join("\n");
    let base = Vec::from_iter(repo.target_tip());
    let before_session =
        repo.start.as_ref().map_or(Ok(Vec::new()), |start| commits(repo, start, &base))?;
    let mut made_here: BTreeSet<_> =
        heads.iter().filter(|(_, reason)| is_creation(reason)).map(|(id, _)| id).collect();
    made_here.extend(&history.rewritten);
    for commit in &before_session {
        made_here.remove(&commit.id);
    }
    let others =
        commits(repo, &tips, &base)?.into_iter().filter(|commit| !made_here.contains(&commit.id));
    let others: BTreeSet<_> = others.map(|commit| commit.author).collect();

    let is_own =
        |commit: &Commit| made_here.contains(&commit.id) && !others.contains(&commit.author);
    let is_copied = |commit: &Commit| {
        !unseen.contains(&commit.id) && copies.contains(&(&commit.author, &commit.subject))
    };
    Ok(dropped
        .into_iter()
        .filter(|commit| !is_own(commit) && !is_copied(commit))
        .map(|commit| commit.id)
        .collect())
}

/// The tips of the history that others have already.
pub(crate) fn published(repo: &Repo) -> Result<Vec<String>> {
    let tips = repo
        .git
        .call("for-each-ref --format=%(objectname) refs/remotes refs/berth/uploaded")
        .lines()?;
    Ok(tips.into_iter().chain(repo.start.clone()).collect())
}

/// Returns `tip`, or a copy of it whose unpushed commits hold only work. A commit that holds
/// nothing else goes.
pub(crate) fn screen_commits(policy: &mut Policy, tip: &str) -> Result<Option<String>> {
    let (repo, git) = (policy.repo, &policy.repo.git);
    let published = published(repo)?;
    let mut copies = BTreeMap::<String, Option<String>>::new();
    for line in log(repo, "--format=%H%x20%T%x20%P", tip, &published)? {
        let [commit, tree, old_parents @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let copy_of =
            |parent: &&str| copies.get(*parent).cloned().unwrap_or(Some(parent.to_string()));
        let parents: Vec<_> = old_parents.iter().filter_map(copy_of).collect();
        let mut trees =
            parents.iter().map(|parent| git.tree_id(Some(parent))).collect::<Result<Vec<_>>>()?;
        if trees.is_empty() {
            trees.push(git.tree_id(None)?);
        }
        let screened = policy.screen(&trees, tree)?;
        if screened == *tree && parents == *old_parents {
            continue;
        }
        let is_emptied = parents.len() < 2 && screened == trees[0] && screened != *tree;
        let copy = if is_emptied {
            parents.first().cloned()
        } else {
            Some(recommit(repo, commit, &screened, &parents)?)
        };
        copies.insert(commit.to_string(), copy);
    }
    if policy.is_for_branch() && !copies.is_empty() {
        let made = copies
            .values()
            .flatten()
            .filter(|copy| !published.iter().any(|tip| git.is_ancestor(copy, tip)));
        History::update(repo, |history| history.rewritten.extend(made.cloned()))?;
    }
    Ok(copies.remove(tip).unwrap_or(Some(tip.into())))
}

/// A commit with the same author, dates and message.
fn recommit(repo: &Repo, commit: &str, tree: &str, parents: &[String]) -> Result<String> {
    let shown = repo
        .git
        .call("log -1 --date=raw --format=%an%n%ae%n%ad%n%cn%n%ce%n%cd%n%B")
        .arg(commit)
        .text()?;
    let names = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_AUTHOR_DATE",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
        "GIT_COMMITTER_DATE",
    ];
    let mut fields = shown.splitn(names.len() + 1, '\n');
    let git = names
        .into_iter()
        .zip(fields.by_ref())
        .fold(repo.git.clone(), |git, (name, it)| git.with_variable(name, it));
    let signs = git.call("config --bool commit.gpgSign").text().is_ok_and(|value| value == "true");
    let call = git
        .call("commit-tree")
        .args(signs.then_some("-S"))
        .args(parents.iter().flat_map(|parent| ["-p", parent]));
    call.arg(tree).input(format!("{}\n", fields.next().unwrap_or_default())).text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_that_was_made_here_counts_as_made_here() {
        let made = [
            "commit: a",
            "commit (amend): a",
            "pull --rebase (pick): a",
            "merge b: Merge made by the 'ort' strategy.",
        ];
        let reached = [
            "merge b: Fast-forward",
            "pull: Fast-forward",
            "cherry-pick: fast-forward",
            "rebase (start): checkout b",
            "rebase (finish): returning to refs/heads/a",
            "reset: moving to b",
            "checkout: moving from a to b",
        ];
        assert!(made.into_iter().all(is_creation) && !reached.into_iter().any(is_creation));
    }
}
