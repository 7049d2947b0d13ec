//! What the long-running commands need of the host, and the flags that they share for it.

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::Host;
use berth_proxy::Upstream;
use ipnet::IpNet;
use rustix::process::{Resource, Rlimit};

/// Set once berth has started itself again in a cgroup of its own.
const DELEGATED: &str = "BERTH_DELEGATED";

/// The programs that a runner needs.
#[derive(clap::Args)]
pub(crate) struct Programs {
    /// The OCI runtime
    #[arg(long, value_name = "PROGRAM", env = "BERTH_RUNTIME", default_value = "runc")]
    pub(crate) runtime: PathBuf,
    /// Claude Code's native program [default: claude in PATH]
    #[arg(long, value_name = "PATH", env = "BERTH_CLAUDE_BIN")]
    pub(crate) claude_bin: Option<PathBuf>,
}

/// What the proxy may dial, beyond any policy.
#[derive(clap::Args)]
pub(crate) struct Reach {
    /// Let the proxy reach this private, loopback or link-local network, under its rules. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = network)]
    allow_private: Vec<IpNet>,
    /// Have the proxy resolve a name to this address. Repeatable
    #[arg(long, value_name = "NAME=IP", value_parser = host_entry)]
    add_host: Vec<(Host, IpAddr)>,
}

impl Reach {
    pub(crate) fn upstream(self) -> Upstream {
        Upstream::new(self.allow_private, self.add_host.into_iter().collect())
    }
}

/// Starts the log, and raises the limit on open files: each proxy may hold a thousand connections.
pub(crate) fn prepare_to_serve() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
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
    let parse = || text.split_once('=').and_then(|(name, address)| name.parse().ok().zip(address.parse().ok()));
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
