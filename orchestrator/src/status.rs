//! What `/healthz` and `/metrics` say.

use std::sync::Mutex;
use std::time::Duration;

use berth_protocol::PoolId;
use berth_protocol::pool::{Orders, QueueCounts};
use berth_protocol::version::VERSION;
use berth_worker::{Metrics, Polls};
use jiff::Timestamp;
use prometheus::{Histogram, IntCounter, IntCounterVec};
use serde_json::{Value, json};

const PREFIX: &str = "claude_code_self_hosted_orchestrator";

pub(crate) struct Status {
    pub(crate) polls: Polls,
    uuid: String,
    started: Timestamp,
    /// The series that accumulate. The others are made at each scrape.
    lasting: Metrics,
    hooks: IntCounterVec,
    hook_durations: Histogram,
    warm_orders: IntCounter,
    queue_waits: Histogram,
    heard: Mutex<Option<Heard>>,
}

/// From the last poll that succeeded.
#[derive(Clone)]
struct Heard {
    pool: PoolId,
    counts: QueueCounts,
    skew_seconds: f64,
}

impl Status {
    pub(crate) fn new() -> Self {
        let lasting = Metrics::new(PREFIX);
        Self {
            polls: Polls::new(&lasting),
            uuid: uuid::Uuid::new_v4().to_string(),
            started: Timestamp::now(),
            hooks: lasting.counters(
                "spawn_hooks_total",
                "Runs of the spawn-runner hook.",
                "result",
                &["ok", "retryable", "non_retryable"],
            ),
            hook_durations: lasting
                .durations("spawn_hook_duration_seconds", "How long the hook took."),
            warm_orders: lasting
                .counter("warm_hints_dispatched_total", "Orders for standby runners."),
            queue_waits: lasting.durations(
                "session_queue_wait_seconds",
                "How long a session was queued before its order was taken.",
            ),
            heard: Mutex::default(),
            lasting,
        }
    }

    pub(crate) fn note(&self, taken: &Orders) {
        for order in &taken.orders {
            match &order.session {
                Some(session) => self
                    .queue_waits
                    .observe(taken.server_time.duration_since(session.queued_at).as_secs_f64()),
                None => self.warm_orders.inc(),
            }
        }
        let skew_seconds = Timestamp::now().duration_since(taken.server_time).as_secs_f64();
        let heard = Heard { pool: taken.pool_id.clone(), counts: taken.counts, skew_seconds };
        if self.heard().replace(heard).is_none() {
            tracing::info!("berth is ready as an orchestrator of {}", taken.pool_id);
        }
    }

    pub(crate) fn note_hook(&self, result: &str, duration: Duration) {
        self.hooks.with_label_values(&[result]).inc();
        self.hook_durations.observe(duration.as_secs_f64());
    }

    pub(crate) fn health(&self) -> Value {
        let (heard, last) = (self.heard().clone(), self.polls.last_attempt());
        json!({
            "status": "ok",
            "orchestrator_uuid": self.uuid,
            "pool_id": heard.as_ref().map(|heard| &heard.pool),
            "connected": self.polls.is_connected(),
            "last_poll_at": last,
            "last_poll_age_ms": last.map(|last| Timestamp::now().duration_since(last).as_millis()),
            "queue_counts": heard.map(|heard| heard.counts).unwrap_or_default(),
            "scm_connector_connected": null,
            "scm_connector": null,
        })
    }

    pub(crate) fn metrics(&self) -> String {
        let (now, heard) = (Metrics::new(PREFIX), self.heard().clone());
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let pool = heard.as_ref().map_or("", |heard| heard.pool.as_str());
        now.gauges("info", "Always 1.", &["version", "pool_id", "orchestrator_uuid", "hostname"])
            .with_label_values(&[VERSION, pool, &self.uuid, &host])
            .set(1.0);
        let age =
            Timestamp::now().duration_since(self.polls.last_attempt().unwrap_or(self.started));
        now.gauge("last_poll_age_seconds", "Since the last poll ended, in success or failure.")
            .set(age.as_secs_f64());
        let counts = heard.as_ref().map(|heard| heard.counts).unwrap_or_default();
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
            now.gauge(name, help).set(value.into());
        }
        if let Some(heard) = heard {
            now.gauge("clock_skew_seconds", "This host's time less the server's.")
                .set(heard.skew_seconds);
        }
        now.text() + &self.lasting.text()
    }

    fn heard(&self) -> std::sync::MutexGuard<'_, Option<Heard>> {
        self.heard.lock().expect("no panic holds this lock")
    }
}
