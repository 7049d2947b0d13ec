//! A sandbox's resource limits, and how they are lowered to fit the host.

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::cgroups;

/// The resources that one sandbox may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Processor time, as a number of cores.
    pub cpus: f64,
    /// Memory, including files in memory.
    pub memory_bytes: u64,
    /// Processes and threads together.
    pub processes: u32,
    /// The size of the writable layer. The default is a share of the host's disk.
    pub disk_bytes: Option<u64>,
}

#[cfg(test)]
impl Limits {
    pub(crate) const EXAMPLE: Self =
        Self { cpus: 2.0, memory_bytes: 1 << 30, processes: 512, disk_bytes: None };
}

/// A limit that a sandbox has reached, with the limit's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitHit {
    /// Bytes of memory.
    Memory(u64),
    /// Processes and threads.
    Processes(u64),
    /// Bytes of disk.
    Disk(u64),
    /// Files, folders and links.
    Files(u64),
    /// The host's disk had no room for more than this many bytes.
    HostDisk(u64),
}

/// The resources that berth and all of its sandboxes share.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    memory_bytes: u64,
    processes: u64,
}

impl Capacity {
    pub(crate) fn of_this_host() -> Self {
        let host = rustix::system::sysinfo();
        let sysctls = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].into_iter();
        let sysctls =
            sysctls.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
        let processes = sysctls
            .chain(getrlimit(Resource::Nproc).current)
            .chain(cgroups::limits_above(&["pids.max"]));
        let memory = cgroups::limits_above(&["memory.max", "memory.limit_in_bytes"]).into_iter();
        let total_ram = (u128::from(host.totalram) * u128::from(host.mem_unit)) as u64;
        Self {
            memory_bytes: memory.fold(total_ram, u64::min),
            processes: processes.min().unwrap_or(u64::MAX),
        }
    }

    /// Caps memory at three quarters of the host's, and processes at one quarter. A limit protects
    /// the rest of the host only if it is below what the host has.
    pub(crate) fn fit(self, limits: Limits) -> Limits {
        Limits {
            memory_bytes: limits.memory_bytes.min((self.memory_bytes / 4 * 3) >> 20 << 20),
            processes: u64::from(limits.processes).min(self.processes / 4) as u32,
            ..limits
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sandbox_never_gets_all_of_a_small_host() {
        let usual = Limits { cpus: 4.0, memory_bytes: 16 << 30, processes: 4096, disk_bytes: None };
        assert_eq!(Capacity { memory_bytes: 64 << 30, processes: 32768 }.fit(usual), usual);
        let fitted = Capacity { memory_bytes: 8 << 30, processes: 4915 }.fit(usual);
        assert_eq!((fitted.memory_bytes, fitted.processes), (6 << 30, 1228));
    }
}
