//! The SQL queries for routines, runs, auto-fix, deliveries and webhooks.

pub(super) mod auto_fixes;
pub(super) mod feeds;
pub(super) mod routines;
pub(super) mod runs;
pub(super) mod webhooks;
