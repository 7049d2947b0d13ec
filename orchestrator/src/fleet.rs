//! One pool's machines at one provider.

use std::convert::Infallible;

use berth_protocol::pool::{Isolation, Machine};
use berth_protocol::{Digest, PoolId, Secret};

use crate::error::Result;
use crate::providers::{LaunchRequest, Provider};

/// The pods or instances of one pool.
pub struct Fleet {
    provider: Box<dyn Provider>,
    /// Distinguishes these machines from those of other pools and other servers.
    name: String,
    api_url: String,
    runner_arguments: Vec<String>,
}

impl Fleet {
    /// The fleet's runners reach the server at `api_url`, and get `runner_arguments` as extra
    /// flags.
    pub fn new(
        provider: Box<dyn Provider>,
        pool: &PoolId,
        api_url: String,
        runner_arguments: Vec<String>,
    ) -> Self {
        // Running machines carry this name, so it must stay the same between releases.
        let digest = Digest::of(format!("{} {pool}", api_url.trim_end_matches('/')));
        Self { provider, name: format!("{:.16}", digest.hex()), api_url, runner_arguments }
    }

    /// Starts a runner with this work order. Repeating the call creates no second machine.
    pub async fn launch(&self, order_id: &str, token: &Secret, isolation: Isolation) -> Result<()> {
        let required =
            ["self-hosted-runner", "--api-url", &self.api_url, "--isolation", isolation.as_str()];
        let mut arguments = required.map(str::to_owned).to_vec();
        arguments.extend_from_slice(&self.runner_arguments);
        let request = LaunchRequest { fleet: &self.name, order_id, token, isolation, arguments };
        self.provider.launch(&request).await
    }

    pub(crate) async fn list(&self) -> Result<Vec<Machine>> {
        self.provider.list(&self.name).await
    }

    pub(crate) async fn remove(&self, order_id: &str) -> Result<()> {
        self.provider.remove(&self.name, order_id).await
    }

    /// See [`Provider::watch`].
    pub(crate) async fn watch(&self, on_change: impl Fn() + Sync) -> Infallible {
        self.provider.watch(&self.name, &on_change).await
    }
}
