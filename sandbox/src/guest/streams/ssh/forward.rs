//! An SSH channel that carries a connection, for `ssh -L`, `-D` and `-W`. The connection is made
//! inside the sandbox, so the session's network rules apply to it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::BytesMut;
use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

const CHUNK_BYTES: usize = 32 << 10;

pub(super) async fn connect(host: String, port: u32) -> io::Result<TcpStream> {
    let port = u16::try_from(port).map_err(io::Error::other)?;
    let stream = if host == "localhost" {
        // An image's /etc/hosts may name only one of the two.
        let loopback: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        TcpStream::connect(&loopback[..]).await?
    } else {
        TcpStream::connect((host, port)).await?
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) async fn carry(
    channel: Channel<Msg>,
    reply: ChannelOpenHandle,
    connect: impl Future<Output = io::Result<impl AsyncRead + AsyncWrite>>,
    closed: CancellationToken,
) {
    let (mut from_port, mut to_port) = match connect.await {
        Ok(stream) => tokio::io::split(stream),
        Err(_) => return reply.reject(ChannelOpenFailure::ConnectFailed).await,
    };
    reply.accept().await;
    let (mut from_client, to_client) = channel.split();
    // This goes on after the client has closed the channel, to deliver what it sent before.
    let inward = async move {
        while let Some(message) = from_client.wait().await {
            match message {
                ChannelMsg::Data { data } if to_port.write_all(&data).await.is_err() => break,
                ChannelMsg::Eof => break,
                _ => {}
            }
        }
        // The port may have closed already.
        let _ = to_port.shutdown().await;
    };
    let outward = closed.run_until_cancelled(async {
        loop {
            let mut bytes = BytesMut::with_capacity(CHUNK_BYTES);
            if from_port.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
                return to_client.eof().await;
            }
            to_client.data_bytes(bytes).await?;
        }
    });
    let _ = tokio::join!(inward, outward);
    // The connection may have ended.
    let _ = closed.run_until_cancelled(to_client.close()).await;
}
