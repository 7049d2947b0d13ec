//! The runner: it claims sessions from the control plane, starts their sandboxes and drives their
//! agents.
//!
//! A session's way is `session` → `image` and `snapshot`, or `workspace` → `conversation` →
//! `parting`. `lease` keeps it claimed, `checkpoint` keeps its files, and `reporter` tells of it.
//! `warm` starts sandboxes ahead of it. Around each `turn`, `delivery` keeps its branch in step,
//! through the helper that `work` runs.

#![forbid(unsafe_code)]

mod agent;
mod cache;
mod checkout;
mod checkpoint;
mod config;
mod conversation;
mod crashes;
mod delivery;
mod error;
mod export;
mod git_config;
mod guard;
mod host_config;
mod identity;
mod idlers;
mod image;
mod layers;
mod lease;
mod machine;
mod parting;
mod push_check;
mod release;
mod reporter;
mod runner;
mod script;
mod session;
mod signer;
mod snapshot;
mod status;
mod steps;
mod turn;
mod warm;
mod work;
mod workspace;
mod wrapper;

pub use agent::find_claude;
pub use config::{Backend, Confinement, Processes, RunnerConfig, Sandboxes, SelfHosted, Timing};
pub use error::RunnerError;
pub use host_config::HostConfig;
pub use runner::{Exit, Runner};
pub use workspace::BaseDir;
