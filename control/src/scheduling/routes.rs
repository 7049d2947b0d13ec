//! The HTTP routes of this folder.

mod agent;
mod leases;
mod orders;
mod pools;
mod runners;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(agent::routes())
        .merge(leases::routes())
        .merge(orders::routes())
        .merge(pools::routes())
        .merge(runners::routes())
}
