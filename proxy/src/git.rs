//! What a session may do on a git host, and which requests get its owner's token.

mod branches;
pub(crate) mod push;
mod rest;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Repository;
use berth_protocol::account::GitLogin;
use berth_protocol::egress::{GitHost, PLACEHOLDER, Policy};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;

pub(crate) use branches::Branches;
pub(crate) use rest::Field;

use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::path;
use crate::rules::{BodyRule, Destination, Pass, Phase};

/// Hosts that take writes to repositories, and so are under these rules in every session.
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

pub(crate) struct GitRules {
    repositories: Vec<Repository>,
    hosts: Vec<GitHost>,
    /// `None` while a snapshot is built, which may only read.
    writable: Option<Branches>,
}

/// One face of an attached repository, with the path below it.
#[derive(Clone, Copy)]
enum Target<'a> {
    Git(&'a str),
    Api(&'a str),
}

impl GitRules {
    pub(crate) fn new(policy: &Policy, phase: Phase) -> Self {
        let writable = (phase == Phase::Agent).then(|| Branches::of(policy));
        Self { repositories: policy.repositories.clone(), hosts: policy.git_hosts.clone(), writable }
    }

    pub(crate) fn governs(&self, to: &Destination) -> bool {
        let web = matches!(to.port, 80 | 443);
        let serves = |host, port| host == &to.host && (web || port == to.port);
        (web && to.host.name().is_some_and(|name| FORGES.contains(&name)))
            || self.repositories.iter().any(|repository| serves(repository.host(), repository.port()))
            || self.hosts.iter().any(|known| serves(&known.host, known.port))
    }

    pub(crate) fn has_repository_at(&self, to: &Destination) -> bool {
        self.repositories.iter().any(|repository| serves_git(repository, to) || api_root(repository, to).is_some())
    }

    /// `level` is what the network level says of the host. It decides for everything but attached repositories.
    pub(crate) fn judge(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
        level: Result<String, Denial>,
    ) -> Result<Pass, Denial> {
        let path = request.uri.path();
        if path::is_ambiguous(path) {
            return Err(Denial::request("git path", "a path with dot segments or empty ones is refused on a git host"));
        }
        let attached =
            self.repositories.iter().find_map(|repository| Some((repository, target(repository, to, path)?)));
        let body = match (attached, &self.writable) {
            (Some((_, target)), Some(branches)) if !overrides_method(request) => {
                judge_write(target, request, branches).transpose()
            }
            _ => None,
        };
        let body = body.unwrap_or_else(|| judge_read(to, request))?;
        let Some((repository, target)) = attached else {
            return level.map(|rule| Pass { body, ..Pass::by(rule) });
        };
        let mut pass = Pass { body, ..Pass::by(format!("repository {}", repository.name())) };
        match (self.login(repository).filter(|_| tls && !has_own_token(request)), target) {
            (None, _) => Ok(pass),
            (Some(login), Target::Api(_)) => pass.with_secret(AUTHORIZATION, "Bearer", login.token.clone()),
            (Some(login), Target::Git(service)) => {
                // An LFS server may repeat the login in its answer, which can be masked only if it is not compressed.
                pass.remove.extend(service.starts_with("/info/lfs/").then_some(ACCEPT_ENCODING));
                pass.with_login(login.username.as_deref().unwrap_or("x-access-token"), &login.token)
            }
        }
    }

    fn login(&self, repository: &Repository) -> Option<&GitLogin> {
        let known = self.hosts.iter().find(|known| known.host == *repository.host() && known.port == repository.port());
        known?.login.as_ref()
    }
}

/// `None` if the request is no write that an attached repository takes.
fn judge_write(target: Target, request: &Parts, branches: &Branches) -> Result<Option<BodyRule>, Denial> {
    let has_query = request.uri.query().is_some();
    Ok(match (request.method.as_str(), target) {
        ("GET", Target::Git("/info/refs")) => Some(BodyRule::Any),
        ("POST", Target::Git("/git-receive-pack")) if !has_query => Some(BodyRule::Push(branches.clone())),
        ("POST" | "PUT", Target::Git(lfs)) if lfs.starts_with("/info/lfs/") && !lfs.ends_with("/unlock") => {
            Some(BodyRule::Any)
        }
        // A server may take its parameters from the query as well as from the body that is checked.
        (method, Target::Api(path)) if !is_read(request) && !has_query => {
            Some(rest::judge_write(method, path, branches)?)
        }
        _ => None,
    })
}

/// Any repository can be read. Some ways of reading are POSTs.
fn judge_read(to: &Destination, request: &Parts) -> Result<BodyRule, Denial> {
    let path = request.uri.path();
    let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    if path.ends_with("/git-receive-pack") || query.any(|(key, value)| key == "service" && value != "git-upload-pack") {
        return Err(Denial::request("git push", "only the agent may push, and only to the session's own repositories"));
    }
    // An API may take a file's name last, and that name could be anything.
    let is_api = path.starts_with("/api/")
        || to.host.name().is_some_and(|name| name.starts_with("api.") || name.starts_with("uploads."));
    let posts = |ending: &str, content_type: &str| {
        let has_type = request
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(content_type.as_bytes()));
        request.method == "POST" && path.ends_with(ending) && has_type && !is_api && !overrides_method(request)
    };
    if is_read(request) || posts("/git-upload-pack", "application/x-git-upload-pack-request") {
        Ok(BodyRule::Any)
    } else if posts("/info/lfs/objects/batch", "application/vnd.git-lfs+json") {
        Ok(BodyRule::GitJson(Field::Download))
    } else if is_api && path.ends_with("/graphql") {
        Err(Denial::request(
            "github graphql",
            "This GraphQL query is not enabled for this session. Use REST: gh api repos/{owner}/{repo}/...",
        ))
    } else {
        Err(Denial::request("git host write", format!("a session may not make this write to {to}")))
    }
}

/// Which face of this repository the request addresses, if any.
fn target<'a>(repository: &Repository, to: &Destination, path: &'a str) -> Option<Target<'a>> {
    // GitHub ignores letter case. On another host, another case may be another repository.
    let ignores_case = repository.host().name() == Some("github.com");
    let after = |root: &str| {
        let (name, rest) = path.strip_prefix(root)?.split_at_checked(repository.name().len())?;
        (name == repository.name() || (ignores_case && name.eq_ignore_ascii_case(repository.name()))).then_some(rest)
    };
    if let Some(rest) = api_root(repository, to).and_then(after).and_then(|rest| path::below(rest, "")) {
        return Some(Target::Api(rest));
    }
    let rest = after("/").filter(|_| serves_git(repository, to))?;
    let service = rest.strip_prefix(".git").unwrap_or(rest);
    let is_git =
        matches!(service, "/info/refs" | "/git-upload-pack" | "/git-receive-pack") || service.starts_with("/info/lfs/");
    is_git.then_some(Target::Git(service))
}

fn serves_git(repository: &Repository, to: &Destination) -> bool {
    *repository.host() == to.host && repository.port() == to.port
}

/// Where GitHub's REST API lists repositories at this destination.
fn api_root(repository: &Repository, to: &Destination) -> Option<&'static str> {
    match repository.host().name() {
        Some("github.com") => (to.host.name() == Some("api.github.com") && to.port == 443).then_some("/repos/"),
        _ => serves_git(repository, to).then_some("/api/v3/repos/"),
    }
}

/// The placeholder is no token, and neither is a masked one that an LFS server told the client to send back.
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
