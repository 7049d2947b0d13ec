//! One sandbox's proxy: this crate's main type.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use berth_protocol::Failure;
use berth_protocol::Repository;
use berth_protocol::connector::{ConnectorAccess, ConnectorAccessRequest};
use berth_protocol::egress::{EgressRecord, Policy};
use berth_protocol::forge::Forge;
use berth_protocol::usage::ModelUsage;
use http_body_util::BodyExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::authority::Authority;
use crate::body::{self, Body};
use crate::client_stream::ClientStream;
use crate::connectors::AccessSource;
use crate::destination::Destination;
use crate::dns::Names;
use crate::git::lfs::Transfers;
use crate::git::pushes::Pushes;
use crate::limits::{Limiter, Limits};
use crate::model::policy_check::PolicyCheck;
use crate::oauth::TokenCache;
use crate::pools::Pools;
use crate::responses::denied;
use crate::rules::{Phase, Rules};
use crate::shared::Shared;
use crate::{Upstream, connection, exchange, inbound};
use tracing::{Instrument, Span};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a proxy could not start, or why a request of berth's own failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyError {
    /// The authority or a host's certificate could not be generated.
    #[error("cannot generate a certificate")]
    Certificate(#[from] rcgen::Error),
    /// rustls rejected a certificate or its settings.
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    /// A listening socket could not be set up.
    #[error("cannot listen for the sandbox")]
    Listen(#[from] io::Error),
    /// A request that berth itself made was denied, timed out or failed.
    #[error("{0}")]
    Call(String),
}

/// One sandbox's egress proxy. Dropping it closes its listeners and every connection.
///
/// Its log lines carry the tracing span that was current at the latest `serve_*` call, or else when
/// the proxy was created.
pub struct Proxy {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

impl Proxy {
    /// Creates a proxy that follows `policy` as it changes. While the policy is `None`, everything
    /// is denied.
    ///
    /// Every decision is sent to `audit` before it takes effect, so traffic waits while that
    /// channel is full.
    pub fn new(
        upstream: Arc<Upstream>,
        phase: Phase,
        limits: Limits,
        policy: watch::Receiver<Option<Arc<Policy>>>,
        audit: mpsc::Sender<EgressRecord>,
    ) -> Result<Self, ProxyError> {
        Ok(Self::with_authority(Authority::generate()?, upstream, phase, limits, policy, audit))
    }

    /// As [`Self::new`], for a sandbox that already trusts this authority.
    pub fn with_authority(
        authority: Authority,
        upstream: Arc<Upstream>,
        phase: Phase,
        limits: Limits,
        mut policy: watch::Receiver<Option<Arc<Policy>>>,
        audit: mpsc::Sender<EgressRecord>,
    ) -> Self {
        let compile = move |policy: Option<Arc<Policy>>| {
            policy.map(|policy| Arc::new(Rules::new((*policy).clone(), phase)))
        };
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared {
            rules: watch::Sender::new(compile(policy.borrow_and_update().clone())),
            authority,
            pools: Pools::new(&upstream),
            tokens: TokenCache::default(),
            lfs: Transfers::default(),
            pushes: Pushes::default(),
            policy_check: PolicyCheck::default(),
            limiter: Limiter::new(limits),
            upstream,
            usage: OnceLock::new(),
            connector_access: OnceLock::new(),
            audit,
            stop: stop.clone(),
            span: Mutex::new(Span::current()),
        });
        let watcher = shared.clone();
        shared.spawn(async move {
            while policy.changed().await.is_ok() {
                let latest = policy.borrow_and_update().clone();
                watcher.rules.send_replace(compile(latest));
            }
            watcher.rules.send_replace(None);
        });
        Self { shared, _stop: stop.drop_guard() }
    }

    /// Sends the usage of each model response to `ledger`.
    pub fn metered(self, ledger: mpsc::UnboundedSender<ModelUsage>) -> Self {
        self.shared.usage.get_or_init(|| ledger);
        self
    }

    /// Has `source` give the URL, the allowed tools and a token for each of the policy's connectors,
    /// when the sandbox uses it.
    pub fn with_connectors<F>(
        self,
        source: impl Fn(ConnectorAccessRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ConnectorAccess, Failure>> + Send + 'static,
    {
        let source: AccessSource = Box::new(move |request| Box::pin(source(request)));
        self.shared.connector_access.get_or_init(|| source);
        self
    }

    /// The certificate of the authority that the sandbox must trust, in PEM.
    pub fn certificate(&self) -> String {
        self.shared.authority.certificate()
    }

    /// Why Claude Code's latest request for its organisation's policy failed, if it did, and what
    /// to do.
    pub fn policy_check_failure(&self) -> Option<String> {
        self.shared.policy_check.failure()
    }

    /// Serves a gateway: `dns` gets the sandbox's queries, and `tcp` gets all its connections. A
    /// connection's local address is the address that the sandbox dialled, unless a firewall has
    /// `redirected` the connection.
    pub fn serve_gateway(
        &self,
        tcp: std::net::TcpListener,
        dns: std::net::UdpSocket,
        redirected: bool,
    ) -> Result<(), ProxyError> {
        tcp.set_nonblocking(true)?;
        dns.set_nonblocking(true)?;
        let (tcp, dns) = (TcpListener::from_std(tcp)?, UdpSocket::from_std(dns)?);
        let names = Arc::new(Names::default());
        let dns_names = names.clone();
        let rules = self.shared.rules.subscribe();
        let may_reach =
            move |host: &_| rules.borrow().as_ref().is_some_and(|rules| rules.may_reach(host));
        self.shared.spawn(async move { dns_names.serve(dns, may_reach).await });
        self.listen(tcp, move |shared, client| {
            let to = if redirected {
                inbound::original_destination(&client)
            } else {
                client.stream.local_addr()
            };
            let to = to.map(|dialled| Destination {
                host: names.host_at(dialled.ip()),
                port: dialled.port(),
            });
            async { connection::serve(shared, client, to?, Vec::new()).await }
        });
        Ok(())
    }

    /// Serves clients that are configured to use a proxy, as with `HTTPS_PROXY`.
    pub fn serve_forwarded(&self, listener: TcpListener) {
        self.listen(listener, inbound::serve_forwarded);
    }

    /// Serves connections that a firewall's REDIRECT rule sends here.
    pub fn serve_redirected(&self, listener: TcpListener) {
        self.listen(listener, inbound::serve_redirected);
    }

    /// Makes a request of berth's own, under the same rules and with the same secrets as a
    /// sandbox's.
    ///
    /// It is a POST if it has JSON. Returns the status and the first MiB of the body.
    pub async fn call(
        &self,
        url: &str,
        json: Option<&serde_json::Value>,
    ) -> Result<(u16, Vec<u8>), ProxyError> {
        self.send(if json.is_some() { http::Method::POST } else { http::Method::GET }, url, json)
            .await
    }

    /// From now on, each push that the rules allow waits for a decision from the returned receiver.
    /// This ends when the receiver is dropped.
    pub fn intercept_pushes(&self) -> mpsc::Receiver<crate::PendingPush> {
        self.shared.pushes.intercept()
    }

    /// Returns the commits that pushes have replaced on the plan's branch since the last call, each
    /// with its repository's index.
    pub fn take_replaced_tips(&self, plan: &berth_protocol::lease::Plan) -> Vec<(usize, String)> {
        self.shared.pushes.take(plan)
    }

    /// The kind of an attached repository's host, by the current policy.
    pub(crate) fn forge_of(&self, repository: &Repository) -> Result<Forge, ProxyError> {
        let rules = self.shared.rules().map_err(|denial| ProxyError::Call(denial.message))?;
        let missing = || ProxyError::Call(format!("{repository} is not attached to the session"));
        rules.git().forge_of(repository).ok_or_else(missing)
    }

    pub(crate) async fn send(
        &self,
        method: http::Method,
        url: &str,
        json: Option<&serde_json::Value>,
    ) -> Result<(u16, Vec<u8>), ProxyError> {
        let request =
            tokio::time::timeout(CALL_TIMEOUT, exchange::call(&self.shared, method, url, json));
        request
            .await
            .unwrap_or_else(|_| Err(format!("the request to {url} timed out")))
            .map_err(ProxyError::Call)
    }

    /// Forwards a request that did not arrive through one of the proxy's listeners. Its URL must be
    /// absolute.
    pub async fn relay(
        &self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, ProxyError> {
        let slot = self.shared.limiter.request().await;
        let (head, mut body) = request.into_parts();
        let (to, tls) = Destination::from_url(&head.uri)
            .map_err(|error| ProxyError::Call(error.to_string()))?;
        let outcome = exchange::run(&self.shared, &to, tls, head, &mut body).await;
        body::discard(body).await;
        let response = outcome.unwrap_or_else(|denial| denied(&denial, false));
        Ok(response.map(|body| body::with_slot(body, slot).boxed_unsync()))
    }

    fn listen<F>(
        &self,
        listener: TcpListener,
        serve: impl Fn(Arc<Shared>, ClientStream) -> F + Send + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let current = Span::current();
        if !current.is_none() {
            *self.shared.span.lock().expect("no panic holds this lock") = current;
        }
        let accepting = inbound::accept(self.shared.clone(), listener, serve);
        self.shared.spawn(accepting.instrument(self.shared.span()));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Sends each log line to a channel.
    struct Lines(mpsc::UnboundedSender<String>);

    impl io::Write for Lines {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            self.0.send(String::from_utf8_lossy(line).into()).map_err(io::Error::other)?;
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_connections_log_line_names_the_session_that_created_the_proxy() {
        let (sender, mut lines) = mpsc::unbounded_channel();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_ansi(false)
            .with_writer(move || Lines(sender.clone()));
        let _default = tracing::subscriber::set_default(subscriber.finish());
        let upstream = Arc::new(Upstream::new(Vec::new(), HashMap::new()));
        let proxy = tracing::info_span!("session", id = "session_1").in_scope(|| {
            let policy = watch::channel(None).1;
            Proxy::new(upstream, Phase::Agent, Limits::default(), policy, mpsc::channel(1).0)
                .unwrap()
        });

        let (ended, has_ended) = tokio::sync::oneshot::channel();
        proxy.shared.spawn_connection(async {
            ended.send(()).unwrap();
            Err(io::Error::other("reset by peer"))
        });
        // The runtime has one thread, so the task has logged by the time that this resumes.
        has_ended.await.unwrap();
        let line = lines.try_recv().unwrap();
        assert!(line.contains("session_1") && line.contains("reset by peer"), "{line}");
    }
}
