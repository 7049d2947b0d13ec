//! Running git for a session. It runs only in the session's machine, never as the runner.

pub(crate) mod add_repository;
pub(crate) mod checkout;
pub(crate) mod config;
mod helper;

pub(crate) use helper::GitHelper;
