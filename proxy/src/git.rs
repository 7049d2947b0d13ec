//! What a session may do on a git host, and which requests get its owner's token.

mod branches;
pub(crate) mod graphql;
pub(crate) mod lfs;
mod moved;
mod pages;
pub(crate) mod push;
pub(crate) mod pushes;
mod reply;
mod rest;
mod review;
pub(crate) mod signature;
mod workflows;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Repository;
use berth_protocol::account::GitLogin;
use berth_protocol::egress::{PLACEHOLDER, Policy};
use berth_protocol::github::Api;
use http::HeaderName;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;

pub(crate) use branches::Branches;
pub(crate) use reply::Reply;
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

/// Where github.com serves a repository's files and archives, and what their paths have before its
/// name.
const DOWNLOAD_HOSTS: [(&str, &str); 3] = [
    ("raw.githubusercontent.com", "/"),
    ("codeload.github.com", "/"),
    ("media.githubusercontent.com", "/media/"),
];

/// Where GitLab keeps a repository's large files.
const GITLAB_LFS: &str = "/gitlab-lfs/objects/";

/// The rule in the audit log for a write that a git host may not get.
const HOST_WRITE: &str = "git host write";

pub(crate) struct GitRules {
    repositories: Vec<Attached>,
    /// The hosts that the session's owner has connected.
    hosts: Vec<Destination>,
    /// `None` if the session may only read, as while a snapshot is built.
    writable: Option<Branches>,
    signature: Option<String>,
}

struct Attached {
    repository: Repository,
    api: Api,
    login: Option<GitLogin>,
}

/// One face of an attached repository, with the path below it.
#[derive(Clone, Copy)]
enum Target<'a> {
    Git(&'a str),
    Api(&'a str),
    /// Where gh reads which version of GitHub Enterprise it talks to.
    Version,
}

impl GitRules {
    pub(crate) fn new(policy: &Policy, phase: Phase) -> Self {
        let writable = (phase == Phase::Agent && !policy.read_only).then(|| Branches::of(policy));
        let attach = |repository: &Repository| {
            let (host, port) = (repository.host(), repository.port());
            let own = policy
                .repository_logins
                .iter()
                .find(|own| own.repository == *repository)
                .map(|own| own.login.clone());
            let hosts = || {
                policy
                    .git_hosts
                    .iter()
                    .find(|known| known.host == *host && known.port == port)?
                    .login
                    .clone()
            };
            Attached {
                repository: repository.clone(),
                api: Api::of(host, port),
                login: own.or_else(hosts),
            }
        };
        let hosts = policy
            .git_hosts
            .iter()
            .map(|known| Destination { host: known.host.clone(), port: known.port });
        let repositories = policy.repositories.iter().map(attach).collect();
        Self { repositories, hosts: hosts.collect(), writable, signature: policy.signature.clone() }
    }

    pub(crate) fn governs(&self, to: &Destination) -> bool {
        let web = matches!(to.port, 80 | 443);
        let serves = |host, port| host == &to.host && (web || port == to.port);
        (web && to.host.name().is_some_and(|name| FORGES.contains(&name)))
            || self.repositories.iter().any(|Attached { repository, api, .. }| {
                serves(repository.host(), repository.port()) || serves(&api.host, api.port)
            })
            || self.hosts.iter().any(|known| serves(&known.host, known.port))
    }

    pub(crate) fn has_host(&self, host: &berth_protocol::Host) -> bool {
        self.repositories
            .iter()
            .any(|attached| attached.repository.host() == host || attached.api.host == *host)
    }

    pub(crate) fn has_repository_at(&self, to: &Destination) -> bool {
        self.repositories
            .iter()
            .any(|one| one.serves_git(to) || one.serves_api(to) || one.download_root(to).is_some())
    }

    /// `None` unless the request reads a file or an archive of an attached repository from one of
    /// GitHub's download hosts.
    pub(crate) fn judge_download(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Option<Result<Pass, Denial>> {
        let path = request.uri.path();
        let attached = self.repositories.iter().find(|attached| attached.has_download(to, path))?;
        if !tls || !is_read(request) || path::is_ambiguous(path) {
            return None;
        }
        let remove = self.placeholder_header(to, request).into_iter().collect();
        let pass =
            Pass { remove, ..Pass::by(format!("repository {}", attached.repository.name())) };
        Some(match attached.login.clone().filter(|_| !has_own_token(request)) {
            Some(login) => pass.with_secret(AUTHORIZATION, "token", login.token),
            None => Ok(pass),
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

    /// `level` is what the network level says of the host. It decides for everything but attached
    /// repositories.
    pub(crate) fn judge(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
        level: Result<String, Denial>,
    ) -> Result<Pass, Denial> {
        let path = request.uri.path();
        if path::is_ambiguous(path) {
            return Err(Denial::request(
                "git path",
                "a path with dot segments or empty ones is refused on a git host",
            ));
        }
        // A server would refuse the placeholder, even for what anyone may read.
        let has_own_token = has_own_token(request);
        let pass = |rule, body| Pass {
            body,
            remove: Vec::from_iter((!has_own_token).then_some(AUTHORIZATION)),
            ..Pass::by(rule)
        };
        let login = |attached: &Attached| attached.login.clone().filter(|_| tls && !has_own_token);

        let at_endpoint = self
            .repositories
            .iter()
            .filter(|one| one.serves_api(to) && path == one.api.graphql_path);
        let repositories: Vec<_> = at_endpoint
            .map(|one| (one.repository.name().to_owned(), login(one).map(|login| login.token)))
            .collect();
        if !repositories.is_empty() {
            if !tls
                || request.method != "POST"
                || request.uri.query().is_some()
                || overrides_method(request)
            {
                return Err(graphql::refusal("it must be a plain POST over HTTPS"));
            }
            let scope = graphql::Scope { repositories, may_write: self.writable.is_some() };
            return Ok(Pass {
                graphql: Some(scope),
                signature: self.signature.clone(),
                ..pass("github graphql".into(), BodyRule::Any)
            });
        }

        let attached = self
            .repositories
            .iter()
            .find_map(|attached| Some((attached, attached.target(to, path)?)));
        let body = match (attached, &self.writable) {
            (Some((_, target)), Some(branches)) if !overrides_method(request) => {
                judge_write(target, request, branches).transpose()
            }
            _ => None,
        };
        let body = body.unwrap_or_else(|| judge_read(to, request))?;
        let Some((attached, target)) = attached else { return level.map(|rule| pass(rule, body)) };
        let mut pass = pass(format!("repository {}", attached.repository.name()), body);
        let repository = || attached.repository.clone();
        pass.reply = match target {
            Target::Api(_) => Some(Reply::Api(repository())),
            // With no token to lose, a fetch can follow a redirect by itself.
            Target::Git("/info/refs")
                if login(attached).is_some()
                    || request.uri.query() == Some("service=git-receive-pack") =>
            {
                Some(Reply::Refs(repository()))
            }
            Target::Git("/git-receive-pack") => Some(Reply::Push),
            Target::Git("/info/lfs/objects/batch") => Some(Reply::LfsBatch),
            Target::Git(route) if is_lfs(route) => Some(Reply::LfsObject(to.host.clone())),
            _ => None,
        };
        // The proxy can read these answers, and mask a login that they repeat, only if they are not
        // compressed.
        let is_plain =
            matches!(pass.reply, Some(Reply::Push | Reply::LfsBatch | Reply::LfsObject(_)));
        pass.remove.extend(is_plain.then_some(ACCEPT_ENCODING));
        let is_prose = matches!(target, Target::Api(route) if !route.starts_with("/git/") && !route.starts_with("/contents/"));
        pass.signature = self.signature.clone().filter(|_| is_prose && !is_read(request));
        match (login(attached), target) {
            (None, _) => Ok(pass),
            (Some(login), Target::Api(_) | Target::Version) => {
                pass.with_secret(AUTHORIZATION, "Bearer", login.token)
            }
            (Some(login), Target::Git(_)) => {
                pass.with_login(login.username.as_deref().unwrap_or("x-access-token"), &login.token)
            }
        }
    }
}

fn is_lfs(route: &str) -> bool {
    route.starts_with("/info/lfs/") || route.starts_with(GITLAB_LFS)
}

/// `None` if the request is no write that an attached repository takes.
fn judge_write(
    target: Target,
    request: &Parts,
    branches: &Branches,
) -> Result<Option<BodyRule>, Denial> {
    let has_query = request.uri.query().is_some();
    Ok(match (request.method.as_str(), target) {
        ("GET", Target::Git("/info/refs")) => Some(BodyRule::Any),
        ("POST", Target::Git("/git-receive-pack")) if !has_query => {
            Some(BodyRule::Push(branches.clone()))
        }
        ("POST" | "PUT", Target::Git(lfs)) if is_lfs(lfs) && !lfs.ends_with("/unlock") => {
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
    if path.ends_with("/git-receive-pack")
        || query.any(|(key, value)| key == "service" && value != "git-upload-pack")
    {
        return Err(Denial::request(
            "git push",
            "only the agent may push, and only to the session's own repositories",
        ));
    }
    // An API may take a file's name last, and that name could be anything.
    let is_api = path.starts_with("/api/")
        || to
            .host
            .name()
            .is_some_and(|name| name.starts_with("api.") || name.starts_with("uploads."));
    let posts = |ending: &str, content_type: &str| {
        let has_type = request
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(content_type.as_bytes()));
        request.method == "POST"
            && path.ends_with(ending)
            && has_type
            && !is_api
            && !overrides_method(request)
    };
    if is_read(request) || posts("/git-upload-pack", "application/x-git-upload-pack-request") {
        Ok(BodyRule::Any)
    } else if posts("/info/lfs/objects/batch", "application/vnd.git-lfs+json") {
        Ok(BodyRule::GitJson(Field::Download))
    } else if is_api && path.ends_with("/graphql") {
        Err(graphql::refusal("it has no repository on this host"))
    } else {
        Err(Denial::request(HOST_WRITE, format!("a session may not make this write to {to}")))
    }
}

impl Attached {
    /// Which face of this repository the request addresses, if any.
    fn target<'a>(&self, to: &Destination, path: &'a str) -> Option<Target<'a>> {
        let name = self.repository.name();
        // GitHub ignores letter case. On another host, another case may be another repository.
        let after = |path: &'a str, is_github: bool| {
            let (start, rest) = path.split_at_checked(name.len())?;
            (start == name || (is_github && start.eq_ignore_ascii_case(name))).then_some(rest)
        };
        if let Some(route) = path.strip_prefix(self.api.rest_root).filter(|_| self.serves_api(to)) {
            if let Some(rest) =
                route.strip_prefix("/repos/").and_then(|rest| path::below(after(rest, true)?, ""))
            {
                return Some(Target::Api(rest));
            } else if route == "/meta" {
                return Some(Target::Version);
            }
        }
        let rest = after(path.strip_prefix('/')?, self.api.host != to.host)
            .filter(|_| self.serves_git(to))?;
        let service = rest.strip_prefix(".git").unwrap_or(rest);
        let is_git = matches!(service, "/info/refs" | "/git-upload-pack" | "/git-receive-pack")
            || is_lfs(service);
        is_git.then_some(Target::Git(service))
    }

    fn download_root(&self, to: &Destination) -> Option<&'static str> {
        let is_on_github =
            self.repository.host().name() == Some("github.com") && self.repository.port() == 443;
        let (_, root) = DOWNLOAD_HOSTS
            .into_iter()
            .find(|(host, _)| to.host.name() == Some(host) && to.port == 443)?;
        (is_on_github && self.repository.name().matches('/').count() == 1).then_some(root)
    }

    fn has_download(&self, to: &Destination, path: &str) -> bool {
        let Some(root) = self.download_root(to) else { return false };
        let prefix = format!("{root}{}/", self.repository.name());
        path.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(&prefix))
    }

    fn serves_git(&self, to: &Destination) -> bool {
        *self.repository.host() == to.host && self.repository.port() == to.port
    }

    /// GitHub's repositories have an owner and a name. Any other path would be a prefix of some, or
    /// lie inside one.
    fn serves_api(&self, to: &Destination) -> bool {
        self.api.host == to.host
            && self.api.port == to.port
            && self.repository.name().matches('/').count() == 1
    }
}

/// The placeholder is no token, and neither is a masked one that an LFS server told the client to
/// send back.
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
