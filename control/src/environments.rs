//! Environments, with their images, snapshots, prebuilds and credentials.
//!
//! An environment's settings are one `EnvironmentSpec`, stored as JSON. Saving, patching, comparing
//! and auditing all go through serde, so a new setting needs no query or route here. It needs code
//! in this crate only if it changes what a snapshot contains (`sessions::plan::snapshot_keys`),
//! what a session may reach (`sessions::egress_policy`), or has a team-wide maximum (`ceilings`).

mod ceilings;
mod prebuild;
mod queries;
mod routes;
#[cfg(test)]
mod tests;
mod validation;

pub(crate) use self::ceilings::{
    allows_custom_hosts, clamp_to_ceilings, denies, validate_ceilings,
};
pub(crate) use self::queries::environments::{
    EnvironmentRecord, insert_default_environment, save_environment,
};
pub(crate) use self::queries::prebuilds::Prebuild;
pub(crate) use self::queries::snapshots::{SNAPSHOT_TTL, snapshot_expiry_cutoff};
pub(crate) use self::routes::router;
