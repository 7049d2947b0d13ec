//! Pools of runners, and the work orders with which an orchestrator starts more runners.

mod order;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::order::{
    Inventory, Machine, MachineState, Order, OrderQuery, OrderedSession, Orders, Orphans,
    QueueCounts, SpawnFailure, is_work_order,
};
use crate::{EnvironmentId, PoolId, Secret, SecretId, SessionId, UserId};

keywords!(
    /// How a runner separates a session from its host.
    Isolation, "an isolation" {
    /// A plain child process of the runner. This is not a sandbox, so the runner gets no stored
    /// secrets.
    Process = "process",
    /// A container that shares the host's kernel.
    Container = "container",
    /// A virtual machine with its own kernel.
    Microvm = "microvm",
    /// Another container in the runner's pod. The pod's spec sets its image.
    Sidecar = "sidecar",
});

impl Isolation {
    /// Whether such a runner unpacks layers and starts its own sandboxes from them.
    pub fn makes_sandboxes(self) -> bool {
        match self {
            Self::Container | Self::Microvm => true,
            Self::Process | Self::Sidecar => false,
        }
    }
}

/// A request to create a pool.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPool {
    pub name: String,
    /// The default is `process`. It cannot be changed later.
    pub isolation: Option<Isolation>,
}

/// A group of runners that share one queue.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub pool_id: PoolId,
    pub name: String,
    pub isolation: Isolation,
    /// The environment that is used when the pool's id or name is given as an environment. The
    /// built-in pool has none.
    pub environment_id: Option<EnvironmentId>,
    pub created_at: Timestamp,
}

/// A pool and a new secret for it. The secret is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolWithSecret {
    pub pool: Pool,
    pub secret_id: SecretId,
    pub pool_secret: Secret,
}

/// A pool with its secrets, runners and queue.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolDetail {
    pub pool: Pool,
    /// The secrets that have not expired or been revoked.
    pub secrets: Vec<PoolSecret>,
    /// The runners that have contacted the server within the last lease period.
    pub runners: Vec<PoolRunner>,
    pub queue: Vec<QueuedSession>,
}

/// A secret with which runners and orchestrators join a pool, without its value.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolSecret {
    pub secret_id: SecretId,
    /// The user who created the secret. It is revoked when this user is disabled or stops being an
    /// owner.
    pub made_by: Option<UserId>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

/// A registered runner.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolRunner {
    pub runner_id: String,
    pub label: String,
    /// How many sessions the runner can run at once. 0 while it is draining.
    pub capacity: u32,
    pub active_sessions: u32,
    /// Whether the runner is locked to the owner of its first session.
    pub locks: bool,
    /// The only user whose sessions the runner may take.
    pub locked_account: Option<UserId>,
    /// The only session that the runner may take.
    pub session_id: Option<SessionId>,
}

keywords!(
    /// The progress of finding a runner for a queued session.
    SpawnState, "a spawn state" {
    /// An existing runner has room for the session.
    Placed = "placed",
    /// The session needs a new runner, and none has been ordered yet.
    Pending = "pending",
    /// A runner has been ordered, and still has time to register.
    Ordered = "ordered",
    /// The last order failed. Another follows after a delay.
    BackingOff = "backing_off",
    /// No more runners are ordered until an owner retries the session.
    CircuitBroken = "circuit_broken",
});

/// A session that is waiting for a runner.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuedSession {
    pub session_id: SessionId,
    pub owner_id: UserId,
    pub queued_at: Timestamp,
    pub spawn: SpawnState,
    /// How many runners have been ordered for the session.
    pub attempts: u32,
    /// Why the last ordered runner could not be started.
    pub error: Option<String>,
}
