//! The server's disk, and the limits on what one session can store there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The limits on what the server stores for one session.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct StorageLimits {
    /// The stored size of the session's events.
    pub log_bytes: u64,
    /// The number of proxy decisions.
    pub egress_records: u64,
    /// The number of messages that are waiting for a turn.
    pub queued_messages: u32,
    /// The size of the session's uploaded layers and exports. The same limit applies to a user's
    /// unused uploads.
    pub layer_bytes: u64,
    /// The part of `layer_bytes` that only the checkpoints of earlier turns need.
    pub checkpoint_history_bytes: u64,
}

impl StorageLimits {
    /// No limits.
    pub const NONE: Self = Self {
        log_bytes: u64::MAX,
        egress_records: u64::MAX,
        queued_messages: u32::MAX,
        layer_bytes: u64::MAX,
        checkpoint_history_bytes: u64::MAX,
    };
}

/// The server's free disk space and storage limits.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StorageStatus {
    /// Present while disk space is low. It says which requests are refused, and what to do.
    pub problem: Option<String>,
    /// The free space on the database's disk or the layers' disk, whichever has less. Absent with
    /// PostgreSQL and S3.
    pub free_bytes: Option<u64>,
    /// What remains of the disk space that the server reserves for when the disk is full. Absent
    /// with PostgreSQL.
    pub reserve_bytes: Option<u64>,
    pub limits: StorageLimits,
}
