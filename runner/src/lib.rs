//! The runner: it claims sessions from the control plane, starts their sandboxes and drives their agents.
//!
//! A session's way is `session` → `image` → `snapshot` → `conversation`. `lease` keeps it claimed, `checkpoint` keeps its
//! files, and `reporter` tells of it.

#![forbid(unsafe_code)]

mod agent;
mod cache;
mod checkout;
mod checkpoint;
mod conversation;
mod error;
mod export;
mod idlers;
mod image;
mod layers;
mod lease;
mod machine;
mod pull_request;
mod reporter;
mod runner;
mod script;
mod session;
mod snapshot;
mod steps;

pub use agent::find_claude;
pub use error::RunnerError;
pub use runner::{Runner, RunnerConfig};
