//! The choice between the operator's hook and a fleet of machines.

use std::convert::Infallible;
use std::time::Duration;

use berth_protocol::client::Client;
use berth_protocol::pool::SpawnFailure;
use berth_worker::Hook;

use crate::order::WorkOrder;
use crate::providers::hook;
use crate::{Fleet, ProviderError, reconciler};

/// What starts the runner of each work order.
pub enum Spawner {
    /// The operator's `spawn-runner` hook.
    Hook(Hook),
    /// A provider whose machines berth counts and removes.
    Fleet {
        /// The pool's machines.
        fleet: Fleet,
        /// The most machines that the pool may have, across all of its orchestrators.
        max_machines: u32,
    },
}

impl Spawner {
    /// Starts the order's runner, and gives up after `timeout`.
    pub(crate) async fn spawn(
        &self,
        work: &WorkOrder,
        timeout: Duration,
    ) -> Result<(), SpawnFailure> {
        match self {
            Self::Hook(spawn_runner) => hook::run(spawn_runner, work, timeout).await,
            Self::Fleet { fleet, .. } => {
                let launch = fleet.launch(&work.order.order_id, &work.order.token, work.isolation);
                let timed_out = |_| {
                    ProviderError::Unknown(format!(
                        "the provider did not answer in {} seconds. If it is only slow, raise \
                         --hook-timeout",
                        timeout.as_secs()
                    ))
                };
                Ok(tokio::time::timeout(timeout, launch).await.map_err(timed_out).flatten()?)
            }
        }
    }

    /// `None` if berth cannot count the machines.
    pub(crate) fn max_machines(&self) -> Option<u32> {
        match self {
            Self::Hook(_) => None,
            Self::Fleet { max_machines, .. } => Some(*max_machines),
        }
    }

    /// Removes the machines that the server no longer needs, for as long as the future is polled.
    pub(crate) async fn reconcile(&self, client: &Client) -> Infallible {
        match self {
            Self::Hook(_) => std::future::pending().await,
            Self::Fleet { fleet, .. } => reconciler::run(client, fleet).await,
        }
    }
}
