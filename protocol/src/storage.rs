//! The server's disk, and the limits on what one session can store there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What one session may make the server store.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct StorageLimits {
    /// Its events, as they are stored.
    pub log_bytes: u64,
    /// Its proxy's decisions.
    pub egress_records: u64,
    /// Its messages that wait for a turn.
    pub queued_messages: u32,
    /// The layers and exports that it has uploaded. A user's unused uploads have the same limit.
    pub layer_bytes: u64,
    /// The part of those that only checkpoints of earlier turns need.
    pub checkpoint_history_bytes: u64,
}

impl StorageLimits {
    pub const NONE: Self = Self {
        log_bytes: u64::MAX,
        egress_records: u64::MAX,
        queued_messages: u32::MAX,
        layer_bytes: u64::MAX,
        checkpoint_history_bytes: u64::MAX,
    };
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StorageStatus {
    /// Present while disk space is short. It says what is refused, and what to do.
    pub problem: Option<String>,
    /// On the fuller of the disks that hold the database and the layers. Absent with PostgreSQL
    /// and S3.
    pub free_bytes: Option<u64>,
    /// What is left of the reserve. Absent with PostgreSQL.
    pub reserve_bytes: Option<u64>,
    pub limits: StorageLimits,
}
