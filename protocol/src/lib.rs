//! The types that berth's processes exchange: ids, validated names, request and response bodies,
//! and the HTTP client that sends them.
//!
//! Start with [`session`] and [`event`] for what users see, [`lease`] for what runners see, and
//! [`client::Client`] for the routes.
//!
//! A type that is parsed from text is validated there, so every value of it is well formed.
//!
//! The doc comments of API types are the descriptions in `/openapi.json`. After you change a type
//! or its comments, run `scripts/generate`.

#![forbid(unsafe_code)]

#[macro_use]
mod macros;

pub mod account;
pub mod agent;
pub mod agent_kind;
pub mod attachment;
pub mod changes;
pub mod client;
pub mod connector;
pub mod credential;
pub mod egress;
pub mod environment;
pub mod event;
pub mod forge;
pub mod gitea;
pub mod github;
pub mod gitlab;
pub mod identity;
pub mod image;
pub mod lease;
pub mod limits;
pub mod model;
pub mod overview;
pub mod patch;
pub mod pod;
pub mod pool;
pub mod profile;
pub mod routine;
pub mod session;
pub mod session_list;
pub mod storage;
pub mod team;
pub mod trigger;
pub mod tunnel;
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
mod text;

pub use binary::Binary;
pub use digest::{Digest, Hasher};
pub use error::{
    ApiError, AtField, ErrorBody, ErrorCode, ErrorKind, Failure, Invalid, error_chain,
};
pub use host::{Host, HostPattern, HostRule};
pub use id::{
    EnvironmentId, PoolId, RoutineId, RunId, RunnerId, SecretId, SessionId, SessionRef, UserId,
};
pub use repository::Repository;
pub use secret::Secret;
pub use text::{clean_text, matches_pattern, quote_name};
