//! Claiming sessions while there is room for them, and shutting down.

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

use crate::error::{Result, RunnerError};
use crate::idle_sessions::IdleSessions;
use crate::retry::retry;
use crate::session::stop::ShutdownStage;
use crate::status::Status;
use crate::{RunnerConfig, session};

const HEALTH_PERIOD: Duration = Duration::from_secs(60);

/// If the server cannot be told that the runner is leaving, it finds out when the leases expire.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// Claims sessions from one server, and runs them.
pub struct Runner {
    pub(crate) client: Client,
    pub(crate) config: RunnerConfig,
    pub(crate) idle_sessions: IdleSessions,
    pub(crate) status: Status,
    pub(crate) stage: watch::Sender<ShutdownStage>,
    /// How many times it has been told to stop.
    signals: watch::Sender<u32>,
}

/// How a runner stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// All its sessions have stopped.
    Orderly,
    /// It was told to stop once more during its drain. Its sessions' tasks are still running.
    Forced,
}

/// Why it takes no more sessions.
#[derive(Clone, Copy, PartialEq)]
enum ShutdownReason {
    NoWork,
    Signalled,
    Retiring,
}

async fn sleep_or_forever(time: Option<Duration>) {
    sleep(time.unwrap_or(Duration::MAX)).await
}

async fn join_all(sessions: &mut JoinSet<()>) {
    while sessions.join_next().await.is_some() {}
}

impl Runner {
    /// `client` must have a runner's token.
    pub fn new(client: Client, config: RunnerConfig) -> Arc<Self> {
        let (stage, signals) = (watch::Sender::new(ShutdownStage::Serving), watch::Sender::new(0));
        Arc::new(Self {
            client,
            config,
            idle_sessions: IdleSessions::default(),
            status: Status::new(),
            stage,
            signals,
        })
    }

    /// Whether any of its sessions is not idle.
    pub fn is_busy(&self) -> bool {
        self.status.active() > self.idle_sessions.count()
    }

    /// The body of `/healthz`.
    pub fn health(&self) -> serde_json::Value {
        self.status.health(self.config.self_hosted.as_ref())
    }

    /// The body of `/healthz` while there is no runner yet.
    pub fn health_before_registering() -> serde_json::Value {
        Status::new().health(None)
    }

    /// The body of `/metrics`.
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
            let drain = self.config.drain_timeout();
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
            let reason = self.claim_sessions(&mut sessions).await?;
            if !sessions.is_empty() {
                tokio::select! {
                    () = self.release(reason, &mut sessions) => {}
                    never = self.withdraw_capacity() => match never {},
                }
            }
            Ok(())
        };
        let served = tokio::select! {
            served = serving => served,
            error = self.run_background_tasks() => Err(error),
        };
        let exit = self.drain(&mut sessions).await;
        if exit == Exit::Orderly && self.status.auth_error().is_none() {
            let left = timeout(LEAVE_TIMEOUT, self.client.deregister()).await;
            if !matches!(left, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot tell the server that this runner has stopped, so any leases are left \
                     to expire"
                );
            }
        }
        served.and(self.status.auth_error().map_or(Ok(exit), Err))
    }

    async fn claim_sessions(
        self: &Arc<Self>,
        sessions: &mut JoinSet<()>,
    ) -> Result<ShutdownReason> {
        let timing = &self.config.timing;
        let is_bound = self
            .config
            .self_hosted
            .as_ref()
            .is_some_and(|runner| runner.registered.session_id.is_some());
        // A claim that is dropped may have been granted, so it lasts from one round to the next.
        let (mut claim, mut has_worked, mut last_change) = (None, false, Instant::now());
        loop {
            let idle_limit = if has_worked { timing.drain_grace } else { timing.exit_if_unused };
            let exit_at = idle_limit
                .filter(|_| sessions.is_empty())
                .map(|idle_limit| last_change + idle_limit);
            if exit_at.is_some_and(|at| at <= Instant::now()) {
                tracing::info!("Exiting, with no session to run");
                return Ok(ShutdownReason::NoWork);
            }
            let has_room = sessions.len() < self.config.capacity;
            if has_room && claim.is_none() {
                claim = Some(self.claim().boxed());
            }
            tokio::select! {
                biased;
                () = self.wait_for_signals(1) => return Ok(ShutdownReason::Signalled),
                () = self.wait_for_retirement() => return Ok(ShutdownReason::Retiring),
                Some(_) = sessions.join_next() => last_change = Instant::now(),
                Some(claimed) = OptionFuture::from(claim.as_mut()) => {
                    claim = None;
                    if let Some((assignment, claimed_at)) = claimed? {
                        has_worked = true;
                        self.spawn_session(sessions, assignment, claimed_at);
                    } else if is_bound && !has_worked {
                        tracing::info!(
                            "Exiting, because the work order's session no longer needs a runner"
                        );
                        return Ok(ShutdownReason::NoWork);
                    }
                }
                Some(()) = OptionFuture::from(exit_at.map(sleep_until)) => {}
                made = self.make_room(), if !has_room && timing.drain_grace.is_none() => made?,
            }
        }
    }

    fn spawn_session(
        self: &Arc<Self>,
        sessions: &mut JoinSet<()>,
        assignment: Assignment,
        claimed_at: Instant,
    ) {
        if self.config.self_hosted.is_some() {
            let (id, active) = (&assignment.lease.session_id, sessions.len() + 1);
            tracing::info!("Picked up session {id} (active {active}/{})", self.config.capacity);
        }
        sessions.spawn(session::run(self.clone(), assignment, claimed_at));
    }

    /// Also returns the time at which the claim was sent.
    async fn claim(&self) -> Result<Option<(Assignment, Instant)>> {
        let mut back_off = BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
        loop {
            let claimed_at = Instant::now();
            match self.status.record_poll(self.client.claim().await) {
                Ok(assignment) => return Ok(assignment.map(|assignment| (assignment, claimed_at))),
                Err(error) if error.is_transient() => back_off.pause().await,
                Err(error) => return Err(self.status.auth_error().unwrap_or(error.into())),
            }
        }
    }

    /// Suspends an idle session if another is waiting for a slot.
    async fn make_room(&self) -> Result<()> {
        self.idle_sessions.wait_for_any().await;
        if retry(|| self.client.wait_for_demand()).await? {
            self.idle_sessions.evict_oldest().await;
        }
        Ok(())
    }

    /// Returns when no session is left, or when it is time to drain them.
    async fn release(&self, reason: ShutdownReason, sessions: &mut JoinSet<()>) {
        let timing = &self.config.timing;
        let releasing = async {
            if reason == ShutdownReason::Signalled {
                let Some(deferral) = timing.defer_shutdown else { return };
                tracing::info!(
                    "Taking no more sessions, and serving those here for up to {} seconds",
                    deferral.as_secs()
                );
                let _ = timeout(deferral, self.wait_for_retirement()).await;
            }
            tracing::info!("Releasing each session when its turn ends");
            self.stage.send_replace(ShutdownStage::Releasing(Instant::now()));
            sleep_or_forever((reason == ShutdownReason::Signalled).then(|| timing.release_grace()))
                .await;
        };
        let signals_to_drain = if reason == ShutdownReason::Signalled { 2 } else { 1 };
        tokio::select! {
            () = releasing => {}
            () = join_all(sessions) => {}
            () = self.wait_for_signals(signals_to_drain) => {}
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
        self.stage.send_replace(ShutdownStage::Draining(Instant::now()));
        tokio::select! {
            _ = timeout(self.config.drain_timeout(), join_all(sessions)) => {}
            never = self.withdraw_capacity() => match never {},
            () = self.wait_for_signals(signals + 1) => {
                let hooks = hooks();
                tracing::warn!("Exiting at once; {hooks} post-session hook(s) are still running");
                sessions.detach_all();
                return Exit::Forced;
            }
        }
        sessions.shutdown().await;
        Exit::Orderly
    }

    /// Tells the server to give this runner no more sessions.
    async fn withdraw_capacity(&self) -> Infallible {
        if let Err(error) = retry(|| self.client.drain()).await
            && error.kind() != Some(ErrorKind::Authentication)
        {
            tracing::warn!(
                "cannot tell the server that this runner is draining: {}",
                error_chain(&error)
            );
        }
        std::future::pending().await
    }

    async fn wait_for_signals(&self, times: u32) {
        // `self` holds the sender.
        let _ = self.signals.subscribe().wait_for(|count| *count >= times).await;
    }

    async fn wait_for_retirement(&self) {
        let left =
            |at: Timestamp| at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        match self.config.timing.retire_at.map(left) {
            Some(Duration::ZERO) => {}
            left => sleep_or_forever(left).await,
        }
    }

    /// Returns only if the runner can run no more sessions.
    async fn run_background_tasks(&self) -> RunnerError {
        let report = async {
            while self.config.self_hosted.is_some() {
                sleep(HEALTH_PERIOD).await;
                tracing::info!(target: "health", "{}", self.status.summary(&self.config));
            }
            std::future::pending().await
        };
        tokio::select! {
            error = self.config.backend.0.maintain(&self.client) => error,
            error = self.status.wait_for_auth_error() => error,
            never = report => never,
        }
    }
}
