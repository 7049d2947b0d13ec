//! The commands that talk to a server, with one module for each command or group of flags.
//!
//! Doc comments on clap's fields and variants are the help and the manual pages. A struct of flags
//! gets a `//` comment, because clap would show its doc comment as the command's summary.

pub(crate) mod agent;
mod apply;
mod attach_files;
pub(crate) mod audit;
pub(crate) mod auto_fix;
mod checkout_environment;
pub(crate) mod connector;
pub(crate) mod cp;
pub(crate) mod credential;
pub(crate) mod dispatch;
pub(crate) mod env;
pub(crate) mod examples;
pub(crate) mod exec;
pub(crate) mod forward;
pub(crate) mod git;
pub(crate) mod github;
pub(crate) mod help;
pub(crate) mod image;
pub(crate) mod init;
mod limits;
pub(crate) mod login;
pub(crate) mod mcp;
pub(crate) mod model;
mod own_turn;
pub(crate) mod pool;
pub(crate) mod profile;
mod pull_request;
pub(crate) mod routine;
pub(crate) mod run;
pub(crate) mod session;
pub(crate) mod shell;
pub(crate) mod ssh;
mod task;
pub(crate) mod team;
mod teleport;
pub(crate) mod token;
mod turn;
pub(crate) mod usage;
pub(crate) mod user;
pub(crate) mod webhook;
