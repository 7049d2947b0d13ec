//! Serving the API on a socket, with or without TLS.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::{Listener, ListenerExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Loads a PEM certificate chain and its key.
pub(crate) fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| {
        failure!(FileUnreadable, "cannot read the certificate {}", certificate.display())
    })?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| failure!(FileUnreadable, "cannot read the key {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(chain, key)
    .with_context(|| failure!(InvalidFile, "cannot use --tls-cert with --tls-key"))?;
    Ok(Arc::new(config).into())
}

/// Serves until `stop`, and then until the open requests have been answered.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: axum::Router,
    stop: CancellationToken,
) -> std::io::Result<()> {
    // Small events must not wait for a TCP acknowledgement. A socket that refuses this option is
    // about to fail anyway.
    let tcp = listener.tap_io(|stream| stream.set_nodelay(true).unwrap_or_default());
    match tls {
        None => axum::serve(tcp, router).with_graceful_shutdown(stop.cancelled_owned()).await,
        Some(acceptor) => {
            let listener = TlsListener { tcp, acceptor, handshakes: JoinSet::new() };
            axum::serve(listener, router).with_graceful_shutdown(stop.cancelled_owned()).await
        }
    }
}

/// Runs handshakes concurrently, so that a silent client delays nobody else.
struct TlsListener<L> {
    tcp: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsListener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = self.tcp.accept() => {
                    let accept = self.acceptor.accept(stream);
                    self.handshakes.spawn(async move {
                        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, accept).await;
                        Some((stream.ok()?.ok()?, address))
                    });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
