//! What the runner knows of itself, for `/healthz`, `/metrics` and its log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use berth_protocol::client::ClientError;
use berth_protocol::lease::{Lease, Plan};
use berth_protocol::version::VERSION;
use berth_protocol::{ErrorKind, SessionId};
use berth_worker::{Metrics, Polls};
use jiff::Timestamp;
use prometheus::{Histogram, IntCounter, IntCounterVec};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::release::Cause;
use crate::{RunnerConfig, RunnerError, SelfHosted};

const PREFIX: &str = "claude_code_self_hosted_runner";
const UNKNOWN: &str = "unknown";

pub(crate) struct Status {
    polls: Polls,
    started: Timestamp,
    /// Why the server no longer takes the runner's token.
    refusal: watch::Sender<Option<String>>,
    /// The address of the first session's owner.
    first_account: OnceLock<String>,
    /// By session and epoch.
    sessions: Mutex<BTreeMap<(SessionId, u64), Held>>,
    hooks: AtomicUsize,
    /// The series that accumulate. The others are made at each scrape.
    lasting: Metrics,
    counts: BTreeMap<&'static str, IntCounterVec>,
    init_durations: Histogram,
    init_errors: IntCounter,
    pub(crate) start_hook_errors: IntCounter,
}

struct Held {
    platform: String,
    claimed: Instant,
    is_spawned: bool,
    is_ready: bool,
    idle_since: Option<Instant>,
}

/// A session's entry. Dropping it removes that.
pub(crate) struct Tracker<'a> {
    status: &'a Status,
    key: (SessionId, u64),
}

impl Status {
    pub(crate) fn new() -> Self {
        let lasting = Metrics::new(PREFIX);
        let counts = [
            ("started", "Agents that were started."),
            ("completed", "Those that ended, or were released, in good order."),
            ("failed", "Those that ended by themselves with an error."),
            ("interrupted", "Those that a drain or the limit on lifetime ended."),
        ]
        .map(|(how, help)| {
            (
                how,
                lasting.counters(
                    &format!("sessions_{how}_total"),
                    help,
                    "client_platform",
                    &[UNKNOWN, "claude_code_cli"],
                ),
            )
        });
        Self {
            polls: Polls::new(&lasting),
            started: Timestamp::now(),
            refusal: watch::Sender::new(None),
            first_account: OnceLock::new(),
            sessions: Mutex::default(),
            hooks: AtomicUsize::new(0),
            counts: counts.into(),
            init_durations: lasting.durations(
                "session_init_duration_seconds",
                "From a claim until the agent is ready.",
            ),
            init_errors: lasting.counter(
                "session_init_errors_total",
                "Sessions that failed before their agent was ready.",
            ),
            start_hook_errors: lasting.counter(
                "session_start_hook_errors_total",
                "Runs of SessionStart hooks that failed.",
            ),
            lasting,
        }
    }

    /// A claim and a lease's renewal are both polls.
    pub(crate) fn note_poll<T>(&self, outcome: Result<T, ClientError>) -> Result<T, ClientError> {
        self.polls.note(outcome).inspect_err(|error| {
            if error.kind() == Some(ErrorKind::Authentication) {
                self.refusal.send_replace(Some(format!("poll auth failed: {error}")));
            }
        })
    }

    pub(crate) fn refusal(&self) -> Option<RunnerError> {
        self.refusal.borrow().clone().map(RunnerError)
    }

    pub(crate) async fn refused(&self) -> RunnerError {
        // `self` holds the sender.
        let _ = self.refusal.subscribe().wait_for(Option::is_some).await;
        RunnerError(self.refusal.borrow().clone().unwrap_or_default())
    }

    pub(crate) fn track(&self, lease: &Lease, plan: &Plan) -> Tracker<'_> {
        self.first_account.get_or_init(|| plan.author_email.clone());
        let (key, platform) = (
            (lease.session_id.clone(), lease.epoch),
            plan.client_platform.clone().unwrap_or(UNKNOWN.into()),
        );
        let held = Held {
            platform,
            claimed: Instant::now(),
            is_spawned: false,
            is_ready: false,
            idle_since: None,
        };
        self.sessions().insert(key.clone(), held);
        Tracker { status: self, key }
    }

    pub(crate) fn active(&self) -> usize {
        self.sessions().len()
    }

    pub(crate) fn running_hooks(&self) -> usize {
        self.hooks.load(Ordering::Relaxed)
    }

    pub(crate) async fn counting_hook<T>(&self, hook: impl Future<Output = T>) -> T {
        self.hooks.fetch_add(1, Ordering::Relaxed);
        let outcome = hook.await;
        self.hooks.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    pub(crate) fn health(&self, own: Option<&SelfHosted>) -> Value {
        let last = self.polls.last_success();
        json!({
            "status": "ok",
            "runner_id": own.map(|own| &own.registered.runner_id),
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
        let (now, sessions) = (Metrics::new(PREFIX), self.sessions());
        if let Some(own) = &config.self_hosted {
            let info = now.gauges("info", "Always 1.", &["runner_id", "version", "client_label"]);
            info.with_label_values(&[
                own.registered.runner_id.as_str(),
                VERSION,
                own.label.as_str(),
            ])
            .set(1.0);
        }
        // Anyone who reaches the port can read this, so it does not say whose it is.
        if self.locked_account(config).is_some() {
            now.gauge("locked_account", "1 once it is locked to an owner.").set(1.0);
        }
        for (name, help, value) in [
            ("capacity", "How many sessions it may hold.", config.capacity),
            ("active_sessions", "How many it holds.", sessions.len()),
            (
                "initializing_sessions",
                "Those whose agent is not yet ready.",
                sessions.values().filter(|held| !held.is_ready).count(),
            ),
        ] {
            now.gauge(name, help).set(value as f64);
        }
        now.gauge("last_poll_age_seconds", "Since the last poll that succeeded.")
            .set(self.poll_age());
        let idle = now.gauges(
            "session_idle_seconds",
            "How long a session has waited for its user.",
            &["session_id", "client_platform"],
        );
        for ((id, _), held) in sessions.iter() {
            let seconds = held.idle_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
            idle.with_label_values(&[id.as_str(), &held.platform]).set(seconds);
        }
        now.text() + &self.lasting.text()
    }

    fn locked_account(&self, config: &RunnerConfig) -> Option<&str> {
        self.first_account.get().filter(|_| config.timing.drain_grace.is_some()).map(String::as_str)
    }

    fn poll_age(&self) -> f64 {
        Timestamp::now()
            .duration_since(self.polls.last_success().unwrap_or(self.started))
            .as_secs_f64()
    }

    fn sessions(&self) -> MutexGuard<'_, BTreeMap<(SessionId, u64), Held>> {
        self.sessions.lock().expect("no panic holds this lock")
    }
}

impl Tracker<'_> {
    fn with<T>(&self, change: impl FnOnce(&mut Held) -> T) -> T {
        change(
            self.status.sessions().get_mut(&self.key).expect("it is there until this is dropped"),
        )
    }

    fn count(&self, how: &str, held: &Held) {
        self.status.counts[how].with_label_values(&[&held.platform]).inc();
    }

    pub(crate) fn spawned(&self) {
        self.with(|held| {
            held.is_spawned = true;
            self.count("started", held);
        });
    }

    pub(crate) fn is_spawned(&self) -> bool {
        self.with(|held| held.is_spawned)
    }

    pub(crate) fn ready(&self) {
        self.with(|held| {
            held.is_ready = true;
            self.status.init_durations.observe(held.claimed.elapsed().as_secs_f64());
        });
    }

    pub(crate) fn set_idle(&self, since: Option<Instant>) {
        self.with(|held| held.idle_since = since);
    }

    pub(crate) fn ended(&self, cause: &Cause) {
        self.with(|held| {
            if held.is_spawned {
                self.count(cause.counted_as(), held);
            }
            if !held.is_ready && cause.is_failure() {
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
