//! Previews: a session's web servers, each on an origin of its own.
//!
//! A preview is a page that a hostile program wrote. `address` gives it its origin, `gate` decides
//! which requests reach it, and `headers` limits what crosses in each direction. Start at `gate`.

mod access;
mod address;
mod gate;
mod headers;
mod pages;
mod proxy;
mod queries;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::address::Addresses;
pub use self::address::PreviewDomain;
pub(crate) use self::gate::layer;
pub(crate) use self::routes::router;
