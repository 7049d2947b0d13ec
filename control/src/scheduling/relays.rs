//! The proxies that `control` runs for sessions whose runners are given no secret.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::{EgressRecord, Policy};
use berth_protocol::lease::Lease;
use berth_protocol::usage::ModelUsage;
use berth_protocol::{ErrorKind, Repository, SessionId};
use berth_proxy::{Limits, Phase, Proxy};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::queries::runners::Runner;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::SessionRecord;

/// How often a relay checks its lease and its tokens when nothing has been signalled.
const CHECK_PERIOD: Duration = Duration::from_secs(10);

const RETRY_PAUSE: Duration = Duration::from_millis(500);

type PolicySender = watch::Sender<Option<Arc<Policy>>>;

/// One for each lease that has used one. It goes when the lease ends.
#[derive(Default)]
pub(crate) struct Relays {
    open: Mutex<HashMap<(SessionId, u64), Arc<Relay>>>,
    /// The tasks that store what requests cost. Each outlasts its relay.
    ledgers: TaskTracker,
}

pub(crate) struct Relay {
    pub(crate) proxy: Proxy,
    policy: PolicySender,
}

impl Relay {
    pub(crate) fn model(&self) -> Option<ModelLogin> {
        self.policy.borrow().as_ref()?.model.clone()
    }

    pub(crate) fn repositories(&self) -> Vec<Repository> {
        self.policy.borrow().as_ref().map(|policy| policy.repositories.clone()).unwrap_or_default()
    }
}

impl Control {
    fn relays(&self) -> std::sync::MutexGuard<'_, HashMap<(SessionId, u64), Arc<Relay>>> {
        self.relays.open.lock().expect("no panic holds this lock")
    }

    pub(crate) async fn relay(
        self: &Arc<Self>,
        runner: &Runner,
        lease: &Lease,
    ) -> Result<Arc<Relay>> {
        let key = (lease.session_id.clone(), lease.epoch);
        if let Some(relay) = self.relays().get(&key) {
            return Ok(relay.clone());
        }
        let version = self.store.policy_version(runner, lease).await?;
        let session = self.store.session(&lease.session_id).await?;
        let policy = PolicySender::new(Some(Arc::new(self.session_policy(&session).await?)));
        let (audit, decisions) = mpsc::channel(256);
        let (ledger, usage) = mpsc::unbounded_channel();
        let proxy = Proxy::new(
            self.config.upstream.clone(),
            Phase::Agent,
            Limits::default(),
            policy.subscribe(),
            audit,
        )
        .map_err(|error| ControlError::internal("start a proxy", &error))?
        .metered(ledger);
        let new = Arc::new(Relay { proxy, policy });
        let relay = self.relays().entry(key.clone()).or_insert(new.clone()).clone();
        if Arc::ptr_eq(&relay, &new) {
            let control = self.clone();
            self.relays.ledgers.spawn(async move { control.store_usage(&session, usage).await });
            let (control, runner, lease) = (self.clone(), runner.clone(), lease.clone());
            tokio::spawn(async move {
                // Whatever ends either, the next request makes a new relay if the lease still
                // holds.
                tokio::select! {
                    _ = control.follow_policy(&runner, &lease, version, &new.policy) => {}
                    _ = control.store_decisions(&runner, &lease, decisions) => {}
                    () = control.closing.cancelled() => {}
                }
                control.relays().remove(&key);
                new.policy.send_replace(None);
            });
        }
        Ok(relay)
    }

    async fn follow_policy(
        self: &Arc<Self>,
        runner: &Runner,
        lease: &Lease,
        mut version: u64,
        policy: &PolicySender,
    ) -> Result<()> {
        let (mut news, mut fetched) =
            (self.store.signals.subscribe(Topic::Inbox(lease.session_id.clone())), Instant::now());
        loop {
            let latest = self.store.policy_version(runner, lease).await?;
            let life = policy.borrow().as_ref().and_then(|policy| policy.renew_in_secs);
            if latest != version
                || life.is_some_and(|seconds| fetched.elapsed().as_secs() >= seconds)
            {
                let session = &self.store.session(&lease.session_id).await?;
                policy.send_replace(Some(Arc::new(self.session_policy(session).await?)));
                (version, fetched) = (latest, Instant::now());
            }
            let _ = tokio::time::timeout(CHECK_PERIOD, news.signalled()).await;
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
            persist(|| self.store.add_relayed(runner, lease, &records)).await?;
            records.clear();
        }
        Ok(())
    }

    /// An answer is charged when it ends, which may be after the lease or the session has. So this
    /// runs until the proxy and all its requests are gone.
    async fn store_usage(
        &self,
        session: &SessionRecord,
        mut usage: mpsc::UnboundedReceiver<ModelUsage>,
    ) {
        let mut used = Vec::new();
        while usage.recv_many(&mut used, 256).await > 0 {
            if let Err(error) = persist(|| self.store.charge_relayed(session, &used)).await {
                tracing::error!(%error, session = %session.id, "cannot store what a model request cost");
            }
            used.clear();
        }
    }

    /// After [`Self::close`], returns when what every relayed request cost is stored.
    pub async fn flush_usage(&self) {
        self.relays.ledgers.close();
        self.relays.ledgers.wait().await;
    }
}

/// Repeats a write while the database fails.
async fn persist<F: Future<Output = Result<()>>>(write: impl Fn() -> F) -> Result<()> {
    loop {
        match write().await {
            Err(error) if error.kind() == ErrorKind::Internal => {
                tracing::warn!(%error, "will store a relay's records again")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
