//! Learning a connection's destination where there is no gateway: from a proxy request, or from a
//! redirected client.

use std::io;
use std::sync::Arc;

use berth_protocol::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::client::Client;
use crate::connection::{self, GREETING_WAIT, OPENING_TIMEOUT};
use crate::forward::{self, Handling, Scope};
use crate::opening::{self, Opening};
use crate::proxy::Shared;
use crate::rules::{Destination, Verdict};

struct Head {
    method: String,
    target: String,
    host: Option<String>,
    length: usize,
}

/// Reads into `seen` until it holds a whole request head.
async fn read_head(client: &mut Client, seen: &mut Vec<u8>) -> io::Result<Head> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = request.parse(seen).map_err(io::Error::other)? {
            let host =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            let host = host.map(|header| String::from_utf8_lossy(header.value).into_owned());
            return Ok(Head {
                method: request.method.unwrap_or_default().into(),
                target: request.path.unwrap_or_default().into(),
                host,
                length,
            });
        }
        seen.reserve(2048);
        if seen.len() > opening::MAX_BYTES || client.read_buf(seen).await? == 0 {
            return Err(io::Error::other("the request's head is cut short or too long"));
        }
    }
}

/// A client that was told to use a proxy.
pub(crate) async fn forwarded(shared: Arc<Shared>, mut client: Client) -> io::Result<()> {
    let mut seen = Vec::new();
    let head = timeout(OPENING_TIMEOUT, read_head(&mut client, &mut seen)).await??;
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
        return reply(
            client,
            "400 Bad Request",
            "this is a proxy: send CONNECT host:port, or a request for an http:// URL",
        )
        .await;
    };
    if !is_tunnel {
        // A client may send its next request for another host, so each has a connection of its own.
        return forward::serve(
            shared,
            client.replaying(seen),
            to,
            Scope::OnePlainRequest,
            Handling::Judge,
        )
        .await;
    }
    if let Verdict::Deny(denial) = connection::verdict(shared.rules().ok().as_deref(), &to) {
        shared.record(&to, Err(&denial)).await?;
        return reply(
            client,
            &format!("403 Forbidden\r\nx-deny-reason: {}", denial.reason),
            &denial.message,
        )
        .await;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    connection::serve(shared, client, to, seen.split_off(head.length)).await
}

async fn reply(mut client: Client, status: &str, line: &str) -> io::Result<()> {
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

/// A client whose connection a firewall rule sent here. If it gives a name, that is judged and
/// dialled, and never the address that it chose.
pub(crate) async fn redirected(shared: Arc<Shared>, mut client: Client) -> io::Result<()> {
    let original = original_destination(&client)?;
    let mut seen = Vec::new();
    let patience =
        if matches!(original.port(), 80 | 443) { OPENING_TIMEOUT } else { GREETING_WAIT };
    let name = match timeout(patience, opening::read(&mut client, &mut seen))
        .await
        .unwrap_or(Ok(Opening::Other))?
    {
        Opening::Tls { server_name } => server_name,
        Opening::Http => timeout(OPENING_TIMEOUT, read_head(&mut client, &mut seen))
            .await?
            .ok()
            .and_then(|head| head.host),
        Opening::Other => None,
    };
    let host = name
        .and_then(|name| Host::parse_authority(&name).ok())
        .map_or(original.ip().into(), |(host, _)| host);
    connection::serve(shared, client, Destination { host, port: original.port() }, seen).await
}

pub(crate) fn original_destination(client: &Client) -> io::Result<std::net::SocketAddr> {
    let socket = socket2::SockRef::from(&client.stream);
    let original = if client.stream.local_addr()?.ip().to_canonical().is_ipv4() {
        socket.original_dst_v4()
    } else {
        socket.original_dst_v6()
    }?;
    original.as_socket().ok_or(io::Error::other("the connection was not redirected"))
}
