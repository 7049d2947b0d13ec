//! Claiming sessions while there is room for them, and ending in good order.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::client::Client;
use berth_protocol::lease::Assignment;
use berth_protocol::{ErrorKind, error_chain};
use berth_worker::BackOff;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::crashes::Crashes;
use crate::error::{Result, RunnerError};
use crate::idlers::Idlers;
use crate::lease::persist;
use crate::release::Stage;
use crate::status::Status;
use crate::warm::WarmPool;
use crate::{Backend, RunnerConfig, Sandboxes, cache, session};

const HEALTH_PERIOD: Duration = Duration::from_secs(60);

/// If the server cannot be told that the runner is leaving, it finds out when the leases expire.
const FAREWELL_TIME: Duration = Duration::from_secs(5);

pub struct Runner {
    pub(crate) client: Client,
    /// Dropped before the engine in `config`, which waits for its sandboxes to end.
    pub(crate) warm: WarmPool,
    pub(crate) config: RunnerConfig,
    pub(crate) idlers: Idlers,
    pub(crate) crashes: Crashes,
    pub(crate) status: Status,
    pub(crate) stage: watch::Sender<Stage>,
    /// How many times it has been told to stop.
    signals: watch::Sender<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Orderly,
    /// It was told to stop once more during its drain. Its sessions' tasks are still running.
    Forced,
}

/// Why it takes no more sessions.
#[derive(Clone, Copy, PartialEq)]
enum Closing {
    NoWork,
    Signalled,
    Retiring,
}

async fn after(time: Option<Duration>) {
    sleep(time.unwrap_or(Duration::MAX)).await
}

async fn all_ended(sessions: &mut JoinSet<()>) {
    while sessions.join_next().await.is_some() {}
}

impl Runner {
    pub fn new(client: Client, config: RunnerConfig) -> Arc<Self> {
        let (stage, signals) = (watch::Sender::new(Stage::Serving), watch::Sender::new(0));
        let (idlers, warm) = Default::default();
        Arc::new(Self {
            client,
            config,
            idlers,
            warm,
            crashes: Crashes::default(),
            status: Status::new(),
            stage,
            signals,
        })
    }

    /// Whether any of its sessions is more than idle.
    pub fn is_busy(&self) -> bool {
        self.status.active() > self.idlers.count()
    }

    pub fn health(&self) -> serde_json::Value {
        self.status.health(self.config.self_hosted.as_ref())
    }

    pub fn health_before_registering() -> serde_json::Value {
        Status::new().health(None)
    }

    pub fn metrics(&self) -> String {
        self.status.metrics(&self.config)
    }

    /// Call it for each SIGTERM or SIGINT.
    pub fn stop(&self) {
        self.signals.send_modify(|count| *count += 1);
    }

    /// Runs sessions until it is stopped, retires, has no more work or can run no more. It then
    /// suspends them.
    pub async fn run(self: &Arc<Self>) -> Result<Exit> {
        let (timing, mut sessions) = (&self.config.timing, JoinSet::new());
        if self.config.self_hosted.is_some() {
            let drain = self.config.drain_time();
            tracing::info!("A drain takes up to {} seconds", drain.as_secs());
            if let Some(deferral) = timing.defer_shutdown {
                let total = deferral + timing.release_grace() + drain;
                tracing::info!(
                    "With --defer-shutdown-max-min, a shutdown takes up to {} seconds",
                    total.as_secs()
                );
            }
        }
        let serving = async {
            let closing = self.take_work(&mut sessions).await?;
            if !sessions.is_empty() {
                tokio::select! {
                    () = self.release(closing, &mut sessions) => {}
                    never = self.withdraw_capacity() => match never {},
                }
            }
            Ok(())
        };
        let served = tokio::select! {
            served = serving => served,
            error = self.watch_over() => Err(error),
        };
        let exit = self.drain(&mut sessions).await;
        if exit == Exit::Orderly && self.status.refusal().is_none() {
            let left = timeout(FAREWELL_TIME, self.client.deregister()).await;
            if !matches!(left, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot tell the server that this runner has stopped, so any leases are left to expire"
                );
            }
        }
        served.and(self.status.refusal().map_or(Ok(exit), Err))
    }

    pub(crate) fn sandboxes(&self) -> Result<&Sandboxes> {
        match &self.config.backend {
            Backend::Sandboxes(sandboxes) => Ok(sandboxes),
            Backend::Processes(_) => {
                Err(RunnerError("a runner with the isolation process has no sandboxes".into()))
            }
        }
    }

    async fn take_work(self: &Arc<Self>, sessions: &mut JoinSet<()>) -> Result<Closing> {
        let timing = &self.config.timing;
        let is_bound =
            self.config.self_hosted.as_ref().is_some_and(|own| own.registered.session_id.is_some());
        // A claim that is dropped may have been granted, so it lasts from one round to the next.
        let (mut claim, mut has_worked, mut last_change) = (None, false, Instant::now());
        loop {
            let patience = if has_worked { timing.drain_grace } else { timing.exit_if_unused };
            let exit_at =
                patience.filter(|_| sessions.is_empty()).map(|patience| last_change + patience);
            if exit_at.is_some_and(|at| at <= Instant::now()) {
                tracing::info!("Exiting, with no session to run");
                return Ok(Closing::NoWork);
            }
            let has_room = sessions.len() < self.config.capacity;
            if has_room && claim.is_none() {
                claim = Some(self.claim().boxed());
            }
            tokio::select! {
                biased;
                () = self.signalled(1) => return Ok(Closing::Signalled),
                () = self.retirement() => return Ok(Closing::Retiring),
                Some(_) = sessions.join_next() => last_change = Instant::now(),
                Some(claimed) = OptionFuture::from(claim.as_mut()) => {
                    claim = None;
                    if let Some((assignment, asked)) = claimed? {
                        let (id, active) = (&assignment.lease.session_id, sessions.len() + 1);
                        if self.config.self_hosted.is_some() {
                            tracing::info!("Picked up session {id} (active {active}/{})", self.config.capacity);
                        }
                        has_worked = true;
                        sessions.spawn(session::run(self.clone(), assignment, asked));
                    } else if is_bound && !has_worked {
                        tracing::info!("Exiting, because the work order's session no longer needs a runner");
                        return Ok(Closing::NoWork);
                    }
                }
                Some(()) = OptionFuture::from(exit_at.map(sleep_until)) => {}
                made = self.make_room(), if !has_room && timing.drain_grace.is_none() => made?,
            }
        }
    }

    /// Also returns when the claim was sent.
    async fn claim(&self) -> Result<Option<(Assignment, Instant)>> {
        let mut back_off = BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
        loop {
            let asked = Instant::now();
            match self.status.note_poll(self.client.claim().await) {
                Ok(assignment) => return Ok(assignment.map(|assignment| (assignment, asked))),
                Err(error) if error.is_transient() => back_off.pause().await,
                Err(error) => return Err(self.status.refusal().unwrap_or(error.into())),
            }
        }
    }

    async fn make_room(&self) -> Result<()> {
        self.idlers.wait_for_one().await;
        if persist(|| self.client.wait_for_demand()).await? {
            self.idlers.evict_one().await;
        }
        Ok(())
    }

    /// Returns when no session is left, or when it is time to drain them.
    async fn release(&self, closing: Closing, sessions: &mut JoinSet<()>) {
        let timing = &self.config.timing;
        let releasing = async {
            if closing == Closing::Signalled {
                let Some(deferral) = timing.defer_shutdown else { return };
                tracing::info!(
                    "Taking no more sessions, and serving those here for up to {} seconds",
                    deferral.as_secs()
                );
                let _ = timeout(deferral, self.retirement()).await;
            }
            tracing::info!("Releasing each session when its turn ends");
            self.stage.send_replace(Stage::Releasing(Instant::now()));
            after((closing == Closing::Signalled).then(|| timing.release_grace())).await;
        };
        tokio::select! {
            () = releasing => {}
            () = all_ended(sessions) => {}
            () = self.signalled(if closing == Closing::Signalled { 2 } else { 1 }) => {}
        }
    }

    async fn drain(&self, sessions: &mut JoinSet<()>) -> Exit {
        if sessions.is_empty() {
            return Exit::Orderly;
        }
        let (hooks, signals) = (|| self.status.running_hooks(), *self.signals.borrow());
        tracing::info!(
            "Draining {} session(s); {} post-session hook(s) are running",
            sessions.len(),
            hooks()
        );
        self.stage.send_replace(Stage::Draining(Instant::now()));
        tokio::select! {
            _ = timeout(self.config.drain_time(), all_ended(sessions)) => {}
            never = self.withdraw_capacity() => match never {},
            () = self.signalled(signals + 1) => {
                tracing::warn!("Exiting at once; {} post-session hook(s) are still running", hooks());
                sessions.detach_all();
                return Exit::Forced;
            }
        }
        sessions.shutdown().await;
        Exit::Orderly
    }

    async fn withdraw_capacity(&self) -> Infallible {
        if let Err(error) = persist(|| self.client.drain()).await
            && error.kind() != Some(ErrorKind::Authentication)
        {
            tracing::warn!(
                "cannot tell the server that this runner is draining: {}",
                error_chain(&error)
            );
        }
        std::future::pending().await
    }

    async fn signalled(&self, times: u32) {
        // `self` holds the sender.
        let _ = self.signals.subscribe().wait_for(|count| *count >= times).await;
    }

    async fn retirement(&self) {
        let left =
            |at: Timestamp| at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        match self.config.timing.retire_at.map(left) {
            Some(Duration::ZERO) => {}
            left => after(left).await,
        }
    }

    /// Does the runner's chores, and returns if it can run no more sessions.
    async fn watch_over(&self) -> RunnerError {
        let sandboxes = self.sandboxes().ok();
        let report = async {
            while self.config.self_hosted.is_some() {
                sleep(HEALTH_PERIOD).await;
                tracing::info!(target: "health", "{}", self.status.summary(&self.config));
            }
            std::future::pending().await
        };
        tokio::select! {
            Some(never) = OptionFuture::from(sandboxes.map(|own| cache::tend(self, own))) => match never {},
            Some(never) = OptionFuture::from(sandboxes.map(|own| self.warm.tend(own))) => match never {},
            Some(error) = OptionFuture::from(sandboxes.map(|own| own.engine.supervise())) => error.into(),
            error = self.status.refused() => error,
            never = report => never,
        }
    }
}
