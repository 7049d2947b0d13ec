//! The SQL queries of scheduling.

pub(super) mod leases;
mod machines;
pub(super) mod orders;
pub(super) mod pools;
mod queue;
mod relays;
pub(super) mod runners;
