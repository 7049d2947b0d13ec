//! Matches a request to a repository that is attached to the session.

use std::sync::OnceLock;

use berth_protocol::Repository;
use berth_protocol::account::GitLogin;
use berth_protocol::forge::Forge;

use crate::destination::Destination;
use crate::forge;

/// The path under which GitLab serves a repository's Git LFS objects. It is part of git there, and
/// so works whatever kind the host is taken for.
const GITLAB_LFS: &str = "/gitlab-lfs/objects/";

/// One of the session's repositories, with the login for it.
pub(crate) struct Attached {
    pub(crate) repository: Repository,
    pub(crate) login: Option<GitLogin>,
    /// Its number on its host, once a request has needed that.
    pub(crate) id: OnceLock<u64>,
    pub(super) forge: Forge,
    /// Where its API is, if it has one.
    pub(super) api: Option<Destination>,
}

impl Attached {
    pub(super) fn new(repository: Repository, forge: Forge, login: Option<GitLogin>) -> Self {
        let api = forge::rules(forge).and_then(|rules| rules.api_destination(&repository));
        Self { repository, login, id: OnceLock::new(), forge, api }
    }

    /// The path below this repository, if the request is one of git's or Git LFS's.
    pub(super) fn git_route<'a>(&self, to: &Destination, path: &'a str) -> Option<&'a str> {
        let name = self.repository.name();
        let (start, rest) = path.strip_prefix('/')?.split_at_checked(name.len())?;
        let ignores_case =
            || forge::rules(self.forge).is_some_and(|rules| rules.ignores_case(&self.repository));
        let is_named = start == name || (start.eq_ignore_ascii_case(name) && ignores_case());
        let route = rest.strip_prefix(".git").unwrap_or(rest);
        let is_git = matches!(route, "/info/refs" | "/git-upload-pack" | "/git-receive-pack")
            || is_lfs(route);
        (self.serves_git(to) && is_named && is_git).then_some(route)
    }

    /// The path prefix before the repository's name, if the destination is one of its download
    /// hosts.
    pub(super) fn download_root(&self, to: &Destination) -> Option<&'static str> {
        forge::rules(self.forge)?.download_root(&self.repository, to)
    }

    pub(super) fn has_download(&self, to: &Destination, path: &str) -> bool {
        let Some(root) = self.download_root(to) else { return false };
        let prefix = format!("{root}{}/", self.repository.name());
        path.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(&prefix))
    }

    pub(super) fn serves_git(&self, to: &Destination) -> bool {
        *self.repository.host() == to.host && self.repository.port() == to.port
    }

    pub(super) fn serves_api(&self, to: &Destination) -> bool {
        self.api.as_ref() == Some(to)
    }
}

pub(super) fn is_lfs(route: &str) -> bool {
    route.starts_with("/info/lfs/") || route.starts_with(GITLAB_LFS)
}
