//! One sandbox's proxy, and the state that its connections share.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_protocol::egress::{Decision, EgressRecord, Policy};
use berth_protocol::usage::ModelUsage;
use http_body_util::BodyExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::answer::refusal;
use crate::authority::Authority;
use crate::body::{self, Body};
use crate::client::Client;
use crate::denial::Denial;
use crate::dns::Names;
use crate::git::lfs::Transfers;
use crate::git::pushes::Pushes;
use crate::limits::{Allowance, Limits};
use crate::model::policy_check::PolicyCheck;
use crate::oauth::Tokens;
use crate::pools::Pools;
use crate::rules::{Destination, Phase, Rules};
use crate::{Upstream, connection, entrance, exchange};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyError {
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot listen for the sandbox")]
    Listen(#[from] io::Error),
    #[error("{0}")]
    Call(String),
}

/// Dropping it closes the listeners and every connection.
pub struct Proxy {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

pub(crate) struct Shared {
    /// `None` refuses everything.
    pub(crate) rules: watch::Sender<Option<Arc<Rules>>>,
    pub(crate) authority: Authority,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) pools: Pools,
    pub(crate) tokens: Tokens,
    pub(crate) lfs: Transfers,
    pub(crate) pushes: Pushes,
    pub(crate) policy_check: PolicyCheck,
    pub(crate) allowance: Allowance,
    pub(crate) usage: OnceLock<mpsc::UnboundedSender<ModelUsage>>,
    audit: mpsc::Sender<EgressRecord>,
    stop: CancellationToken,
}

impl Proxy {
    /// Follows `policy` as it changes; while that is `None`, nothing passes.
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
            tokens: Tokens::default(),
            lfs: Transfers::default(),
            pushes: Pushes::default(),
            policy_check: PolicyCheck::default(),
            allowance: Allowance::new(limits),
            upstream,
            usage: OnceLock::new(),
            audit,
            stop: stop.clone(),
        });
        let follower = shared.clone();
        shared.spawn(async move {
            while policy.changed().await.is_ok() {
                let latest = policy.borrow_and_update().clone();
                follower.rules.send_replace(compile(latest));
            }
            follower.rules.send_replace(None);
        });
        Self { shared, _stop: stop.drop_guard() }
    }

    /// Sends to `ledger` what each answer of the model took.
    pub fn metered(self, ledger: mpsc::UnboundedSender<ModelUsage>) -> Self {
        self.shared.usage.get_or_init(|| ledger);
        self
    }

    /// The authority that the sandbox must trust, in PEM.
    pub fn certificate(&self) -> String {
        self.shared.authority.certificate()
    }

    /// Why Claude Code's latest request for its organisation's policy failed, if it did, and what
    /// to do.
    pub fn policy_check_failure(&self) -> Option<String> {
        self.shared.policy_check.failure()
    }

    /// Serves a gateway: `dns` gets the sandbox's queries, and `tcp` all its connections. The
    /// address that it dialled is each one's local address, unless a firewall has `redirected`
    /// them.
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
        let answering = names.clone();
        let rules = self.shared.rules.subscribe();
        let may_reach =
            move |host: &_| rules.borrow().as_ref().is_some_and(|rules| rules.may_reach(host));
        self.shared.spawn(async move { answering.serve(dns, may_reach).await });
        self.listen(tcp, move |shared, client| {
            let to = if redirected {
                entrance::original_destination(&client)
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

    /// Serves clients that were told to use a proxy.
    pub fn serve_forwarded(&self, listener: TcpListener) {
        self.listen(listener, entrance::forwarded);
    }

    /// Serves connections that a firewall's REDIRECT rule sends here.
    pub fn serve_redirected(&self, listener: TcpListener) {
        self.listen(listener, entrance::redirected);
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

    /// Each push that the rules allow waits for an answer from this receiver, for as long as that
    /// lives.
    pub fn hold_pushes(&self) -> mpsc::Receiver<crate::HeldPush> {
        self.shared.pushes.hold()
    }

    /// The commits that pushes have moved the plan's branch from since the last call, each with its
    /// repository's position.
    pub fn take_replaced_tips(&self, plan: &berth_protocol::lease::Plan) -> Vec<(usize, String)> {
        self.shared.pushes.take(plan)
    }

    pub(crate) async fn send(
        &self,
        method: http::Method,
        url: &str,
        json: Option<&serde_json::Value>,
    ) -> Result<(u16, Vec<u8>), ProxyError> {
        let calling =
            tokio::time::timeout(CALL_TIMEOUT, exchange::call(&self.shared, method, url, json));
        calling
            .await
            .unwrap_or_else(|_| Err(format!("{url} did not answer")))
            .map_err(ProxyError::Call)
    }

    /// Passes on a request that came another way. Its URL must be absolute.
    pub async fn relay(
        &self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, ProxyError> {
        let (slot, (head, mut body)) =
            (self.shared.allowance.request().await, request.into_parts());
        let (to, tls) = exchange::destination(&head.uri).map_err(ProxyError::Call)?;
        let outcome = exchange::run(&self.shared, &to, tls, head, &mut body).await;
        body::discard(body).await;
        let response = outcome.unwrap_or_else(|denial| refusal(&denial, false));
        // The closure makes the body own the slot.
        Ok(response.map(|body| body.map_err(move |error| (&slot, error).1).boxed_unsync()))
    }

    fn listen<F>(
        &self,
        listener: TcpListener,
        serve: impl Fn(Arc<Shared>, Client) -> F + Send + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        self.shared.spawn(accept(self.shared.clone(), listener, serve));
    }
}

async fn accept<F>(
    shared: Arc<Shared>,
    listener: TcpListener,
    serve: impl Fn(Arc<Shared>, Client) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        // Connections that are past a limit wait in the listener's queue.
        let slot = shared.allowance.connection().await;
        let client = match listener
            .accept()
            .await
            .and_then(|(client, _)| client.set_nodelay(true).map(|()| client))
        {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a sandbox's connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let serving =
            serve(shared.clone(), Client::new(client, shared.allowance.limits.idle, slot));
        shared.spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!(%error, "a sandbox's connection ended");
            }
        });
    }
}

impl Shared {
    /// Runs a task until it ends or the proxy is dropped.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub(crate) fn rules(&self) -> Result<Arc<Rules>, Denial> {
        self.rules.borrow().clone().ok_or_else(Denial::no_policy)
    }

    /// Records a decision. An error means that it could not be recorded, and so nothing may pass.
    pub(crate) async fn record(
        &self,
        to: &Destination,
        outcome: Result<&str, &Denial>,
    ) -> io::Result<()> {
        let (decision, rule, message) = match outcome {
            Ok(rule) => (Decision::Allowed, rule, None),
            Err(denial) => (Decision::Denied, denial.rule, Some(denial.message.clone())),
        };
        let Destination { host, port } = to.clone();
        let record = EgressRecord {
            time: jiff::Timestamp::now(),
            host,
            port,
            decision,
            rule: rule.to_owned(),
            message,
        };
        self.audit.send(record).await.map_err(|_| io::Error::other("the audit log is closed"))
    }
}
