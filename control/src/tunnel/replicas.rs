//! Reaching a session whose runner has dialled another replica.
//!
//! One replica opens a WebSocket to the other's ordinary port, and runs TLS inside it. So this
//! needs no port or certificate of its own, and nothing crosses the network in the clear.
//!
//! - The caller trusts only the certificate that the other replica made when it started, and put in
//!   the lease's row.
//! - The caller then proves that it has the sealing key, with a ticket for that certificate alone.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use berth_protocol::client::{ClientError, open_websocket};
use berth_protocol::lease::Lease;
use berth_protocol::tunnel::{self, Incoming, Opener, Stream, read_message, write_message};
use berth_protocol::{Binary, Digest, ErrorCode, error_chain};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::links::Link;
use super::upgrade::Upgrade;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::App;

/// It is not part of the API, so the OpenAPI document leaves it out.
pub(crate) const REPLICA_ROUTE: &str = "/v1/replica/link";

/// The name in every replica's certificate.
const NAME: &str = "replica.berth.invalid";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_TICKET_BYTES: usize = 1024;

/// Where a replica is, and how to know it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ReplicaAddress {
    url: String,
    certificate: Binary,
}

impl ReplicaAddress {
    /// The record that a ticket for this replica is sealed for.
    fn ticket_name(&self) -> String {
        format!("link through the replica {}", Digest::of(&self.certificate.0))
    }

    fn connector(&self) -> Result<TlsConnector, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from(self.certificate.0.to_vec()))?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

/// This replica.
pub(super) struct Replica {
    pub(super) address: ReplicaAddress,
    acceptor: TlsAcceptor,
    http: reqwest::Client,
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn set_up_error(error: impl std::error::Error + 'static) -> ControlError {
    ControlError::internal("prepare for connections between replicas", &error)
}

impl Replica {
    pub(super) fn new(url: String) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(set_up_error)?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(set_up_error)?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .map_err(set_up_error)?;
        // A replica's own HTTPS certificate is for the public name. The TLS inside is what counts.
        let http = reqwest::Client::builder()
            .tls_certs_only([])
            .tls_danger_accept_invalid_certs(true)
            .connect_timeout(Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .http1_only();
        let certificate = Binary(made.cert.der().to_vec().into());
        Ok(Self {
            address: ReplicaAddress { url, certificate },
            acceptor: Arc::new(config).into(),
            http: http.build().map_err(set_up_error)?,
        })
    }
}

impl Control {
    /// Makes a link whose streams the replica at `other` passes on to the runner.
    pub(super) async fn link_through(
        &self,
        replica: &Replica,
        other: &ReplicaAddress,
        lease: &Lease,
    ) -> Result<Arc<Link>> {
        let ticket = self.store.seal(&other.ticket_name(), lease).await?;
        let connector = other.connector().map_err(set_up_error)?;
        let dial = async {
            let request = replica.http.get(format!("{}{REPLICA_ROUTE}", other.url));
            let socket = open_websocket(request).await.map_err(|error| match error {
                ClientError::Transport(error) => error_chain(&error),
                other => other.to_string(),
            })?;
            let stream = socket.into_stream();
            let closed = stream.closed();
            let name = ServerName::try_from(NAME).expect("the name is valid");
            let greet = async {
                let mut tls = connector.connect(name, stream).await?;
                write_message(&mut tls, &ticket).await?;
                let has_link = read_message::<bool>(&mut tls, MAX_TICKET_BYTES).await?;
                std::io::Result::Ok(has_link.then_some(tls))
            };
            let tls = greet.await.map_err(|error| error_chain(&error))?;
            let tls = tls.ok_or("it no longer has the session's link")?;
            Ok::<_, String>(self.tunnel.links.add(lease, Opener::new(tls), closed))
        };
        let dialled = timeout(HANDSHAKE_TIMEOUT, dial).await;
        dialled.unwrap_or_else(|_| Err("it does not answer".into())).map_err(|cause| {
            tracing::warn!(replica = other.url, cause, "cannot reach another replica");
            let message = "the session's runner is connected to another replica of the server, \
                           which this one cannot reach. The server's log has the cause. Its \
                           operator must let the replicas reach each other, at each one's \
                           --replica-address";
            ControlError::new(ErrorCode::TunnelUnavailable, message)
        })
    }

    /// Passes another replica's streams on to the runner, until either link closes.
    async fn serve_replica(&self, replica: &Replica, stream: Stream) -> Option<()> {
        let greet = async {
            let mut tls = replica.acceptor.accept(stream).await.ok()?;
            let ticket: String = read_message(&mut tls, MAX_TICKET_BYTES).await.ok()?;
            let lease: Lease = self.store.unseal(&replica.address.ticket_name(), &ticket).ok()?;
            let link = self.tunnel.links.get(&lease);
            write_message(&mut tls, &link.is_some()).await.ok()?;
            Some((tls, link?))
        };
        let (tls, link) = timeout(HANDSHAKE_TIMEOUT, greet).await.ok()??;
        let on_stream = |stream| drop(tokio::spawn(pass_on(stream, link.clone())));
        tokio::select! {
            () = tunnel::accept_streams(tls, on_stream) => {}
            () = link.closed.clone() => {}
            () = self.closing.cancelled() => {}
        }
        Some(())
    }
}

/// The request stays JSON, because the other replica may be of a later version.
async fn pass_on(stream: Stream, link: Arc<Link>) {
    let Some((request, incoming)) = Incoming::read::<serde_json::Value>(stream).await else {
        return;
    };
    let opened = tokio::select! {
        opened = link.opener.open(&request) => opened,
        () = incoming.closed() => return,
    };
    match opened {
        Ok(guest) => tunnel::relay(incoming.accept(), guest, || {}, std::future::pending()).await,
        Err(failure) => incoming.refuse(failure),
    }
}

/// Anyone may open the WebSocket. Nothing passes until they have shown a ticket inside it.
pub(crate) async fn accept_replica(control: App, upgrade: Result<Upgrade>) -> Result<Response> {
    if control.tunnel.replica.is_none() {
        return Err(ControlError::not_found("this server has no other replicas"));
    }
    Ok(upgrade?.respond(move |socket| async move {
        if let Some(replica) = &control.tunnel.replica {
            control.serve_replica(replica, socket.into_stream()).await;
        }
    }))
}
