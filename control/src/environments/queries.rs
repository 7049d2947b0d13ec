//! The SQL queries for environments, credentials, images, snapshots and prebuilds.

mod credentials;
pub(super) mod environments;
pub(super) mod images;
pub(super) mod prebuilds;
pub(super) mod snapshots;
