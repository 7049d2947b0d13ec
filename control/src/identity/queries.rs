//! The SQL queries of this folder.

pub(super) mod audit;
pub(super) mod revocation;
pub(super) mod secrets;
pub(super) mod settings;
pub(super) mod signing_keys;
pub(super) mod tokens;
pub(super) mod users;
