//! The orchestrator takes a pool's work orders from the server, and starts one runner for each.
//!
//! It stores nothing between polls, so any number of orchestrators can serve one pool.
//!
//! Start with [`Orchestrator::run`], which polls for orders. A [`Spawner`] turns each order into a
//! runner, through the operator's hook or through a [`Provider`] of machines. Each way to start a
//! runner is in `providers/`, whose module says how to add one.

#![forbid(unsafe_code)]

mod error;
mod fleet;
mod orchestrator;
mod order;
mod providers;
mod reconciler;
mod spawner;
mod status;

pub use error::ProviderError;
pub use fleet::Fleet;
pub use orchestrator::{Orchestrator, OrchestratorConfig};
#[cfg(feature = "ec2")]
pub use providers::ec2::{Ec2, Ec2Config, Market};
pub use providers::hook::KILL_GRACE;
pub use providers::kubernetes::{Kubernetes, KubernetesConfig};
pub use providers::{LaunchRequest, Provider};
pub use spawner::Spawner;
