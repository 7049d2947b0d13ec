//! The commands that work on this machine and not through a server's API. A client-only build has
//! none of them.

mod activity;
mod commands;
mod company_proxy;
mod health;
pub(crate) mod images;
mod listen;
mod log;
mod oidc;
mod policy_file;
mod process;
mod sandboxes;
mod service;
mod storage;
pub(crate) mod systemd;

pub(crate) use commands::Command;
