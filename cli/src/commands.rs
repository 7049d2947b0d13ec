//! One module for each group of commands.

pub(crate) mod account;
pub(crate) mod auto_fix;
pub(crate) mod backup;
pub(crate) mod credential;
pub(crate) mod dispatch;
pub(crate) mod doctor;
pub(crate) mod down;
pub(crate) mod env;
pub(crate) mod github;
pub(crate) mod image;
mod limits;
pub(crate) mod model;
pub(crate) mod pool;
pub(crate) mod proxy;
pub(crate) mod routine;
pub(crate) mod run;
pub(crate) mod runner;
pub(crate) mod server;
pub(crate) mod session;
pub(crate) mod spawn;
mod task;
mod teleport;
pub(crate) mod up;
pub(crate) mod usage;
pub(crate) mod webhook;
