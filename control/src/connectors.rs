//! Connectors: users' remote MCP servers, their tokens, and which sessions may use them.
//!
//! The proxy makes a session's requests. It asks here for a connector's URL and token, and only this
//! module refreshes a token.

mod access;
mod oauth;
mod probe;
mod queries;
mod refresh;
mod remote;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::routes::router;
