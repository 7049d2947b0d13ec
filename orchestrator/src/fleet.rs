//! One pool's pods or instances, whoever provides them.

use berth_protocol::pool::{Isolation, Machine, SpawnFailure};
use berth_protocol::{Digest, PoolId, Secret};

use crate::Kubernetes;

/// The keys of a machine's labels or tags.
pub(crate) const FLEET_KEY: &str = "berth/fleet";
pub(crate) const ORDER_KEY: &str = "berth/order";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// Only the operator can mend it.
    #[error("{0}")]
    Refused(String),
    /// Throttling, or no quota or capacity for now.
    #[error("{0}")]
    Busy(String),
    /// It may have been done all the same.
    #[error("{0}")]
    Unknown(String),
}

pub(crate) type Result<T, E = ProviderError> = std::result::Result<T, E>;

impl From<ProviderError> for SpawnFailure {
    fn from(error: ProviderError) -> Self {
        Self {
            retryable: !matches!(error, ProviderError::Refused(_)),
            may_exist: matches!(error, ProviderError::Unknown(_)),
            message: shown(&error.to_string()),
        }
    }
}

/// A provider's text, as a session's owner may see it.
pub(crate) fn shown(text: &str) -> String {
    format!("{:.2000}", berth_worker::redact(text.trim()))
}

#[non_exhaustive]
pub enum Provider {
    Kubernetes(Box<Kubernetes>),
    #[cfg(feature = "ec2")]
    Ec2(Box<crate::Ec2>),
}

pub struct Fleet {
    provider: Provider,
    /// Tells its machines from those of other pools and other servers.
    name: String,
    api_url: String,
    runner_arguments: Vec<String>,
}

/// One machine to make.
pub(crate) struct Launch<'a> {
    pub(crate) fleet: &'a str,
    pub(crate) order_id: &'a str,
    pub(crate) token: &'a Secret,
    pub(crate) isolation: Isolation,
    /// For `berth`.
    pub(crate) arguments: Vec<String>,
}

impl Fleet {
    /// Its runners reach the server at `api_url`, and are given the further arguments.
    pub fn new(
        provider: Provider,
        pool: &PoolId,
        api_url: String,
        runner_arguments: Vec<String>,
    ) -> Self {
        let name = format!(
            "{:.16}",
            Digest::of(format!("{} {pool}", api_url.trim_end_matches('/'))).hex()
        );
        Self { provider, name, api_url, runner_arguments }
    }

    /// Starts a runner with this work order. A repeat makes no second machine.
    pub async fn launch(&self, order_id: &str, token: &Secret, isolation: Isolation) -> Result<()> {
        let own =
            ["self-hosted-runner", "--api-url", &self.api_url, "--isolation", isolation.as_str()];
        let arguments = own
            .into_iter()
            .map(str::to_owned)
            .chain(self.runner_arguments.iter().cloned())
            .collect();
        let launch = Launch { fleet: &self.name, order_id, token, isolation, arguments };
        match &self.provider {
            Provider::Kubernetes(cluster) => cluster.launch(&launch).await,
            #[cfg(feature = "ec2")]
            Provider::Ec2(ec2) => ec2.launch(&launch).await,
        }
    }

    pub(crate) async fn list(&self) -> Result<Vec<Machine>> {
        match &self.provider {
            Provider::Kubernetes(cluster) => cluster.list(&self.name).await,
            #[cfg(feature = "ec2")]
            Provider::Ec2(ec2) => ec2.list(&self.name).await,
        }
    }

    pub(crate) async fn remove(&self, order_id: &str) -> Result<()> {
        match &self.provider {
            Provider::Kubernetes(cluster) => cluster.remove(order_id).await,
            #[cfg(feature = "ec2")]
            Provider::Ec2(ec2) => ec2.remove(&self.name, order_id).await,
        }
    }

    /// Calls `changed` when a machine may have changed, if the provider tells of that. It never
    /// returns.
    pub(crate) async fn watch(&self, changed: impl Fn()) -> std::convert::Infallible {
        match &self.provider {
            Provider::Kubernetes(cluster) => cluster.watch(&self.name, changed).await,
            #[cfg(feature = "ec2")]
            Provider::Ec2(_) => std::future::pending().await,
        }
    }
}
