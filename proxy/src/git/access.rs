//! Decides which requests to a git host are reads, and which writes a session may make.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde::Deserialize;

use super::attached::is_lfs;
use super::{Branches, HOST_WRITE};
use crate::credential::{is_read, overrides_method};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::permit::BodyRule;

/// Returns the rule for the body, or `None` if the request is not a write that an attached
/// repository accepts.
pub(super) fn check_write(route: &str, request: &Parts, branches: &Branches) -> Option<BodyRule> {
    match (request.method.as_str(), route) {
        ("GET", "/info/refs") => Some(BodyRule::Any),
        ("POST", "/git-receive-pack") if request.uri.query().is_none() => {
            Some(BodyRule::Push(branches.clone()))
        }
        ("POST" | "PUT", lfs) if is_lfs(lfs) && !lfs.ends_with("/unlock") => Some(BodyRule::Any),
        _ => None,
    }
}

/// Allows only reads, of any repository. Some reads are POSTs.
pub(crate) fn check_read(to: &Destination, request: &Parts) -> Result<BodyRule, Denial> {
    let path = request.uri.path();
    let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    if path.ends_with("/git-receive-pack")
        || query.any(|(key, value)| key == "service" && value != "git-upload-pack")
    {
        return Err(Denial::request(
            "git push",
            "this push is not allowed: only the agent may push, and only to the session's own \
             repositories. To add a repository, start a session with --repo",
        ));
    }
    // An API path may end with a file name, which could imitate a git route.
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
        Ok(BodyRule::LfsDownload)
    } else if is_api && path.ends_with("/graphql") {
        Err(Denial::request(
            HOST_WRITE,
            format!("GraphQL is not enabled at {to}, where the session has no repository"),
        ))
    } else {
        Err(Denial::request(
            HOST_WRITE,
            format!(
                "a session may not make this write to {to}. It may only push to its own \
                 repositories and, on GitHub, GitLab, Gitea and Forgejo, write their pull \
                 requests and issues"
            ),
        ))
    }
}

/// Checks that a Git LFS batch only downloads. A repeated field is rejected, because the proxy and
/// the server could each use a different value.
pub(crate) fn check_download_batch(body: &[u8]) -> Result<(), Denial> {
    #[derive(Deserialize)]
    struct Batch {
        operation: String,
    }
    let is_download = body.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice::<Batch>(body).is_ok_and(|batch| batch.operation == "download");
    is_download.then_some(()).ok_or_else(|| {
        Denial::request(
            HOST_WRITE,
            "Git LFS uploads are allowed only to the session's own repositories. To add a \
             repository, start a session with --repo",
        )
    })
}
