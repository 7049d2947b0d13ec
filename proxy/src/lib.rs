//! The only way out of a sandbox: its DNS, its egress rules, its TLS authority and its credentials.
//!
//! `rules` and the modules that it calls are pure decisions. `connection`, `exchange` and `body`
//! carry them out.

#![forbid(unsafe_code)]

mod address;
mod answer;
mod authority;
mod body;
mod caller;
mod client;
mod company_proxy;
mod connection;
mod credential;
mod denial;
mod dns;
mod entrance;
mod exchange;
mod forward;
mod framing;
mod git;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod invariants;
mod limits;
mod mask;
mod model;
mod oauth;
mod opening;
mod path;
mod pools;
mod proposal;
mod proxy;
mod rule_set;
mod rules;
mod sigv4;
mod trusted;
mod tunnel;
mod upstream;

pub use authority::Authority;
pub use body::Body;
pub use caller::{CallError, Caller};
pub use credential::check_credential;
pub use git::pushes::HeldPush;
pub use limits::Limits;
pub use model::{OVER_BUDGET, check_model_login};
pub use proxy::{Proxy, ProxyError};
pub use rules::{Phase, UNLISTED, unlisted};
pub use trusted::trusted_hosts;
pub use upstream::Upstream;
