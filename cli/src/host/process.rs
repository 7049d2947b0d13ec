//! What the long-running commands need of the host, and the flags that they share for it.

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_protocol::Host;
use berth_proxy::Upstream;
use ipnet::IpNet;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Set once berth has started itself again in a cgroup of its own.
const DELEGATED: &str = "BERTH_DELEGATED";

#[derive(clap::Args)]
pub(crate) struct ClaudeBin {
    /// Claude Code's native program [default: claude in PATH]
    #[arg(long, value_name = "PATH", env = "BERTH_CLAUDE_BIN")]
    pub(crate) claude_bin: Option<PathBuf>,
}

/// A program that is named must be there from the start.
pub(crate) fn check_claude(named: Option<&Path>, for_sandbox: bool) -> Result<Option<PathBuf>> {
    let path = named.map(std::path::absolute).transpose()?;
    path.as_deref().map(|path| berth_runner::find_claude(Some(path), for_sandbox)).transpose()?;
    Ok(path)
}

pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}

/// Cancelled by SIGINT or SIGTERM.
pub(crate) fn stop_signal() -> Result<CancellationToken> {
    let (mut signals, stop) = (StopSignals::new()?, CancellationToken::new());
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move { (signals.next().await, drop(guard)) });
    Ok(stop)
}

// What the proxy may dial, beyond any policy.
#[derive(clap::Args)]
pub(crate) struct Reach {
    /// Let the proxy reach this private, loopback or link-local network, under its rules.
    /// Repeatable
    #[arg(long, value_name = "CIDR", value_parser = network)]
    allow_private: Vec<IpNet>,
    /// Have the proxy resolve a name to this address. Repeatable
    #[arg(long, value_name = "NAME=IP", value_parser = host_entry)]
    add_host: Vec<(Host, IpAddr)>,
}

impl Reach {
    pub(crate) fn is_set(&self) -> bool {
        !self.allow_private.is_empty() || !self.add_host.is_empty()
    }

    pub(crate) fn upstream(self) -> Upstream {
        Upstream::new(self.allow_private, self.add_host.into_iter().collect())
    }
}

/// Starts the log, and raises the limit on open files.
pub(crate) fn prepare_to_serve() -> Result<()> {
    // A log that cannot be written, as on a full disk, must not stop the service.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    raise_file_limit()
}

/// Each proxy may hold a thousand connections.
pub(crate) fn raise_file_limit() -> Result<()> {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    Ok(rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: most.map(|most| most.min(1 << 20)), maximum: most },
    )?)
}

fn network(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write a network such as 10.0.0.0/8".into())
}

fn host_entry(text: &str) -> Result<(Host, IpAddr), String> {
    let parse = || {
        text.split_once('=').and_then(|(name, address)| name.parse().ok().zip(address.parse().ok()))
    };
    parse().ok_or("write a name and an address, such as db.internal=10.0.0.5".into())
}

/// Starts this command again in a cgroup of its own, where limits need one and systemd can give it.
pub(crate) fn obtain_cgroup() -> Result<()> {
    match std::env::var_os(DELEGATED).is_none().then(berth_sandbox::delegating_command).flatten() {
        Some(mut command) => Err(command
            .arg(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .env(DELEGATED, "1")
            .exec()
            .into()),
        None => Ok(()),
    }
}
