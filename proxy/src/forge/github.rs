//! The APIs of github.com and GitHub Enterprise: REST, GraphQL, and the hosts that serve downloads.

pub(crate) mod graphql;
mod pagination;
mod pull_requests;
mod redirects;
mod rest;
mod review;
pub(crate) mod workflows;

use berth_protocol::Repository;
use berth_protocol::forge::Forge;
use berth_protocol::github::Api;

pub(crate) use self::pagination::rewrite_links;
pub(crate) use self::redirects::follow_api_redirect;
pub(crate) use self::rest::JsonField;
use super::{ApiRequest, ForgeRules, below_repository, is_owner_and_name, placeholder_headers};
use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::git::{Attached, ResponseKind, check_read};
use crate::permit::Permit;

/// The hosts from which github.com serves a repository's files and archives, each with the path
/// prefix before the repository's name.
const DOWNLOAD_HOSTS: [(&str, &str); 3] = [
    ("raw.githubusercontent.com", "/"),
    ("codeload.github.com", "/"),
    ("media.githubusercontent.com", "/media/"),
];

pub(super) struct GitHub;

fn api(repository: &Repository) -> Api {
    Api::of(repository.host(), repository.port())
}

impl ForgeRules for GitHub {
    fn api_destination(&self, repository: &Repository) -> Option<Destination> {
        let Api { host, port, .. } = api(repository);
        is_owner_and_name(repository).then_some(Destination { host, port })
    }

    /// Any other host may only have been taken for GitHub, and there another case may be another
    /// repository.
    fn ignores_case(&self, repository: &Repository) -> bool {
        Forge::of_public_host(repository.host()) == Some(Forge::GitHub)
    }

    fn download_root(&self, repository: &Repository, to: &Destination) -> Option<&'static str> {
        let is_on_github =
            repository.host().name() == Some("github.com") && repository.port() == 443;
        let (_, root) = DOWNLOAD_HOSTS
            .into_iter()
            .find(|(host, _)| to.host.name() == Some(host) && to.port == 443)?;
        (is_on_github && is_owner_and_name(repository)).then_some(root)
    }

    fn check(&self, request: &ApiRequest) -> Option<Result<Permit, Denial>> {
        let first = request.repositories.first()?;
        let (api, path) = (api(&first.repository), request.head.uri.path());
        if path == api.graphql_path {
            return Some(check_graphql(request));
        }
        let route = path.strip_prefix(api.rest_root)?;
        // gh reads the version of GitHub Enterprise here.
        if route == "/meta" {
            let body = check_read(request.to, request.head);
            return Some(
                body.and_then(|body| request.allow(first, Permit { body, ..Permit::default() })),
            );
        }
        request.repositories.iter().find_map(|attached| {
            Some(check_rest(request, attached, below_repository(route, &attached.repository)?))
        })
    }
}

fn check_graphql(request: &ApiRequest) -> Result<Permit, Denial> {
    let head = request.head;
    if !request.tls || head.method != "POST" || head.uri.query().is_some() || overrides_method(head)
    {
        return Err(graphql::denial(
            "the request must be a POST over HTTPS, with no query string or method override",
        ));
    }
    let with_token =
        |attached: &&Attached| (attached.repository.name().to_owned(), request.token(attached));
    let scope = graphql::Scope {
        repositories: request.repositories.iter().map(with_token).collect(),
        may_write: request.writable.is_some(),
    };
    Ok(Permit {
        graphql: Some(scope),
        signature: request.signature.cloned(),
        remove: placeholder_headers(head),
        ..Permit::allowed_by("github graphql")
    })
}

fn check_rest(request: &ApiRequest, attached: &Attached, route: &str) -> Result<Permit, Denial> {
    let head = request.head;
    let body = match request.writer() {
        Some(branches) => rest::check_write(head.method.as_str(), route, branches)?,
        None => check_read(request.to, head)?,
    };
    let is_prose = !route.starts_with("/git/") && !route.starts_with("/contents/");
    let permit = Permit {
        body,
        response: Some(ResponseKind::GitHubApi(attached.repository.clone())),
        signature: request.signature.filter(|_| is_prose && !is_read(head)).cloned(),
        ..Permit::default()
    };
    request.allow(attached, permit)
}

#[cfg(test)]
mod tests;
