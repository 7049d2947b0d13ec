//! What sessions use, and the limits on it.

mod queries;
mod routes;

pub(crate) use self::queries::{admit, dollars};
pub(crate) use self::routes::router;
