//! Polling for orders while a hook is free to take one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::pool::OrderQuery;
use berth_worker::{BackOff, Hook};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::status::Status;
use crate::{Fleet, census};

pub enum Spawner {
    Hook(Hook),
    /// The pool never has more than `most` of its machines, however many orchestrators there are.
    Fleet {
        fleet: Fleet,
        most: u32,
    },
}

pub struct OrchestratorConfig {
    pub spawner: Spawner,
    pub hook_concurrency: u32,
    pub hook_timeout: Duration,
    /// How long a runner has to register before another is ordered.
    pub expected_spawn_seconds: u32,
    /// How many free slots to keep.
    pub min_idle: u32,
    /// Where to keep each order, and what its hook said.
    pub debug_dir: Option<PathBuf>,
}

pub struct Orchestrator {
    pub(crate) client: Client,
    pub(crate) config: OrchestratorConfig,
    pub(crate) status: Status,
}

impl Orchestrator {
    /// The client's token is the pool's secret.
    pub fn new(client: Client, config: OrchestratorConfig) -> Arc<Self> {
        Arc::new(Self { client, config, status: Status::new() })
    }

    pub fn health(&self) -> serde_json::Value {
        self.status.health()
    }

    pub fn metrics(&self) -> String {
        self.status.metrics()
    }

    /// Runs until `stop`, or until the server refuses it. The hooks that are running then finish.
    pub async fn run(self: &Arc<Self>, stop: CancellationToken) -> Result<(), ClientError> {
        let mut hooks = JoinSet::new();
        let work = async {
            let Spawner::Fleet { fleet, .. } = &self.config.spawner else {
                return self.poll(&mut hooks).await;
            };
            tokio::select! {
                error = self.poll(&mut hooks) => error,
                never = census::reconcile(&self.client, fleet) => match never {},
            }
        };
        let outcome = stop.run_until_cancelled(work).await;
        hooks.join_all().await;
        outcome.map_or(Ok(()), Err)
    }

    async fn poll(self: &Arc<Self>, hooks: &mut JoinSet<()>) -> ClientError {
        let OrchestratorConfig { hook_concurrency, expected_spawn_seconds, min_idle, .. } =
            self.config;
        let fresh = || BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
        let (mut back_off, mut seen) = (fresh(), None);
        loop {
            while hooks.try_join_next().is_some() {}
            if hooks.len() >= hook_concurrency as usize {
                hooks.join_next().await;
            }
            let query = OrderQuery {
                limit: hook_concurrency - hooks.len() as u32,
                expected_spawn_seconds,
                min_idle,
                max_machines: if let Spawner::Fleet { most, .. } = self.config.spawner {
                    Some(most)
                } else {
                    None
                },
                unless: seen,
            };
            match self.status.polls.note(self.client.take_orders(&query).await) {
                Ok(taken) => {
                    self.status.note(&taken);
                    (back_off, seen) = (fresh(), Some(taken.counts));
                    for order in taken.orders {
                        let (orchestrator, pool) = (self.clone(), taken.pool_id.clone());
                        hooks.spawn(async move {
                            orchestrator
                                .spawn(order, pool, taken.isolation, taken.server_time)
                                .await
                        });
                    }
                }
                Err(error) if error.is_transient() => {
                    seen = None;
                    back_off.pause().await;
                }
                Err(error) => return error,
            }
        }
    }
}
