//! What an orchestrator and the server exchange: work orders for new runners, and lists of the
//! machines that were started for them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Isolation;
use crate::{PoolId, Repository, Secret, SessionId, UserId};

/// An orchestrator's request for work orders.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderQuery {
    /// The maximum number of orders to return.
    pub limit: u32,
    /// How long a runner has to register before another is ordered, from 10 to 3600 seconds.
    pub expected_spawn_seconds: u32,
    /// How many free slots the pool should have.
    pub min_idle: u32,
    /// The maximum number of machines in the pool. An orchestrator that sets this must regularly
    /// send a `Inventory`.
    pub max_machines: Option<u32>,
    /// If present, the server delays its response until there is an order, or the counts differ
    /// from these.
    pub unless: Option<QueueCounts>,
}

/// How many of a pool's sessions are in each spawn state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QueueCounts {
    pub pending: u32,
    pub ordered: u32,
    pub backing_off: u32,
    pub circuit_broken: u32,
    /// All of the pool's queued sessions.
    pub pool_pending: u32,
    /// The sessions that the pool's runners are running.
    pub pool_active: u32,
}

/// New work orders, and the state of the pool's queue.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Orders {
    pub pool_id: PoolId,
    pub isolation: Isolation,
    pub server_time: Timestamp,
    pub counts: QueueCounts,
    pub orders: Vec<Order>,
}

/// A work order: an instruction to start one runner. Each is given to one orchestrator, once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Order {
    /// The order's id, which is also a valid Kubernetes name.
    pub order_id: String,
    /// A JWT that registers one runner.
    pub token: Secret,
    /// The session that needs the runner. Absent for a standby runner.
    pub session: Option<OrderedSession>,
}

/// Whether `secret` looks like a work order, which is a JWT. A pool secret never has a dot.
pub fn is_work_order(secret: &Secret) -> bool {
    secret.expose().contains('.')
}

/// The session that a runner is ordered for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrderedSession {
    pub session_id: SessionId,
    /// Counts the runners that have been ordered for the session.
    pub attempt: u32,
    pub queued_at: Timestamp,
    /// The session's owner.
    pub account_id: UserId,
    pub account_email: String,
    pub repositories: Vec<Repository>,
    /// The branch, tag or commit of the first repository.
    pub revision: Option<String>,
    pub correlation_id: Option<String>,
    pub client_platform: Option<String>,
}

/// Why the runner for a work order could not be started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SpawnFailure {
    /// Whether another attempt may succeed.
    pub retryable: bool,
    /// The reason, which is shown to the session's owner.
    pub message: String,
    /// Whether the machine may have been created despite the failure. If so, it counts against the
    /// limit until its time to register has passed.
    #[serde(default)]
    pub may_exist: bool,
}

keywords!(
    /// The state of a pod or instance.
    MachineState, "a machine's state" {
    /// Not started yet, for example because it has no node or no image.
    Waiting = "waiting",
    Running = "running",
    /// Nothing runs on it any more.
    Ended = "ended",
    /// Removed since the last inventory. It is listed only to report its `reason`.
    Gone = "gone",
});

/// The pod or instance that was started for one work order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub order_id: String,
    pub state: MachineState,
    /// What is wrong with the machine. It is shown to the session's owner.
    pub reason: Option<String>,
}

/// The list of all machines that a provider has for a pool.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Census)]
pub struct Inventory {
    pub machines: Vec<Machine>,
    /// How long ago the list was fetched from the provider.
    pub age_ms: u32,
}

/// The machines that are no longer needed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Orphans {
    /// The orders whose machines the orchestrator should remove.
    pub order_ids: Vec<String>,
}
