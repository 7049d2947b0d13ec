//! The state that one proxy's connections share, and the spawning of its tasks.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use berth_protocol::egress::{Decision, EgressRecord};
use berth_protocol::usage::ModelUsage;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::authority::Authority;
use crate::connectors::AccessSource;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::git::lfs::Transfers;
use crate::git::pushes::Pushes;
use crate::limits::Limiter;
use crate::model::policy_check::PolicyCheck;
use crate::oauth::TokenCache;
use crate::pools::Pools;
use crate::rules::Rules;
use crate::upstream::Upstream;

/// Everything that a connection needs from its proxy.
pub(crate) struct Shared {
    /// `None` denies everything.
    pub(crate) rules: watch::Sender<Option<Arc<Rules>>>,
    pub(crate) authority: Authority,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) pools: Pools,
    pub(crate) tokens: TokenCache,
    pub(crate) lfs: Transfers,
    pub(crate) pushes: Pushes,
    pub(crate) policy_check: PolicyCheck,
    pub(crate) limiter: Limiter,
    pub(crate) usage: OnceLock<mpsc::UnboundedSender<ModelUsage>>,
    pub(crate) connector_access: OnceLock<AccessSource>,
    pub(crate) audit: mpsc::Sender<EgressRecord>,
    /// Cancelled when the proxy is dropped.
    pub(crate) stop: CancellationToken,
    /// The span for log lines, which names the session.
    pub(crate) span: Mutex<Span>,
}

impl Shared {
    /// Runs a task until it ends or the proxy is dropped.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Runs a connection, and logs its error in the proxy's span.
    ///
    /// The task is not instrumented, because that would enter the span at every poll of the data
    /// path.
    pub(crate) fn spawn_connection(
        self: &Arc<Self>,
        connection: impl Future<Output = io::Result<()>> + Send + 'static,
    ) {
        let shared = self.clone();
        self.spawn(async move {
            if let Err(error) = connection.await {
                shared.span().in_scope(|| tracing::debug!(%error, "a sandbox's connection ended"));
            }
        });
    }

    pub(crate) fn span(&self) -> Span {
        self.span.lock().expect("no panic holds this lock").clone()
    }

    /// The current rules, or a denial if there is no policy.
    pub(crate) fn rules(&self) -> Result<Arc<Rules>, Denial> {
        self.rules.borrow().clone().ok_or_else(Denial::no_policy)
    }

    /// Writes a decision to the audit log. If that fails, the traffic must not pass.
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
            connector: None,
        };
        self.audit.send(record).await.map_err(|_| io::Error::other("the audit log is closed"))
    }

    /// Writes a denial to the audit log, and returns it.
    pub(crate) async fn record_denial(&self, to: &Destination, denial: Denial) -> Denial {
        // The request is denied whether or not the denial can be recorded.
        let _ = self.record(to, Err(&denial)).await;
        denial
    }
}
