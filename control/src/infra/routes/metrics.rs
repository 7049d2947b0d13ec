//! The server's Prometheus metrics. All except the disk's come from the database, so every replica
//! reports the same.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use berth_protocol::pool::SpawnState;
use berth_protocol::version::VERSION;
use berth_worker::Metrics;
use jiff::Timestamp;
use utoipa_axum::routes;

use crate::identity::access::{Action, Resource, check};
use crate::infra::error::Result;
use crate::infra::http::extract::Caller;
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(metrics))
}

/// Prometheus metrics. For owners.
#[utoipa::path(get, path = "/metrics", responses((status = OK, content_type = "text/plain")))]
async fn metrics(control: App, Caller(user): Caller) -> Result<impl IntoResponse> {
    check(&user, Action::Change, Resource::Pools)?;
    let (metrics, now) = (Metrics::new("berth"), Timestamp::now());
    metrics
        .gauges("server_info", "The server's version.", &["version"])
        .with_label_values(&[VERSION])
        .set(1.0);
    let disk = &control.store.disk;
    for (name, help, value) in [
        (
            "disk_low",
            "1 while new sessions are refused for lack of disk space.",
            Some(disk.problem().is_some().into()),
        ),
        ("disk_free_bytes", "Free space for the database and the layers.", disk.free_bytes()),
        ("disk_reserve_bytes", "What is left of the reserve.", disk.reserve_bytes()),
    ] {
        if let Some(value) = value {
            metrics.gauge(name, help).set(value as f64);
        }
    }
    let sessions = metrics.gauges("sessions", "Stored sessions.", &["pool_id", "state"]);
    for (pool, state, count) in control.store.session_counts().await? {
        sessions.with_label_values(&[pool.as_str(), &state]).set(count as f64);
    }
    let series = [
        ("pool_runners", "Runners that have been heard from within a lease period."),
        ("pool_capacity", "The slots of those that are not draining."),
        (
            "pool_circuit_broken_sessions",
            "Queued sessions for which no runner is ordered until an owner retries.",
        ),
        ("pool_longest_wait_seconds", "How long the session at the head of the queue has waited."),
    ]
    .map(|(name, help)| metrics.gauges(name, help, &["pool_id"]));
    for pool in control.store.pools().await? {
        let detail = control.store.pool_detail(pool, now).await?;
        let values = [
            detail.runners.len() as f64,
            detail.runners.iter().map(|runner| f64::from(runner.capacity)).sum::<f64>().abs(),
            detail.queue.iter().filter(|session| session.spawn == SpawnState::CircuitBroken).count()
                as f64,
            detail
                .queue
                .first()
                .map_or(0.0, |session| now.duration_since(session.queued_at).as_secs_f64()),
        ];
        for (gauge, value) in series.iter().zip(values) {
            gauge.with_label_values(&[detail.pool.pool_id.as_str()]).set(value);
        }
    }
    Ok(([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], metrics.text()))
}
