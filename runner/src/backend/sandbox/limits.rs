//! A sandbox's resource limits, and what to tell a session that hits one.

use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::lease::Plan;
use berth_protocol::{ErrorCode, Failure, quote_name};
use berth_sandbox::{Engine, LimitHit, Limits, Sandbox};

const MAX_PROCESSES: u32 = 4096;

/// The limits that the session's environment asks for.
pub(super) fn requested(Plan { environment, .. }: &Plan) -> Limits {
    Limits {
        cpus: environment.cpus,
        memory_bytes: environment.memory_bytes,
        processes: MAX_PROCESSES,
        disk_bytes: environment.disk_bytes,
    }
}

pub(super) struct LimitWatcher {
    /// The name of the environment, as a word of a command.
    environment: String,
    requested_memory: u64,
    /// Less than was requested, on a small host.
    granted_memory: u64,
    /// How many of the kernel's out-of-memory kills have been reported.
    reported_kills: AtomicU64,
}

impl LimitWatcher {
    pub(super) fn new(engine: &Engine, plan: &Plan) -> Self {
        Self {
            environment: quote_name(&plan.environment.name),
            requested_memory: plan.environment.memory_bytes,
            granted_memory: engine.fit(requested(plan)).memory_bytes,
            reported_kills: AtomicU64::new(0),
        }
    }

    /// The limits that the sandbox has hit since the last call, if any.
    pub(super) async fn take_exceeded(&self, sandbox: &Sandbox) -> Option<Failure> {
        let (mut hits, kills) = tokio::join!(sandbox.limit_hits(), sandbox.guest().memory_kills());
        if let Ok(kills) = kills
            && self.reported_kills.fetch_max(kills, Ordering::Relaxed) < kills
        {
            hits.push(LimitHit::Memory(self.granted_memory));
        }
        let code = match hits.last()? {
            LimitHit::Memory(_) => ErrorCode::OutOfMemory,
            _ => ErrorCode::SandboxLimitReached,
        };
        let messages: Vec<_> = hits
            .into_iter()
            .map(|hit| describe(hit, &self.environment, self.requested_memory))
            .collect();
        Some(Failure::new(code, messages.join("\n")))
    }
}

fn describe(hit: LimitHit, environment: &str, requested_memory: u64) -> String {
    let raise = format!("To raise it for new sessions: berth env update {environment}");
    const STOPPED: &str = "so a write was stopped. Delete some files to go on";
    match hit {
        LimitHit::Memory(bytes) if bytes < requested_memory => format!(
            "A process was killed for passing the memory limit of {}, which is three quarters of \
             the host's memory. To raise it, use a larger host",
            format_size(bytes)
        ),
        LimitHit::Memory(bytes) => format!(
            "A process was killed for passing the environment's memory limit of {}. {raise} \
             --memory SIZE",
            format_size(bytes)
        ),
        LimitHit::Processes(count) => {
            format!(
                "The session's processes were killed for passing the limit of {count} processes \
                 and threads"
            )
        }
        LimitHit::Disk(bytes) => {
            format!(
                "The session reached its disk limit of {}, {STOPPED}. {raise} --disk SIZE",
                format_size(bytes)
            )
        }
        LimitHit::Files(count) => format!(
            "The session reached its disk limit of {count} files, {STOPPED}. {raise} --disk SIZE, \
             which allows a file for each 16KiB"
        ),
        LimitHit::HostDisk(bytes) => format!(
            "The session reached its disk limit at {}, {STOPPED}. The host's disk is nearly full, \
             so the limit is lower than the environment's --disk. To raise it, free some space on \
             the host",
            format_size(bytes >> 20 << 20)
        ),
    }
}

/// Uses the largest unit that divides the size, which is how the user wrote it.
fn format_size(bytes: u64) -> String {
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
            [16 << 30, 256 << 20, 1_500_000_000].map(super::format_size),
            ["16GiB", "256MiB", "1500MB"]
        );
    }
}
