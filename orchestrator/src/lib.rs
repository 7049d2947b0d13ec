//! The orchestrator: it takes a pool's work orders from the control plane, and starts a runner for
//! each, through a hook or a provider of pods or instances.
//!
//! It keeps nothing between polls, so any number can serve one pool.

#![forbid(unsafe_code)]

mod census;
#[cfg(feature = "ec2")]
mod ec2;
mod fleet;
mod kubernetes;
mod orchestrator;
mod spawn;
mod status;

#[cfg(feature = "ec2")]
pub use ec2::{Ec2, Ec2Config, Market};
pub use fleet::{Fleet, Provider, ProviderError};
pub use kubernetes::{Kubernetes, KubernetesConfig};
pub use orchestrator::{Orchestrator, OrchestratorConfig, Spawner};
pub use spawn::KILL_GRACE;
