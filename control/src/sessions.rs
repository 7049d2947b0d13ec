//! Sessions: their plans, event logs, states, checkpoints and exports.
//!
//! `plan` turns a request into what a session will run. `lifecycle` is the state machine, and
//! `queries::log` is the only way to change a session.

mod agent_settings;
mod attention;
mod continuation;
mod egress_policy;
pub(crate) mod lifecycle;
mod log_limits;
pub(crate) mod plan;
mod preconditions;
mod queries;
mod remotes;
mod responses;
mod routes;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use self::agent_settings::is_word;
pub(crate) use self::lifecycle::{Author, DEADLINES, Progress, author, has_lease};
pub(crate) use self::queries::checkpoints::find_checkpoint;
pub(crate) use self::queries::log::Log;
#[cfg(test)]
pub(crate) use self::queries::sessions::Idempotency;
pub(crate) use self::queries::sessions::{SessionRecord, StoredMessage};
pub(crate) use self::routes::router;
