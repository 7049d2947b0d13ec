//! The HTTP routes for routines, runs, pull requests, auto-fix and webhooks.

mod auto_fix;
mod deliveries;
mod pull_requests;
pub(super) mod routines;
mod runs;
mod schedules;
mod webhooks;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(auto_fix::routes())
        .merge(deliveries::routes())
        .merge(pull_requests::routes())
        .merge(routines::routes())
        .merge(runs::routes())
        .merge(schedules::routes())
        .merge(webhooks::routes())
}
