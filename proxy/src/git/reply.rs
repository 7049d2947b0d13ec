//! What the proxy reads in a git host's responses about an attached repository.

use std::sync::Arc;

use berth_protocol::{Host, Repository};
use http::Response;
use http::header::LOCATION;

use super::{lfs, moved, pages, workflows};
use crate::body::{self, Body};
use crate::denial::Denial;
use crate::proxy::Shared;
use crate::rules::{Destination, Pass};

/// The kind of response that a request will get.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// From GitHub's REST API.
    Api(Repository),
    /// The list of refs, with which every fetch and push starts.
    Refs(Repository),
    Push,
    LfsBatch,
    /// A large file of this git host's, or a redirect to one.
    LfsObject(Host),
}

impl Reply {
    /// A denial takes the response's place.
    pub(crate) async fn read(
        &self,
        shared: &Arc<Shared>,
        to: &Destination,
        pass: &Pass,
        response: &mut Response<Body>,
    ) -> Result<(), Denial> {
        let location =
            response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let location = location.and_then(|location| location.to_str().ok()).map(str::to_owned);
        match (self, location) {
            (Self::Api(repository), Some(location)) => {
                let named =
                    moved::follow_api_redirect(&shared.pools, pass, repository, &location).await?;
                response.headers_mut().extend(named.map(|location| (LOCATION, location)));
            }
            (Self::Api(repository), None) => {
                pages::name_repository(response.headers_mut(), repository.name())
            }
            (Self::Refs(repository), Some(location)) => {
                moved::check_git_redirect(repository, &location)?
            }
            (Self::Push, _) => workflows::watch(shared, to, response.body_mut()),
            (Self::LfsBatch, None) if response.status().is_success() => {
                let batch =
                    body::hold(&shared.allowance, response.body_mut(), lfs::MAX_BATCH_BYTES).await;
                let unreadable = |_| {
                    Denial::request(
                        "git lfs",
                        format!("{to} sent a list of large files that is cut short or too long"),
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
