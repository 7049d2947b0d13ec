//! The flags that a runner and an orchestrator both take, and the variables that stand in for
//! flags.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{Secret, error_chain};
use berth_worker::BackOff;
use tokio::net::TcpListener;

use crate::{input, output};

pub(super) const PREFIX: &str = "SELF_HOSTED_RUNNER_";

/// An empty variable is one that is not set, as a template leaves it.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn read_variable<T, E: Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    variable(name)
        .map(|text| parse(&text).map_err(|error| anyhow!("{name} is {text:?}: {error}")))
        .transpose()
}

/// The flag, else the variable with this name after `SELF_HOSTED_RUNNER_`.
pub(super) fn or_variable<T: FromStr<Err: Display>>(
    flag: Option<T>,
    name: &str,
) -> Result<Option<T>> {
    flag.map_or_else(
        || read_variable(&format!("{PREFIX}{name}"), str::parse),
        |given| Ok(Some(given)),
    )
}

pub(super) fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write true or false, or 1 or 0"),
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogLevel {
    Info,
    Debug,
}

#[derive(clap::Args)]
pub(super) struct Shared {
    /// The address of the berth server
    #[arg(long, value_name = "URL", env = "BERTH_URL")]
    api_url: Option<String>,
    /// A file with the pool's secret, or with a work order [default: the value of
    /// $ENVIRONMENT_SECRET]
    #[arg(long, value_name = "FILE")]
    environment_secret_file: Option<PathBuf>,
    /// The old name of --environment-secret-file
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "environment_secret_file")]
    pool_secret_file: Option<PathBuf>,
    /// The folder of hooks [$HOOKS_DIR]
    #[arg(long, value_name = "DIR")]
    hooks_dir: Option<PathBuf>,
    /// The port of /healthz and /metrics, or 0 for none [default: 8080] [$HEALTH_PORT]
    #[arg(long, value_name = "PORT")]
    health_port: Option<u16>,
    /// Lines for debugging go to stderr
    #[arg(long, value_enum, ignore_case = true, value_name = "LEVEL", default_value_t = LogLevel::Info)]
    log_level: LogLevel,
}

impl Shared {
    /// The server, with the secret as the token.
    pub(super) fn client(&self) -> Result<(Client, Secret)> {
        let url = self
            .api_url
            .as_deref()
            .context("give the berth server's address with --api-url. These runners do not connect to claude.ai")?;
        let deprecated =
            |old: &str, new: &str| output::warn(&format!("{old} is deprecated. Use {new}"));
        let [new, old] =
            ["ENVIRONMENT_SECRET", "POOL_SECRET"].map(|name| format!("{PREFIX}{name}"));
        self.pool_secret_file
            .as_ref()
            .inspect(|_| deprecated("--pool-secret-file", "--environment-secret-file"));
        let secret = match self.environment_secret_file.as_ref().or(self.pool_secret_file.as_ref())
        {
            Some(file) => input::read_secret(file)?,
            None => {
                let text =
                    variable(&new).or_else(|| variable(&old).inspect(|_| deprecated(&old, &new)));
                Secret::from_input(
                    &text.ok_or(anyhow!("give --environment-secret-file, or set {new}"))?,
                )?
            }
        };
        Ok((Client::new(url, secret.clone())?, secret))
    }

    pub(super) fn hooks_dir(&self) -> Result<Option<PathBuf>> {
        or_variable(self.hooks_dir.clone(), "HOOKS_DIR")
    }

    pub(super) fn health_port(&self) -> Result<Option<u16>> {
        Ok(Some(or_variable(self.health_port, "HEALTH_PORT")?.unwrap_or(8080))
            .filter(|port| *port != 0))
    }

    /// On every address, where a kubelet and Prometheus look for it.
    pub(super) async fn health_listener(&self) -> Result<Option<TcpListener>> {
        let Some(port) = self.health_port()? else { return Ok(None) };
        let everywhere =
            [(std::net::Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let bound = TcpListener::bind::<&[std::net::SocketAddr]>(&everywhere).await;
        bound.map(Some).with_context(|| {
            format!("cannot listen on the port {port}. Choose another with --health-port, or 0")
        })
    }

    pub(super) fn log_level(&self) -> tracing::Level {
        match self.log_level {
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
        }
    }
}

/// Once the log has started, an error that ends the process goes there, and to stderr as any
/// command's does.
pub(super) fn conclude(outcome: Result<()>) -> Result<ExitCode> {
    outcome
        .inspect_err(|error| tracing::error!(target: "fatal", "{}", error_chain(error.as_ref())))
        .map(|()| ExitCode::SUCCESS)
}

pub(super) async fn until_answered<T, F: Future<Output = Result<T, ClientError>>>(
    purpose: &str,
    request: impl Fn() -> F,
) -> Result<T, ClientError> {
    let mut back_off = BackOff::new(Duration::from_secs(1), Duration::from_secs(20));
    loop {
        match request().await {
            Err(error) if error.is_transient() => {
                tracing::warn!("cannot {purpose} yet: {}", error_chain(&error))
            }
            outcome => return outcome,
        }
        back_off.pause().await;
    }
}
