//! Users and what they may do: tokens, sign-in, the team, the audit log and stored logins.
//!
//! `access` has the access rules, and is the place to start reading.

pub(crate) mod access;
pub(crate) mod audit;
mod browser_name;
mod commit_key;
mod oidc;
mod queries;
mod routes;
mod session_tokens;
#[cfg(test)]
mod tests;

pub use self::oidc::OidcConfig;
pub(crate) use self::queries::logins::{Logins, Service};
pub(crate) use self::queries::revocation::token_ancestry;
pub(crate) use self::queries::tokens::Login;
pub(crate) use self::routes::router;
pub(crate) use self::routes::sign_in::KEY_HEADER;
pub(crate) use self::session_tokens::Expiry;
