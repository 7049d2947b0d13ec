//! What runners and orchestrators share as workers of the server.
//!
//! - [`PollStatus`] and [`BackOff`]: polling the server, and waiting after a failure.
//! - [`Hook`]: running an operator's script with a timeout.
//! - [`redact`]: removing credentials from a script's output.
//! - [`Metrics`]: Prometheus series.

#![forbid(unsafe_code)]

mod backoff;
mod hook;
mod metrics;
mod poll_status;
mod process_tree;
mod redact;

pub use backoff::BackOff;
pub use hook::{Hook, HookExit, HookOutcome};
pub use metrics::Metrics;
pub use poll_status::PollStatus;
pub use redact::redact;
