//! Sessions: their plans, event logs, states, checkpoints and exports.

mod continuation;
mod egress_policy;
pub(crate) mod lifecycle;
mod log_limits;
pub(crate) mod plan;
mod queries;
mod remotes;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::lifecycle::{Author, DEADLINES, Progress, author, holds_lease};
pub(crate) use self::queries::checkpoints::find;
pub(crate) use self::queries::log::Log;
#[cfg(test)]
pub(crate) use self::queries::sessions::Idempotency;
pub(crate) use self::queries::sessions::{Posted, SessionRecord};
pub(crate) use self::routes::router;
