//! Asking a sandbox's watcher which limits were met, and why the sandbox ended.

use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Result, SandboxError, blocking, lock};
use crate::guest::Guest;
use crate::supervisor::{Channel, SupervisorProcess};
use crate::watch::LimitHit;

pub(crate) struct Monitor {
    /// Locked from a question to its answer.
    questions: Mutex<Channel>,
    failure: OnceLock<SandboxError>,
    supervisor: Arc<SupervisorProcess>,
    /// Only the inside of a virtual machine knows whether its disk is full. This is what it said
    /// last.
    machine_disk: Option<Mutex<Option<LimitHit>>>,
}

impl Monitor {
    pub(crate) fn new(
        questions: Channel,
        supervisor: Arc<SupervisorProcess>,
        is_machine: bool,
    ) -> Self {
        let machine_disk = is_machine.then(Mutex::default);
        Self {
            questions: Mutex::new(questions),
            failure: OnceLock::new(),
            supervisor,
            machine_disk,
        }
    }

    /// A pod has no watcher, and nor has a sandbox whose supervisor has died.
    async fn ask(self: &Arc<Self>) -> Vec<LimitHit> {
        let this = self.clone();
        let ask = move || {
            let questions = lock(&this.questions);
            // A thread that has ended has left its error as the answer, which may come after a
            // reset of the channel.
            let _ = questions.send(&(), &[]);
            let (answer, _) = questions.receive::<Result<_>>().or_else(|_| questions.receive())?;
            answer.inspect_err(|error| drop(this.failure.set(error.clone())))
        };
        blocking(ask).await.unwrap_or_default()
    }

    pub(super) async fn limit_hits(self: &Arc<Self>, guest: &Guest) -> Vec<LimitHit> {
        let Some(last) = &self.machine_disk else { return self.ask().await };
        let hit = guest.full_disk().await.unwrap_or_default();
        let before = std::mem::replace(&mut *lock(last), hit);
        Vec::from_iter(hit.filter(|_| before != hit))
    }

    pub(super) async fn cause_of_death(self: &Arc<Self>) -> Option<String> {
        self.ask().await;
        match self.supervisor.cause_of_death().await {
            None => self.failure.get().map(SandboxError::to_string),
            cause => cause,
        }
    }
}
