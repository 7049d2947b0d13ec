//! What a session may do through a git host's API. Each kind of host has a module that knows its
//! URLs and its JSON, and implements [`ForgeRules`]. The rules for git itself are in `git`.
//!
//! On every forge a session may read its own repositories, comment, and open issues and pull
//! requests. It may never merge, approve or administer.

mod gitea;
pub(crate) mod github;
pub(crate) mod gitlab;
mod pull_request;
pub(crate) mod routes;
pub(crate) mod signature;
pub(crate) mod write;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::egress::PLACEHOLDER;
use berth_protocol::forge::Forge;
use berth_protocol::{Repository, Secret};
use http::HeaderName;
use http::header::AUTHORIZATION;
use http::request::Parts;

use self::pull_request::PullRequests;
use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::git::{Attached, Branches};
use crate::permit::Permit;
use crate::rules::Verdict;
use crate::shared::Shared;

/// The rules for one kind of git host.
pub(crate) trait ForgeRules: PullRequests + Sync {
    /// Where a repository's API is. `None` if the forge cannot have a repository with this path.
    fn api_destination(&self, repository: &Repository) -> Option<Destination>;

    /// Whether a git URL names the same repository in any letter case.
    fn ignores_case(&self, _repository: &Repository) -> bool {
        true
    }

    /// The path before a repository's name, if `to` is another host that serves its files.
    fn download_root(&self, _repository: &Repository, _to: &Destination) -> Option<&'static str> {
        None
    }

    /// Checks a request. `None` if it is not about the session's repositories: it may then only
    /// read, and gets no token.
    fn check(&self, request: &ApiRequest) -> Option<Result<Permit, Denial>>;
}

/// `None` for a host that gets git alone.
pub(crate) fn rules(forge: Forge) -> Option<&'static dyn ForgeRules> {
    match forge {
        Forge::GitHub => Some(&github::GitHub),
        Forge::GitLab => Some(&gitlab::GitLab),
        Forge::Gitea => Some(&gitea::Gitea),
        Forge::Plain => None,
    }
}

/// Looks up what a forge's rules must know before they can decide about this request.
pub(crate) async fn prepare(
    shared: &Shared,
    to: &Destination,
    tls: bool,
    head: &Parts,
) -> Result<(), Denial> {
    let rules = shared.rules()?;
    if let Some((Forge::GitLab, request)) = rules.git().api_request(to, tls, head)
        && tls
        && rules.check_destination(to) == Verdict::Intercept
    {
        gitlab::projects::learn_numbers(&shared.pools, &request).await;
    }
    Ok(())
}

/// A request to the host of a forge's API. Its path has no dot segments.
pub(crate) struct ApiRequest<'a> {
    pub(crate) to: &'a Destination,
    pub(crate) tls: bool,
    pub(crate) head: &'a Parts,
    /// The session's repositories whose API is at `to`. There is at least one.
    pub(crate) repositories: Vec<&'a Attached>,
    /// `None` if the session may only read.
    pub(crate) writable: Option<&'a Branches>,
    /// The line that is added to each comment.
    pub(crate) signature: Option<&'a String>,
}

impl ApiRequest<'_> {
    /// The token to add for a repository. There is none without TLS, or if the client has its own.
    fn token(&self, attached: &Attached) -> Option<Secret> {
        let login = attached.login.as_ref().filter(|_| self.tls && !has_own_token(self.head));
        login.map(|login| login.token.clone())
    }

    /// The session's branches, if the request is a write whose body can decide. A server may take
    /// its parameters from the query as well as from the body that is checked.
    fn writer(&self) -> Option<&Branches> {
        let head = self.head;
        self.writable
            .filter(|_| !is_read(head) && !overrides_method(head) && head.uri.query().is_none())
    }

    /// Allows the request, with the repository's token.
    fn allow(&self, attached: &Attached, mut permit: Permit) -> Result<Permit, Denial> {
        permit.rule = format!("repository {}", attached.repository.name());
        permit.remove.extend(placeholder_headers(self.head));
        match self.token(attached) {
            Some(token) => permit.with_secret(AUTHORIZATION, "Bearer", token),
            None => Ok(permit),
        }
    }
}

/// The headers in which a forge's clients send a token.
fn token_headers() -> [HeaderName; 2] {
    [AUTHORIZATION, HeaderName::from_static(gitlab::TOKEN_HEADER)]
}

/// Whether the client sent a real token. The placeholder does not count, and neither does a masked
/// token that an LFS server told the client to send back.
pub(crate) fn has_own_token(request: &Parts) -> bool {
    token_headers().iter().filter_map(|name| request.headers.get(name)).any(|value| {
        let token = value.as_bytes().rsplit(|b| *b == b' ').next().unwrap_or_default();
        let decoded = BASE64_STANDARD.decode(token).unwrap_or_default();
        !token.is_empty()
            && token != PLACEHOLDER.as_bytes()
            && !token.starts_with(b"****")
            && memchr::memmem::find(&decoded, PLACEHOLDER.as_bytes()).is_none()
    })
}

/// The headers to remove, because a server would reject the placeholder even for a public
/// repository.
pub(crate) fn placeholder_headers(request: &Parts) -> Vec<HeaderName> {
    if has_own_token(request) { Vec::new() } else { token_headers().into() }
}

/// The repository's own host and port.
fn own_destination(repository: &Repository) -> Destination {
    Destination { host: repository.host().clone(), port: repository.port() }
}

/// Whether the path is exactly `owner/name`. A shorter one would be a prefix of other repositories,
/// and a longer one would lie inside another.
fn is_owner_and_name(repository: &Repository) -> bool {
    repository.name().matches('/').count() == 1
}

/// What follows `/repos/OWNER/NAME` in a route, in any letter case.
fn below_repository<'a>(route: &'a str, repository: &Repository) -> Option<&'a str> {
    let name = repository.name();
    let (start, rest) = route.strip_prefix("/repos/")?.split_at_checked(name.len())?;
    crate::path::below(rest, "").filter(|_| start.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests;
