//! The orchestrator's `/healthz` and `/metrics`.

use std::sync::Mutex;
use std::time::Duration;

use berth_protocol::PoolId;
use berth_protocol::pool::{Orders, QueueCounts};
use berth_protocol::version::VERSION;
use berth_worker::{Metrics, PollStatus};
use jiff::Timestamp;
use prometheus::{Histogram, IntCounter, IntCounterVec};
use serde_json::{Value, json};

const PREFIX: &str = "claude_code_self_hosted_orchestrator";

/// Counters and the latest state, which the poll loop records.
pub(crate) struct Status {
    pub(crate) polls: PollStatus,
    uuid: String,
    started: Timestamp,
    /// The counters and histograms. Gauges are computed at each scrape.
    registry: Metrics,
    hooks: IntCounterVec,
    hook_durations: Histogram,
    warm_orders: IntCounter,
    queue_waits: Histogram,
    last_response: Mutex<Option<LastResponse>>,
}

/// What the last successful poll returned.
#[derive(Clone)]
struct LastResponse {
    pool: PoolId,
    counts: QueueCounts,
    skew_seconds: f64,
}

impl Status {
    pub(crate) fn new() -> Self {
        let registry = Metrics::new(PREFIX);
        Self {
            polls: PollStatus::new(&registry),
            uuid: uuid::Uuid::new_v4().to_string(),
            started: Timestamp::now(),
            hooks: registry.counters(
                "spawn_hooks_total",
                "Runs of the spawn-runner hook.",
                "result",
                &["ok", "retryable", "non_retryable"],
            ),
            hook_durations: registry
                .durations("spawn_hook_duration_seconds", "How long the hook took."),
            warm_orders: registry
                .counter("warm_hints_dispatched_total", "Orders for standby runners."),
            queue_waits: registry.durations(
                "session_queue_wait_seconds",
                "How long a session was queued before its order was taken.",
            ),
            last_response: Mutex::default(),
            registry,
        }
    }

    /// Records a successful poll. The first one logs that the orchestrator is ready.
    pub(crate) fn record_poll(&self, response: &Orders) {
        for order in &response.orders {
            match &order.session {
                Some(session) => self
                    .queue_waits
                    .observe(response.server_time.duration_since(session.queued_at).as_secs_f64()),
                None => self.warm_orders.inc(),
            }
        }
        let skew_seconds = Timestamp::now().duration_since(response.server_time).as_secs_f64();
        let last_response =
            LastResponse { pool: response.pool_id.clone(), counts: response.counts, skew_seconds };
        if self.last_response().replace(last_response).is_none() {
            tracing::info!("berth is ready as an orchestrator of {}", response.pool_id);
        }
    }

    /// Records one run of the hook, or one launch request. `result` is the metric's label.
    pub(crate) fn record_spawn(&self, result: &str, duration: Duration) {
        self.hooks.with_label_values(&[result]).inc();
        self.hook_durations.observe(duration.as_secs_f64());
    }

    pub(crate) fn health(&self) -> Value {
        let last_response = self.last_response().clone();
        let last = self.polls.last_attempt();
        json!({
            "status": "ok",
            "orchestrator_uuid": self.uuid,
            "pool_id": last_response.as_ref().map(|response| &response.pool),
            "connected": self.polls.is_connected(),
            "last_poll_at": last,
            "last_poll_age_ms": last.map(|last| Timestamp::now().duration_since(last).as_millis()),
            "queue_counts": last_response.map(|response| response.counts).unwrap_or_default(),
            "scm_connector_connected": null,
            "scm_connector": null,
        })
    }

    pub(crate) fn metrics(&self) -> String {
        let gauges = Metrics::new(PREFIX);
        let last_response = self.last_response().clone();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let pool = last_response.as_ref().map_or("", |response| response.pool.as_str());
        gauges
            .gauges("info", "Always 1.", &["version", "pool_id", "orchestrator_uuid", "hostname"])
            .with_label_values(&[VERSION, pool, &self.uuid, &host])
            .set(1.0);
        let age =
            Timestamp::now().duration_since(self.polls.last_attempt().unwrap_or(self.started));
        gauges
            .gauge(
                "last_poll_age_seconds",
                "Seconds since the last poll ended, in success or failure.",
            )
            .set(age.as_secs_f64());
        let counts = last_response.as_ref().map(|response| response.counts).unwrap_or_default();
        for (name, help, value) in [
            ("connected", "1 if the last poll succeeded.", self.polls.is_connected().into()),
            (
                "queue_pending_sessions",
                "Sessions for which a runner can be ordered now.",
                counts.pending,
            ),
            (
                "queue_backing_off_sessions",
                "Sessions that wait after a hook's failure.",
                counts.backing_off,
            ),
            (
                "queue_circuit_broken_sessions",
                "Sessions that wait for an owner's retry.",
                counts.circuit_broken,
            ),
            ("pool_pending_sessions", "The pool's queued sessions.", counts.pool_pending),
            (
                "pool_active_sessions",
                "The sessions that the pool's runners hold.",
                counts.pool_active,
            ),
        ] {
            gauges.gauge(name, help).set(value.into());
        }
        if let Some(last_response) = last_response {
            gauges
                .gauge("clock_skew_seconds", "This host's time minus the server's time.")
                .set(last_response.skew_seconds);
        }
        gauges.text() + &self.registry.text()
    }

    fn last_response(&self) -> std::sync::MutexGuard<'_, Option<LastResponse>> {
        self.last_response.lock().expect("no panic holds this lock")
    }
}
