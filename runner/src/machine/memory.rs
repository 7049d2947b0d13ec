//! Naming the memory limit when the kernel has killed a process for passing it.

use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::event::TurnOutcome;

use super::Machine;
use crate::reporter::Reporter;

pub(super) struct MemoryLimit {
    bytes: u64,
    /// How many kills have been reported.
    reported: AtomicU64,
}

impl MemoryLimit {
    pub(super) fn new(bytes: u64) -> Self {
        Self { bytes, reported: AtomicU64::new(0) }
    }
}

impl Machine {
    /// A message, if a process was killed since the last call. The output of every command must be read meanwhile.
    pub(crate) async fn memory_kill(&self) -> Option<String> {
        if !self.is_sandboxed() {
            return None;
        }
        let kills = self.guest().memory_kills().await.ok()?;
        (self.memory.reported.fetch_max(kills, Ordering::Relaxed) < kills).then(|| {
            format!(
                "A process was killed for passing the environment's memory limit of {}. To raise it for new sessions: \
                 berth env update ENV --memory SIZE",
                size(self.memory.bytes)
            )
        })
    }

    /// A kill becomes the error of a turn that failed without one, and otherwise a notice.
    pub(crate) async fn report_memory_kill(&self, reporter: &Reporter, outcome: Option<&mut TurnOutcome>) {
        let Some(message) = self.memory_kill().await else { return };
        match outcome.filter(|outcome| outcome.exit_code != 0 && outcome.error.is_none()) {
            Some(outcome) => outcome.error = Some(message),
            None => reporter.notice(message).await,
        }
    }
}

/// In the largest unit that divides it, which is how its owner wrote it.
fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1_000_000_000, "GB"), (1 << 20, "MiB"), (1_000_000, "MB")];
    let (unit, name) = units.into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit)).unwrap_or((1 << 20, "MiB"));
    format!("{}{name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_limit_reads_as_it_was_given() {
        assert_eq!([16 << 30, 256 << 20, 1_500_000_000].map(super::size), ["16GiB", "256MiB", "1500MB"]);
    }
}
