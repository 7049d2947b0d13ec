//! The isolation `sidecar`: the sandbox is another container of the runner's pod, and shares only
//! its network.
//!
//! The init of that container is both supervisor and guest. The sandbox can take it over, so it is
//! given nothing except the sandbox's own layers.

mod init;

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use berth_protocol::Digest;
use berth_protocol::pod::{ETC_FILES, INIT_ARGUMENT, INTERNAL_DIR, RUNNER_GROUP};
use berth_protocol::variables::Variables;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Isolation;
use crate::AGENT_PROGRAM;
use crate::channel::Channel;
use crate::engine::{Cache, Enforcement, Engine, EngineConfig};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Gateway;
use crate::limits::Limits;
use crate::state_dir::{create_private_dir, lock_dir};
use crate::supervisor::SupervisorProcess;
use crate::tools::{TOOLS_DIR, Tools, copy_program};

const TCP_PORT: u16 = 15001;
const DNS_PORT: u16 = 15053;

/// A new socket, and the address at which the runner and the agent's container meet. The address is
/// abstract, so it belongs to the pod's network namespace.
fn rendezvous() -> std::io::Result<(Socket, SockAddr)> {
    Ok((Socket::new(Domain::UNIX, Type::SEQPACKET, None)?, SockAddr::unix("\0berth")?))
}

/// Waits for the agent's container to connect, and opens an engine that uses it as the supervisor.
pub(super) fn open(config: &EngineConfig) -> Result<Engine> {
    let dir = create_private_dir(&config.folder)?;
    let dir_lock = lock_dir(&dir)?;
    let cache = Cache::open(&dir)?;
    if rustix::process::getegid().as_raw() != RUNNER_GROUP {
        return Err(SandboxError::new(
            "the isolation sidecar needs a pod that berth's orchestrator has made",
        ));
    }
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, TCP_PORT))
        .step("listen for the agent's connections")?;
    let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))
        .step("listen for the agent's DNS queries")?;
    let channel = accept_init().step("wait for the agent's container")?;
    let pod = Pod { variables: channel.receive_result()?, tcp, dns, _dir_lock: dir_lock };
    Ok(Engine::new(dir, cache, SupervisorProcess::new(channel, None), Arc::new(pod)))
}

/// Accepts only one connection, which the init makes before it runs any of the sandbox's code.
fn accept_init() -> std::io::Result<Channel> {
    let (socket, address) = rendezvous()?;
    socket.bind(&address)?;
    socket.listen(1)?;
    Ok(OwnedFd::from(socket.accept()?.0).into())
}

pub(super) fn run_helper(argument: &str) -> Option<Result<u8>> {
    (argument == INIT_ARGUMENT).then(|| init::serve().map(|()| 0))
}

/// Where the runner unpacks an agent. The agent's container can only read that volume.
fn agent_dir(digest: Digest) -> PathBuf {
    Path::new(TOOLS_DIR).join(digest.hex())
}

/// The engine's side of a sidecar pod.
struct Pod {
    /// The environment of the agent's container.
    variables: Variables,
    /// The listeners stay open between sandboxes, so that nothing else can take their ports.
    tcp: TcpListener,
    dns: UdpSocket,
    _dir_lock: File,
}

impl Isolation for Pod {
    fn restart_supervisor(&self) -> Result<Arc<SupervisorProcess>> {
        Err(SandboxError::AgentContainerExited)
    }

    fn gateway(&self, _sockets: Vec<OwnedFd>) -> Result<Gateway> {
        const STEP: &str = "share the pod's listeners";
        // Connections that the last sandbox left waiting must not be served under the next
        // sandbox's policy.
        self.tcp.set_nonblocking(true).step(STEP)?;
        while self.tcp.accept().is_ok() {}
        Ok(Gateway {
            tcp: self.tcp.try_clone().step(STEP)?,
            dns: self.dns.try_clone().step(STEP)?,
            is_redirected: true,
        })
    }

    /// The layer itself is in the agent's container, so an empty folder stands for it here.
    fn mark_unpacked(&self, dir: &Path) -> Result<()> {
        create_private_dir(dir).map(drop)
    }

    fn agent_dir(&self, digest: Digest) -> Option<PathBuf> {
        Some(agent_dir(digest))
    }

    fn fit(&self, limits: Limits) -> Limits {
        limits
    }

    fn assigns_ids_per_user(&self) -> bool {
        false
    }

    fn guest_reports_full_disk(&self) -> bool {
        false
    }

    fn enforcement(&self) -> Option<Enforcement> {
        None
    }

    fn image_variables(&self) -> Option<&Variables> {
        Some(&self.variables)
    }
}

/// The nftables rules that let only the runner's group use the network, and redirect all other
/// traffic to the proxy. The agent's container cannot join that group.
fn firewall_rules() -> String {
    format!(
        "table inet berth {{
            chain divert {{
                type nat hook output priority -100
                meta skgid {RUNNER_GROUP} return
                oif lo return
                meta nfproto ipv4 udp dport 53 redirect to :{DNS_PORT}
                meta nfproto ipv4 meta l4proto tcp redirect to :{TCP_PORT}
            }}
            chain outbound {{
                type filter hook output priority 0; policy drop
                meta skgid {RUNNER_GROUP} accept
                oif lo accept
                ip daddr 127.0.0.1 accept
                ct state established,related accept
                icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
            }}
            chain inbound {{
                type filter hook input priority 0; policy drop
                iif lo accept
                ct state established,related accept
                icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
            }}
        }}\n"
    )
}

/// The work of a pod's init container: installs the firewall, and copies berth and the agent's
/// program to their volume.
pub fn prepare_pod(agent_program: Option<&Path>) -> Result<()> {
    const STEP: &str = "install the pod's firewall with nft (that needs NET_ADMIN, and nf_tables \
                        in the node's kernel)";
    let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn().step(STEP)?;
    if let Some(mut stdin) = nft.stdin.take() {
        stdin.write_all(firewall_rules().as_bytes()).step(STEP)?;
    }
    if !nft.wait().step(STEP)?.success() {
        return Err(SandboxError::new(format!("cannot {STEP}")));
    }
    for name in ETC_FILES {
        fs::write(Path::new(INTERNAL_DIR).join(name), "")
            .step(format_args!("write to {INTERNAL_DIR}"))?;
    }
    if let Some(program) = agent_program {
        copy_program(program, AGENT_PROGRAM.as_ref())?;
    }
    Tools::of_this_process()?.copy_to(TOOLS_DIR.as_ref())
}
