//! The runner's status, for `/healthz`, `/metrics` and its log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use berth_protocol::client::ClientError;
use berth_protocol::lease::{Lease, Plan};
use berth_protocol::version::VERSION;
use berth_protocol::{ErrorKind, SessionId};
use berth_worker::{Metrics, PollStatus};
use jiff::Timestamp;
use prometheus::{Histogram, IntCounter, IntCounterVec};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::session::stop::StopReason;
use crate::{RunnerConfig, RunnerError, SelfHosted};

const PREFIX: &str = "claude_code_self_hosted_runner";
const UNKNOWN: &str = "unknown";

pub(crate) struct Status {
    polls: PollStatus,
    started: Timestamp,
    /// Why the server no longer accepts the runner's token.
    auth_error: watch::Sender<Option<String>>,
    /// The address of the first session's owner.
    first_account: OnceLock<String>,
    /// By session and epoch.
    sessions: Mutex<BTreeMap<(SessionId, u64), SessionStatus>>,
    hooks: AtomicUsize,
    /// The series that accumulate. The others are made at each scrape.
    counters: Metrics,
    counts: BTreeMap<&'static str, IntCounterVec>,
    init_durations: Histogram,
    init_errors: IntCounter,
    pub(crate) start_hook_errors: IntCounter,
}

struct SessionStatus {
    platform: String,
    claimed_at: Instant,
    is_spawned: bool,
    is_ready: bool,
    idle_since: Option<Instant>,
}

/// Updates one session's status. Dropping it removes the session.
pub(crate) struct Tracker<'a> {
    status: &'a Status,
    key: (SessionId, u64),
}

impl Status {
    pub(crate) fn new() -> Self {
        let counters = Metrics::new(PREFIX);
        let counts = [
            ("started", "Agents that were started."),
            ("completed", "Sessions that ended normally, or were released."),
            ("failed", "Sessions that ended with an error."),
            ("interrupted", "Sessions that a drain or the lifetime limit ended."),
        ]
        .map(|(name, help)| {
            (
                name,
                counters.counters(
                    &format!("sessions_{name}_total"),
                    help,
                    "client_platform",
                    &[UNKNOWN, "claude_code_cli"],
                ),
            )
        });
        Self {
            polls: PollStatus::new(&counters),
            started: Timestamp::now(),
            auth_error: watch::Sender::new(None),
            first_account: OnceLock::new(),
            sessions: Mutex::default(),
            hooks: AtomicUsize::new(0),
            counts: counts.into(),
            init_durations: counters.durations(
                "session_init_duration_seconds",
                "Seconds from a claim until the agent is ready.",
            ),
            init_errors: counters.counter(
                "session_init_errors_total",
                "Sessions that failed before their agent was ready.",
            ),
            start_hook_errors: counters.counter(
                "session_start_hook_errors_total",
                "Runs of SessionStart hooks that failed.",
            ),
            counters,
        }
    }

    /// A claim and a lease's renewal are both polls.
    pub(crate) fn record_poll<T>(&self, outcome: Result<T, ClientError>) -> Result<T, ClientError> {
        self.polls.record(outcome).inspect_err(|error| {
            if error.kind() == Some(ErrorKind::Authentication) {
                self.auth_error.send_replace(Some(format!("poll auth failed: {error}")));
            }
        })
    }

    pub(crate) fn auth_error(&self) -> Option<RunnerError> {
        self.auth_error.borrow().clone().map(RunnerError::new)
    }

    pub(crate) async fn wait_for_auth_error(&self) -> RunnerError {
        // `self` holds the sender.
        let _ = self.auth_error.subscribe().wait_for(Option::is_some).await;
        RunnerError::new(self.auth_error.borrow().clone().unwrap_or_default())
    }

    pub(crate) fn track(&self, lease: &Lease, plan: &Plan) -> Tracker<'_> {
        self.first_account.get_or_init(|| plan.author_email.clone());
        let (key, platform) = (
            (lease.session_id.clone(), lease.epoch),
            plan.client_platform.clone().unwrap_or(UNKNOWN.into()),
        );
        let session = SessionStatus {
            platform,
            claimed_at: Instant::now(),
            is_spawned: false,
            is_ready: false,
            idle_since: None,
        };
        self.sessions().insert(key.clone(), session);
        Tracker { status: self, key }
    }

    pub(crate) fn active(&self) -> usize {
        self.sessions().len()
    }

    pub(crate) fn running_hooks(&self) -> usize {
        self.hooks.load(Ordering::Relaxed)
    }

    pub(crate) async fn count_running_hook<T>(&self, hook: impl Future<Output = T>) -> T {
        self.hooks.fetch_add(1, Ordering::Relaxed);
        let outcome = hook.await;
        self.hooks.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    pub(crate) fn health(&self, runner: Option<&SelfHosted>) -> Value {
        let last = self.polls.last_success();
        json!({
            "status": "ok",
            "runner_id": runner.map(|runner| &runner.registered.runner_id),
            "active_sessions": self.active(),
            "last_poll_at": last.map(|last| format!("{last:.3}")),
            "last_poll_age_ms": last.map(|last| Timestamp::now().duration_since(last).as_millis()),
        })
    }

    pub(crate) fn summary(&self, config: &RunnerConfig) -> String {
        let (account, age) = (self.locked_account(config).unwrap_or("no"), self.poll_age());
        format!(
            "active={}/{} locked_account={account} last_poll_age={age:.0}s",
            self.active(),
            config.capacity
        )
    }

    pub(crate) fn metrics(&self, config: &RunnerConfig) -> String {
        let (gauges, sessions) = (Metrics::new(PREFIX), self.sessions());
        if let Some(runner) = &config.self_hosted {
            let info =
                gauges.gauges("info", "Always 1.", &["runner_id", "version", "client_label"]);
            info.with_label_values(&[
                runner.registered.runner_id.as_str(),
                VERSION,
                runner.label.as_str(),
            ])
            .set(1.0);
        }
        // Anyone who reaches the port can read this, so it does not say whose it is.
        if self.locked_account(config).is_some() {
            gauges.gauge("locked_account", "1 once the runner is locked to an owner.").set(1.0);
        }
        for (name, help, value) in [
            ("capacity", "How many sessions the runner may run at once.", config.capacity),
            ("active_sessions", "How many sessions the runner is running.", sessions.len()),
            (
                "initializing_sessions",
                "Sessions whose agent is not ready yet.",
                sessions.values().filter(|session| !session.is_ready).count(),
            ),
        ] {
            gauges.gauge(name, help).set(value as f64);
        }
        gauges
            .gauge("last_poll_age_seconds", "Seconds since the last successful poll.")
            .set(self.poll_age());
        let idle = gauges.gauges(
            "session_idle_seconds",
            "How long a session has waited for its user.",
            &["session_id", "client_platform"],
        );
        for ((id, _), session) in sessions.iter() {
            let seconds = session.idle_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
            idle.with_label_values(&[id.as_str(), &session.platform]).set(seconds);
        }
        gauges.text() + &self.counters.text()
    }

    fn locked_account(&self, config: &RunnerConfig) -> Option<&str> {
        self.first_account.get().filter(|_| config.timing.drain_grace.is_some()).map(String::as_str)
    }

    fn poll_age(&self) -> f64 {
        Timestamp::now()
            .duration_since(self.polls.last_success().unwrap_or(self.started))
            .as_secs_f64()
    }

    fn sessions(&self) -> MutexGuard<'_, BTreeMap<(SessionId, u64), SessionStatus>> {
        self.sessions.lock().expect("the lock is not poisoned")
    }
}

impl Tracker<'_> {
    fn with<T>(&self, change: impl FnOnce(&mut SessionStatus) -> T) -> T {
        change(self.status.sessions().get_mut(&self.key).expect("a tracked session is listed"))
    }

    fn count(&self, name: &str, session: &SessionStatus) {
        self.status.counts[name].with_label_values(&[&session.platform]).inc();
    }

    pub(crate) fn record_spawn(&self) {
        self.with(|session| {
            session.is_spawned = true;
            self.count("started", session);
        });
    }

    pub(crate) fn is_spawned(&self) -> bool {
        self.with(|session| session.is_spawned)
    }

    pub(crate) fn record_ready(&self) {
        self.with(|session| {
            session.is_ready = true;
            self.status.init_durations.observe(session.claimed_at.elapsed().as_secs_f64());
        });
    }

    pub(crate) fn set_idle(&self, since: Option<Instant>) {
        self.with(|session| session.idle_since = since);
    }

    pub(crate) fn record_stop(&self, reason: &StopReason) {
        self.with(|session| {
            if session.is_spawned {
                self.count(reason.counter_name(), session);
            }
            if !session.is_ready && reason.is_failure() {
                self.status.init_errors.inc();
            }
        });
    }
}

impl Drop for Tracker<'_> {
    fn drop(&mut self) {
        self.status.sessions().remove(&self.key);
    }
}
