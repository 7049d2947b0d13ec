//! Work that no person starts: routines, their triggers, auto-fix, and notifications.
//!
//! A routine is fired by its schedule, by a request, or by an event in a repository (`triggers`).
//! Every firing goes through `firing`, which is the place to start reading.

mod auto_fix;
mod feed;
mod firing;
mod notifications;
mod queries;
mod routes;
mod routine;
mod schedule;
#[cfg(test)]
mod tests;
mod triggers;

pub(crate) use self::queries::auto_fixes::auto_fix_allowance;
pub(crate) use self::queries::routines::RoutineRecord;
#[cfg(test)]
pub(crate) use self::queries::runs::Firing;

pub(crate) use self::queries::webhooks::MAX_NOTIFICATION_CHARS;
pub(crate) use self::routes::router;
pub(crate) use self::routes::routines::routine_audit_detail;
