//! The orchestrator: it takes a pool's work orders from the control plane, and has a hook start a runner for each.
//!
//! It keeps nothing between polls, so any number can serve one pool.

#![forbid(unsafe_code)]

mod orchestrator;
mod spawn;
mod status;

pub use orchestrator::{Orchestrator, OrchestratorConfig};
pub use spawn::KILL_GRACE;
