//! Environments, with their images, snapshots, prebuilds and credentials.

mod ceilings;
mod prebuild;
mod queries;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use self::ceilings::{allows_own_hosts, checked, narrowed};
pub(crate) use self::queries::builds::{SNAPSHOT_LIFE, expired_before};
pub(crate) use self::queries::environments::{EnvironmentRecord, insert_default, save};
pub(crate) use self::queries::prebuilds::{Prebuild, check_soon};
pub(crate) use self::routes::router;
