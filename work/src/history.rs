//! Works out which commits are the session's own, and which are other people's.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::repo::Repo;

const FILE: &str = "history.json";

/// What berth records about the branch, in addition to git's reflogs. It is stored, so its fields
/// must not be renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// Commits that berth wrote in place of the session's own.
    pub(crate) rewritten: BTreeSet<String>,
    /// Other people's commits that berth has merged, oldest first.
    pub(crate) received: Vec<String>,
    /// The branch's tip before and after each time that a person rewrote it.
    pub(crate) rewrites: Vec<(String, String)>,
    /// Tips whose history may be dropped, because it was squashed or rebased into the base.
    pub(crate) squashed: BTreeSet<String>,
    /// Tips that a force push replaced without losing anyone else's commit.
    pub(crate) checked: BTreeSet<String>,
    /// The branch, commit and pull request URL of the last delivery.
    pub(crate) proposed: Option<(String, String, Option<String>)>,
}

impl History {
    pub(crate) fn read(repo: &Repo) -> Result<Self> {
        repo.state_dir().read(FILE)
    }

    /// The commit and pull request URL of the last delivery, if that was of `branch`.
    pub(crate) fn last_delivery(&self, branch: &str) -> Option<(String, Option<String>)> {
        let (delivered, commit, url) = self.proposed.clone()?;
        (delivered == branch).then_some((commit, url))
    }

    /// Reads the history, applies `change` and stores the result.
    pub(crate) fn update(repo: &Repo, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut history = Self::read(repo)?;
        change(&mut history);
        repo.state_dir().write(FILE, &history)
    }
}

/// The commits that a ref has pointed to, the latest first, each with the reason that git gives.
pub(crate) fn reflog(repo: &Repo, name: &str) -> Vec<(String, String)> {
    let lines = repo
        .git
        .command("log --walk-reflogs --format=%H%x20%gs")
        .args([name, "--"])
        .lines()
        .unwrap_or_default();
    lines
        .iter()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, reason)| (id.into(), reason.into()))
        .collect()
}

/// Whether this message in `HEAD`'s reflog is for a commit that was created in this checkout, and
/// not only checked out or fast-forwarded to.
fn is_creation(reason: &str) -> bool {
    let (action, detail) = reason.split_once(": ").unwrap_or((reason, ""));
    let rebase_steps = ["(pick)", "(reword)", "(squash)", "(fixup)", "(continue)", "(edit)"];
    let creates =
        matches!(action.split(' ').next(), Some("commit" | "revert" | "cherry-pick" | "am"))
            || rebase_steps.iter().any(|step| action.ends_with(step))
            || detail.starts_with("Merge made by");
    creates && !detail.eq_ignore_ascii_case("fast-forward")
}

/// Runs `git log` for the commits that `included` has and `excluded` lacks, oldest first. Revisions
/// that do not exist are ignored.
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
        .command(&format!("log --reverse --topo-order --ignore-missing {flags} --stdin"))
        .input(input)
        .lines()
}

/// The commits of `tip` that no remote has, and that `other` has no copy of, the oldest first.
pub(crate) fn unpushed_commits(repo: &Repo, tip: &str, other: &str) -> Result<Vec<String>> {
    let published = ["--not", "--remotes", "--glob=refs/berth/uploaded/*", other];
    let mut commits = repo
        .git
        .command("rev-list --reverse --no-merges")
        .arg(tip)
        .args(published)
        .args(&repo.start)
        .lines()?;
    if !commits.is_empty() {
        let marks = repo.git.command("cherry").args([other, tip]).lines()?;
        commits.retain(|commit| marks.contains(&format!("+ {commit}")));
    }
    Ok(commits)
}

pub(crate) struct Commit {
    pub(crate) id: String,
    /// The author's email address and time. A rebased or amended copy has the same.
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
pub(crate) fn lost_commits(repo: &Repo, tip: &str, replacement: &str) -> Result<Vec<String>> {
    let history = History::read(repo)?;
    let heads = reflog(repo, "HEAD");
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

/// The tips of the history that others already have.
pub(crate) fn published(repo: &Repo) -> Result<Vec<String>> {
    let tips = repo
        .git
        .command("for-each-ref --format=%(objectname) refs/remotes refs/berth/uploaded")
        .lines()?;
    Ok(tips.into_iter().chain(repo.start.clone()).collect())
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
