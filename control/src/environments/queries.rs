//! The SQL queries of this folder.

pub(super) mod builds;
pub(super) mod environments;
pub(super) mod images;
pub(super) mod prebuilds;
