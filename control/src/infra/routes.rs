//! Routes for the server's health and metrics.

mod health;
mod metrics;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new().merge(health::routes()).merge(metrics::routes())
}
