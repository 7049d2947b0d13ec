//! What the server and the proxy both need to know of Gitea and Forgejo.

use serde_json::Value;

use crate::{HostRule, Repository};

/// The prefix of the REST API's paths.
pub const API_ROOT: &str = "/api/v1";

/// The starts of a title that make a pull request a draft, unless the server sets others.
pub const DRAFT_PREFIXES: [&str; 2] = ["WIP:", "[WIP]"];

/// The URL of a repository in the API.
pub fn repository_url(repository: &Repository) -> String {
    let host = HostRule::for_destination(repository.host().clone(), repository.port());
    format!("https://{host}{API_ROOT}/repos/{}", repository.name())
}

/// A pull request's branch, if that is a branch of the repository itself.
///
/// Anyone who can read a repository can open a pull request by pushing to `refs/for/…` (AGit). It
/// then names the repository as its source, but has no branch there.
pub fn own_branch(pull: &Value) -> Option<&str> {
    let (head, base) = (&pull["head"], &pull["base"]);
    let branch = head["label"].as_str().filter(|branch| !branch.is_empty())?;
    // A closed pull request's branch may have been deleted since.
    let has_branch = head["ref"] == branch || (pull["merged"] == true && pull["flow"] != 1);
    (has_branch && head["repo_id"].is_u64() && head["repo_id"] == base["repo_id"]).then_some(branch)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn neither_a_fork_nor_a_push_to_refs_for_has_a_branch_of_its_own() {
        let is_own = |label: &str, name: &str, repository: i64| {
            let head = json!({"label": label, "ref": name, "repo_id": repository});
            own_branch(&json!({"head": head, "base": {"repo_id": 1}})).is_some()
        };
        assert!(is_own("a/b", "a/b", 1));
        assert!(!is_own("a/b", "a/b", 2) && !is_own("a/b", "refs/pull/1/head", -1));
        assert!(!is_own("", "refs/pull/1/head", 1) && !is_own("me/topic", "refs/pull/1/head", 1));
    }
}
