//! The egress proxy, which is the only way out of a sandbox. It owns the sandbox's DNS, its egress
//! rules, its TLS certificate authority and its credentials.
//!
//! Start with [`Proxy`]. A connection arrives in `inbound`. `connection` then tunnels it, denies
//! it, or gives it to `http_server`, which runs each request through `exchange`.
//!
//! Those modules only do I/O. The decisions are pure functions in `rules`, which asks `git`,
//! `forge`, `model` and `credential` about the hosts that get a secret.

#![forbid(unsafe_code)]

mod address;

mod authority;
mod body;
mod client_stream;
mod company_proxy;
mod connection;
mod connectors;
mod credential;
mod denial;
mod destination;
mod dns;
mod exchange;
mod forge;
mod framing;
mod git;
mod guarded_client;
mod http_server;
mod inbound;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod invariants;
mod limits;
mod mask;
mod model;
mod oauth;
mod path;
mod permit;
mod pools;
mod proxy;
mod responses;
mod rewrite;
mod rule_set;
mod rules;
mod shared;
mod sigv4;
mod sniff;
mod trusted;
mod tunnel;
mod upstream;

pub use authority::Authority;
pub use body::Body;
pub use credential::check_credential;
pub use git::pushes::PendingPush;
pub use guarded_client::{GuardedClient, RequestError};
pub use limits::Limits;
pub use model::{
    OVER_BUDGET, bedrock_api_key, built_in_prices, check_model_login, has_known_price,
};
pub use proxy::{Proxy, ProxyError};
pub use rules::{Phase, UNLISTED, unlisted_filter};
pub use trusted::trusted_hosts;
pub use upstream::Upstream;
