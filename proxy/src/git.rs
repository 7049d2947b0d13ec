//! Decides what a session may do on a git host, and which requests get its owner's token.

mod access;
mod attached;
mod branches;
pub(crate) mod lfs;
pub(crate) mod push;
pub(crate) mod pushes;
mod redirects;
mod response;

use berth_protocol::Repository;
use berth_protocol::egress::Policy;
use berth_protocol::forge::Forge;
use http::HeaderName;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::request::Parts;

pub(crate) use self::access::{check_download_batch, check_read};
pub(crate) use self::attached::Attached;
pub(crate) use self::branches::Branches;
pub(crate) use self::redirects::MOVED;
pub(crate) use self::response::ResponseKind;

use self::access::check_write;
use self::attached::is_lfs;
use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::forge::{self, ApiRequest, has_own_token, placeholder_headers};
use crate::path;
use crate::permit::Permit;
use crate::rules::Phase;

/// Public hosts that accept writes to repositories. The git rules apply to them in every session.
const FORGES: [&str; 10] = [
    "github.com",
    "www.github.com",
    "api.github.com",
    "gist.github.com",
    "uploads.github.com",
    "gitlab.com",
    "www.gitlab.com",
    "bitbucket.org",
    "www.bitbucket.org",
    "api.bitbucket.org",
];

/// The rule in the audit log for a denied write to a git host.
const HOST_WRITE: &str = "git host write";

/// The part of a policy that applies to git hosts.
pub(crate) struct GitRules {
    repositories: Vec<Attached>,
    /// The hosts that the session's owner has connected.
    hosts: Vec<Destination>,
    /// `None` if the session may only read, as while a snapshot is built.
    writable: Option<Branches>,
    /// The line that is added to each comment that the session writes.
    signature: Option<String>,
}

impl GitRules {
    pub(crate) fn new(policy: &Policy, phase: Phase) -> Self {
        let writable =
            (phase == Phase::Agent && !policy.read_only).then(|| Branches::from_policy(policy));
        let attach = |repository: &Repository| {
            let (host, port) = (repository.host(), repository.port());
            let repository_login =
                policy.repository_logins.iter().find(|entry| entry.repository == *repository);
            let host_login = || {
                let mut hosts = policy.git_hosts.iter();
                hosts.find(|known| known.host == *host && known.port == port)?.login.clone()
            };
            let login = repository_login.map(|entry| entry.login.clone()).or_else(host_login);
            Attached::new(repository.clone(), policy.forges.of(repository), login)
        };
        let hosts = policy
            .git_hosts
            .iter()
            .map(|known| Destination { host: known.host.clone(), port: known.port });
        let repositories = policy.repositories.iter().map(attach).collect();
        Self { repositories, hosts: hosts.collect(), writable, signature: policy.signature.clone() }
    }

    /// Whether the destination is a git host, so that these rules apply to it.
    pub(crate) fn is_git_host(&self, to: &Destination) -> bool {
        let web = matches!(to.port, 80 | 443);
        let serves =
            |host: &berth_protocol::Host, port| host == &to.host && (web || port == to.port);
        (web && to.host.name().is_some_and(|name| FORGES.contains(&name)))
            || self.repositories.iter().any(|Attached { repository, api, .. }| {
                serves(repository.host(), repository.port())
                    || api.as_ref().is_some_and(|api| serves(&api.host, api.port))
            })
            || self.hosts.iter().any(|known| serves(&known.host, known.port))
    }

    /// Whether an attached repository or its API is on this host, on any port.
    pub(crate) fn has_host(&self, host: &berth_protocol::Host) -> bool {
        self.repositories.iter().any(|attached| {
            attached.repository.host() == host
                || attached.api.as_ref().is_some_and(|api| api.host == *host)
        })
    }

    /// Whether the destination serves an attached repository, its API or its downloads.
    pub(crate) fn has_repository_at(&self, to: &Destination) -> bool {
        self.repositories.iter().any(|attached| {
            attached.serves_git(to)
                || attached.serves_api(to)
                || attached.download_root(to).is_some()
        })
    }

    /// `None` unless the request reads a file or an archive of an attached repository from one of its
    /// forge's download hosts.
    pub(crate) fn check_download(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Option<Result<Permit, Denial>> {
        let path = request.uri.path();
        let attached = self.repositories.iter().find(|attached| attached.has_download(to, path))?;
        if !tls || !is_read(request) || path::is_ambiguous(path) {
            return None;
        }
        let remove = self.placeholder_header(to, request).into_iter().collect();
        let permit = Permit {
            remove,
            ..Permit::allowed_by(format!("repository {}", attached.repository.name()))
        };
        Some(match attached.login.clone().filter(|_| !has_own_token(request)) {
            Some(login) => permit.with_secret(AUTHORIZATION, "token", login.token),
            None => Ok(permit),
        })
    }

    /// The header to remove on a download host, which answers 404 to a bad token even for a public
    /// file.
    pub(crate) fn placeholder_header(
        &self,
        to: &Destination,
        request: &Parts,
    ) -> Option<HeaderName> {
        let is_download_host =
            self.repositories.iter().any(|attached| attached.download_root(to).is_some());
        (is_download_host && !has_own_token(request)).then_some(AUTHORIZATION)
    }

    /// The kind of an attached repository's host.
    pub(crate) fn forge_of(&self, repository: &Repository) -> Option<Forge> {
        let attached = self.repositories.iter().find(|other| other.repository == *repository);
        attached.map(|attached| attached.forge)
    }

    /// The request as a forge's rules see it, if an attached repository has its API at `to`.
    pub(crate) fn api_request<'a>(
        &'a self,
        to: &'a Destination,
        tls: bool,
        head: &'a Parts,
    ) -> Option<(Forge, ApiRequest<'a>)> {
        let repositories: Vec<_> =
            self.repositories.iter().filter(|attached| attached.serves_api(to)).collect();
        let forge = repositories.first()?.forge;
        let (writable, signature) = (self.writable.as_ref(), self.signature.as_ref());
        Some((forge, ApiRequest { to, tls, head, repositories, writable, signature }))
    }

    /// Checks a request to a git host. `level` is the network level's decision about the host, and
    /// applies to everything except attached repositories.
    pub(crate) fn check(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
        level: Result<String, Denial>,
    ) -> Result<Permit, Denial> {
        let path = request.uri.path();
        if path::is_ambiguous(path) {
            return Err(Denial::request(
                "git path",
                "a path on a git host may not have \".\", \"..\" or empty segments. Remove them \
                 from the URL",
            ));
        }
        let api = self.api_request(to, tls, request);
        if let Some(decision) = api.and_then(|(kind, request)| forge::rules(kind)?.check(&request))
        {
            return decision;
        }
        let allow = |rule, body| Permit {
            body,
            remove: placeholder_headers(request),
            ..Permit::allowed_by(rule)
        };
        let attached = self
            .repositories
            .iter()
            .find_map(|attached| Some((attached, attached.git_route(to, path)?)));
        let body = match (attached, &self.writable) {
            (Some((_, route)), Some(branches)) if !overrides_method(request) => {
                check_write(route, request, branches)
            }
            _ => None,
        };
        let body = body.map_or_else(|| check_read(to, request), Ok)?;
        let Some((attached, route)) = attached else { return level.map(|rule| allow(rule, body)) };
        let mut permit = allow(format!("repository {}", attached.repository.name()), body);
        let login = attached.login.as_ref().filter(|_| tls && !has_own_token(request));
        permit.response = match route {
            // A fetch that gets no token can follow a redirect by itself.
            "/info/refs"
                if login.is_some() || request.uri.query() == Some("service=git-receive-pack") =>
            {
                Some(ResponseKind::Refs(attached.repository.clone()))
            }
            "/git-receive-pack" => Some(ResponseKind::Push),
            "/info/lfs/objects/batch" => Some(ResponseKind::LfsBatch),
            route if is_lfs(route) => Some(ResponseKind::LfsObject(to.host.clone())),
            _ => None,
        };
        // The proxy can read these responses, and mask a token in them, only if they are not
        // compressed.
        let must_read = matches!(
            permit.response,
            Some(ResponseKind::Push | ResponseKind::LfsBatch | ResponseKind::LfsObject(_))
        );
        permit.remove.extend(must_read.then_some(ACCEPT_ENCODING));
        match login {
            None => Ok(permit),
            Some(login) => permit
                .with_login(login.username.as_deref().unwrap_or("x-access-token"), &login.token),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
