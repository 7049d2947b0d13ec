//! The host's side of the proxy: resolves names, dials servers and verifies their certificates.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use berth_protocol::Host;
use futures_util::future::select_ok;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::address;
use crate::company_proxy::CompanyProxy;
use crate::denial::Denial;
use crate::destination::Destination;

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How long one address has before the next is tried beside it (RFC 8305).
const DIAL_STAGGER: Duration = Duration::from_millis(250);

/// Why a connection to a server was not made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    /// The server's address is blocked.
    #[error(transparent)]
    Denied(Denial),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

/// How this host reaches the network. The proxies of all its sandboxes share one.
pub struct Upstream {
    allow_private: Vec<IpNet>,
    added_hosts: HashMap<Host, IpAddr>,
    roots: Vec<CertificateDer<'static>>,
    tls: ClientConfig,
    company_proxies: Matcher,
    own_ports: Vec<u16>,
}

impl Upstream {
    /// Trusts the host's CA store and `SSL_CERT_FILE`, and follows `HTTPS_PROXY`, `HTTP_PROXY` and
    /// `NO_PROXY`. `added_hosts` take precedence over the host's resolver.
    pub fn new(allow_private: Vec<IpNet>, added_hosts: HashMap<Host, IpAddr>) -> Self {
        // The first call reads only `SSL_CERT_FILE` when that is set, where OpenSSL reads the
        // system's folder too.
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(
            rustls_native_certs::load_certs_from_paths(None, Some("/etc/ssl/certs".as_ref())).certs,
        );
        roots.sort_unstable_by(|a, b| a[..].cmp(&b[..]));
        roots.dedup();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let tls = client_config(store);
        Self {
            allow_private,
            added_hosts,
            roots,
            tls,
            company_proxies: Matcher::from_env(),
            own_ports: Vec::new(),
        }
    }

    /// Blocks these ports of this machine, on which the proxy itself listens. A gateway does not
    /// need this, because its ports are in another network namespace.
    pub fn with_own_ports(self, own_ports: Vec<u16>) -> Self {
        Self { own_ports, ..self }
    }

    /// The certificates that this host trusts, in DER.
    pub fn roots(&self) -> impl Iterator<Item = &[u8]> {
        self.roots.iter().map(|root| &root[..])
    }

    /// Resolves the name once, and dials only the addresses that are not blocked.
    pub(crate) async fn dial(&self, to: &Destination) -> Result<TcpStream, DialError> {
        self.dial_for(to, false).await
    }

    /// The `Proxy-Authorization` for a request that is sent to the company's proxy, and not through
    /// a tunnel.
    pub(crate) fn proxy_login(&self, to: &Destination, tls: bool) -> Option<http::HeaderValue> {
        self.relaying_proxy(to, tls)?.login().cloned()
    }

    /// The company's proxy, if requests must be sent to it directly. Proxies commonly refuse a
    /// tunnel to port 80.
    fn relaying_proxy(&self, to: &Destination, tls: bool) -> Option<CompanyProxy> {
        if tls || to.port != 80 {
            None
        } else {
            CompanyProxy::for_destination(&self.company_proxies, to)
        }
    }

    async fn dial_for(&self, to: &Destination, relayed: bool) -> Result<TcpStream, DialError> {
        let dial = async {
            let resolved = self.resolve(to).await;
            if let Some(proxy) = CompanyProxy::for_destination(&self.company_proxies, to) {
                // Behind a proxy, public names often do not resolve. A name that does resolve is
                // still checked.
                if let Ok(addresses) = resolved {
                    self.permitted(to, addresses)?;
                }
                let stream = if relayed { proxy.connect().await } else { proxy.tunnel(to).await }?;
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            self.connect(to, self.permitted(to, resolved?)?).await
        };
        tokio::time::timeout(DIAL_TIMEOUT, dial).await.map_err(io::Error::from)?
    }

    /// Dials only the addresses that the operator has opened, and never through the company's proxy.
    async fn dial_opened(&self, to: &Destination) -> Result<TcpStream, DialError> {
        let dial = async { self.connect(to, self.opened(to, self.resolve(to).await?)?).await };
        tokio::time::timeout(DIAL_TIMEOUT, dial).await.map_err(io::Error::from)?
    }

    /// Keeps the addresses that the operator has opened. Fails if there is none.
    fn opened(&self, to: &Destination, mut all: Vec<IpAddr>) -> Result<Vec<IpAddr>, DialError> {
        // Local servers commonly listen only on IPv4, so that is the address to suggest.
        let first = all.iter().copied().min_by_key(IpAddr::is_ipv6);
        let first = first.ok_or_else(|| io::Error::other("the name has no address"))?;
        all.retain(|address| {
            self.allow_private.iter().any(|network| network.contains(&address.to_canonical()))
        });
        if all.is_empty() {
            return Err(DialError::Denied(Denial::destination(
                "plain HTTP",
                format!(
                    "{to} has no TLS, and its address has not been opened. Use \
                     https://, or have the operator start berth with --allow-private {}",
                    IpNet::from(first)
                ),
            )));
        }
        Ok(all)
    }

    /// Connects to whichever address answers first. There must be at least one.
    async fn connect(
        &self,
        to: &Destination,
        addresses: Vec<IpAddr>,
    ) -> Result<TcpStream, DialError> {
        let attempts = addresses.into_iter().zip(0..).map(|(address, rank)| {
            Box::pin(async move {
                if rank > 0 {
                    tokio::time::sleep(DIAL_STAGGER * rank).await;
                }
                TcpStream::connect(SocketAddr::new(address, to.port)).await
            })
        });
        let (stream, _) = select_ok(attempts).await?;
        let server = stream.peer_addr()?.ip();
        if self.own_ports.contains(&to.port)
            && (server.is_loopback() || server == stream.local_addr()?.ip())
        {
            return Err(DialError::Denied(Denial::destination(
                "own address",
                format!("{to} is not allowed, because it is the proxy itself"),
            )));
        }
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub(crate) async fn resolve(&self, to: &Destination) -> io::Result<Vec<IpAddr>> {
        if let Some(address) = self.added_hosts.get(&to.host).copied().or(to.host.address()) {
            return Ok(vec![address]);
        }
        Ok(tokio::net::lookup_host((to.host.to_string(), to.port))
            .await?
            .map(|found| found.ip())
            .collect())
    }

    /// Removes the blocked addresses. Fails if none is left.
    pub(crate) fn permitted(
        &self,
        to: &Destination,
        addresses: Vec<IpAddr>,
    ) -> Result<Vec<IpAddr>, DialError> {
        let blocked_kind = |address: &IpAddr| address::blocked_kind(*address, &self.allow_private);
        let first =
            *addresses.first().ok_or_else(|| io::Error::other("the name has no address"))?;
        let permitted: Vec<_> = addresses
            .into_iter()
            .filter(|address| blocked_kind(address).is_none())
            .take(8)
            .collect();
        match blocked_kind(&first) {
            Some(kind) if permitted.is_empty() => Err(DialError::Denied(Denial::destination(
                "private address",
                format!(
                    "{to} is blocked, because it has a {kind} address. The operator can allow it \
                     with --allow-private {}",
                    IpNet::from(first)
                ),
            ))),
            _ => Ok(permitted),
        }
    }

    /// Returns a connector that offers these ALPN protocols over TLS.
    pub(crate) fn connector(self: &Arc<Self>, protocols: &[&str]) -> Connector {
        let mut tls = self.tls.clone();
        tls.alpn_protocols =
            protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Connector { upstream: self.clone(), tls: Arc::new(tls).into(), only_to_opened: false }
    }
}

pub(crate) fn client_config(roots: RootCertStore) -> ClientConfig {
    let versions = ClientConfig::builder_with_provider(crate::authority::provider())
        .with_safe_default_protocol_versions();
    versions
        .expect("the provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// Opens the connections of hyper's pools.
#[derive(Clone)]
pub(crate) struct Connector {
    upstream: Arc<Upstream>,
    tls: TlsConnector,
    only_to_opened: bool,
}

impl Connector {
    /// Makes it a connector for plain HTTP to the addresses that the operator has opened.
    pub(crate) fn only_to_opened(self) -> Self {
        Self { only_to_opened: true, ..self }
    }

    async fn connect(self, uri: http::Uri) -> Result<ServerStream, DialError> {
        let (to, tls) = Destination::from_url(&uri).map_err(io::Error::other)?;
        if self.only_to_opened {
            let stream = Either::Left(self.upstream.dial_opened(&to).await?);
            return Ok(ServerStream { stream, relayed: false });
        }
        let relayed = self.upstream.relaying_proxy(&to, tls).is_some();
        let stream = self.upstream.dial_for(&to, relayed).await?;
        if !tls {
            return Ok(ServerStream { stream: Either::Left(stream), relayed });
        }
        let name = match to.host.address() {
            Some(address) => address.into(),
            None => ServerName::try_from(to.host.to_string()).map_err(io::Error::other)?,
        };
        let stream = tokio::time::timeout(DIAL_TIMEOUT, self.tls.connect(name, stream))
            .await
            .map_err(io::Error::from)??;
        Ok(ServerStream { stream: Either::Right(Box::new(stream)), relayed })
    }
}

impl tower_service::Service<http::Uri> for Connector {
    type Response = TokioIo<ServerStream>;
    type Error = DialError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, DialError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: http::Uri) -> Self::Future {
        let connecting = self.clone().connect(uri);
        Box::pin(async { connecting.await.map(TokioIo::new) })
    }
}

/// A connection to a server: plain TCP or verified TLS.
pub(crate) struct ServerStream {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    /// Whether it ends at the company's proxy, which needs each request's whole URL.
    relayed: bool,
}

impl Connection for ServerStream {
    fn connected(&self) -> Connected {
        match &self.stream {
            Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2") => {
                Connected::new().negotiated_h2()
            }
            _ => Connected::new().proxy(self.relayed),
        }
    }
}

impl AsyncRead for ServerStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Many servers close without TLS's close_notify. HTTP's own framing detects a truncated
        // body.
        Pin::new(&mut self.stream).poll_read(cx, buf).map(|result| match result {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl AsyncWrite for ServerStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
