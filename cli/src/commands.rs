//! One module for each group of commands.

pub(crate) mod account;
mod apply;
mod attach;
pub(crate) mod auto_fix;
pub(crate) mod credential;
pub(crate) mod dispatch;
pub(crate) mod env;
mod events;
pub(crate) mod examples;
pub(crate) mod github;
pub(crate) mod help;
pub(crate) mod image;
mod limits;
pub(crate) mod login;
pub(crate) mod model;
pub(crate) mod pool;
mod pull_request;
mod retry;
pub(crate) mod routine;
pub(crate) mod run;
pub(crate) mod session;
mod task;
pub(crate) mod team;
mod teleport;
pub(crate) mod token;
pub(crate) mod usage;
pub(crate) mod webhook;
