//! Decides what a session may do on a git host, and which requests get its owner's token.

mod access;
mod attached;
mod branches;
pub(crate) mod graphql;
pub(crate) mod lfs;
mod pagination;
pub(crate) mod push;
pub(crate) mod pushes;
mod redirects;
mod response;
mod rest;
mod review;
pub(crate) mod signature;
mod workflows;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Repository;

use berth_protocol::egress::{PLACEHOLDER, Policy};
use berth_protocol::github::Api;
use http::HeaderName;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::request::Parts;

pub(crate) use branches::Branches;
pub(crate) use response::ResponseKind;
pub(crate) use rest::JsonField;

use self::access::{check_read, check_write};
use self::attached::{Attached, Target, is_lfs};
use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::path;
use crate::permit::{BodyRule, Permit};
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
            Attached {
                repository: repository.clone(),
                api: Api::of(host, port),
                login: repository_login.map(|entry| entry.login.clone()).or_else(host_login),
            }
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
        let serves = |host, port| host == &to.host && (web || port == to.port);
        (web && to.host.name().is_some_and(|name| FORGES.contains(&name)))
            || self.repositories.iter().any(|Attached { repository, api, .. }| {
                serves(repository.host(), repository.port()) || serves(&api.host, api.port)
            })
            || self.hosts.iter().any(|known| serves(&known.host, known.port))
    }

    /// Whether an attached repository or its API is on this host, on any port.
    pub(crate) fn has_host(&self, host: &berth_protocol::Host) -> bool {
        self.repositories
            .iter()
            .any(|attached| attached.repository.host() == host || attached.api.host == *host)
    }

    /// Whether the destination serves an attached repository, its API or its downloads.
    pub(crate) fn has_repository_at(&self, to: &Destination) -> bool {
        self.repositories.iter().any(|attached| {
            attached.serves_git(to)
                || attached.serves_api(to)
                || attached.download_root(to).is_some()
        })
    }

    /// `None` unless the request reads a file or an archive of an attached repository from one of
    /// GitHub's download hosts.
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
        // A server would reject the placeholder token, even for a public repository.
        let has_own_token = has_own_token(request);
        let allow = |rule, body| Permit {
            body,
            remove: Vec::from_iter((!has_own_token).then_some(AUTHORIZATION)),
            ..Permit::allowed_by(rule)
        };
        let login = |attached: &Attached| attached.login.clone().filter(|_| tls && !has_own_token);

        let at_endpoint = self
            .repositories
            .iter()
            .filter(|attached| attached.serves_api(to) && path == attached.api.graphql_path);
        let repositories: Vec<_> = at_endpoint
            .map(|attached| {
                (attached.repository.name().to_owned(), login(attached).map(|login| login.token))
            })
            .collect();
        if !repositories.is_empty() {
            if !tls
                || request.method != "POST"
                || request.uri.query().is_some()
                || overrides_method(request)
            {
                return Err(graphql::denial(
                    "the request must be a POST over HTTPS, with no query string or method \
                     override",
                ));
            }
            let scope = graphql::Scope { repositories, may_write: self.writable.is_some() };
            return Ok(Permit {
                graphql: Some(scope),
                signature: self.signature.clone(),
                ..allow("github graphql".into(), BodyRule::Any)
            });
        }

        let attached = self
            .repositories
            .iter()
            .find_map(|attached| Some((attached, attached.target(to, path)?)));
        let body = match (attached, &self.writable) {
            (Some((_, target)), Some(branches)) if !overrides_method(request) => {
                check_write(target, request, branches).transpose()
            }
            _ => None,
        };
        let body = body.unwrap_or_else(|| check_read(to, request))?;
        let Some((attached, target)) = attached else { return level.map(|rule| allow(rule, body)) };
        let mut permit = allow(format!("repository {}", attached.repository.name()), body);
        let repository = || attached.repository.clone();
        permit.response = match target {
            Target::Api(_) => Some(ResponseKind::Api(repository())),
            // A fetch that gets no token can follow a redirect by itself.
            Target::Git("/info/refs")
                if login(attached).is_some()
                    || request.uri.query() == Some("service=git-receive-pack") =>
            {
                Some(ResponseKind::Refs(repository()))
            }
            Target::Git("/git-receive-pack") => Some(ResponseKind::Push),
            Target::Git("/info/lfs/objects/batch") => Some(ResponseKind::LfsBatch),
            Target::Git(route) if is_lfs(route) => Some(ResponseKind::LfsObject(to.host.clone())),
            _ => None,
        };
        // The proxy can read these responses, and mask a token in them, only if they are not
        // compressed.
        let must_read = matches!(
            permit.response,
            Some(ResponseKind::Push | ResponseKind::LfsBatch | ResponseKind::LfsObject(_))
        );
        permit.remove.extend(must_read.then_some(ACCEPT_ENCODING));
        let is_prose = match target {
            Target::Api(route) => !route.starts_with("/git/") && !route.starts_with("/contents/"),
            _ => false,
        };
        permit.signature = self.signature.clone().filter(|_| is_prose && !is_read(request));
        match (login(attached), target) {
            (None, _) => Ok(permit),
            (Some(login), Target::Api(_) | Target::Version) => {
                permit.with_secret(AUTHORIZATION, "Bearer", login.token)
            }
            (Some(login), Target::Git(_)) => permit
                .with_login(login.username.as_deref().unwrap_or("x-access-token"), &login.token),
        }
    }
}

/// Whether the client sent a real token. The placeholder does not count, and neither does a masked
/// token that an LFS server told the client to send back.
fn has_own_token(request: &Parts) -> bool {
    request.headers.get(AUTHORIZATION).is_some_and(|value| {
        let token = value.as_bytes().rsplit(|b| *b == b' ').next().unwrap_or_default();
        let decoded = BASE64_STANDARD.decode(token).unwrap_or_default();
        token != PLACEHOLDER.as_bytes()
            && !token.starts_with(b"****")
            && memchr::memmem::find(&decoded, PLACEHOLDER.as_bytes()).is_none()
    })
}

#[cfg(test)]
mod tests;
