//! The SQL queries of this folder.

pub(super) mod auto_fixes;
pub(super) mod feeds;
pub(super) mod routines;
pub(super) mod runs;
pub(super) mod webhooks;
