//! Lists a repository's branches. It asks git itself, which every kind of host answers in one
//! request.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::Request;
use berth_protocol::account::GitLogin;
use berth_protocol::forge::{Forge, RemoteBranch};
use berth_protocol::{ErrorCode, Repository, UserId};

use super::Site;
use super::connecting::basic_authorization;
use crate::Control;
use crate::infra::error::{ControlError, Result};

const MAX_BRANCHES: usize = 100;

/// Asks for HEAD and the branches alone, in version 2 of git's protocol. A busy repository has far
/// more other refs.
const LS_REFS: &str =
    "0014command=ls-refs\n0001000csymrefs\n0014ref-prefix HEAD\n001bref-prefix refs/heads/\n0000";

impl Control {
    /// Lists the branches whose names contain `search`. The default branch comes first.
    pub(crate) async fn list_branches(
        self: &Arc<Self>,
        user: &UserId,
        repository: &Repository,
        search: Option<&str>,
    ) -> Result<Vec<RemoteBranch>> {
        let (site, logins) = (Site::of(repository), self.store.logins(user).await?);
        let mut url = repository.to_string();
        let token = self.token_for(user, &logins, repository).await;
        let username = logins.git_login(&site).and_then(|login| login.username.clone());
        let login = token.map(|token| GitLogin { username, token });
        let authorization = login.filter(|_| url.starts_with("https:"));
        let authorization = authorization.map(|login| basic_authorization(&login));
        // Every forge takes this spelling, and one redirects any other.
        if self.forge_at(user, &site).await? != Forge::Plain && !url.ends_with(".git") {
            url += ".git";
        }
        let only_branches = Request::post(format!("{url}/git-upload-pack"))
            .header("git-protocol", "version=2")
            .header("content-type", "application/x-git-upload-pack-request");
        let every_ref = Request::get(format!("{url}/info/refs?service=git-upload-pack"));
        let unreadable = |cause: String| {
            let message = format!("cannot list the branches of {repository}: {cause}");
            ControlError::new(ErrorCode::RepositoryUnreadable, message)
        };
        let mut status = Default::default();
        for (mut request, body) in [(only_branches, LS_REFS), (every_ref, "")] {
            if let Some(authorization) = &authorization {
                request = request.header("authorization", authorization);
            }
            let request = request.body(Bytes::from(body));
            let request = request.map_err(|error| unreadable(error.to_string()))?;
            let response = self.caller.send(request).await;
            let response = response.map_err(|error| unreadable(error.to_string()))?;
            status = response.status();
            if status == 200 && response.body().ends_with(b"0000") {
                let refs = String::from_utf8_lossy(response.body());
                return Ok(branches(&refs, search.unwrap_or_default()));
            }
        }
        Err(unreadable(format!(
            "the host answered {status}. Check the URL. If the repository is private, store a \
             token: berth git connect {}",
            site.name()
        )))
    }
}

/// Reads a list of refs in either version of the protocol. Each line has an id, a name, and maybe
/// attributes.
fn branches(refs: &str, search: &str) -> Vec<RemoteBranch> {
    let default = refs.lines().find_map(|line| {
        let mut words = line.split([' ', '\0']).skip(1);
        words.next().filter(|name| *name == "HEAD")?;
        let target = words.find_map(|word| {
            word.strip_prefix("symref=HEAD:").or(word.strip_prefix("symref-target:"))
        });
        target?.strip_prefix("refs/heads/")
    });
    let search = search.trim().to_lowercase();
    let names = refs
        .lines()
        .filter_map(|line| line.split([' ', '\0']).nth(1)?.strip_prefix("refs/heads/"))
        .filter(|name| name.to_lowercase().contains(&search));
    let mut names: Vec<_> = names.collect();
    names.sort_by_cached_key(|name| (Some(*name) != default, name.to_lowercase() != search, *name));
    let branch = |name: &str| RemoteBranch { name: name.into(), is_default: Some(name) == default };
    names.into_iter().take(MAX_BRANCHES).map(branch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_branch_comes_first_in_either_version_of_the_protocol() {
        let rest = "003dab refs/heads/Fix/a\n003dab refs/heads/main\n003dab refs/tags/v1\n0000";
        for head in [
            "0050ab HEAD symref-target:refs/heads/main\n",
            "001e# service=git-upload-pack\n00000099ab HEAD\0thin-pack symref=HEAD:refs/heads/main\n",
        ] {
            let found = |search| {
                let found = branches(&format!("{head}{rest}"), search).into_iter();
                found
                    .map(|branch| format!("{} {}", branch.name, branch.is_default))
                    .collect::<Vec<_>>()
            };
            assert_eq!(found(""), ["main true", "Fix/a false"]);
            assert_eq!(found(" fix"), ["Fix/a false"]);
        }
        assert!(branches("0000", "").is_empty());
    }
}
