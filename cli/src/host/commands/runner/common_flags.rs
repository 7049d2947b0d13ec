//! The flags and the start-up steps that a runner and an orchestrator share.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use std::time::Duration;

use anyhow::{Context, Result};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{Secret, error_chain};
use berth_worker::BackOff;
use tokio::net::TcpListener;

use super::variables::{PREFIX, flag_or_variable, variable};
use crate::{input, output};

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogLevel {
    Info,
    Debug,
}

#[derive(clap::Args)]
pub(super) struct CommonFlags {
    /// The URL of the berth server
    #[arg(long, value_name = "URL", env = "BERTH_URL")]
    api_url: Option<String>,
    /// A file with the pool's secret or a work order [default: the value of $ENVIRONMENT_SECRET]
    #[arg(long, value_name = "FILE")]
    environment_secret_file: Option<PathBuf>,
    /// The old name of --environment-secret-file
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "environment_secret_file")]
    pool_secret_file: Option<PathBuf>,
    /// The folder that contains the hooks [$HOOKS_DIR]
    #[arg(long, value_name = "DIR")]
    hooks_dir: Option<PathBuf>,
    /// The port to serve /healthz and /metrics on. 0 turns them off [default: 8080] [$HEALTH_PORT]
    #[arg(long, value_name = "PORT")]
    health_port: Option<u16>,
    /// How much to log. Debug lines go to stderr
    #[arg(long, value_enum, ignore_case = true, value_name = "LEVEL")]
    #[arg(default_value_t = LogLevel::Info)]
    log_level: LogLevel,
}

impl CommonFlags {
    /// Returns a client that uses the pool's secret as its token, and that secret.
    pub(super) fn client(&self) -> Result<(Client, Secret)> {
        let url = self.api_url.as_deref().with_context(|| {
            failure!(
                InvalidArguments,
                "give the berth server's URL with --api-url. berth's runners do not connect to \
                 claude.ai"
            )
        })?;
        let deprecated =
            |old: &str, new: &str| output::warn(&format!("{old} is deprecated. Use {new}"));
        let [new, old] =
            ["ENVIRONMENT_SECRET", "POOL_SECRET"].map(|name| format!("{PREFIX}{name}"));
        if self.pool_secret_file.is_some() {
            deprecated("--pool-secret-file", "--environment-secret-file");
        }
        let secret = match self.environment_secret_file.as_ref().or(self.pool_secret_file.as_ref())
        {
            Some(file) => input::read_secret(file)?,
            None => {
                let text =
                    variable(&new).or_else(|| variable(&old).inspect(|_| deprecated(&old, &new)));
                Secret::from_input(&text.ok_or_else(|| {
                    failure!(
                        InvalidArguments,
                        "the pool's secret is missing. Give --environment-secret-file, or set \
                         {new}"
                    )
                })?)?
            }
        };
        Ok((Client::new(url, secret.clone())?, secret))
    }

    pub(super) fn hooks_dir(&self) -> Result<Option<PathBuf>> {
        flag_or_variable(self.hooks_dir.clone(), "HOOKS_DIR")
    }

    pub(super) fn health_port(&self) -> Result<Option<u16>> {
        Ok(Some(flag_or_variable(self.health_port, "HEALTH_PORT")?.unwrap_or(8080))
            .filter(|port| *port != 0))
    }

    /// Listens on every address, so that a kubelet and Prometheus can reach the port.
    pub(super) async fn health_listener(&self) -> Result<Option<TcpListener>> {
        let Some(port) = self.health_port()? else { return Ok(None) };
        let everywhere =
            [(std::net::Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let bound = TcpListener::bind::<&[std::net::SocketAddr]>(&everywhere).await;
        let listener = bound.map_err(|error| {
            failure!(
                ListenFailed,
                "cannot listen on the port {port}: {error}. Choose another with --health-port, or \
                 turn it off with --health-port 0"
            )
        })?;
        Ok(Some(listener))
    }

    pub(super) fn log_level(&self) -> tracing::Level {
        match self.log_level {
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
        }
    }
}

/// Logs an error that ends the process. `main` also prints it on stderr, as for any command.
pub(super) fn log_if_fatal(outcome: Result<()>) -> Result<ExitCode> {
    outcome
        .inspect_err(|error| tracing::error!(target: "fatal", "{}", error_chain(error.as_ref())))
        .map(|()| ExitCode::SUCCESS)
}

/// Repeats the request, with backoff, for as long as its errors are temporary. `purpose` names it
/// in the log.
pub(super) async fn retry_transient<T, F: Future<Output = Result<T, ClientError>>>(
    purpose: &str,
    request: impl Fn() -> F,
) -> Result<T, ClientError> {
    let mut back_off = BackOff::new(Duration::from_secs(1), Duration::from_secs(20));
    loop {
        match request().await {
            Err(error) if error.is_transient() => {
                tracing::warn!("cannot {purpose}, and will retry: {}", error_chain(&error))
            }
            outcome => return outcome,
        }
        back_off.pause().await;
    }
}
