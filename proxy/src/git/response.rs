//! Inspects a git host's responses about an attached repository.

use std::sync::Arc;

use berth_protocol::{Host, Repository};
use http::Response;
use http::header::LOCATION;

use super::{lfs, redirects};
use crate::body::{self, Body};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::forge::{github, gitlab};
use crate::permit::Permit;
use crate::shared::Shared;

/// The kind of response that a request will get.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ResponseKind {
    /// From GitHub's REST API.
    GitHubApi(Repository),
    /// GitLab's description of a project.
    GitLabProject,
    /// The list of refs, with which every fetch and push starts.
    Refs(Repository),
    /// The report of a push.
    Push,
    /// The URLs from which to transfer large files.
    LfsBatch,
    /// A large file from this git host, or a redirect to one.
    LfsObject(Host),
}

impl ResponseKind {
    /// Inspects the response, and may rewrite its headers. A denial replaces the response.
    pub(crate) async fn inspect(
        &self,
        shared: &Arc<Shared>,
        to: &Destination,
        permit: &Permit,
        response: &mut Response<Body>,
    ) -> Result<(), Denial> {
        let location =
            response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let location = location.and_then(|location| location.to_str().ok()).map(str::to_owned);
        match (self, location) {
            (Self::GitHubApi(repository), Some(location)) => {
                let named =
                    github::follow_api_redirect(&shared.pools, permit, repository, &location)
                        .await?;
                response.headers_mut().extend(named.map(|location| (LOCATION, location)));
            }
            (Self::GitHubApi(repository), None) => {
                github::rewrite_links(response.headers_mut(), repository.name())
            }
            (Self::GitLabProject, None) if response.status().is_success() => {
                gitlab::projects::hide_runners_token(&shared.limiter, response).await?
            }
            (Self::Refs(repository), Some(location)) => {
                redirects::check_git_redirect(repository, &location)?
            }
            (Self::Push, _) => github::workflows::scan_report(shared, to, response.body_mut()),
            (Self::LfsBatch, None) if response.status().is_success() => {
                let batch =
                    body::buffer(&shared.limiter, response.body_mut(), lfs::MAX_BATCH_BYTES).await;
                let unreadable = |_| {
                    Denial::request(
                        "git lfs",
                        format!("the Git LFS batch response from {to} is incomplete or too long"),
                    )
                };
                shared.lfs.allow_batch(&to.host, &batch.map_err(unreadable)?);
            }
            (Self::LfsObject(git_host), Some(location)) => {
                shared.lfs.allow(git_host, http::Method::GET, &location)
            }
            _ => {}
        }
        Ok(())
    }
}
