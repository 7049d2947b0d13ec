//! The address at which other replicas reach this one, for the streams of the tunnel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use berth_protocol::{Host, Invalid, Secret};
use tokio::net::UdpSocket;

/// The value of `--replica-address`.
#[derive(Clone)]
pub(crate) struct ReplicaAddress {
    /// As a URL has it.
    host: String,
    port: Option<u16>,
}

fn in_url(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

impl FromStr for ReplicaAddress {
    type Err = Invalid;

    /// Kubernetes gives a pod's IPv6 address without brackets.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(address) = text.parse() {
            return Ok(Self { host: in_url(address), port: None });
        }
        let (host, port) = Host::parse_authority(text)?;
        Ok(Self { host: host.address().map_or_else(|| host.to_string(), in_url), port })
    }
}

/// `bound` is the address that the server listens on.
pub(crate) async fn replica_url(
    chosen: Option<ReplicaAddress>,
    bound: SocketAddr,
    database_url: &Secret,
    has_tls: bool,
) -> String {
    let ReplicaAddress { host, port } = match chosen {
        Some(chosen) => chosen,
        None if bound.ip().is_unspecified() => {
            let found = address_towards(database_url, bound.is_ipv4()).await;
            let host = in_url(found.unwrap_or(Ipv4Addr::LOCALHOST.into()));
            ReplicaAddress { host, port: None }
        }
        None => ReplicaAddress { host: in_url(bound.ip()), port: None },
    };
    let scheme = if has_tls { "https" } else { "http" };
    format!("{scheme}://{host}:{}", port.unwrap_or(bound.port()))
}

/// Replicas share their database, so the network on which they reach it is likely to join them too.
async fn address_towards(database_url: &Secret, is_ipv4_only: bool) -> Option<IpAddr> {
    let url = url::Url::parse(database_url.expose()).ok()?;
    let authority = format!("{}:{}", url.host_str()?, url.port().unwrap_or(5432));
    let mut addresses = tokio::net::lookup_host(authority).await.ok()?;
    let database = addresses.find(|address| address.is_ipv4() || !is_ipv4_only)?;
    let any: IpAddr = if database.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    // This sends nothing. It only makes the kernel choose a route.
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(database).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_flag_wins_over_the_listener_and_that_over_the_route_to_the_database() {
        let database = Secret::new("postgres://berth@127.0.0.1/berth");
        for (flag, bound, expected) in [
            (Some("fd00::7"), "[::]:7000", "http://[fd00::7]:7000"),
            (Some("[fd00::7]:80"), "[::]:7000", "http://[fd00::7]:80"),
            (Some("one.test"), "0.0.0.0:7000", "http://one.test:7000"),
            (None, "10.0.0.7:7000", "http://10.0.0.7:7000"),
            (None, "0.0.0.0:7000", "http://127.0.0.1:7000"),
        ] {
            let chosen = flag.map(|flag| flag.parse().unwrap());
            assert_eq!(
                replica_url(chosen, bound.parse().unwrap(), &database, false).await,
                expected
            );
        }
    }
}
