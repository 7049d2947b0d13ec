//! A company proxy that wants a changing `Proxy-Authorization`: a listener on loopback that adds
//! the header.
//!
//! The runner starts itself again with its proxy variables pointing at the listener, so that they
//! hold for it, its hooks and its sessions alike. The listener crosses that as stdin.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_protocol::Secret;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use url::Url;

use crate::input;

/// The proxies' own addresses, once the process has started again.
const UPSTREAM: &str = "BERTH_COMPANY_PROXY";
const VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEAD: u64 = 64 << 10;

pub(crate) enum Authorization {
    Command(String),
    File(PathBuf),
}

struct Relay {
    authorization: Authorization,
    for_tunnels: Url,
    for_plain: Url,
}

/// The proxies for HTTPS and for HTTP. Either stands in for the other.
pub(crate) fn named() -> Result<[Url; 2]> {
    let first = |names: &[&str]| {
        let mut urls =
            names.iter().filter_map(|name| std::env::var(name).ok()?.trim().parse::<Url>().ok());
        urls.find(|url| matches!(url.scheme(), "http" | "https"))
    };
    let (secure, plain) = (first(&VARIABLES[..2]), first(&VARIABLES[2..]));
    let both = secure.clone().or(plain.clone()).zip(plain.or(secure));
    both.map(Into::into).ok_or(anyhow!(
        "proxy authorization needs an http:// or https:// URL in HTTPS_PROXY or HTTP_PROXY"
    ))
}

/// The first call does not return unless it fails. The second, in the new process, serves in the
/// background.
pub(crate) fn interpose(authorization: Authorization) -> Result<()> {
    let cannot = "could not start the proxy-authorization listener";
    let Ok(upstream) = std::env::var(UPSTREAM) else {
        let (upstream, listener) =
            (named()?, std::net::TcpListener::bind("127.0.0.1:0").context(cannot)?);
        let (mut again, address) =
            (std::process::Command::new(std::env::current_exe()?), listener.local_addr()?);
        again.args(std::env::args_os().skip(1)).env(UPSTREAM, serde_json::to_string(&upstream)?);
        again.env_remove("ALL_PROXY").env_remove("all_proxy").stdin(OwnedFd::from(listener));
        for name in VARIABLES
            .into_iter()
            .filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
        {
            again.env(name, format!("http://{address}"));
        }
        return Err(again.exec()).context(cannot);
    };
    let [for_tunnels, for_plain] = serde_json::from_str(&upstream)?;
    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let listener = listener
        .set_nonblocking(true)
        .and_then(|()| TcpListener::from_std(listener))
        .context(cannot)?;
    let relay = Arc::new(Relay { authorization, for_tunnels, for_plain });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(relay.clone().serve(client))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Relay {
    async fn serve(self: Arc<Self>, client: TcpStream) {
        let mut client = BufReader::new(client);
        // Either side may hang up at any time.
        match self.open(&mut client).await {
            Ok(mut proxy) => drop(tokio::io::copy_bidirectional(&mut client, &mut proxy).await),
            Err(error) => {
                tracing::warn!("cannot pass a connection to the company proxy: {error:#}");
                let _ = client
                    .write_all(b"HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                    .await;
            }
        }
    }

    /// Sends the request's head on. A plain request is the last of its connection, since the next
    /// would lack the header.
    async fn open(&self, client: &mut BufReader<TcpStream>) -> Result<Box<dyn Stream>> {
        let (mut head, mut limited) = (Vec::new(), client.take(MAX_HEAD));
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(
                timeout(PATIENCE, limited.read_until(b'\n', &mut head)).await?? > 0,
                "the request is cut short or too long"
            );
        }
        let (is_tunnel, head) = (head.starts_with(b"CONNECT "), String::from_utf8_lossy(&head));
        let is_replaced = |line: &&str| {
            let name = line.split(':').next().unwrap_or_default().to_lowercase();
            ["proxy-authorization", "proxy-connection", "connection"].contains(&name.as_str())
        };
        let kept: String = head
            .trim_end()
            .lines()
            .filter(|line| !is_replaced(line))
            .flat_map(|line| [line, "\r\n"])
            .collect();
        let value = timeout(PATIENCE, self.authorization.value())
            .await
            .context("the authorization took over 30 seconds")??;
        let mut proxy =
            timeout(PATIENCE, connect(if is_tunnel { &self.for_tunnels } else { &self.for_plain }))
                .await??;
        let last = if is_tunnel { "" } else { "Connection: close\r\n" };
        proxy
            .write_all(
                format!("{kept}Proxy-Authorization: {}\r\n{last}\r\n", value.expose()).as_bytes(),
            )
            .await?;
        Ok(proxy)
    }
}

async fn connect(proxy: &Url) -> Result<Box<dyn Stream>> {
    let (host, port) =
        (proxy.host_str().unwrap_or_default(), proxy.port_or_known_default().unwrap_or_default());
    let stream = TcpStream::connect(format!("{host}:{port}")).await?;
    stream.set_nodelay(true)?;
    if proxy.scheme() == "http" {
        return Ok(Box::new(stream));
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = host.trim_matches(['[', ']']).to_owned().try_into()?;
    Ok(Box::new(tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
}

impl Authorization {
    /// An error never holds the value, or what the command said.
    pub(crate) async fn value(&self) -> Result<Secret> {
        let text = match self {
            Self::File(path) => {
                return input::read_secret(path).context("--proxy-authorization-file");
            }
            Self::Command(text) => text,
        };
        let mut command = tokio::process::Command::new("sh");
        command.args(["-c", text]).stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        // Through the listener, its own requests would each run it again.
        VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let output = command.output().await?;
        if !output.status.success() {
            bail!(
                "--proxy-authorization-command failed ({}). Run it by hand to see why",
                output.status
            );
        }
        Secret::from_input(&String::from_utf8_lossy(&output.stdout))
            .context("the output of --proxy-authorization-command")
    }
}
