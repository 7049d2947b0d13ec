//! What the processes that an operator runs have in common: how they poll, run hooks and show
//! metrics.

#![forbid(unsafe_code)]

mod hook;
mod metrics;
mod polls;
mod redact;

pub use hook::{Hook, HookEnd, HookOutcome};
pub use metrics::Metrics;
pub use polls::{BackOff, Polls};
pub use redact::redact;
