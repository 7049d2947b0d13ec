//! Exports a session's work as a patch or a bundle. The checkout's files, index and branches are
//! not changed.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use berth_tree::TempTree;

use crate::changes::{find_hidden, work_tree};
use crate::error::{Error, Result};
use crate::git::{Change, Entry};
use crate::history::{Commit, History, commits};
use crate::large_patch;
use crate::left_out::Reason;
use crate::path::GitPath;
use crate::policy::{Destination, Policy};
use crate::repo::Repo;
use crate::request::{Report, Request};
use crate::rewrite::filter_commits;

/// Makes git write new objects to a temporary folder, so that no checkpoint stores them.
fn use_scratch_objects(repo: &mut Repo) -> Result<TempTree> {
    let folder = repo.state_dir().temp_dir()?;
    fs::create_dir(folder.path().join("info"))?;
    fs::write(folder.path().join("info/alternates"), "../../objects\n")?;
    repo.git = repo
        .git
        .with_variable("GIT_OBJECT_DIRECTORY", folder.path())
        .with_setting("commit.gpgSign=false");
    Ok(folder)
}

/// Returns the commit that the work is based on, and the tree of all its files.
///
/// The commit is `HEAD`, unless a turn only checked out another commit to look at it, and left its
/// work on the session's branch.
fn current_state(policy: &mut Policy) -> Result<(Option<String>, String)> {
    let (repo, git) = (policy.repo, &policy.repo.git);
    let head = repo.head();
    let tree = work_tree(policy)?;
    find_hidden(policy)?;
    let is_elsewhere = |tip: &String| !repo.is_on_branch() && !git.is_ancestor(tip, "HEAD");
    let Some(tip) = git.commit_id(&repo.branch_ref()).filter(is_elsewhere) else {
        return Ok((head, tree));
    };
    let at_head = git.tree_id(head.as_deref())?;
    let known = ["--not", "--remotes", "--glob=refs/berth/uploaded/*"];
    let has_unpushed = |from: &str, other: &str| {
        git.command("rev-list -1")
            .arg(from)
            .args(known)
            .arg(other)
            .text()
            .is_ok_and(|commits| !commits.is_empty())
    };
    if policy.filter_tree(std::slice::from_ref(&at_head), &tree)? == at_head
        && !has_unpushed("HEAD", &tip)
    {
        return Ok((Some(tip.clone()), git.tree_id(Some(&tip))?));
    } else if repo.start.as_ref() != Some(&tip) {
        policy.left_out.add(Reason::Branch, &GitPath(repo.branch().into()));
    }
    Ok((head, tree))
}

/// Prints a patch of the work in all checkouts.
pub(crate) fn diff(request: &Request, report: &dyn Fn(Report)) -> Result<()> {
    for_each_repo(request, report, |repo| {
        let Compared { trees, large } = compare(repo)?;
        let prefixes =
            [format!("--src-prefix=a/{}", repo.prefix), format!("--dst-prefix=b/{}", repo.prefix)];
        repo.git
            .command("diff-tree --patch --binary --find-renames")
            .args(prefixes)
            .args(trees)
            .print()?;
        large.iter().try_for_each(|file| large_patch::print(&repo.git, &repo.prefix, file))
    })
}

/// Runs `export` on each checkout and submodule. The objects that it writes last until it returns.
pub(crate) fn for_each_repo(
    request: &Request,
    report: &dyn Fn(Report),
    mut export: impl FnMut(&Repo) -> Result<()>,
) -> Result<()> {
    for checkout in &request.checkouts {
        match Repo::open(request, checkout, report) {
            Ok(repo) => {
                for mut repo in repo.with_submodules() {
                    let _objects = use_scratch_objects(&mut repo)?;
                    export(&repo)?;
                }
            }
            Err(error) if checkout.directory == request.checkouts[0].directory => {
                return Err(error);
            }
            Err(error) => report(Report::Notice(format!("Left out: {error}"))),
        }
    }
    Ok(())
}

/// The two sides of a checkout's diff.
pub(crate) struct Compared {
    /// Without the work and with it. Neither has the files of `large`.
    pub(crate) trees: [String; 2],
    /// The changes of files that git must not hold in memory, each with its new size.
    pub(crate) large: Vec<(Change, u64)>,
}

/// Also reports what is left out.
pub(crate) fn compare(repo: &Repo) -> Result<Compared> {
    let mut policy = Policy::new(repo, Destination::User)?;
    let (head, files) = current_state(&mut policy)?;
    let base = base_tree(repo, head.as_deref())?;
    let tree =
        with_large_files(repo, &base, policy.filter_tree(std::slice::from_ref(&base), &files)?)?;
    policy.left_out.report(repo);
    let large = large_patch::find(&repo.git, &base, &tree)?;
    let trees = [without_files(repo, &base, &large)?, without_files(repo, &tree, &large)?];
    Ok(Compared { trees, large })
}

/// Returns `tree` without these files.
fn without_files(repo: &Repo, tree: &str, files: &[(Change, u64)]) -> Result<String> {
    if files.is_empty() {
        return Ok(tree.into());
    }
    let (git, _index) = repo.with_index_of(tree)?;
    git.update_paths("--force-remove", files.iter().map(|(change, _)| &change.path))?;
    git.command("write-tree").text()
}

/// The tree as it would be without the session. That is the start, plus the changes from an
/// upload's user, from the base branch, and from people who pushed to the session's branch. A
/// change that builds on the session's own stays in the diff.
fn base_tree(repo: &Repo, head: Option<&str>) -> Result<String> {
    if let Ok(uploaded) = fs::read_to_string(repo.git_dir.join("berth-upload")) {
        return repo.git.tree_id(Some(uploaded.trim()));
    }
    let fork_point = repo.fork_point();
    let base = repo.git.tree_id(fork_point.as_deref())?;
    let others = head.map_or(Ok(Vec::new()), |head| changes_of_others(repo, head, fork_point))?;
    if others.is_empty() {
        return Ok(base);
    }
    let (git, _index) = repo.with_index_of(&base)?;
    for (old, new) in others {
        let entries: BTreeMap<_, _> =
            git.index_entries("")?.into_iter().map(|(path, entry, _)| (path, entry)).collect();
        let is_as_before = |change: &Change| {
            entries.get(&change.path) == Some(&change.old).filter(|old| old.exists())
        };
        let (whole, partial): (Vec<_>, Vec<_>) =
            git.changes(&old, &new)?.into_iter().partition(is_as_before);
        git.set_entries(whole.iter().map(|change| (&change.path, &change.new)))?;
        for change in partial
            .iter()
            .filter(|change| entries.get(&change.path).is_some_and(|entry| *entry != change.new))
        {
            let patch = git
                .command("diff-tree --patch")
                .args([&old, &new, "--"])
                .arg(change.path.with_prefix(""))
                .run()?;
            git.command("apply --cached --whitespace=nowarn -C1").input(patch).succeeds();
        }
    }
    git.command("write-tree").text()
}

/// The changes in `head` that no turn made, each as the commits before and after.
fn changes_of_others(
    repo: &Repo,
    head: &str,
    fork_point: Option<String>,
) -> Result<Vec<(String, String)>> {
    let git = &repo.git;
    let history = History::read(repo)?;
    let mut all = Vec::new();
    // A session that began on another branch may since have merged the base, or been rebased on to
    // it.
    if let Some((start, tip)) = fork_point.as_ref().zip(repo.target_tip()) {
        let shared = |commit: &str| git.command("merge-base").args([commit, &tip]).text().ok();
        all.extend(
            shared(start)
                .zip(shared(head))
                .filter(|(old, new)| old != new && git.is_ancestor(old, new)),
        );
    }
    all.extend(history.rewrites.into_iter().filter(|(_, new)| git.is_ancestor(new, head)));
    let present = if history.received.is_empty() {
        Vec::new()
    } else {
        commits(repo, head, &Vec::from_iter(fork_point))?
    };
    for id in history.received {
        let shown =
            git.command("log -1 --format=%ae%x20%at%n%s%n%b").arg(&id).text().unwrap_or_default();
        let is_copy = |commit: &Commit| shown.lines().take(2).eq([&commit.author, &commit.subject]);
        // After a crash, the session's own commit can come back from the remote.
        if present.iter().any(is_copy) && !shown.contains(repo.session()) {
            all.push((git.tree_id(git.commit_id(&format!("{id}^")).as_deref())?, id));
        }
    }
    Ok(all)
}

/// Replaces the pointer of each changed Git LFS file with its content, because no server has that
/// content yet.
fn with_large_files(repo: &Repo, base: &str, tree: String) -> Result<String> {
    if !repo.git_dir.join("lfs/objects").is_dir() {
        return Ok(tree);
    }
    let mut changes = repo.git.changes(base, &tree)?;
    let filters = repo.git.filters(changes.iter().map(|change| &change.path))?;
    changes.retain(|change| {
        change.new.is_file() && filters.contains(&(change.path.clone(), "lfs".into()))
    });
    let (git, _index) = repo.with_index_of(&tree)?;
    for change in changes.iter().filter(|change| git.file(&change.path).is_file()) {
        let id = git
            .command("hash-object -w --no-filters --")
            .arg(change.path.with_prefix(""))
            .text()?;
        git.set_entries([(&change.path, &Entry { id, ..change.new.clone() })])?;
    }
    git.command("write-tree").text()
}

/// Prints a git bundle whose one ref, `name`, is a commit of the uncommitted work.
pub(crate) fn bundle(mut repo: Repo, name: &str) -> Result<()> {
    for path in repo.submodule_paths() {
        let differs = |inner: &Repo| inner.head() != inner.start;
        let status = repo
            .git
            .command("status --porcelain --ignore-submodules=none --")
            .arg(path.with_prefix(""))
            .text()?;
        if !status.is_empty() || repo.submodule(&path).as_ref().is_some_and(differs) {
            repo.notice(Reason::Submodule.explain(&format!("{}{path}/", repo.prefix)));
        }
    }
    let _objects = use_scratch_objects(&mut repo)?;
    let git = &repo.git;
    let mut policy = Policy::new(&repo, Destination::User)?;
    let (head, files) = current_state(&mut policy)?;
    let head = head.map(|head| filter_commits(&mut policy, &head)).transpose()?.flatten();
    let head = head.ok_or_else(|| Error::Git("the session's branch has no commit".into()))?;
    let tree = policy.filter_tree(&[git.tree_id(Some(&head))?], &files)?;
    let tree = with_large_files(&repo, repo.fork_point().as_ref().unwrap_or(&head), tree)?;
    policy.left_out.report(&repo);

    let work =
        git.command("commit-tree -m").args(["Uncommitted work", "-p", &head, &tree]).text()?;
    // Write the header here, because `git bundle` would need a ref in the checkout.
    let format = git.command("rev-parse --show-object-format").text()?;
    let needed: String = repo.start.iter().map(|start| format!("-{start}\n")).collect();
    write!(
        std::io::stdout(),
        "# v3 git bundle\n@object-format={format}\n{needed}{work} {name}\n\n"
    )?;
    let revisions = format!("{work}\n{}", needed.replace('-', "^"));
    git.command("pack-objects --quiet --revs --thin --stdout").input(revisions).print()
}
