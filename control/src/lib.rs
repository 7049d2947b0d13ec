//! The control plane: the API, the store, the queue of sessions and their leases.
//!
//! `lifecycle`, `access`, `plan` and `schedule` are pure decisions. `store` keeps their results,
//! and `api` serves them.

#![forbid(unsafe_code)]

mod access;
mod api;
mod audit;
mod auto_fix;
mod backup;
mod blobs;
mod ceilings;
mod census;
mod chores;
mod cleanup;
mod commit_key;
mod continuation;
mod control;
mod disk;
mod error;
mod fairness;
mod firing;
mod github;
mod lifecycle;
mod lines;
mod log_size;
mod migrate;
mod notify;
mod oidc;
mod placement;
mod plan;
mod policy;
mod prebuild;
mod relays;
mod remotes;
mod routine;
mod schedule;
mod sealing;
mod signals;
mod storage;
mod store;
mod tokens;
mod uploads;

pub use backup::{back_up, restore};
pub use cleanup::Retention;
pub use control::{Control, ControlConfig};
pub use error::ControlError;
pub use migrate::{Migrated, migrate};
pub use oidc::OidcConfig;
pub use storage::Storage;
