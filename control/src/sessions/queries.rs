//! The SQL queries of sessions.

pub(super) mod attachments;
pub(super) mod checkpoints;
mod event_effects;
mod event_encoding;
mod exports;
mod history;
mod list;
pub(super) mod log;
mod messages;
mod overview;
mod purge;
mod repositories;
mod retention;
mod retry;
mod search;
pub(super) mod sessions;
mod stopping;
