//! `berth spawn-runner`, and the same providers as the orchestrator's subcommands.

#[cfg(feature = "ec2")]
mod ec2;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use berth_orchestrator::{Fleet, Kubernetes, KubernetesConfig, Provider, ProviderError};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{PoolId, error_chain};

use crate::{Context, input, output};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Providers {
    /// Start each runner in a Kubernetes Job
    Kubernetes(Cluster),
    /// Start each runner on an EC2 instance
    #[cfg(feature = "ec2")]
    Ec2(ec2::Flags),
    /// Is not in this build. Build berth with --features ec2
    #[cfg(not(feature = "ec2"))]
    Ec2 {
        /// Refused
        #[arg(allow_hyphen_values = true, hide = true)]
        flags: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Runners {
    /// The address at which runners reach the server [default: --api-url]
    #[arg(long, value_name = "URL")]
    runner_api_url: Option<String>,
    /// Further flags of each `berth self-hosted-runner`
    #[arg(last = true, value_name = "RUNNER FLAGS")]
    arguments: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Cluster {
    /// The runner's image
    #[arg(long, value_name = "REFERENCE")]
    image: String,
    /// The agent's image, for a pool with the isolation sidecar
    #[arg(long, value_name = "REFERENCE")]
    session_image: Option<String>,
    /// Where the Jobs go [default: that of the kubeconfig's context, or of this pod]
    #[arg(long)]
    namespace: Option<String>,
    /// YAML with the metadata and spec of a pod, which berth's own are merged with
    #[arg(long, value_name = "FILE")]
    pod_template: Option<PathBuf>,
    /// Keep unpacked images and snapshots in this folder of each node, for its later pods
    #[arg(long, value_name = "DIR")]
    node_cache: Option<String>,
    /// Run pods that make sandboxes as privileged, and so as root of their node [default: in a
    /// user namespace]
    #[arg(long)]
    privileged: bool,
    /// Make this ConfigMap the owner of each Job, so that deleting it removes them
    #[arg(long, value_name = "NAME")]
    owner_config_map: Option<String>,
    #[command(flatten)]
    runners: Runners,
}

/// A provider that is configured, and has yet to learn its pool.
pub(crate) struct Prepared(Provider, Runners);

impl Providers {
    pub(crate) async fn prepare(self) -> Result<Prepared> {
        match self {
            Self::Kubernetes(Cluster {
                image,
                session_image,
                namespace,
                pod_template,
                node_cache,
                privileged,
                owner_config_map,
                runners,
            }) => {
                let template: Option<serde_json::Value> =
                    pod_template.as_deref().map(input::read_yaml).transpose()?;
                let template = template
                    .filter(|template| !template.is_null())
                    .unwrap_or(serde_json::json!({}));
                let config = KubernetesConfig {
                    namespace,
                    image,
                    session_image,
                    template,
                    node_cache,
                    privileged,
                    owner: owner_config_map,
                };
                Ok(Prepared(Provider::Kubernetes(Kubernetes::new(config).await?.into()), runners))
            }
            #[cfg(feature = "ec2")]
            Self::Ec2(flags) => flags.prepare().await,
            #[cfg(not(feature = "ec2"))]
            Self::Ec2 { .. } => {
                anyhow::bail!(
                    "this berth was built without EC2. Build it with: cargo install --features ec2"
                )
            }
        }
    }
}

impl Prepared {
    pub(crate) fn for_pool(self, pool: &PoolId, server: &Client) -> Fleet {
        let Self(provider, Runners { runner_api_url, arguments }) = self;
        Fleet::new(provider, pool, runner_api_url.unwrap_or(server.url().to_string()), arguments)
    }
}

#[derive(clap::Args)]
pub(crate) struct SpawnRunner {
    /// The address of the berth server
    #[arg(long, value_name = "URL", env = "BERTH_URL", global = true)]
    api_url: Option<String>,
    #[command(subcommand)]
    provider: Providers,
}

impl SpawnRunner {
    /// Exits as a `spawn-runner` hook must: with 1 if another try may succeed, and with 2 if not.
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let Err(error) = self.launch(context).await else { return Ok(ExitCode::SUCCESS) };
        output::error(&error_chain(error.as_ref()));
        let may_pass = matches!(
            error.downcast_ref(),
            Some(ProviderError::Busy(_) | ProviderError::Unknown(_))
        ) || error.downcast_ref().is_some_and(ClientError::is_transient);
        Ok(ExitCode::from(if may_pass { 1 } else { 2 }))
    }

    async fn launch(self, context: &Context) -> Result<()> {
        let given = |name| {
            let name = format!("CLAUDE_RUNNER_{name}");
            std::env::var(&name)
                .with_context(|| format!("{name} is not set. Run this from a spawn-runner hook"))
        };
        let (order_id, token) =
            (given("ORDER_ID")?, input::read_secret(given("WORK_ORDER_FILE")?.as_ref())?);
        let server = Client::new(
            &self.api_url.context("give the berth server's address with --api-url")?,
            token.clone(),
        )?;
        let (provider, pool) = (self.provider.prepare().await?, server.admission().await?.pool);
        provider.for_pool(&pool.pool_id, &server).launch(&order_id, &token, pool.isolation).await?;
        context.format.print(&serde_json::json!({"order_id": order_id}), |_| {
            format!("The runner of {order_id} is starting.")
        })
    }
}
