//! The server's flags for how much it stores, and for how long.

use std::time::Duration;

use berth_control::Retention;
use berth_protocol::storage::StorageLimits;

use crate::input;

#[derive(clap::Args)]
pub(crate) struct StorageFlags {
    /// Delete a session that has been archived for this long, or with 0 never
    #[arg(long, value_name = "DURATION", env = "BERTH_RETENTION", default_value = "90d", value_parser = input::seconds)]
    retention: u64,
    /// Remove a routine's finished run after this long, and archive its session if nobody has used
    /// it. 0 is never
    #[arg(long, value_name = "DURATION", env = "BERTH_RUN_RETENTION", default_value = "365d", value_parser = input::seconds)]
    run_retention: u64,
    /// Remove an audit entry after this long, or with 0 never
    #[arg(long, value_name = "DURATION", env = "BERTH_AUDIT_RETENTION", default_value = "730d", value_parser = input::seconds)]
    audit_retention: u64,
    /// Remove a record of cost and sandbox time after this long, or with 0 never
    #[arg(long, value_name = "DURATION", env = "BERTH_USAGE_RETENTION", default_value = "730d", value_parser = usage_retention)]
    usage_retention: u64,
    /// The most that one session's events may take, after compression. Past it, long output is
    /// left out
    #[arg(long, value_name = "SIZE", env = "BERTH_LOG_LIMIT", default_value = "1GiB", value_parser = positive_bytes)]
    log_limit: u64,
    /// How many of one session's network decisions are recorded
    #[arg(long, value_name = "N", env = "BERTH_EGRESS_LOG_LIMIT", default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..))]
    egress_log_limit: u64,
    /// How many messages may wait for their turns in one session
    #[arg(long, value_name = "N", env = "BERTH_MESSAGE_QUEUE_LIMIT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    message_queue_limit: u32,
    /// The most that one session's checkpoints and exports may take, or one user's unused uploads
    #[arg(long, value_name = "SIZE", env = "BERTH_LAYER_LIMIT", default_value = "200GiB", value_parser = positive_bytes)]
    layer_limit: u64,
    /// The most that one session keeps only for forks at earlier turns. The oldest turns'
    /// checkpoints go first
    #[arg(long, value_name = "SIZE", env = "BERTH_CHECKPOINT_HISTORY_LIMIT", default_value = "10GiB", value_parser = input::bytes)]
    checkpoint_history_limit: u64,
    /// Disk space to set aside, so that sessions can be stopped and deleted when the disk is full
    #[arg(long, value_name = "SIZE", env = "BERTH_DISK_RESERVE", default_value = "64MiB", value_parser = reserve)]
    pub(crate) disk_reserve: u64,
}

/// Daily budgets are counted from these records.
fn usage_retention(text: &str) -> Result<u64, String> {
    match input::seconds(text)? {
        1..172_800 => Err("it must be at least 2 days, or 0 for never".into()),
        seconds => Ok(seconds),
    }
}

fn positive_bytes(text: &str) -> Result<u64, String> {
    Some(input::bytes(text)?).filter(|bytes| *bytes > 0).ok_or("it must be more than 0".into())
}

fn reserve(text: &str) -> Result<u64, String> {
    Some(input::bytes(text)?)
        .filter(|bytes| *bytes >= 32 << 20)
        .ok_or("it must be at least 32MiB".into())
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
