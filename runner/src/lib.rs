//! The runner: it claims sessions from the server, starts their machines and drives their agents.
//!
//! Read it in this order:
//!
//! - `runner` claims sessions, and shuts down.
//! - `session` takes one session from its claim to its end.
//! - `backend` gives the session a `machine`: a sandbox, or processes on the host.
//! - `turns` gives the `agent` its messages. Its decisions are in the pure `turns::machine`.
//!
//! `git` and `script` run commands in a machine. `self_hosted` has what only
//! `berth self-hosted-runner` adds to a session.

#![forbid(unsafe_code)]

mod agent;
mod agent_program;
pub mod backend;
mod config;
mod connectors;
mod error;
mod forge;
mod git;
mod idle_sessions;
mod machine;
mod profile;
mod retry;
mod runner;
mod script;
mod self_hosted;
mod session;
mod signal;
mod status;
mod turns;

pub use agent::find_claude;
pub use config::{RunnerConfig, Timing};
pub use error::RunnerError;
pub use runner::{Exit, Runner};
pub use self_hosted::{Confinement, HostConfig, SelfHosted};
