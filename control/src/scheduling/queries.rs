//! The SQL queries of this folder.

pub(super) mod leases;
pub(super) mod machines;
pub(super) mod orders;
pub(super) mod pools;
pub(super) mod queue;
pub(super) mod relays;
pub(super) mod runners;
