//! Getting sessions onto runners: pools, the queue, leases, work orders and machines.
//!
//! `fairness`, `placement` and `inventory` are pure decisions. `queries::leases` is where a runner
//! claims a session and reports on it.

mod claim_limiter;
mod fairness;
mod inventory;
mod isolation;
mod placement;
mod queries;
mod relays;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::claim_limiter::ClaimLimiter;
pub(crate) use self::queries::orders::IssuedOrder;
pub(crate) use self::queries::pools::{PoolAccess, revoke_secret, revoke_secrets_of};
pub(crate) use self::queries::runners::Runner;
pub(crate) use self::relays::Relays;
pub(crate) use self::routes::router;
