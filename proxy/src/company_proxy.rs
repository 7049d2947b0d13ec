//! The company's own proxy, named by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io;

use http::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rules::Destination;

pub(crate) struct CompanyProxy(Intercept);

impl CompanyProxy {
    /// The proxy that stands before this destination, if one does. All but plain HTTP on port 80
    /// counts as HTTPS.
    pub(crate) fn before(settings: &Matcher, to: &Destination) -> Option<Self> {
        let scheme = if to.port == 80 { "http" } else { "https" };
        settings.intercept(&format!("{scheme}://{}:{}", to.host, to.port).parse().ok()?).map(Self)
    }

    pub(crate) fn login(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }

    /// The operator named it, so its own address is not judged.
    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        if uri.scheme_str() != Some("http") {
            return Err(io::Error::other("the company proxy's address must start with http://"));
        }
        let stream = TcpStream::connect(format!(
            "{}:{}",
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(80)
        ))
        .await;
        stream.map_err(|error| io::Error::other(format!("the company proxy: {error}")))
    }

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
        // A byte at a time, because what follows the head is the server's.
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
