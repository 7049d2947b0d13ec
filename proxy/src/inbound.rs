//! Accepts a sandbox's connections, and finds the destination of each: from a proxy request, or
//! from a connection that a firewall redirected.

use std::io;
use std::sync::Arc;

use berth_protocol::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::client_stream::ClientStream;
use crate::connection::{self, HANDSHAKE_TIMEOUT, SERVER_FIRST_TIMEOUT};
use crate::destination::Destination;
use crate::http_server::{self, Handling, Transport};
use crate::rules::Verdict;
use crate::shared::Shared;
use crate::sniff::{self, Protocol};
use std::time::Duration;
use tokio::net::TcpListener;

struct RequestHead {
    method: String,
    target: String,
    host: Option<String>,
    length: usize,
}

/// Reads into `seen` until it holds a whole request head.
async fn read_head(client: &mut ClientStream, seen: &mut Vec<u8>) -> io::Result<RequestHead> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = request.parse(seen).map_err(io::Error::other)? {
            let host =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            let host = host.map(|header| String::from_utf8_lossy(header.value).into_owned());
            return Ok(RequestHead {
                method: request.method.unwrap_or_default().into(),
                target: request.path.unwrap_or_default().into(),
                host,
                length,
            });
        }
        seen.reserve(2048);
        if seen.len() > sniff::MAX_BYTES || client.read_buf(seen).await? == 0 {
            return Err(io::Error::other("the request's headers are incomplete or too long"));
        }
    }
}

/// Serves a client that is configured to use a proxy.
pub(crate) async fn serve_forwarded(
    shared: Arc<Shared>,
    mut client: ClientStream,
) -> io::Result<()> {
    let mut seen = Vec::new();
    let head = timeout(HANDSHAKE_TIMEOUT, read_head(&mut client, &mut seen)).await??;
    let is_tunnel = head.method == "CONNECT";
    let url = head
        .target
        .parse::<http::Uri>()
        .ok()
        .filter(|url| url.scheme_str() == if is_tunnel { None } else { Some("http") });
    let named = url.and_then(|url| Host::parse_authority(url.authority()?.as_str()).ok());
    let Some(to) = named.and_then(|(host, port)| {
        Some(Destination { host, port: port.or((!is_tunnel).then_some(80))? })
    }) else {
        return send_error(
            client,
            "400 Bad Request",
            "this is a proxy: send CONNECT host:port, or a request for an http:// URL",
        )
        .await;
    };
    if !is_tunnel {
        // The client's next request may be for another host, so each request needs its own
        // connection.
        return http_server::serve(
            shared,
            client.with_unread(seen),
            to,
            Transport::OnePlainRequest,
            Handling::Check,
        )
        .await;
    }
    if let Verdict::Deny(denial) = connection::verdict(shared.rules().ok().as_deref(), &to) {
        shared.record(&to, Err(&denial)).await?;
        return send_error(
            client,
            &format!("403 Forbidden\r\nx-deny-reason: {}", denial.reason),
            &denial.message,
        )
        .await;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    connection::serve(shared, client, to, seen.split_off(head.length)).await
}

async fn send_error(mut client: ClientStream, status: &str, line: &str) -> io::Result<()> {
    let body = format!("berth: {line}\n");
    client
        .write_all(
            format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        )
        .await
}

/// Serves a client whose connection a firewall rule sent here. If the client gives a host name, the
/// proxy checks and dials that name, and never the address that the client chose.
pub(crate) async fn serve_redirected(
    shared: Arc<Shared>,
    mut client: ClientStream,
) -> io::Result<()> {
    let original = original_destination(&client)?;
    let mut seen = Vec::new();
    let sniff_timeout =
        if matches!(original.port(), 80 | 443) { HANDSHAKE_TIMEOUT } else { SERVER_FIRST_TIMEOUT };
    let name = match timeout(sniff_timeout, sniff::read(&mut client, &mut seen))
        .await
        .unwrap_or(Ok(Protocol::Other))?
    {
        Protocol::Tls { server_name } => server_name,
        Protocol::Http => timeout(HANDSHAKE_TIMEOUT, read_head(&mut client, &mut seen))
            .await?
            .ok()
            .and_then(|head| head.host),
        Protocol::Other => None,
    };
    let host = name
        .and_then(|name| Host::parse_authority(&name).ok())
        .map_or(original.ip().into(), |(host, _)| host);
    connection::serve(shared, client, Destination { host, port: original.port() }, seen).await
}

/// The address that the client dialled, before a firewall redirected the connection.
pub(crate) fn original_destination(client: &ClientStream) -> io::Result<std::net::SocketAddr> {
    let socket = socket2::SockRef::from(&client.stream);
    let original = if client.stream.local_addr()?.ip().to_canonical().is_ipv4() {
        socket.original_dst_v4()
    } else {
        socket.original_dst_v6()
    }?;
    original.as_socket().ok_or(io::Error::other("the connection was not redirected"))
}

/// Accepts connections for ever, and runs `serve` for each in a task of its own.
pub(crate) async fn accept<F>(
    shared: Arc<Shared>,
    listener: TcpListener,
    serve: impl Fn(Arc<Shared>, ClientStream) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        // Connections over the limit wait in the listener's queue.
        let slot = shared.limiter.connection().await;
        let accepted = listener.accept().await;
        let stream =
            match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a sandbox's connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
        let client = ClientStream::new(stream, shared.limiter.limits.idle, slot);
        shared.spawn_connection(serve(shared.clone(), client));
    }
}
