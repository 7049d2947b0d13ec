//! Builds a git tree from a checkout's files, and finds the changes that no tree can contain.

use std::fs;

use crate::baseline::Stamp;
use crate::error::Result;
use crate::filter::{UnfilteredReader, clean};
use crate::git::{Entry, Git};
use crate::history::unpushed_commits;
use crate::left_out::Reason;
use crate::path::GitPath;
use crate::policy::{Dependencies, Policy};
use crate::record::other_files;

/// git looks inside a nested repository only if the index has a file under it.
const PLACEHOLDER: &str = ".berth-placeholder";

/// Returns the tree of the tracked files as they are now, plus the new files that may be work. The
/// index and the files are not changed.
pub(crate) fn work_tree(policy: &mut Policy) -> Result<String> {
    let repo = policy.repo;
    let (git, _index) = repo.with_index_copy()?;
    let declared = repo.submodule_paths();
    let entries = git.index_entries("")?;
    let links = entries.iter().filter(|(_, entry, _)| entry.is_submodule());
    let (submodules, undeclared): (Vec<_>, Vec<_>) =
        links.partition(|(path, ..)| declared.contains(path));
    // `git add` turns a repository that a turn created into a submodule link, which nobody else
    // could fetch.
    let existed_at_start = |path: &GitPath| {
        let in_start = |start| {
            git.command("rev-parse --verify --quiet")
                .arg(path.with_prefix(&format!("{start}:")))
                .succeeds()
        };
        repo.start.as_ref().is_some_and(in_start)
    };
    git.update_paths(
        "--force-remove",
        undeclared.iter().map(|(path, ..)| path).filter(|path| !existed_at_start(path)),
    )?;
    git.command("add --update").run()?;
    // After a merge, a submodule stays at its old commit until it is updated. No turn made that
    // change.
    let is_behind = |path: &GitPath, entry: &Entry| {
        let is_at = |inner: &Git| {
            inner.commit_id(&entry.id).is_none() || inner.is_ancestor("HEAD", &entry.id)
        };
        repo.submodule(path).is_some_and(|submodule| is_at(&submodule.git))
    };
    let behind =
        submodules.iter().filter(|(path, entry, stage)| *stage == 0 && is_behind(path, entry));
    git.set_entries(behind.map(|(path, entry, _)| (path, entry)))?;
    add_new_files(policy, &git)?;
    git.command("write-tree").text()
}

fn add_new_files(policy: &mut Policy, git: &Git) -> Result<()> {
    let mut placeholders = Vec::new();
    let files = loop {
        let mut paths = git.command("ls-files -z --others --exclude-standard").paths()?;
        paths.retain(|path| policy.accepts_new(path));
        let (nested, files): (Vec<_>, Vec<_>) = paths.into_iter().partition(GitPath::is_folder);
        let (worktrees, nested): (Vec<_>, Vec<_>) =
            nested.iter().partition(|path| is_linked_worktree(git, path));
        worktrees.into_iter().for_each(|path| policy.left_out.add(Reason::Worktree, path));
        let more: Vec<_> = nested.iter().map(|path| path.with_suffix(PLACEHOLDER)).collect();
        if more.iter().all(|path| placeholders.contains(path)) {
            break files;
        }
        let empty = Entry { mode: 0o100644, id: git.command("hash-object /dev/null").text()? };
        git.set_entries(more.iter().map(|path| (path, &empty)))?;
        placeholders.extend(more);
    };
    git.update_paths("--force-remove", &placeholders)?;
    // `--remove`, because a background job may delete a file in the meantime.
    git.update_paths("--add --remove --replace", &files)
}

fn is_linked_worktree(git: &Git, folder: &GitPath) -> bool {
    fs::read_to_string(git.file(folder).join(".git")).is_ok_and(|link| link.contains("/worktrees/"))
}

/// Records as left out each change that git does not see.
pub(crate) fn find_hidden(policy: &mut Policy) -> Result<()> {
    let repo = policy.repo;
    let baseline = std::mem::take(&mut policy.baseline);
    let files = baseline.ignored.iter().filter(|(path, _)| !path.is_folder());
    for (path, stamp) in baseline.created.iter().chain(&baseline.replaced).chain(files) {
        let now = Stamp::of_tree(repo, path);
        let file = repo.git.file(path);
        // The files in a folder that took the place of a tracked file count one by one.
        let is_changed = now != *stamp && now.0.is_some() && (path.is_folder() || !file.is_dir());
        // Someone else may since have committed a file of that name.
        let is_in = |commit: String| {
            repo.git.command("cat-file -e").arg(path.with_prefix(&format!("{commit}:"))).succeeds()
        };
        let is_committed = || {
            !baseline.replaced.contains_key(path)
                && !path.is_folder()
                && [repo.tracking_ref()].into_iter().chain(repo.fork_point()).any(is_in)
        };
        if is_changed && !is_committed() && dependencies(policy, path) != Some(Dependencies::Cache)
        {
            let is_from_service =
                policy.services.created(&file) || policy.services.are_writing(&file);
            policy
                .left_out
                .add(if is_from_service { Reason::Service } else { Reason::Setup }, path);
        }
    }
    let mut stored =
        (!baseline.edited.is_empty()).then(|| UnfilteredReader::new(&repo.git)).transpose()?;
    for path in baseline.edited.keys() {
        if let (Some(versions), Ok(content)) =
            (baseline.versions(&repo.state_dir(), path)?, fs::read(repo.git.file(path)))
            && content != versions[1]
            && let Some(stored) = &mut stored
            && clean(&versions, &stored.known(path, &versions[0]), &content).is_none()
        {
            policy.left_out.add(Reason::Setup, path);
        }
    }
    let [_, ignored] = other_files(repo)?;
    for path in ignored {
        let is_known = baseline.has_created(&path)
            || path.folders().any(|folder| baseline.ignored.contains_key(&folder));
        let is_empty = || Stamp::of_tree(repo, &path).0.is_none();
        if !is_known
            && dependencies(policy, &path).is_none()
            && !policy.services.created(&repo.git.file(&path))
            && !is_empty()
        {
            policy.left_out.add(Reason::Ignored, &path);
        }
    }
    policy.baseline = baseline;
    find_marked_unchanged(policy)?;
    find_stashes_and_branches(policy)
}

/// Records edits to files that a turn has marked `assume-unchanged` or `skip-worktree`.
fn find_marked_unchanged(policy: &mut Policy) -> Result<()> {
    let repo = policy.repo;
    let is_marked = |line: &GitPath| line.0[0].is_ascii_lowercase() || line.0[0] == b'S';
    let lines = repo.git.command("ls-files -z -v").paths()?.into_iter().filter(is_marked);
    let mut marked: Vec<_> = lines.map(|line| GitPath(line.0[2..].into())).collect();
    marked.retain(|path| {
        !policy.baseline.replaced.contains_key(path) && repo.git.file(path).exists()
    });
    if marked.is_empty() {
        return Ok(());
    }
    let (git, _index) = repo.with_index_copy()?;
    for flag in ["--no-assume-unchanged", "--no-skip-worktree"] {
        git.update_paths(flag, &marked)?;
    }
    for path in git.command("diff --name-only -z").paths()? {
        if marked.binary_search(&path).is_ok() {
            policy.left_out.add(Reason::Hidden, &path);
        }
    }
    Ok(())
}

fn dependencies(policy: &mut Policy, path: &GitPath) -> Option<Dependencies> {
    policy.enclosing_dependencies(path).map(|(_, kind)| kind)
}

/// Records stashes, and commits that are only on other branches.
fn find_stashes_and_branches(policy: &mut Policy) -> Result<()> {
    let git = &policy.repo.git;
    if policy.repo.head().is_none() {
        return Ok(());
    }
    for stash in git.command("stash list --format=%gd").lines()? {
        policy.left_out.add(Reason::Stash, &GitPath(stash.into()));
    }
    let session_ref = policy.repo.branch_ref();
    let session_tip = git.commit_id(&session_ref);
    for branch in
        git.command("for-each-ref --no-merged=HEAD --format=%(refname) refs/heads").lines()?
    {
        let has_unpushed = |other: &str| {
            unpushed_commits(policy.repo, &branch, other).map(|commits| !commits.is_empty())
        };
        if branch != session_ref
            && has_unpushed("HEAD")?
            && session_tip.as_deref().map_or(Ok(true), has_unpushed)?
        {
            policy
                .left_out
                .add(Reason::Branch, &GitPath(branch.trim_start_matches("refs/heads/").into()));
        }
    }
    Ok(())
}
