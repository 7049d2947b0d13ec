//! The SQL queries of this folder.

pub(super) mod checkpoints;
pub(super) mod event_effects;
pub(super) mod event_encoding;
pub(super) mod list;
pub(super) mod log;
pub(super) mod purge;
pub(super) mod retention;
pub(super) mod retry;
pub(super) mod sessions;
pub(super) mod stopping;
