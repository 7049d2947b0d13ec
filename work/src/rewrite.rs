//! Rewrites unpushed commits so that they contain only work.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::history::{History, log, published};
use crate::policy::Policy;
use crate::repo::Repo;

/// Returns `tip`, or a copy of it whose unpushed commits contain only work. A commit with no work
/// in it is dropped, and `None` means that no commit is left.
pub(crate) fn filter_commits(policy: &mut Policy, tip: &str) -> Result<Option<String>> {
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
        let filtered = policy.filter_tree(&trees, tree)?;
        if filtered == *tree && parents == *old_parents {
            continue;
        }
        let is_emptied = parents.len() < 2 && filtered == trees[0] && filtered != *tree;
        let copy = if is_emptied {
            parents.first().cloned()
        } else {
            Some(recommit(repo, commit, &filtered, &parents)?)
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

/// Copies a commit with a new tree and parents. The author, dates and message stay the same.
fn recommit(repo: &Repo, commit: &str, tree: &str, parents: &[String]) -> Result<String> {
    let shown = repo
        .git
        .command("log -1 --date=raw --format=%an%n%ae%n%ad%n%cn%n%ce%n%cd%n%B")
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
        .fold(repo.git.clone(), |git, (name, value)| git.with_variable(name, value));
    let signs =
        git.command("config --bool commit.gpgSign").text().is_ok_and(|value| value == "true");
    let command = git
        .command("commit-tree")
        .args(signs.then_some("-S"))
        .args(parents.iter().flat_map(|parent| ["-p", parent]));
    command.arg(tree).input(format!("{}\n", fields.next().unwrap_or_default())).text()
}

/// Rewrites `HEAD` with [`filter_commits`]. The files do not change, so whatever is removed from a
/// commit becomes uncommitted again.
pub(crate) fn filter_commits_at_head(policy: &mut Policy) -> Result<()> {
    let (git, Some(head)) = (&policy.repo.git, policy.repo.head()) else { return Ok(()) };
    let filtered = filter_commits(policy, &head)?;
    match &filtered {
        Some(same) if *same == head => return Ok(()),
        Some(commit) => git
            .command("update-ref -m")
            .args(["berth: leave out what is not work", "HEAD", commit])
            .run()?,
        None => git.command("update-ref -d HEAD").run()?,
    };
    let changes = git.changes(&head, &git.tree_id(filtered.as_deref())?)?;
    git.set_entries(changes.iter().map(|change| (&change.path, &change.new)))
}
