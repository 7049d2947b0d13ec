//! Process setup for the long-running commands (signals, limits, cgroups), and flags that they
//! share.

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

/// Set after berth has re-executed itself in its own cgroup.
const DELEGATED: &str = "BERTH_DELEGATED";

#[derive(clap::Args)]
pub(crate) struct ClaudeBin {
    /// The path of Claude Code's native binary [default: a pinned version, claude in PATH, or the
    /// version that berth installs]
    #[arg(long, value_name = "PATH", env = "BERTH_CLAUDE_BIN")]
    pub(crate) claude_bin: Option<PathBuf>,
}

/// Checks at start-up that a Claude Code binary named by the operator is usable, and returns its
/// absolute path.
pub(crate) fn check_claude(named: Option<&Path>, for_sandbox: bool) -> Result<Option<PathBuf>> {
    let path = named.map(std::path::absolute).transpose()?;
    path.as_deref().map(|path| berth_runner::find_claude(Some(path), for_sandbox)).transpose()?;
    Ok(path)
}

/// Says which Claude Code sessions would get, for `doctor`.
pub(crate) fn describe_claude(named: Option<&Path>, for_sandbox: bool) -> Result<String> {
    match berth_runner::find_claude(named, for_sandbox) {
        Err(_) if for_sandbox && named.is_none() => Ok("berth installs it at its first use".into()),
        found => Ok(found?.display().to_string()),
    }
}

/// SIGINT and SIGTERM.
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

/// Returns a token that SIGINT or SIGTERM cancels.
pub(crate) fn stop_signal() -> Result<CancellationToken> {
    let mut signals = StopSignals::new()?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        signals.next().await;
        drop(guard);
    });
    Ok(stop)
}

// The operator's settings for the proxy's outgoing connections, which no policy can change.
#[derive(clap::Args)]
pub(crate) struct UpstreamFlags {
    /// Let the proxy connect to this private, loopback or link-local network. The network rules
    /// still apply. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    allow_private: Vec<IpNet>,
    /// Make the proxy resolve this host name to this IP address. Repeatable
    #[arg(long, value_name = "NAME=IP", value_parser = parse_host_entry)]
    add_host: Vec<(Host, IpAddr)>,
}

impl UpstreamFlags {
    pub(crate) fn is_set(&self) -> bool {
        !self.allow_private.is_empty() || !self.add_host.is_empty()
    }

    pub(crate) fn build(self) -> Upstream {
        Upstream::new(self.allow_private, self.add_host.into_iter().collect())
    }
}

/// Starts the log, whose lines show their tracing spans, and raises the limit on open files.
pub(crate) fn prepare_to_serve() -> Result<()> {
    // A log that cannot be written, as on a full disk, must not stop the service.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    raise_file_limit()
}

/// Raises the limit on open files, because each proxy may have a thousand connections.
pub(crate) fn raise_file_limit() -> Result<()> {
    let max = rustix::process::getrlimit(Resource::Nofile).maximum;
    Ok(rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: max.map(|max| max.min(1 << 20)), maximum: max },
    )?)
}

fn parse_network(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write a network such as 10.0.0.0/8".into())
}

fn parse_host_entry(text: &str) -> Result<(Host, IpAddr), String> {
    let parse = || {
        text.split_once('=').and_then(|(name, address)| name.parse().ok().zip(address.parse().ok()))
    };
    parse().ok_or("write a name and an address, such as db.internal=10.0.0.5".into())
}

/// Re-executes this command in its own cgroup, if limits need one and systemd can provide it.
pub(crate) fn reexec_in_cgroup() -> Result<()> {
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
