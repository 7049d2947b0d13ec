//! Builds a sandbox's network: one link to a private namespace that has no route out, in which the
//! proxy listens.

pub(crate) mod netlink;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use socket2::{Domain, Socket, Type};

use self::netlink::{Attributes, Batch};
use crate::channel::Channel;
use crate::error::{Result, SandboxError, Step};
use crate::program::run_program;
use crate::syscalls::unshare;

/// A sandbox's default route and DNS server.
pub(crate) const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 1);
const SANDBOX_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 2);
/// The name of a VM's network device, on the host's side.
pub(crate) const TAP: &str = "tap0";
const PROXY_PORT: u16 = 1;

const LOOPBACK: u32 = 1;
// The two indexes differ, because the kernel can take a second to notice the carrier of a veth
// whose ends share an index.
const GATEWAY_LINK: u32 = 100;
const SANDBOX_LINK: u32 = 101;

/// The sockets at which all of a sandbox's traffic arrives. Once they are closed, it has no
/// network.
pub struct Gateway {
    /// Accepts every TCP connection.
    pub tcp: TcpListener,
    /// Receives every DNS query.
    pub dns: UdpSocket,
    /// Whether a firewall has rewritten the address that the sandbox dialled. Otherwise that
    /// address is each connection's local address.
    pub is_redirected: bool,
}

impl Gateway {
    /// Tells the engine that its sandbox has started, and passes it the sockets.
    pub(crate) fn send(self, channel: &Channel) -> Result<()> {
        channel.send(&Result::<()>::Ok(()), &[self.tcp.as_fd(), self.dns.as_fd()])
    }

    /// Takes the descriptors that [`Self::send`] passed.
    pub(crate) fn from_sockets(sockets: Vec<OwnedFd>) -> Result<Self> {
        // The kernel drops descriptors that do not fit the receiver's limit.
        let Ok([tcp, dns]) = <[OwnedFd; 2]>::try_from(sockets) else {
            return Err(SandboxError::new(
                "cannot start a sandbox: too many open files. Raise the limit on open files",
            ));
        };
        Ok(Self { tcp: tcp.into(), dns: dns.into(), is_redirected: false })
    }
}

/// A gateway's network namespace, with no sandbox connected yet.
pub(crate) struct GatewayNamespace {
    tcp: TcpListener,
    /// Closing this socket waits for a kernel grace period, so that is left until the sandbox
    /// ends.
    netfilter: OwnedFd,
}

impl GatewayNamespace {
    /// Creates the namespace, and moves the calling thread into it.
    pub(crate) fn enter() -> Result<Self> {
        unshare(UnshareFlags::NEWNET).step("create the gateway's network namespace")?;
        // In the main table, the link's own narrower route still wins for replies.
        let all_is_local = route(libc::RT_SCOPE_HOST, libc::RTN_LOCAL)
            .bytes(libc::RTA_OIF, &LOOPBACK.to_ne_bytes());
        let batch = Batch::default().request(libc::RTM_NEWLINK, link(LOOPBACK, true));
        batch
            .request(libc::RTM_NEWROUTE, all_is_local)
            .apply(None)
            .step("add the gateway's route")?;
        let tcp = listen().step("listen in the gateway")?;
        let netfilter = divert_tcp()
            .step("divert the gateway's traffic (the kernel needs nf_tables and nft_tproxy)")?;
        Ok(Self { tcp, netfilter })
    }

    /// Connects the gateway to a container's network namespace, in which the calling thread then
    /// stays. Close the returned descriptor only when the sandbox has ended.
    pub(crate) fn connect_veth(self, sandbox: &File) -> Result<(Gateway, OwnedFd)> {
        const VETH_INFO_PEER: u16 = 1;
        let peer = link(SANDBOX_LINK, false)
            .text(libc::IFLA_IFNAME, "eth0")
            .bytes(libc::IFLA_NET_NS_FD, &sandbox.as_raw_fd().to_ne_bytes());
        let kind = Attributes::default()
            .text(libc::IFLA_INFO_KIND, "veth")
            .nest(libc::IFLA_INFO_DATA, Attributes::default().nest(VETH_INFO_PEER, peer));
        Batch::default()
            .request(libc::RTM_NEWLINK, link(GATEWAY_LINK, true).nest(libc::IFLA_LINKINFO, kind))
            .apply(None)
            .step("link the sandbox to its gateway (the kernel needs veth)")?;
        let gateway = self.bring_up(GATEWAY_LINK)?;
        rustix::thread::move_into_link_name_space(
            sandbox.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .step("enter the sandbox's network")?;
        configure_sandbox(SANDBOX_LINK).map(|()| gateway)
    }

    /// As [`Self::connect_veth`], with the device [`TAP`], which `user` may attach to. The thread
    /// stays in the gateway's namespace.
    pub(crate) fn connect_tap(self, user: u32) -> Result<(Gateway, OwnedFd)> {
        const STEP: &str = "make the virtual machine's network device";
        let mut ip = Command::new("ip");
        ip.args(["tuntap", "add", TAP, "mode", "tap", "vnet_hdr", "user", &user.to_string()]);
        run_program(&mut ip, STEP)?;
        self.bring_up(link_index(TAP)?)
    }

    fn bring_up(self, index: u32) -> Result<(Gateway, OwnedFd)> {
        let batch = Batch::default().request(libc::RTM_NEWLINK, link(index, true));
        batch
            .request(libc::RTM_NEWADDR, address(index, GATEWAY_ADDRESS))
            .apply(None)
            .step("assign the gateway's address")?;
        let dns =
            UdpSocket::bind((GATEWAY_ADDRESS, 53)).step("listen for the sandbox's DNS queries")?;
        Ok((Gateway { tcp: self.tcp, dns, is_redirected: false }, self.netfilter))
    }
}

pub(crate) fn link_index(name: &str) -> Result<u32> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).step("open a socket")?;
    rustix::net::netdevice::name_to_index(socket, name)
        .step(format_args!("find the network device {name}"))
}

/// Routes all of the calling thread's network through this link, to the gateway.
pub(crate) fn configure_sandbox(index: u32) -> Result<()> {
    let default_route = route(libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST)
        .bytes(libc::RTA_GATEWAY, &GATEWAY_ADDRESS.octets());
    Batch::default()
        .request(libc::RTM_NEWLINK, link(LOOPBACK, true))
        .request(libc::RTM_NEWLINK, link(index, true))
        .request(libc::RTM_NEWADDR, address(index, SANDBOX_ADDRESS))
        .request(libc::RTM_NEWROUTE, default_route)
        .apply(None)
        .map(drop)
        .step("configure the sandbox's network")
}

fn listen() -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_ip_transparent_v4(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, PROXY_PORT)).into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

/// `struct ifinfomsg`.
fn link(index: u32, up: bool) -> Attributes {
    let flags = if up { libc::IFF_UP as u32 } else { 0 };
    Attributes::after([0, index, flags, flags].map(u32::to_ne_bytes).as_flattened())
}

/// `struct ifaddrmsg`, for an address in a /30.
fn address(link: u32, address: Ipv4Addr) -> Attributes {
    Attributes::after([[libc::AF_INET as u8, 30, 0, 0], link.to_ne_bytes()].as_flattened())
        .bytes(libc::IFA_LOCAL, &address.octets())
}

/// `struct rtmsg`, for a default route in the main table.
fn route(scope: u8, kind: u8) -> Attributes {
    Attributes::after(&[
        libc::AF_INET as u8,
        0,
        0,
        0,
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        scope,
        kind,
        0,
        0,
        0,
        0,
    ])
}

/// Redirects connections on every port to the one listener, so that the network level `full` can
/// allow any port, and every refusal is logged.
///
/// In nft's syntax: `chain divert { type filter hook prerouting priority mangle; meta l4proto tcp
/// tproxy to :1 }`. The attribute numbers are from `linux/netfilter/nf_tables.h`.
fn divert_tcp() -> io::Result<OwnedFd> {
    let attributes = Attributes::default;
    let number = |value: i32| value.to_be_bytes();
    let register = number(libc::NFT_REG_1);
    let value = |bytes: &[u8]| attributes().bytes(1, bytes);
    let expressions = [
        ("meta", attributes().bytes(1, &register).bytes(2, &number(libc::NFT_META_L4PROTO))),
        (
            "cmp",
            attributes()
                .bytes(1, &register)
                .bytes(2, &number(libc::NFT_CMP_EQ))
                .nest(3, value(&[libc::IPPROTO_TCP as u8])),
        ),
        ("immediate", attributes().bytes(1, &register).nest(2, value(&PROXY_PORT.to_be_bytes()))),
        ("tproxy", attributes().bytes(1, &number(libc::NFPROTO_IPV4)).bytes(3, &register)),
    ];
    let expressions = expressions.into_iter().fold(attributes(), |list, (name, data)| {
        list.nest(1, attributes().text(1, name).nest(2, data))
    });
    let hook = attributes()
        .bytes(1, &number(libc::NF_INET_PRE_ROUTING))
        .bytes(2, &number(libc::NF_IP_PRI_MANGLE));

    let table = || Attributes::after(&[libc::NFPROTO_IPV4 as u8, 0, 0, 0]).text(1, "berth");
    let subsystem = || Attributes::after(&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let new = |message: i32| (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    Batch::default()
        .marker(libc::NFNL_MSG_BATCH_BEGIN as u16, subsystem())
        .request(new(libc::NFT_MSG_NEWTABLE), table())
        .request(
            new(libc::NFT_MSG_NEWCHAIN),
            table().text(3, "divert").nest(4, hook).text(7, "filter"),
        )
        .request(new(libc::NFT_MSG_NEWRULE), table().text(2, "divert").nest(4, expressions))
        .marker(libc::NFNL_MSG_BATCH_END as u16, subsystem())
        .apply(Some(rustix::net::netlink::NETFILTER))
}
