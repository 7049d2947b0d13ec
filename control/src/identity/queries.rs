//! The SQL queries for users, tokens, logins, signing keys, the team and the audit log.

pub(super) mod audit;
pub(super) mod logins;
pub(super) mod revocation;
pub(super) mod settings;
pub(super) mod signing_keys;
pub(super) mod tokens;
pub(super) mod users;
