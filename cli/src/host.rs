//! The commands that run on this machine instead of calling a server: servers, runners, the proxy
//! and their tools. A client-only build has none of them.

pub(crate) mod agents;
mod commands;
mod company_proxy;
mod health;
mod idle;
pub(crate) mod images;
mod listen;
mod log;
mod oidc;
mod policy_file;
mod process;
mod replica_address;
mod sandboxes;
mod service;
mod storage;
pub(crate) mod systemd;

pub(crate) use commands::Command;
