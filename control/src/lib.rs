//! The control plane: the API, the store, the queue of sessions and their leases.

#![forbid(unsafe_code)]

mod automation;
mod control;
mod environments;
mod identity;
mod infra;
mod router;
mod scheduling;
mod sessions;
#[cfg(test)]
mod testing;
mod usage;

pub use control::{Control, ControlConfig};
pub use identity::OidcConfig;
pub use infra::backup::{back_up, restore};
pub use infra::cleanup::Retention;
pub use infra::error::ControlError;
pub use infra::migrate::{Migrated, migrate};
pub use infra::storage::Storage;
