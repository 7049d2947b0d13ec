//! The server's flags for how much it stores, and for how long.

use std::time::Duration;

use berth_control::Retention;
use berth_protocol::storage::StorageLimits;

use crate::input;

#[derive(clap::Args)]
pub(crate) struct StorageFlags {
    /// Delete a session after it has been archived for this long. 0 means never
    #[arg(long, value_name = "DURATION", env = "BERTH_RETENTION", default_value = "90d")]
    #[arg(value_parser = input::parse_seconds)]
    retention: u64,
    /// Delete a routine's finished run after this long, and archive its session if nobody has used
    /// it. 0 means never
    #[arg(long, value_name = "DURATION", env = "BERTH_RUN_RETENTION", default_value = "365d")]
    #[arg(value_parser = input::parse_seconds)]
    run_retention: u64,
    /// Delete audit log entries after this long. 0 means never
    #[arg(long, value_name = "DURATION", env = "BERTH_AUDIT_RETENTION", default_value = "730d")]
    #[arg(value_parser = input::parse_seconds)]
    audit_retention: u64,
    /// Delete records of cost and sandbox time after this long. 0 means never
    #[arg(long, value_name = "DURATION", env = "BERTH_USAGE_RETENTION", default_value = "730d")]
    #[arg(value_parser = parse_usage_retention)]
    usage_retention: u64,
    /// The size limit for one session's compressed events. Past the limit, long output is left out
    #[arg(long, value_name = "SIZE", env = "BERTH_LOG_LIMIT", default_value = "1GiB")]
    #[arg(value_parser = parse_positive_bytes)]
    log_limit: u64,
    /// The maximum number of network decisions to record for one session
    #[arg(long, value_name = "N", env = "BERTH_EGRESS_LOG_LIMIT", default_value_t = 500_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    egress_log_limit: u64,
    /// The maximum number of messages that may be queued in one session
    #[arg(long, value_name = "N", env = "BERTH_MESSAGE_QUEUE_LIMIT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    message_queue_limit: u32,
    /// The size limit for one session's checkpoints and exports, and for one user's unused uploads
    #[arg(long, value_name = "SIZE", env = "BERTH_LAYER_LIMIT", default_value = "200GiB")]
    #[arg(value_parser = parse_positive_bytes)]
    layer_limit: u64,
    /// The size limit for the old checkpoints that one session keeps for forks at earlier turns.
    /// The oldest are removed first
    #[arg(long, value_name = "SIZE", env = "BERTH_CHECKPOINT_HISTORY_LIMIT")]
    #[arg(default_value = "10GiB", value_parser = input::parse_bytes)]
    checkpoint_history_limit: u64,
    /// Disk space to reserve, so that sessions can still be stopped and deleted when the disk is
    /// full
    #[arg(long, value_name = "SIZE", env = "BERTH_DISK_RESERVE", default_value = "64MiB")]
    #[arg(value_parser = parse_reserve)]
    pub(crate) disk_reserve: u64,
}

/// Daily budgets are calculated from these records, so they must last at least two days.
fn parse_usage_retention(text: &str) -> Result<u64, String> {
    match input::parse_seconds(text)? {
        1..172_800 => Err("the retention must be at least 2 days, or 0 for never".into()),
        seconds => Ok(seconds),
    }
}

fn parse_positive_bytes(text: &str) -> Result<u64, String> {
    Some(input::parse_bytes(text)?)
        .filter(|bytes| *bytes > 0)
        .ok_or("the size must be more than 0".into())
}

fn parse_reserve(text: &str) -> Result<u64, String> {
    Some(input::parse_bytes(text)?)
        .filter(|bytes| *bytes >= 32 << 20)
        .ok_or("the reserve must be at least 32MiB".into())
}

impl StorageFlags {
    pub(crate) fn retention(&self) -> Retention {
        let period = |seconds| (seconds > 0).then(|| Duration::from_secs(seconds));
        Retention {
            archived_sessions: period(self.retention),
            audit: period(self.audit_retention),
            runs: period(self.run_retention),
            usage: period(self.usage_retention),
        }
    }

    pub(crate) fn limits(&self) -> StorageLimits {
        StorageLimits {
            log_bytes: self.log_limit,
            egress_records: self.egress_log_limit,
            queued_messages: self.message_queue_limit,
            layer_bytes: self.layer_limit,
            checkpoint_history_bytes: self.checkpoint_history_limit,
        }
    }
}
