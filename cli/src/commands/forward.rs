//! `berth forward`.
//!
//! Each connection opens a stream of its own, so the command outlives a suspension or a lost link.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_protocol::client::{Client, ClientError, OpenOptions};
use berth_protocol::tunnel::{Stream, StreamRequest};
use berth_protocol::{ErrorCode, SessionId, SessionRef};
use futures_util::future::select_all;
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::session_ref::resolve;
use crate::{Context, output};

/// How long a connection waits for a server that cannot be reached.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub(crate) struct Forward {
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
    /// The session's ports. LOCAL_PORT is the same as PORT by default, and 0 picks a free one
    #[arg(required = true, value_name = "[LOCAL_PORT:]PORT")]
    ports: Vec<Mapping>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Mapping {
    local_port: u16,
    port: u16,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        match (if local.is_empty() { Ok(0) } else { local.parse() }, remote.parse()) {
            (Ok(local_port), Ok(port @ 1..)) => Ok(Self { local_port, port }),
            _ => Err("give a port from 1 to 65535, or two, as in 8080:3000"),
        }
    }
}

impl Forward {
    pub(crate) async fn execute(mut self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let id = resolve(&client, &self.session).await?;
        check_usable(&client, &id).await?;
        let mut listeners = Vec::new();
        for mapping in &mut self.ports {
            let port = mapping.port;
            listeners.extend(listen(mapping).await?.into_iter().map(|listener| (listener, port)));
        }
        context.format.print(&self.ports, |mappings| {
            let line = |Mapping { local_port, port }: &Mapping| {
                format!("Forwarding 127.0.0.1:{local_port} to the session's port {port}")
            };
            output::join(mappings.iter().map(line), "\n")
        })?;

        let mut connections = JoinSet::new();
        let mut unusable = std::pin::pin!(wait_until_unusable(&client, &id));
        loop {
            let accepting = listeners.iter().map(|(listener, _)| Box::pin(listener.accept()));
            tokio::select! {
                error = &mut unusable => return Err(error.into()),
                (accepted, at, _) = select_all(accepting) => match accepted {
                    Ok((socket, _)) => {
                        connections.spawn(carry(socket, client.clone(), id.clone(), listeners[at].1));
                    }
                    Err(error) => {
                        output::warn(&format!("cannot accept a connection: {error}"));
                        tokio::time::sleep(RETRY_INTERVAL).await;
                    }
                },
                Some(ended) = connections.join_next() => {
                    let Ok(Err(error)) = ended else { continue };
                    if is_final(error.code()) {
                        return Err(error.into());
                    }
                    output::warn(&format!("a connection was refused: {error}"));
                }
            }
        }
    }
}

/// Fails now if every connection would. It does not wake the session.
async fn check_usable(client: &Client, id: &SessionId) -> Result<()> {
    match client.open_stream(id, &StreamRequest::Ports).await {
        Err(error) if is_final(error.code()) || error.is_transient() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Returns when the session has ended or the token is revoked, even if nothing connects.
async fn wait_until_unusable(client: &Client, id: &SessionId) -> ClientError {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        match client.open_stream(id, &StreamRequest::Ports).await {
            Err(error) if is_final(error.code()) => return error,
            _ => {}
        }
    }
}

/// Whether no later connection can work either.
fn is_final(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        code,
        Unauthenticated | SessionNotFound | SessionReadOnly | SessionArchived | SessionFailed
    )
}

/// Listens on both loopback addresses, since `localhost` may mean either.
async fn listen(mapping: &mut Mapping) -> Result<Vec<TcpListener>> {
    let Mapping { local_port, port } = *mapping;
    let refused = |error| {
        failure!(
            ListenFailed,
            "cannot listen on the local port {local_port}: {error}. Choose another as in \
             8080:{port}, or any free one with 0:{port}"
        )
    };
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await.map_err(refused)?;
    mapping.local_port = first.local_addr()?.port();
    match TcpListener::bind((Ipv6Addr::LOCALHOST, mapping.local_port)).await {
        Ok(second) => Ok(vec![first, second]),
        Err(error) if error.kind() == ErrorKind::AddrInUse && local_port != 0 => {
            Err(refused(error).into())
        }
        // This machine may have no IPv6.
        Err(_) => Ok(vec![first]),
    }
}

/// Whether the server, or its link to the sandbox, may be back in a moment.
fn may_pass(error: &ClientError) -> bool {
    use ErrorCode::*;
    error.is_transient()
        || matches!(
            error.code(),
            ServerUnreachable | ServerStopping | StreamCut | TunnelUnavailable
        )
}

async fn open(client: &Client, id: &SessionId, port: u16) -> Result<Stream, ClientError> {
    let started = Instant::now();
    loop {
        let options =
            OpenOptions { may_wake: true, on_wait: &|text| output::note(output::sanitize(text)) };
        match client.open_stream_with(id, &StreamRequest::Connect { port }, options).await {
            Err(error) if may_pass(&error) && started.elapsed() < RECONNECT_TIMEOUT => {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            opened => return opened,
        }
    }
}

/// Carries one connection. It fails only if the stream cannot be opened.
async fn carry(
    mut socket: TcpStream,
    client: Client,
    id: SessionId,
    port: u16,
) -> Result<(), ClientError> {
    let _ = socket.set_nodelay(true);
    let carried = async {
        let stream = &mut open(&client, &id, port).await?;
        let size = BUFFER_BYTES;
        Ok(tokio::io::copy_bidirectional_with_sizes(&mut socket, stream, size, size).await.is_ok())
    };
    let is_complete: Result<bool, ClientError> = carried.await;
    if !matches!(is_complete, Ok(true)) {
        // A reset, so that the local program does not take a cut for the end of its data.
        let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
    }
    is_complete.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_port_is_optional_and_only_it_may_be_zero() {
        for (text, local_port) in [("80", 80), ("8080:80", 8080), ("0:80", 0), (":80", 0)] {
            assert_eq!(text.parse(), Ok(Mapping { local_port, port: 80 }));
        }
        for text in ["", "0", "80:", "80:0", "65536", "http", "0.0.0.0:80:80"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}
