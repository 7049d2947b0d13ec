//! Pushes the session's branch, and explains a push that fails.

use super::commit::unresolved_error;
use super::subjects;
use crate::error::{Error, Result};
use crate::git::PushFailure;
use crate::history::History;
use crate::path::GitPath;
use crate::policy::{Destination, Policy, count_conflicts};
use crate::repo::Repo;
use crate::request::Report;
use crate::rewrite::{filter_commits, filter_commits_at_head};
use crate::sync::{self, PUSH};

/// How many times to try when someone pushes between berth's fetch and its push.
const MAX_PUSH_ATTEMPTS: usize = 5;

/// Merges new remote commits, and pushes. Returns the commit that the remote now has, or `None` if
/// there was nothing to push.
pub(super) fn push(policy: &mut Policy) -> Result<Option<String>> {
    let repo = policy.repo;
    // Untranslated messages, so that `PushFailure` can read them. `LC_ALL` would also change the
    // hooks' encoding.
    let git = repo.git.with_variable("LANGUAGE", "C");
    for attempt in 1.. {
        let remote = sync::fetch(repo)?;
        filter_branch(policy)?;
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
        let command = git.command_with_hooks(PUSH).args(sync::push_arguments(
            repo,
            &tip,
            remote.tip.as_deref(),
        ));
        match command.stream(|line| (repo.report)(Report::Output(line)))? {
            Ok(()) => return sync::record_push(repo, &tip).map(|()| Some(tip)),
            Err(_)
                if attempt < MAX_PUSH_ATTEMPTS
                    && sync::fetch(repo).is_ok_and(|now| now.tip != remote.tip) => {}
            Err(output) => return Err(explain_failure(repo.branch(), &output)),
        }
    }
    Ok(None)
}

fn is_merged(repo: &Repo, commit: &str) -> bool {
    History::read(repo).is_ok_and(|history| history.squashed.contains(commit))
        || repo.target_tip().is_some_and(|base| repo.git.is_ancestor(commit, &base))
}

fn filter_branch(policy: &mut Policy) -> Result<()> {
    filter_commits_at_head(policy)?;
    let git = &policy.repo.git;
    // A later commit may have resolved them.
    let has_markers = |path: &&GitPath| {
        git.command("cat-file blob")
            .arg(path.with_prefix("HEAD:"))
            .run()
            .is_ok_and(|content| count_conflicts(&content) > 0)
    };
    let marked: Vec<_> = policy.unresolved.iter().filter(has_markers).collect();
    if !marked.is_empty() {
        return Err(unresolved_error(marked));
    }
    Ok(())
}

/// Uploads Git LFS objects. Git LFS does this in a hook, but a repository's own hooks often replace
/// that hook.
fn upload_large_files(repo: &Repo, tip: &str) -> Result<()> {
    if !repo.git_dir.join("lfs/objects").is_dir() {
        return Ok(());
    }
    repo.git.command("lfs push").args([&repo.remote(), tip]).run().map(drop)
}

fn explain_failure(branch: &str, output: &str) -> Error {
    match PushFailure::classify(output) {
        PushFailure::WorkflowPermission => Error::Git(format!(
            "GitHub refused the push of {branch}, because it changes .github/workflows and the \
             token lacks that permission. A classic token needs the scope `workflow`. A \
             fine-grained token or an App needs the permission \"Workflows: write\". Store such a \
             token with `berth git connect`, or get the work with `berth --teleport` and push it \
             yourself"
        )),
        PushFailure::Authentication => Error::Git(format!(
            "cannot push {branch}. Store a token with write access: `berth git connect HOST`. git \
             said:\n{output}"
        )),
        PushFailure::Transport => Error::Git(format!(
            "cannot push {branch}. Try again with `berth session pr`. git said:\n{output}"
        )),
        PushFailure::Rejected => Error::Fixable(format!(
            "a hook or the git host refused the push of {branch}:\n{output}"
        )),
    }
}

/// Pushes what is committed, for a session that is leaving its runner. It runs no hook.
pub(crate) fn push_commits(repo: &Repo) -> Result<()> {
    let mut policy = Policy::new(repo, Destination::Branch)?;
    let Some(tip) =
        repo.git.commit_id(&repo.branch_ref()).filter(|tip| repo.start.as_ref() != Some(tip))
    else {
        return Ok(());
    };
    // The session's files are already stored, so the checkout must not change, and nothing can be
    // merged.
    if let Some(tip) = filter_commits(&mut policy, &tip)? {
        if !policy.unresolved.is_empty() {
            return Err(unresolved_error(&policy.unresolved));
        }
        upload_large_files(repo, &tip)?;
        repo.git
            .command(PUSH)
            .args([repo.remote(), format!("{tip}:{}", repo.branch_ref())])
            .run()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_for_workflows_names_the_permission() {
        let output = "! [remote rejected] a -> a (refusing to allow a GitHub App to create or \
                      update workflow `.github/workflows/ci.yml` without `workflows` permission)";
        let error = explain_failure("a", output);
        assert!(matches!(error, Error::Git(message) if message.contains("Workflows: write")));
        assert!(matches!(
            explain_failure("a", "remote: error: File big.bin is 120.00 MB"),
            Error::Fixable(_)
        ));
    }
}
