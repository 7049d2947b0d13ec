//! The HTTP routes of this folder.

mod deliveries;
mod github;
mod pull_requests;
pub(super) mod routines;
mod webhooks;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(deliveries::routes())
        .merge(github::routes())
        .merge(pull_requests::routes())
        .merge(routines::routes())
        .merge(webhooks::routes())
}
