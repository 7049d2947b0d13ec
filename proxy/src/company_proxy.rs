//! Connects through a company's own proxy, which `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` name.

use std::io;

use http::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::destination::Destination;

pub(crate) struct CompanyProxy(Intercept);

impl CompanyProxy {
    /// The proxy to use for this destination, if any. Everything except plain HTTP on port 80
    /// counts as HTTPS.
    pub(crate) fn for_destination(settings: &Matcher, to: &Destination) -> Option<Self> {
        let scheme = if to.port == 80 { "http" } else { "https" };
        settings.intercept(&format!("{scheme}://{}:{}", to.host, to.port).parse().ok()?).map(Self)
    }

    /// The value for `Proxy-Authorization`, if the proxy's URL has a user.
    pub(crate) fn login(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }

    /// The operator chose this proxy, so its address is not checked against the blocked ranges.
    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        if uri.scheme_str() != Some("http") {
            return Err(io::Error::other(
                "the company proxy's URL must start with http://. Check HTTPS_PROXY and HTTP_PROXY",
            ));
        }
        let stream = TcpStream::connect(format!(
            "{}:{}",
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(80)
        ))
        .await;
        stream.map_err(|error| {
            io::Error::other(format!("cannot connect to the company proxy: {error}"))
        })
    }

    /// Opens a tunnel to the destination with `CONNECT`.
    pub(crate) async fn tunnel(&self, to: &Destination) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        let login = self.login().and_then(|login| login.to_str().ok());
        let login =
            login.map_or(String::new(), |login| format!("Proxy-Authorization: {login}\r\n"));
        stream
            .write_all(
                format!(
                    "CONNECT {0}:{1} HTTP/1.1\r\nHost: {0}:{1}\r\n{login}\r\n",
                    to.host, to.port
                )
                .as_bytes(),
            )
            .await?;
        // Read one byte at a time, because the bytes after the head come from the server.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < 16 << 10 {
            head.push(stream.read_u8().await?);
        }
        match head.split(|byte| *byte == b' ').nth(1) {
            Some([b'2', ..]) if head.ends_with(b"\r\n\r\n") => Ok(stream),
            status => Err(io::Error::other(format!(
                "the company proxy answered {:.3}",
                String::from_utf8_lossy(status.unwrap_or_default())
            ))),
        }
    }
}
