//! Getting sessions onto runners: pools, the queue, leases, work orders and machines.

mod claim_limiter;
mod fairness;
mod inventory;
mod placement;
mod queries;
mod relays;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::claim_limiter::Lines;
pub(crate) use self::queries::orders::Issued;
pub(crate) use self::queries::pools::{Admitted, revoke_secret, revoke_secrets_of};
pub(crate) use self::queries::runners::Runner;
pub(crate) use self::relays::Relays;
pub(crate) use self::routes::router;
