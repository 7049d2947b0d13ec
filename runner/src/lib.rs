//! The runner: it claims sessions from the control plane, starts their sandboxes and drives their agents.
//!
//! A session's way is `session` → `image` → `snapshot` → `agent`. `lease` keeps it claimed, and `reporter` tells of it.

#![forbid(unsafe_code)]

mod agent;
mod checkout;
mod error;
mod image;
mod lease;
mod machine;
mod reporter;
mod runner;
mod script;
mod session;
mod snapshot;
mod steps;

pub use agent::find_claude;
pub use error::RunnerError;
pub use runner::{Runner, RunnerConfig};
