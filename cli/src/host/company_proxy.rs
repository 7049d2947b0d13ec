//! Support for a company proxy that needs a changing `Proxy-Authorization` header. A relay on
//! loopback adds the header.
//!
//! The runner re-executes itself with its proxy variables pointing at the relay, so that they apply
//! to the runner, its hooks and its sessions. The relay's listener is passed on as stdin.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::Secret;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use url::Url;

use crate::input;

/// The variable that has the real proxies' URLs after the re-exec.
const UPSTREAM: &str = "BERTH_COMPANY_PROXY";
const VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: u64 = 64 << 10;
const BAD_GATEWAY: &[u8] =
    b"HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Where the header's value comes from.
pub(crate) enum Authorization {
    Command(String),
    File(PathBuf),
}

struct Relay {
    authorization: Authorization,
    for_tunnels: Url,
    for_plain: Url,
}

/// The proxies for HTTPS and for HTTP. If only one is set, it is used for both.
pub(crate) fn proxies_from_env() -> Result<[Url; 2]> {
    let first = |names: &[&str]| {
        let mut urls =
            names.iter().filter_map(|name| std::env::var(name).ok()?.trim().parse::<Url>().ok());
        urls.find(|url| matches!(url.scheme(), "http" | "https"))
    };
    let (https, http) = (first(&VARIABLES[..2]), first(&VARIABLES[2..]));
    let both = https.clone().or(http.clone()).zip(http.or(https));
    both.map(Into::into).with_context(|| {
        failure!(
            InvalidArguments,
            "proxy authorization needs an http:// or https:// URL in HTTPS_PROXY or HTTP_PROXY"
        )
    })
}

/// Starts the relay. The first call re-executes the process, and returns only on failure. The
/// second call, in the new process, serves in the background.
pub(crate) fn start_relay(authorization: Authorization) -> Result<()> {
    let cannot_start = "could not start the proxy-authorization listener";
    let Ok(upstream) = std::env::var(UPSTREAM) else {
        let upstream = proxies_from_env()?;
        let listener = std::net::TcpListener::bind("127.0.0.1:0").context(cannot_start)?;
        let address = listener.local_addr()?;
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(UPSTREAM, serde_json::to_string(&upstream)?);
        command.env_remove("ALL_PROXY").env_remove("all_proxy").stdin(OwnedFd::from(listener));
        for name in VARIABLES
            .into_iter()
            .filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
        {
            command.env(name, format!("http://{address}"));
        }
        return Err(command.exec()).context(cannot_start);
    };
    let [for_tunnels, for_plain] = serde_json::from_str(&upstream)?;
    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let listener = listener
        .set_nonblocking(true)
        .and_then(|()| TcpListener::from_std(listener))
        .context(cannot_start)?;
    let relay = Arc::new(Relay { authorization, for_tunnels, for_plain });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    tokio::spawn(relay.clone().serve(client));
                }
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
            Ok(mut proxy) => {
                let _ = tokio::io::copy_bidirectional(&mut client, &mut proxy).await;
            }
            Err(error) => {
                tracing::warn!("cannot pass a connection to the company proxy: {error:#}");
                let _ = client.write_all(BAD_GATEWAY).await;
            }
        }
    }

    /// Forwards the request's head with the header added. A plain HTTP request closes its
    /// connection, because a second request would not get the header.
    async fn open(&self, client: &mut BufReader<TcpStream>) -> Result<Box<dyn Stream>> {
        let mut head = Vec::new();
        let mut limited = client.take(MAX_HEAD);
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(
                timeout(TIMEOUT, limited.read_until(b'\n', &mut head)).await?? > 0,
                "the request's headers are incomplete or too long"
            );
        }
        let is_tunnel = head.starts_with(b"CONNECT ");
        let head = String::from_utf8_lossy(&head);
        let is_replaced = |line: &&str| {
            let name = line.split(':').next().unwrap_or_default().to_lowercase();
            ["proxy-authorization", "proxy-connection", "connection"].contains(&name.as_str())
        };
        let headers: String = head
            .trim_end()
            .lines()
            .filter(|line| !is_replaced(line))
            .flat_map(|line| [line, "\r\n"])
            .collect();
        let value = timeout(TIMEOUT, self.authorization.value())
            .await
            .context("timed out after 30 seconds while reading the proxy authorization")??;
        let mut proxy =
            timeout(TIMEOUT, connect(if is_tunnel { &self.for_tunnels } else { &self.for_plain }))
                .await??;
        let last = if is_tunnel { "" } else { "Connection: close\r\n" };
        proxy
            .write_all(
                format!("{headers}Proxy-Authorization: {}\r\n{last}\r\n", value.expose())
                    .as_bytes(),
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
    /// Reads the header's current value. An error never contains the value or the command's output.
    pub(crate) async fn value(&self) -> Result<Secret> {
        let text = match self {
            Self::File(path) => {
                return input::read_secret(path).context("--proxy-authorization-file");
            }
            Self::Command(text) => text,
        };
        let mut command = tokio::process::Command::new("sh");
        command.args(["-c", text]).stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        // The command must not use the relay, or each of its requests would run the command again.
        for name in VARIABLES {
            command.env_remove(name);
        }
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
