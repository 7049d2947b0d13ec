//! The SQL queries for usage and limits.

mod charges;
pub(super) mod limits;
mod reports;
