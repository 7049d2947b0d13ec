//! The routes that runners, orchestrators and sessions call, and those that manage pools.

mod agent;
mod leases;
mod orders;
mod pools;
mod relays;
mod runners;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(agent::routes())
        .merge(leases::routes())
        .merge(orders::routes())
        .merge(pools::routes())
        .merge(relays::routes())
        .merge(runners::routes())
}
