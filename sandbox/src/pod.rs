//! The isolation `sidecar`: the sandbox is another container of the runner's pod, and shares only
//! its network.
//!
//! The init of that container is the supervisor. It is the sandbox's to subvert, and is given nothing
//! but its own layers.

mod init;

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};

use berth_protocol::pod::{ETC_FILES, INTERNAL_DIR, RUNNER_GROUP};
use berth_protocol::variables::Variables;
use socket2::{Domain, SockAddr, Socket, Type};

pub(crate) use init::serve;

use crate::AGENT_PROGRAM;
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Gateway;
use crate::supervisor::Channel;
use crate::tools::{TOOLS_DIR, Tools, copy_program};

pub(crate) const ARGUMENT: &str = berth_protocol::pod::INIT_ARGUMENT;

const TCP_PORT: u16 = 15001;
const DNS_PORT: u16 = 15053;

/// An abstract name belongs to the pod's network.
fn rendezvous() -> std::io::Result<(Socket, SockAddr)> {
    Ok((Socket::new(Domain::UNIX, Type::SEQPACKET, None)?, SockAddr::unix("\0berth")?))
}

/// The runner's side.
pub(crate) struct Pod {
    pub(crate) variables: Variables,
    /// Held between sandboxes too, so that nothing else can take their ports.
    tcp: TcpListener,
    dns: UdpSocket,
}

impl Pod {
    /// Takes one connection, which the init makes before it runs anything.
    pub(crate) fn accept() -> Result<(Self, Channel)> {
        if rustix::process::getegid().as_raw() != RUNNER_GROUP {
            return Err(SandboxError::new(
                "the isolation sidecar needs a pod that berth's orchestrator has made",
            ));
        }
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, TCP_PORT))
            .step("listen for the agent's connections")?;
        let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))
            .step("listen for the agent's DNS queries")?;
        let accepted = rendezvous().and_then(|(socket, name)| {
            socket.bind(&name).and_then(|()| socket.listen(1)).and_then(|()| socket.accept())
        });
        let supervisor = Channel::from(std::os::fd::OwnedFd::from(
            accepted.step("wait for the agent's container")?.0,
        ));
        Ok((Self { variables: supervisor.outcome()?, tcp, dns }, supervisor))
    }

    pub(crate) fn gateway(&self) -> Result<Gateway> {
        const STEP: &str = "share the pod's listeners";
        // What the last sandbox left waiting must not be served under the next one's policy.
        self.tcp.set_nonblocking(true).step(STEP)?;
        while self.tcp.accept().is_ok() {}
        Ok(Gateway {
            tcp: self.tcp.try_clone().step(STEP)?,
            dns: self.dns.try_clone().step(STEP)?,
            is_redirected: true,
        })
    }
}

/// Only the runner's group may use the network. The agent's container can take on no other group.
fn firewall() -> String {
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

/// What a pod's init container does: it closes the network, and copies berth and the agent's
/// program to their volume.
pub fn prepare_pod(agent_program: Option<&Path>) -> Result<()> {
    const STEP: &str =
        "close the pod's network with nft (it needs NET_ADMIN, and nf_tables in the node's kernel)";
    let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn().step(STEP)?;
    nft.stdin
        .take()
        .map(|mut rules| rules.write_all(firewall().as_bytes()))
        .transpose()
        .step(STEP)?;
    if !nft.wait().step(STEP)?.success() {
        return Err(SandboxError::new(format!("cannot {STEP}")));
    }
    for name in ETC_FILES {
        fs::write(Path::new(INTERNAL_DIR).join(name), "")
            .step(format_args!("write to {INTERNAL_DIR}"))?;
    }
    agent_program.map(|program| copy_program(program, AGENT_PROGRAM.as_ref())).transpose()?;
    Tools::of_this_process()?.copy_to(TOOLS_DIR.as_ref())
}
