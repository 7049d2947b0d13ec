//! What sessions use, and the limits on cost, time and concurrent sessions.
//!
//! `queries::charges` records usage, `queries::limits` decides whether a turn may start and what it
//! may spend, and `queries::reports` adds usage up.

mod budget;
mod queries;
mod routes;
#[cfg(test)]
mod tests;
mod units;

pub(crate) use self::queries::limits::{check_concurrency_limits, check_limits};
pub(crate) use self::routes::router;
pub(crate) use self::units::{to_dollars, to_nanodollars};
