//! `berth spawn-runner`, and the provider subcommands that it shares with the orchestrator.

#[cfg(feature = "ec2")]
mod ec2;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use berth_orchestrator::{Fleet, Kubernetes, KubernetesConfig, Provider, ProviderError};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{ErrorCode, PoolId};

use crate::error::{self, OrCode};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Providers {
    /// Start each runner in a Kubernetes Job
    Kubernetes(KubernetesFlags),
    /// Start each runner on an EC2 instance
    #[cfg(feature = "ec2")]
    Ec2(ec2::Flags),
    /// Not included in this build. To use EC2, build berth with --features ec2
    #[cfg(not(feature = "ec2"))]
    Ec2 {
        /// Not supported
        #[arg(allow_hyphen_values = true, hide = true)]
        flags: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct RunnerFlags {
    /// The URL that runners use to reach the server [default: --api-url]
    #[arg(long, value_name = "URL")]
    runner_api_url: Option<String>,
    /// Extra flags for each `berth self-hosted-runner`, after --
    #[arg(last = true, value_name = "RUNNER FLAGS")]
    arguments: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct KubernetesFlags {
    /// The container image of the runner
    #[arg(long, value_name = "REFERENCE")]
    image: String,
    /// The container image of the agent, for a pool with the isolation sidecar
    #[arg(long, value_name = "REFERENCE")]
    session_image: Option<String>,
    /// The namespace for the Jobs [default: that of the kubeconfig's context, or of this pod]
    #[arg(long)]
    namespace: Option<String>,
    /// A YAML file with a pod's metadata and spec. berth merges its own settings with it
    #[arg(long, value_name = "FILE")]
    pod_template: Option<PathBuf>,
    /// Cache unpacked images and snapshots in this folder on each node, for later pods
    #[arg(long, value_name = "DIR")]
    node_cache: Option<String>,
    /// Run the pods that create sandboxes as privileged, which makes them root on their node
    /// [default: use a user namespace]
    #[arg(long)]
    privileged: bool,
    /// Make this ConfigMap the owner of each Job, so that deleting it removes them
    #[arg(long, value_name = "NAME")]
    owner_config_map: Option<String>,
    #[command(flatten)]
    runners: RunnerFlags,
}

/// A configured provider that does not know its pool yet.
pub(crate) struct PreparedProvider(Box<dyn Provider>, RunnerFlags);

impl Providers {
    pub(crate) async fn prepare(self) -> Result<PreparedProvider> {
        match self {
            Self::Kubernetes(KubernetesFlags {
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
                Ok(PreparedProvider(Box::new(Kubernetes::new(config).await?), runners))
            }
            #[cfg(feature = "ec2")]
            Self::Ec2(flags) => flags.prepare().await,
            #[cfg(not(feature = "ec2"))]
            Self::Ec2 { .. } => {
                fail!(
                    InvalidArguments,
                    "this berth was built without EC2. Build it with: cargo install --features ec2"
                )
            }
        }
    }
}

impl PreparedProvider {
    pub(crate) fn for_pool(self, pool: &PoolId, server: &Client) -> Fleet {
        let Self(provider, RunnerFlags { runner_api_url, arguments }) = self;
        Fleet::new(provider, pool, runner_api_url.unwrap_or(server.url().to_string()), arguments)
    }
}

#[derive(clap::Args)]
pub(crate) struct SpawnRunner {
    /// The URL of the berth server
    #[arg(long, value_name = "URL", env = "BERTH_URL", global = true)]
    api_url: Option<String>,
    #[command(subcommand)]
    provider: Providers,
}

impl SpawnRunner {
    /// On failure, exits as a `spawn-runner` hook must: with 1 if a retry may succeed, and
    /// otherwise 2.
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let launched = self.launch(context).await;
        let is_retryable = launched.as_ref().is_err_and(|error| {
            matches!(error.downcast_ref(), Some(ProviderError::Busy(_) | ProviderError::Unknown(_)))
                || error.downcast_ref().is_some_and(ClientError::is_transient)
        });
        let Err(error) = launched.or_code(ErrorCode::SpawnFailed) else {
            return Ok(ExitCode::SUCCESS);
        };
        error::report(&error::to_failure(&error), context.format);
        Ok(ExitCode::from(if is_retryable { 1 } else { 2 }))
    }

    async fn launch(self, context: &Context) -> Result<()> {
        let hook_variable = |name| {
            let name = format!("CLAUDE_RUNNER_{name}");
            std::env::var(&name).with_context(|| {
                failure!(
                    InvalidArguments,
                    "{name} is not set. Run this command from a spawn-runner hook"
                )
            })
        };
        let order_id = hook_variable("ORDER_ID")?;
        let token = input::read_secret(hook_variable("WORK_ORDER_FILE")?.as_ref())?;
        let server = Client::new(
            &self.api_url.with_context(|| {
                failure!(InvalidArguments, "give the berth server's URL with --api-url")
            })?,
            token.clone(),
        )?;
        let provider = self.provider.prepare().await?;
        let pool = server.admission().await?.pool;
        provider.for_pool(&pool.pool_id, &server).launch(&order_id, &token, pool.isolation).await?;
        context.format.print(&serde_json::json!({"order_id": order_id}), |_| {
            format!("The runner of {order_id} is starting.")
        })
    }
}
