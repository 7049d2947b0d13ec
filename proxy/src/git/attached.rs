//! Matches a request to a repository that is attached to the session.

use berth_protocol::Repository;
use berth_protocol::account::GitLogin;
use berth_protocol::github::Api;

use crate::destination::Destination;
use crate::path;

/// The hosts from which github.com serves a repository's files and archives, each with the path
/// prefix before the repository's name.
const DOWNLOAD_HOSTS: [(&str, &str); 3] = [
    ("raw.githubusercontent.com", "/"),
    ("codeload.github.com", "/"),
    ("media.githubusercontent.com", "/media/"),
];

/// The path under which GitLab serves a repository's Git LFS objects.
const GITLAB_LFS: &str = "/gitlab-lfs/objects/";

/// One of the session's repositories, with the login for it.
pub(super) struct Attached {
    pub(super) repository: Repository,
    pub(super) api: Api,
    pub(super) login: Option<GitLogin>,
}

/// The interface of an attached repository that a request uses, with the path below it.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Git(&'a str),
    Api(&'a str),
    /// The route from which gh reads the version of GitHub Enterprise.
    Version,
}

impl Attached {
    /// Which interface of this repository the request uses, if any.
    pub(super) fn target<'a>(&self, to: &Destination, path: &'a str) -> Option<Target<'a>> {
        let name = self.repository.name();
        // GitHub ignores letter case. On another host, another case may be another repository.
        let strip_name = |path: &'a str, is_github: bool| {
            let (start, rest) = path.split_at_checked(name.len())?;
            (start == name || (is_github && start.eq_ignore_ascii_case(name))).then_some(rest)
        };
        if let Some(route) = path.strip_prefix(self.api.rest_root).filter(|_| self.serves_api(to)) {
            if let Some(rest) = route
                .strip_prefix("/repos/")
                .and_then(|rest| path::below(strip_name(rest, true)?, ""))
            {
                return Some(Target::Api(rest));
            } else if route == "/meta" {
                return Some(Target::Version);
            }
        }
        let rest = strip_name(path.strip_prefix('/')?, self.api.host != to.host)
            .filter(|_| self.serves_git(to))?;
        let service = rest.strip_prefix(".git").unwrap_or(rest);
        let is_git = matches!(service, "/info/refs" | "/git-upload-pack" | "/git-receive-pack")
            || is_lfs(service);
        is_git.then_some(Target::Git(service))
    }

    /// The path prefix before the repository's name, if the destination is one of its download
    /// hosts.
    pub(super) fn download_root(&self, to: &Destination) -> Option<&'static str> {
        let is_on_github =
            self.repository.host().name() == Some("github.com") && self.repository.port() == 443;
        let (_, root) = DOWNLOAD_HOSTS
            .into_iter()
            .find(|(host, _)| to.host.name() == Some(host) && to.port == 443)?;
        (is_on_github && self.repository.name().matches('/').count() == 1).then_some(root)
    }

    pub(super) fn has_download(&self, to: &Destination, path: &str) -> bool {
        let Some(root) = self.download_root(to) else { return false };
        let prefix = format!("{root}{}/", self.repository.name());
        path.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(&prefix))
    }

    pub(super) fn serves_git(&self, to: &Destination) -> bool {
        *self.repository.host() == to.host && self.repository.port() == to.port
    }

    /// A GitHub repository's path is exactly `owner/name`. A shorter path would be a prefix of
    /// other repositories, and a longer one would lie inside another.
    pub(super) fn serves_api(&self, to: &Destination) -> bool {
        self.api.host == to.host
            && self.api.port == to.port
            && self.repository.name().matches('/').count() == 1
    }
}

pub(super) fn is_lfs(route: &str) -> bool {
    route.starts_with("/info/lfs/") || route.starts_with(GITLAB_LFS)
}
