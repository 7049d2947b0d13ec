//! Work that no person starts: routines, triggers, auto-fix, webhooks and GitHub.

mod auto_fix;
mod firing;
pub(crate) mod github;
mod notifications;
mod queries;
mod routes;
mod routine;
mod schedule;

pub(crate) use self::queries::auto_fixes::allowance;
pub(crate) use self::queries::routines::RoutineRecord;
#[cfg(test)]
pub(crate) use self::queries::runs::Firing;
pub(crate) use self::queries::webhooks::notify;
pub(crate) use self::routes::router;
pub(crate) use self::routes::routines::audited;
