//! The control plane: the API, the store, the queue of sessions and their leases.
//!
//! `lifecycle`, `access` and `plan` are pure decisions. `store` keeps their results, and `api` serves them.

#![forbid(unsafe_code)]

mod access;
mod api;
mod backup;
mod blobs;
mod continuation;
mod control;
mod error;
mod github;
mod lifecycle;
mod plan;
mod policy;
mod sealing;
mod signals;
mod store;

pub use backup::{back_up, restore};
pub use control::{Control, ControlConfig};
pub use error::ControlError;
