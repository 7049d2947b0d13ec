//! The kinds of git host, and what is the same for all of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Host, HostRule, Repository, Secret};

keywords!(
    /// The software that a git host runs. Forgejo counts as `gitea`. With `plain`, berth uses only
    /// git itself.
    Forge, "a kind of git host" {
    GitHub = "github",
    GitLab = "gitlab",
    Gitea = "gitea",
    Plain = "plain",
});

impl Forge {
    /// The kind of a well-known public host.
    pub fn of_public_host(host: &Host) -> Option<Self> {
        match host.name()? {
            "github.com" => Some(Self::GitHub),
            name if name.ends_with(".ghe.com") => Some(Self::GitHub),
            "gitlab.com" => Some(Self::GitLab),
            "codeberg.org" | "gitea.com" => Some(Self::Gitea),
            "bitbucket.org" => Some(Self::Plain),
            _ => None,
        }
    }

    /// The name for a message.
    pub fn title(self) -> &'static str {
        match self {
            Self::GitHub => "GitHub",
            Self::GitLab => "GitLab",
            Self::Gitea => "Gitea or Forgejo",
            Self::Plain => "plain git",
        }
    }

    /// The ref under which the repository keeps a pull request's head.
    pub fn pull_request_ref(self, number: u64) -> String {
        match self {
            Self::GitLab => format!("refs/merge-requests/{number}/head"),
            Self::GitHub | Self::Gitea | Self::Plain => format!("refs/pull/{number}/head"),
        }
    }
}

/// Splits a pull request's URL into its repository's URL and what starts with its number.
pub fn split_pull_request_url(url: &str) -> Option<(&str, &str)> {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    ["/-/merge_requests/", "/pull/", "/pulls/"]
        .into_iter()
        .filter_map(|infix| url.rsplit_once(infix))
        .max_by_key(|(repository, _)| repository.len())
}

/// The error message for a feature that needs more than git, on a host of the kind `plain`.
pub fn plain_host_message(host: &HostRule, feature: &str) -> String {
    format!(
        "{feature} needs GitHub, GitLab, Gitea or Forgejo, and berth uses only git on {host}. If it \
         is one of those, run: berth git connect {host} --forge github|gitlab|gitea"
    )
}

/// The error message for a repository that was renamed or transferred.
pub fn moved_message(repository: &Repository, new_url: &str) -> String {
    format!(
        "{} has moved to {new_url:.600}. Use that address for --repo, in routines, and as your \
         checkout's remote",
        repository.name()
    )
}

/// The text that refers to a session on a forge: its URL, or only its id if the URL is local to the
/// server and so useless to other readers.
pub fn session_link(session_url: &str) -> String {
    let is_local = |host: url::Host<&str>| match host {
        url::Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
        url::Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        url::Host::Ipv6(address) => address.is_loopback() || address.is_unspecified(),
    };
    if url::Url::parse(session_url).is_ok_and(|url| url.host().is_some_and(is_local)) {
        format!("berth session `{}`", session_url.rsplit('/').next().unwrap_or_default())
    } else {
        session_url.into()
    }
}

/// Splits a title after the prefix that makes it a draft's, with the space that follows. The first
/// part is empty if there is none.
pub fn split_draft_prefix<'a>(title: &'a str, prefixes: &[&str]) -> (&'a str, &'a str) {
    let rest = prefixes.iter().find_map(|prefix| {
        let (start, rest) = title.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| rest.trim_start())
    });
    title.split_at(title.len() - rest.unwrap_or(title).len())
}

/// The values to enter in a repository's webhook settings. The secret is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Receiver {
    pub url: String,
    pub secret: Secret,
    /// The events to choose, as the host's settings call them.
    #[serde(default)]
    #[schema(required)]
    pub events: Vec<String>,
}

/// The kind of each git host that a user has connected, by `host` or `host:port`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Forges(BTreeMap<String, Forge>);

impl Forges {
    /// Records a host's kind.
    pub fn insert(&mut self, host: &Host, port: u16, forge: Forge) {
        self.0.insert(HostRule::for_destination(host.clone(), port).to_string(), forge);
    }

    /// A host's kind. One that is neither recorded nor well known is plain.
    pub fn at(&self, host: &Host, port: u16) -> Forge {
        let recorded = self.0.get(&HostRule::for_destination(host.clone(), port).to_string());
        recorded.copied().or_else(|| Forge::of_public_host(host)).unwrap_or(Forge::Plain)
    }

    /// The kind of a repository's host.
    pub fn of(&self, repository: &Repository) -> Forge {
        self.at(repository.host(), repository.port())
    }

    /// Whether no host is recorded.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A repository that a user's token can reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RemoteRepository {
    pub url: Repository,
    pub private: bool,
    /// Absent if the repository is empty.
    pub default_branch: Option<String>,
    /// When it last had a push or other activity.
    pub active_at: Option<Timestamp>,
}

/// A branch of a repository on its git host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RemoteBranch {
    pub name: String,
    pub is_default: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_plain_unless_it_is_recorded_or_well_known() {
        let mut forges = Forges::default();
        forges.insert(&"git.test".parse().unwrap(), 3000, Forge::Gitea);
        forges.insert(&"gitlab.com".parse().unwrap(), 443, Forge::Plain);
        for (repository, forge) in [
            ("git.test:3000/acme/app", Forge::Gitea),
            ("git.test/acme/app", Forge::Plain),
            ("gitlab.com/acme/app", Forge::Plain),
            ("codeberg.org/acme/app", Forge::Gitea),
            ("acme.ghe.com/acme/app", Forge::GitHub),
            ("acme/app", Forge::GitHub),
        ] {
            assert_eq!(forges.of(&repository.parse().unwrap()), forge, "{repository}");
        }
    }

    #[test]
    fn a_local_session_url_is_not_linked() {
        for host in ["localhost:8080", "berth.localhost", "127.0.0.1", "[::1]", "0.0.0.0"] {
            let url = format!("http://{host}/sessions/session_1");
            assert_eq!(session_link(&url), "berth session `session_1`");
        }
        let public = "https://berth.test/sessions/session_1";
        assert_eq!(session_link(public), public);
    }

    #[test]
    fn each_forges_pull_request_url_is_split_at_its_number() {
        for (url, repository, rest) in [
            ("https://github.com/a/pulls/pull/7/files#x", "https://github.com/a/pulls", "7/files"),
            ("https://git.test/a/pull/pulls/7", "https://git.test/a/pull", "7"),
            (
                "https://git.test/a/pull/c/-/merge_requests/7?x=/pull/",
                "https://git.test/a/pull/c",
                "7",
            ),
        ] {
            assert_eq!(split_pull_request_url(url), Some((repository, rest)));
        }
        assert_eq!(split_pull_request_url("https://git.test/a/b"), None);
    }
}
