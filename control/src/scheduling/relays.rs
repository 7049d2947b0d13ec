//! Relays: the proxies that the server runs for sessions whose runners get no secrets.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::{EgressRecord, Policy};
use berth_protocol::environment::AgentKind;
use berth_protocol::lease::Lease;
use berth_protocol::model::Provider;
use berth_protocol::usage::ModelUsage;
use berth_protocol::{ErrorKind, Repository, SessionId};
use berth_proxy::{Limits, Phase, Proxy};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::queries::runners::Runner;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::SessionRecord;

/// How often a relay checks its lease and its tokens when nothing has been signalled.
const CHECK_PERIOD: Duration = Duration::from_secs(10);

const RETRY_DELAY: Duration = Duration::from_millis(500);

type PolicySender = watch::Sender<Option<Arc<Policy>>>;

/// The open relays: one for each lease that has used one, until that lease ends.
#[derive(Default)]
pub(crate) struct Relays {
    open: Mutex<HashMap<(SessionId, u64), Arc<Relay>>>,
    /// The tasks that store what requests cost. Each outlasts its relay.
    usage_tasks: TaskTracker,
}

/// A proxy with one session's policy.
pub(crate) struct Relay {
    pub(crate) proxy: Proxy,
    agent: AgentKind,
    policy: PolicySender,
}

impl Relay {
    pub(crate) fn model(&self) -> Option<ModelLogin> {
        self.policy.borrow().as_ref()?.model.clone()
    }

    /// Only Claude Code, on Anthropic's API, can be given a new key while it runs. Any other agent's
    /// first token lasts as long as the lease.
    pub(crate) fn takes_expired_tokens(&self) -> bool {
        self.model().is_some_and(|model| {
            self.agent != AgentKind::Claude || model.provider() != Provider::Anthropic
        })
    }

    pub(crate) fn repositories(&self) -> Vec<Repository> {
        self.policy.borrow().as_ref().map(|policy| policy.repositories.clone()).unwrap_or_default()
    }
}

impl Control {
    fn relays(&self) -> std::sync::MutexGuard<'_, HashMap<(SessionId, u64), Arc<Relay>>> {
        self.relays.open.lock().expect("no panic holds this lock")
    }

    /// Returns the lease's relay, and starts it if there is none.
    pub(super) async fn relay(
        self: &Arc<Self>,
        runner: &Runner,
        lease: &Lease,
    ) -> Result<Arc<Relay>> {
        let key = (lease.session_id.clone(), lease.epoch);
        if let Some(relay) = self.relays().get(&key) {
            return Ok(relay.clone());
        }
        let version = self.store.lease_versions(runner, lease).await?.policy_version.0;
        let session = self.store.session(&lease.session_id).await?;
        let policy = PolicySender::new(Some(Arc::new(self.session_policy(&session).await?)));
        let (audit, decisions) = mpsc::channel(256);
        let (usage_sender, usage) = mpsc::unbounded_channel();
        let proxy = Proxy::new(
            self.config.upstream.clone(),
            Phase::Agent,
            Limits::default(),
            policy.subscribe(),
            audit,
        )
        .map_err(|error| ControlError::internal("start a proxy", &error))?
        .metered(usage_sender);
        let proxy = self.attach_connectors(proxy, &session);
        let new = Arc::new(Relay { proxy, agent: session.plan.agent, policy });
        let relay = self.relays().entry(key.clone()).or_insert(new.clone()).clone();
        if Arc::ptr_eq(&relay, &new) {
            // The tasks outlive this request, so they get a span of their own.
            let span = tracing::error_span!(parent: None, "relay", session = %session.id);
            let control = self.clone();
            let store_usage = async move { control.store_usage(&session, usage).await };
            self.relays.usage_tasks.spawn(store_usage.instrument(span.clone()));
            let (control, runner, lease) = (self.clone(), runner.clone(), lease.clone());
            let run = async move {
                // However this ends, the next request starts a new relay if the lease is current.
                tokio::select! {
                    _ = control.follow_policy(&runner, &lease, version, &new.policy) => {}
                    _ = control.store_decisions(&runner, &lease, decisions) => {}
                    () = control.closing.cancelled() => {}
                }
                control.relays().remove(&key);
                new.policy.send_replace(None);
            };
            tokio::spawn(run.instrument(span));
        }
        Ok(relay)
    }

    /// Updates the relay's policy whenever it changes or its tokens expire, until the lease ends.
    async fn follow_policy(
        self: &Arc<Self>,
        runner: &Runner,
        lease: &Lease,
        mut version: u64,
        policy: &PolicySender,
    ) -> Result<()> {
        let mut subscription = self.store.signals.subscribe(Topic::Inbox(lease.session_id.clone()));
        let mut fetched = Instant::now();
        loop {
            let latest = self.store.lease_versions(runner, lease).await?.policy_version.0;
            let lifetime = policy.borrow().as_ref().and_then(|policy| policy.renew_in_secs);
            if latest != version
                || lifetime.is_some_and(|seconds| fetched.elapsed().as_secs() >= seconds)
            {
                let session = &self.store.session(&lease.session_id).await?;
                policy.send_replace(Some(Arc::new(self.session_policy(session).await?)));
                version = latest;
                fetched = Instant::now();
            }
            let _ = tokio::time::timeout(CHECK_PERIOD, subscription.signalled()).await;
        }
    }

    async fn store_decisions(
        &self,
        runner: &Runner,
        lease: &Lease,
        mut decisions: mpsc::Receiver<EgressRecord>,
    ) -> Result<()> {
        let mut records = Vec::new();
        while decisions.recv_many(&mut records, 256).await > 0 {
            retry_write(|| self.store.add_relayed(runner, lease, &records)).await?;
            records.clear();
        }
        Ok(())
    }

    /// Stores what model requests cost, until the proxy and all its requests are gone. A response
    /// is charged when it ends, which may be after the lease or the session has.
    async fn store_usage(
        &self,
        session: &SessionRecord,
        mut usage: mpsc::UnboundedReceiver<ModelUsage>,
    ) {
        let mut used = Vec::new();
        while usage.recv_many(&mut used, 256).await > 0 {
            if let Err(error) = retry_write(|| self.store.charge_relayed(session, &used)).await {
                tracing::error!(%error, "cannot store what a model request cost");
            }
            used.clear();
        }
    }

    /// Waits until the cost of every relayed request is stored. Call it after [`Self::close`].
    pub async fn flush_usage(&self) {
        self.relays.usage_tasks.close();
        self.relays.usage_tasks.wait().await;
    }
}

/// Retries a write for as long as the database fails.
async fn retry_write<F: Future<Output = Result<()>>>(write: impl Fn() -> F) -> Result<()> {
    loop {
        match write().await {
            Err(error) if error.kind() == ErrorKind::Internal => {
                tracing::warn!(%error, "cannot store a relay's records, and will retry")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
