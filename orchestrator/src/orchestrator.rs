//! Polls the server for work orders, and handles a limited number of them at once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::pool::{OrderQuery, Orders};
use berth_worker::BackOff;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::Spawner;
use crate::order::WorkOrder;
use crate::status::Status;

/// The settings of an [`Orchestrator`].
pub struct OrchestratorConfig {
    /// What starts each runner.
    pub spawner: Spawner,
    /// How many hooks, or launch requests to a provider, may run at once.
    pub hook_concurrency: u32,
    /// How long one hook or launch request may take.
    pub hook_timeout: Duration,
    /// How long a runner has to register before the server orders another.
    pub expected_spawn_seconds: u32,
    /// How many free slots the pool should have, on standby runners.
    pub min_idle: u32,
    /// Where to save each order's token, and the message of each failure.
    pub debug_dir: Option<PathBuf>,
}

/// Starts runners for one pool.
pub struct Orchestrator {
    pub(crate) client: Client,
    pub(crate) config: OrchestratorConfig,
    pub(crate) status: Status,
}

impl Orchestrator {
    /// The token of `client` must be the pool's secret.
    pub fn new(client: Client, config: OrchestratorConfig) -> Arc<Self> {
        Arc::new(Self { client, config, status: Status::new() })
    }

    /// The body of `/healthz`.
    pub fn health(&self) -> serde_json::Value {
        self.status.health()
    }

    /// The body of `/metrics`.
    pub fn metrics(&self) -> String {
        self.status.metrics()
    }

    /// Runs until `stop` is cancelled or the server refuses a poll. Orders in progress finish
    /// before this returns.
    pub async fn run(self: &Arc<Self>, stop: CancellationToken) -> Result<(), ClientError> {
        let mut tasks = JoinSet::new();
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            error = self.poll_orders(&mut tasks) => Err(error),
            never = self.config.spawner.reconcile(&self.client) => match never {},
        };
        tasks.join_all().await;
        result
    }

    /// Returns only when a poll fails in a way that a retry cannot fix.
    async fn poll_orders(self: &Arc<Self>, tasks: &mut JoinSet<()>) -> ClientError {
        let config = &self.config;
        let new_backoff = || BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
        let mut backoff = new_backoff();
        let mut last_counts = None;
        loop {
            while tasks.try_join_next().is_some() {}
            if tasks.len() >= config.hook_concurrency as usize {
                tasks.join_next().await;
            }
            let query = OrderQuery {
                limit: config.hook_concurrency - tasks.len() as u32,
                expected_spawn_seconds: config.expected_spawn_seconds,
                min_idle: config.min_idle,
                max_machines: config.spawner.max_machines(),
                unless: last_counts,
            };
            match self.status.polls.record(self.client.take_orders(&query).await) {
                Ok(response) => {
                    self.status.record_poll(&response);
                    backoff = new_backoff();
                    last_counts = Some(response.counts);
                    self.spawn_tasks(response, tasks);
                }
                Err(error) if error.is_transient() => {
                    last_counts = None;
                    backoff.pause().await;
                }
                Err(error) => return error,
            }
        }
    }

    fn spawn_tasks(self: &Arc<Self>, response: Orders, tasks: &mut JoinSet<()>) {
        let Orders { pool_id, isolation, server_time, orders, .. } = response;
        for order in orders {
            let work = WorkOrder { order, pool_id: pool_id.clone(), isolation, server_time };
            let span = work.span();
            let orchestrator = self.clone();
            tasks.spawn(async move { orchestrator.handle_order(&work).await }.instrument(span));
        }
    }
}
