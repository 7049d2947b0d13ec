//! What berth's processes say to each other: ids, validated names, wire types and the HTTP client.
//!
//! A type that parses from text validates there, so holding one proves that it is well formed.

#![forbid(unsafe_code)]

#[macro_use]
mod textual;

pub mod account;
pub mod client;
pub mod credential;
pub mod egress;
pub mod environment;
pub mod event;
pub mod github;
pub mod identity;
pub mod image;
pub mod lease;
pub mod limits;
pub mod patch;
pub mod pod;
pub mod pool;
pub mod routine;
pub mod session;
pub mod session_list;
pub mod storage;
pub mod team;
pub mod trigger;
pub mod usage;
pub mod variables;
pub mod version;
pub mod webhook;

mod binary;
mod digest;
mod error;
mod host;
mod id;
mod repository;
mod secret;

pub use binary::Binary;
pub use digest::{Digest, Hasher};
pub use error::{ApiError, ErrorBody, ErrorCode, ErrorKind, Failure, Invalid, error_chain};
pub use host::{Host, HostPattern, HostRule};
pub use id::{
    EnvironmentId, PoolId, RoutineId, RunId, RunnerId, SecretId, SessionId, SessionRef, UserId,
};
pub use repository::Repository;
pub use secret::Secret;
pub use textual::{clean_text, fits_pattern};
