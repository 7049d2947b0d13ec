//! A TCP connection to a port on the sandbox's loopback address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use berth_protocol::tunnel::{CHUNK_BYTES, Incoming};
use berth_protocol::{ErrorCode, Failure};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Context;

/// A server whose queue of connections is full neither accepts nor refuses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn serve(port: u16, incoming: Incoming, _: &Context) {
    carry(connect(port).await, incoming).await;
}

/// Joins the stream to the socket, or refuses it.
pub(super) async fn carry(connected: Result<TcpStream, Failure>, incoming: Incoming) {
    let mut socket = match connected {
        Ok(socket) => socket,
        Err(failure) => return incoming.refuse(failure),
    };
    let stream = incoming.accept();
    let closed = stream.closed();
    let (mut from_client, mut to_client) = tokio::io::split(stream);
    let (from_port, mut to_port) = socket.split();
    let mut from_port = BufReader::with_capacity(CHUNK_BYTES, from_port);
    let upload = async {
        let mut from_client = BufReader::with_capacity(CHUNK_BYTES, &mut from_client);
        match tokio::io::copy_buf(&mut from_client, &mut to_port).await {
            Err(error) if berth_protocol::tunnel::failure_of(&error).is_some() => Err(error),
            // A server may answer and close before it has read everything.
            _ => to_port.shutdown().await.or(Ok(())),
        }
    };
    let download = async {
        tokio::select! {
            biased;
            copied = tokio::io::copy_buf(&mut from_port, &mut to_client) => copied?,
            () = closed => return Err(std::io::ErrorKind::ConnectionReset.into()),
        };
        to_client.shutdown().await
    };
    if tokio::try_join!(upload, download).is_err() {
        // So that the server does not take a cut for the end of the request.
        let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
    }
}

/// Tries IPv4, and then IPv6.
pub(super) async fn connect(port: u16) -> Result<TcpStream, Failure> {
    let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
        .map(|address| SocketAddr::new(address, port));
    connect_to(&addresses, port).await
}

/// Tries each of these addresses of `port` in turn.
pub(super) async fn connect_to(addresses: &[SocketAddr], port: u16) -> Result<TcpStream, Failure> {
    let problem = match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(addresses)).await {
        Ok(Ok(socket)) => {
            // A socket that refuses this is about to fail anyway.
            let _ = socket.set_nodelay(true);
            return Ok(socket);
        }
        Ok(Err(_)) => "nothing in the sandbox listens on",
        Err(_) => "the server in the sandbox accepts no connection on",
    };
    let message = format!("{problem} port {port}. Start a server there, on localhost or 0.0.0.0");
    Err(Failure::new(ErrorCode::PortNotListening, message))
}
