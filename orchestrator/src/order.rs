//! Handles one work order: starts its runner, and reports a failure to the server.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use berth_protocol::pool::{Isolation, Order, SpawnFailure};
use berth_protocol::{PoolId, SessionId, error_chain};
use berth_worker::BackOff;
use jiff::Timestamp;
use tracing::Span;

use crate::{Orchestrator, ProviderError};

/// If no attempt to report a failure succeeds, the server orders another runner once the first is
/// overdue.
const MAX_REPORT_ATTEMPTS: usize = 4;

/// An order, with the fields of the poll response that it came in.
pub(crate) struct WorkOrder {
    pub(crate) order: Order,
    pub(crate) pool_id: PoolId,
    pub(crate) isolation: Isolation,
    pub(crate) server_time: Timestamp,
}

impl WorkOrder {
    /// `None` for a standby runner.
    fn session_id(&self) -> Option<&SessionId> {
        self.order.session.as_ref().map(|session| &session.session_id)
    }

    pub(crate) fn span(&self) -> Span {
        span(&self.order.order_id, self.session_id())
    }
}

/// The span of all work on one order. Its level is `error`, so that no log level filters it out.
pub(crate) fn span(order_id: &str, session_id: Option<&SessionId>) -> Span {
    let session = session_id.map(tracing::field::display);
    tracing::error_span!("order", id = %order_id, session)
}

/// The failure to report when the order's token cannot be written to a file.
pub(crate) fn token_file_failure(error: io::Error) -> SpawnFailure {
    ProviderError::Busy(format!("the orchestrator cannot write the work order to a file: {error}"))
        .into()
}

impl Orchestrator {
    pub(crate) async fn handle_order(&self, work: &WorkOrder) {
        let order_id = &work.order.order_id;
        let purpose = work.session_id().map_or("standby".into(), SessionId::to_string);
        tracing::info!("Spawning a runner for {purpose} ({order_id})");
        let started = Instant::now();
        let result = self.spawn_runner(work).await;
        let label = match &result {
            Ok(()) => "ok",
            Err(failure) if failure.retryable => "retryable",
            Err(_) => "non_retryable",
        };
        self.status.record_spawn(label, started.elapsed());
        let Err(failure) = result else { return };
        tracing::warn!("No runner for {purpose} ({order_id}, {label}): {}", failure.message);
        if let Err(error) = self.write_debug_file(order_id, "stderr", &failure.message) {
            tracing::warn!("cannot write to --debug-dir: {error}");
        }
        self.report_failure(order_id, &failure).await;
    }

    async fn spawn_runner(&self, work: &WorkOrder) -> Result<(), SpawnFailure> {
        self.write_debug_file(&work.order.order_id, "jwt", work.order.token.expose())
            .map_err(token_file_failure)?;
        self.config.spawner.spawn(work, self.config.hook_timeout).await
    }

    async fn report_failure(&self, order_id: &str, failure: &SpawnFailure) {
        let mut backoff = BackOff::new(Duration::from_secs(1), Duration::MAX);
        for _ in 0..MAX_REPORT_ATTEMPTS {
            let Err(error) = self.client.report_spawn_failure(order_id, failure).await else {
                return;
            };
            tracing::warn!("cannot report the failure of {order_id}: {}", error_chain(&error));
            if !error.is_transient() {
                return;
            }
            backoff.pause().await;
        }
    }

    /// Does nothing without `--debug-dir`.
    fn write_debug_file(&self, order_id: &str, extension: &str, text: &str) -> io::Result<()> {
        let Some(dir) = &self.config.debug_dir else { return Ok(()) };
        let path = dir.join(format!("{}.{extension}", order_id.replace('/', "")));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(text.as_bytes())
    }
}
