//! Telling a session which limit it has met, and how to raise it.

use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::event::TurnOutcome;
use berth_sandbox::LimitHit;

use super::{Body, Machine};
use crate::reporter::Reporter;

pub(super) struct MemoryLimit {
    /// The environment's.
    asked: u64,
    /// It is lower on a small host.
    given: u64,
    /// How many of the kernel's kills have been reported.
    reported: AtomicU64,
}

impl MemoryLimit {
    pub(super) fn new(asked: u64, given: Option<u64>) -> Self {
        Self { asked, given: given.unwrap_or(asked), reported: AtomicU64::new(0) }
    }
}

impl Machine {
    /// A message, if a limit was met since the last call. The output of every command must be read
    /// meanwhile.
    pub(crate) async fn limits_met(&self) -> Option<String> {
        let Body::Sandboxed { sandbox, .. } = &self.body else { return None };
        let (mut hits, kills) = tokio::join!(sandbox.limit_hits(), self.guest().memory_kills());
        if kills.is_ok_and(|kills| self.memory.reported.fetch_max(kills, Ordering::Relaxed) < kills)
        {
            hits.push(LimitHit::Memory(self.memory.given));
        }
        let messages: Vec<_> =
            hits.into_iter().map(|hit| describe(hit, self.memory.asked)).collect();
        (!messages.is_empty()).then(|| messages.join("\n"))
    }

    /// The message becomes the error of a turn that failed without one, and otherwise a notice.
    pub(crate) async fn report_limits(
        &self,
        reporter: &Reporter,
        outcome: Option<&mut TurnOutcome>,
    ) {
        let Some(message) = self.limits_met().await else { return };
        match outcome.filter(|outcome| outcome.exit_code != 0 && outcome.error.is_none()) {
            Some(outcome) => outcome.error = Some(message),
            None => reporter.notice(message).await,
        }
    }
}

fn describe(hit: LimitHit, asked_memory: u64) -> String {
    const RAISE: &str = "To raise it for new sessions: berth env update ENV";
    const STOPPED: &str = "so a write was stopped. Delete some files to go on";
    match hit {
        LimitHit::Memory(bytes) if bytes < asked_memory => format!(
            "A process was killed for passing the memory limit of {}, which is three quarters of the host's memory. \
             To raise it, use a larger host",
            size(bytes)
        ),
        LimitHit::Memory(bytes) => format!(
            "A process was killed for passing the environment's memory limit of {}. {RAISE} --memory SIZE",
            size(bytes)
        ),
        LimitHit::Processes(count) => {
            format!(
                "The session's processes were killed for passing the limit of {count} processes and threads"
            )
        }
        LimitHit::Disk(bytes) => {
            format!(
                "The session reached its disk limit of {}, {STOPPED}. {RAISE} --disk SIZE",
                size(bytes)
            )
        }
        LimitHit::Files(count) => format!(
            "The session reached its disk limit of {count} files, {STOPPED}. {RAISE} --disk SIZE, which allows a file \
             for each 16KiB"
        ),
        LimitHit::HostDisk(bytes) => format!(
            "The session reached its disk limit at {}, {STOPPED}. The host's disk is nearly full, so the limit is \
             lower than the environment's --disk. To raise it, free some space on the host",
            size(bytes >> 20 << 20)
        ),
    }
}

/// In the largest unit that divides it, which is how its owner wrote it.
fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1_000_000_000, "GB"), (1 << 20, "MiB"), (1_000_000, "MB")];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit)).unwrap_or((1 << 20, "MiB"));
    format!("{}{name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_limit_reads_as_it_was_given() {
        assert_eq!(
            [16 << 30, 256 << 20, 1_500_000_000].map(super::size),
            ["16GiB", "256MiB", "1500MB"]
        );
    }
}
