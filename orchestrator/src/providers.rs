//! The ways to start a runner: the operator's hook, Kubernetes and EC2.
//!
//! To add a provider of machines, implement [`Provider`] in a new folder here, export it from
//! `lib.rs`, and give it a subcommand in the CLI. Nothing else in this crate names a provider.
//!
//! The hook is not a [`Provider`], because berth cannot list or remove what a hook starts.

#[cfg(feature = "ec2")]
pub(crate) mod ec2;
pub(crate) mod hook;
pub(crate) mod kubernetes;

use std::convert::Infallible;

use berth_protocol::Secret;
use berth_protocol::pool::{Isolation, Machine};
use futures_util::future::BoxFuture;

use crate::error::Result;

/// Creates, lists and removes machines. Each machine runs the runner of one work order.
pub trait Provider: Send + Sync {
    /// Creates the order's machine. Repeating a request must not create a second machine.
    fn launch<'a>(&'a self, request: &'a LaunchRequest<'a>) -> BoxFuture<'a, Result<()>>;

    /// Lists the machines of the fleet with this name.
    fn list<'a>(&'a self, fleet: &'a str) -> BoxFuture<'a, Result<Vec<Machine>>>;

    /// Removes the order's machine. A machine that is already gone is not an error.
    fn remove<'a>(&'a self, fleet: &'a str, order_id: &'a str) -> BoxFuture<'a, Result<()>>;

    /// Calls `on_change` whenever a machine may have changed, so that the fleet is listed sooner.
    /// The default never calls it, which suits a provider that can only be polled.
    fn watch<'a>(
        &'a self,
        _fleet: &'a str,
        _on_change: &'a (dyn Fn() + Sync),
    ) -> BoxFuture<'a, Infallible> {
        Box::pin(std::future::pending())
    }
}

/// One machine to create.
pub struct LaunchRequest<'a> {
    /// The fleet's name, with which the machine is labelled.
    pub(crate) fleet: &'a str,
    pub(crate) order_id: &'a str,
    /// The work order's token, with which the runner registers.
    pub(crate) token: &'a Secret,
    pub(crate) isolation: Isolation,
    /// The arguments of `berth` on the machine.
    pub(crate) arguments: Vec<String>,
}
