//! What runners and orchestrators share as workers of the server: polling with backoff, running an
//! operator's hooks, redacting their output, and metrics.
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
