//! Asks a sandbox's watcher which limits were reached, and why the sandbox ended.

use std::sync::{Arc, Mutex, OnceLock};

use crate::channel::Channel;
use crate::error::{Result, SandboxError};
use crate::guest::Guest;
use crate::limits::LimitHit;
use crate::supervisor::SupervisorProcess;
use crate::thread::{blocking, lock};

/// The engine's side of [`crate::watch::run`].
pub(crate) struct Monitor {
    /// Locked from a query to its reply.
    watch_channel: Mutex<Channel>,
    failure: OnceLock<SandboxError>,
    supervisor: Arc<SupervisorProcess>,
    /// The guest's last report of a full disk. `None` if the watcher reports that instead.
    last_disk_report: Option<Mutex<Option<LimitHit>>>,
}

impl Monitor {
    pub(crate) fn new(
        watch_channel: Channel,
        supervisor: Arc<SupervisorProcess>,
        guest_reports_full_disk: bool,
    ) -> Self {
        let last_disk_report = guest_reports_full_disk.then(Mutex::default);
        Self {
            watch_channel: Mutex::new(watch_channel),
            failure: OnceLock::new(),
            supervisor,
            last_disk_report,
        }
    }

    /// Returns nothing if there is no watcher: in a pod, or after the supervisor has died.
    async fn query(self: &Arc<Self>) -> Vec<LimitHit> {
        let this = self.clone();
        let query = move || {
            let watch_channel = lock(&this.watch_channel);
            // A sandbox that has failed leaves its error as the reply. The first read may fail with
            // a connection reset before that reply.
            let _ = watch_channel.send(&(), &[]);
            let (reply, _) =
                watch_channel.receive::<Result<_>>().or_else(|_| watch_channel.receive())?;
            reply.inspect_err(|error| {
                this.failure.get_or_init(|| error.clone());
            })
        };
        blocking(query).await.unwrap_or_default()
    }

    pub(super) async fn limit_hits(self: &Arc<Self>, guest: &Guest) -> Vec<LimitHit> {
        let Some(last) = &self.last_disk_report else { return self.query().await };
        let hit = guest.full_disk().await.unwrap_or_default();
        let before = std::mem::replace(&mut *lock(last), hit);
        Vec::from_iter(hit.filter(|_| before != hit))
    }

    pub(super) async fn exit_reason(self: &Arc<Self>) -> Option<String> {
        self.query().await;
        match self.supervisor.exit_reason().await {
            None => self.failure.get().map(SandboxError::to_string),
            cause => cause,
        }
    }
}
