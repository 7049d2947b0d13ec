//! Finds the TCP ports on which the session listens, and connects previews to them.
//!
//! Nothing watches for ports. `/proc` is read when someone asks, so an idle session pays nothing.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use berth_protocol::Failure;
use berth_protocol::pod::INTERNAL_DIR;
use berth_protocol::tunnel::{Incoming, Listener, MAX_LISTED_PORTS, write_message};
use rustix::process::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{Context, connect};
use crate::guest::{DECLARED_PORTS, GuestMode};
use crate::procfs;

/// The address and the inode in a line of `/proc/net/tcp` or `tcp6`, if that socket listens.
fn parse_listener(line: &str) -> Option<(SocketAddr, u64)> {
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (address, port) = local.split_once(':')?;
    // Each 32 bits of the address are printed as a number in the machine's byte order.
    let word = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let words: Option<Vec<_>> = address.as_bytes().chunks(8).map(word).collect();
    let bytes: Vec<u8> = words?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(((address, u16::from_str_radix(port, 16).ok()?).into(), inode.parse().ok()?))
}

/// The process that holds each socket, among the guest's descendants, by the socket's inode.
fn socket_holders() -> HashMap<u64, Pid> {
    let mut holders = HashMap::new();
    for process in procfs::descendants(rustix::process::getpid()) {
        let files = fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid()));
        for target in files.into_iter().flatten().flatten().flat_map(|fd| fs::read_link(fd.path()))
        {
            let inode = target.to_str().and_then(|target| {
                target.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
            });
            holders.extend(inode.map(|inode| (inode, process)));
        }
    }
    holders
}

/// The session's listening sockets. On a network that others share, those are the ones that its
/// processes hold. On its own, they are all: another user's descriptors cannot be read.
fn listeners(shares_network: bool) -> Vec<(SocketAddr, Option<Pid>)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    // The kernel prints the listeners first.
    let sockets: Vec<_> = tables
        .flat_map(|table| {
            BufReader::new(table).lines().skip(1).map_while(|line| parse_listener(&line.ok()?))
        })
        .collect();
    let holders = if sockets.is_empty() { HashMap::new() } else { socket_holders() };
    let held = sockets.into_iter().map(|(address, inode)| (address, holders.get(&inode).copied()));
    held.filter(|(_, holder)| holder.is_some() || !shares_network).collect()
}

fn declared_ports() -> Vec<u16> {
    let json = crate::guest::server::read(DECLARED_PORTS, 4096).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

/// Sends the listeners as one message.
pub(super) async fn list(incoming: Incoming, context: &Context) {
    let listening = listeners(shares_network(context)).into_iter();
    let ports: BTreeMap<_, _> = (declared_ports().into_iter().map(|port| (port, None)))
        .chain(listening.map(|(address, holder)| (address.port(), holder)))
        .collect();
    let describe =
        |(port, holder): (u16, Option<Pid>)| Listener { port, process: holder.map(procfs::name) };
    let ports: Vec<_> = ports.into_iter().take(MAX_LISTED_PORTS).map(describe).collect();
    let mut stream = incoming.accept();
    if write_message(&mut stream, &ports).await.is_ok() {
        let _ = stream.shutdown().await;
    }
}

/// Whether other programs listen on the same loopback address: the host's, or a pod's runner.
fn shares_network(context: &Context) -> bool {
    context.shared.mode != GuestMode::Sandbox || Path::new(INTERNAL_DIR).exists()
}

/// Connects to one of the session's own listeners, whichever address it is bound to.
async fn connect_to_own(port: u16, shares_network: bool) -> Result<TcpStream, Failure> {
    if !shares_network && let Ok(socket) = connect::connect(port).await {
        return Ok(socket);
    }
    let own = listeners(shares_network).into_iter().filter(|(address, _)| address.port() == port);
    let addresses = own.map(|(address, _)| match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, port).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, port).into(),
        _ => address,
    });
    connect::connect_to(&addresses.collect::<Vec<_>>(), port).await
}

pub(super) async fn preview(port: u16, incoming: Incoming, context: &Context) {
    connect::carry(connect_to_own(port, shares_network(context)).await, incoming).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn listeners_are_read_from_the_kernels_tables() {
        let parse = |local: &str, state: &str| {
            let line =
                format!("  0: {local} 00000000:0000 {state} 0:0 00:0 0  1000  0 4711 1 0 100");
            parse_listener(&line).map(|(address, inode)| format!("{address} {inode}"))
        };
        for (local, expected) in [
            ("0100007F:0BB8", "127.0.0.1:3000 4711"),
            ("00000000000000000000000001000000:1435", "[::1]:5173 4711"),
            ("0000000000000000FFFF00000100007F:0050", "127.0.0.1:80 4711"),
        ] {
            assert_eq!(parse(local, "0A").as_deref(), Some(expected));
            assert_eq!(parse(local, "01"), None);
        }
    }
}
