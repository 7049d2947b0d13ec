//! Pools of runners, and the orders by which an orchestrator starts more of them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{EnvironmentId, PoolId, Repository, Secret, SecretId, SessionId, UserId};

keywords!(Isolation, "an isolation" {
    /// A plain child process of the runner. It is no sandbox, so the runner is given no stored secret.
    Process = "process",
    Container = "container",
    /// A virtual machine with its own kernel.
    Microvm = "microvm",
    /// Another container of the runner's own pod, whose image is the pod's.
    Sidecar = "sidecar",
});

impl Isolation {
    /// Whether its runners start sandboxes of their own, from layers that they have unpacked.
    pub fn makes_sandboxes(self) -> bool {
        matches!(self, Self::Container | Self::Microvm)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPool {
    pub name: String,
    /// `process` when absent. It never changes.
    pub isolation: Option<Isolation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub pool_id: PoolId,
    pub name: String,
    pub isolation: Isolation,
    /// The environment that the pool's id and name stand for. The built-in pool has none.
    pub environment_id: Option<EnvironmentId>,
    pub created_at: Timestamp,
}

/// The only time that a pool's secret is shown.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolWithSecret {
    pub pool: Pool,
    pub secret_id: SecretId,
    pub pool_secret: Secret,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolDetail {
    pub pool: Pool,
    /// Those that are in force.
    pub secrets: Vec<PoolSecret>,
    /// Those that have been heard from within a lease period.
    pub runners: Vec<PoolRunner>,
    pub queue: Vec<QueuedSession>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolSecret {
    pub secret_id: SecretId,
    /// It is revoked when this user is disabled, or is no longer an owner.
    pub made_by: Option<crate::UserId>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolRunner {
    pub runner_id: String,
    pub label: String,
    /// 0 while it is draining.
    pub capacity: u32,
    pub active_sessions: u32,
    /// Whether its first session locks it to that session's owner.
    pub locks: bool,
    pub locked_account: Option<UserId>,
    /// The only session that it may take.
    pub session_id: Option<SessionId>,
}

keywords!(
    /// Where a queued session stands with the orchestrators.
    SpawnState, "a spawn state" {
    /// A runner has room for it.
    Placed = "placed",
    Pending = "pending",
    /// A runner has been ordered, and still has time to arrive.
    Ordered = "ordered",
    BackingOff = "backing_off",
    /// No runner is ordered until an owner retries it.
    CircuitBroken = "circuit_broken",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuedSession {
    pub session_id: SessionId,
    pub owner_id: UserId,
    pub queued_at: Timestamp,
    pub spawn: SpawnState,
    /// How many runners have been ordered for it.
    pub attempts: u32,
    /// Why the last could not be started.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderQuery {
    /// The most orders to take.
    pub limit: u32,
    /// How long a runner has to register before another is ordered: from 10 to 3600.
    pub expected_spawn_seconds: u32,
    /// How many free slots the pool should have.
    pub min_idle: u32,
    /// The most machines that the pool may have. Whoever sets it must send a [`Census`] now and
    /// then.
    pub max_machines: Option<u32>,
    /// Whether to hold the request until there is an order, or the counts differ from these.
    pub unless: Option<QueueCounts>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QueueCounts {
    pub pending: u32,
    pub ordered: u32,
    pub backing_off: u32,
    pub circuit_broken: u32,
    /// All the pool's queued sessions.
    pub pool_pending: u32,
    /// Those that its runners hold.
    pub pool_active: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Orders {
    pub pool_id: PoolId,
    pub isolation: Isolation,
    pub server_time: Timestamp,
    pub counts: QueueCounts,
    pub orders: Vec<Order>,
}

/// Each is given to one orchestrator, once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Order {
    /// It is a valid name in Kubernetes.
    pub order_id: String,
    /// A JWT that registers one runner.
    pub token: Secret,
    /// Absent for a standby runner.
    pub session: Option<OrderedSession>,
}

/// Whether this is meant as a work order. A pool's secret has no dot.
pub fn is_work_order(secret: &Secret) -> bool {
    secret.expose().contains('.')
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrderedSession {
    pub session_id: SessionId,
    pub attempt: u32,
    pub queued_at: Timestamp,
    pub account_id: UserId,
    pub account_email: String,
    pub repositories: Vec<Repository>,
    /// Of the first repository.
    pub revision: Option<String>,
    pub correlation_id: Option<String>,
    pub client_platform: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SpawnFailure {
    pub retryable: bool,
    /// The session's owner sees it.
    pub message: String,
    /// Whether the machine may have been made all the same. It then counts against the limit until
    /// it is due.
    #[serde(default)]
    pub may_exist: bool,
}

keywords!(MachineState, "a machine's state" {
    /// It has not started: it has no node yet, say, or no image.
    Waiting = "waiting",
    Running = "running",
    /// Nothing runs on it any more.
    Ended = "ended",
    /// It has been removed since the last census, and is listed only for its reason.
    Gone = "gone",
});

/// The pod or instance of one order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub order_id: String,
    pub state: MachineState,
    /// What is wrong with it, for its session's owner.
    pub reason: Option<String>,
}

/// Every machine that a provider has for a pool.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Census {
    pub machines: Vec<Machine>,
    /// How long ago the provider was asked.
    pub age_ms: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Orphans {
    /// Their machines are to be removed.
    pub order_ids: Vec<String>,
}
