//! Limits the memory and processes of a container that has no cgroup for them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::tasks::{OpenFile, Task, Tasks};
use crate::cgroups::Cgroups;
use crate::limits::{LimitHit, Limits};
use crate::watch::time_to_fill;

/// Reading every process's exact memory and open files is slow, so far from the limit it is done
/// only this often.
const FULL_CHECK_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_millis(250);

/// The state of one container's memory watcher.
pub(super) struct MemoryWatch {
    /// `None` if a cgroup enforces the limit, as for `processes`.
    memory_bytes: Option<u64>,
    processes: Option<u64>,
    last_full_check: Instant,
    /// The memory use that the last full check measured.
    exact: u64,
    /// The resident memory at that time, which counts a shared page once for each process.
    resident: u64,
}

impl MemoryWatch {
    /// `None` if cgroups enforce both limits.
    pub(super) fn new(limits: &Limits, cgroups: &Cgroups) -> Option<Self> {
        let watches_memory = !cgroups.has("memory");
        let watches_processes = !cgroups.has("pids");
        (watches_memory || watches_processes).then(|| Self {
            memory_bytes: watches_memory.then_some(limits.memory_bytes),
            processes: watches_processes.then_some(limits.processes.into()),
            last_full_check: Instant::now(),
            exact: 0,
            resident: 0,
        })
    }

    /// Kills the largest process if memory is over the limit, and every process if their number is.
    /// Returns how long to wait before the next check.
    pub(super) fn check(&mut self, tasks: &Tasks, hits: &mut Vec<LimitHit>) -> Duration {
        let all = tasks.list();
        // RLIMIT_NPROC limits each of the container's users, so only several users together can
        // pass the limit.
        let threads: u64 = all.iter().map(|task| task.threads).sum();
        if let Some(limit) = self.processes.filter(|limit| threads > *limit) {
            tasks.kill_all();
            hits.push(LimitHit::Processes(limit));
        }
        let Some(limit) = self.memory_bytes else { return MAX_PERIOD };
        let disks = tasks.in_memory.iter().filter_map(|dir| rustix::fs::fstatvfs(dir).ok());
        let in_files: u64 = disks.map(|disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize).sum();
        let resident = in_files + all.iter().map(|task| task.resident_bytes).sum::<u64>();
        let mut estimate = self.estimate(resident);
        if estimate > limit || self.last_full_check.elapsed() > FULL_CHECK_PERIOD {
            let (total, largest) = measure(&all, in_files);
            if let Some(largest) = largest.filter(|_| total > limit) {
                largest.kill();
                hits.push(LimitHit::Memory(limit));
            }
            self.exact = total;
            self.resident = resident;
            self.last_full_check = Instant::now();
            estimate = total;
        }
        time_to_fill(limit.saturating_sub(estimate)).min(MAX_PERIOD)
    }

    /// The last exact measurement, plus any growth of the resident memory since then.
    fn estimate(&self, resident: u64) -> u64 {
        self.exact + resident.saturating_sub(self.resident)
    }
}

/// The memory that the kernel cannot reclaim, and the process that uses the most. `in_files` is
/// what the container's tmpfs mounts use.
fn measure(tasks: &[Task], in_files: u64) -> (u64, Option<&Task>) {
    let mut private = 0;
    let mut mapped = 0;
    let mut memfds = HashMap::new();
    let mut largest = (0, None);
    for task in tasks {
        let (anonymous, shared) = task.memory();
        let open: HashMap<_, _> = task
            .open_files()
            .filter(OpenFile::is_memfd)
            .map(|file| (file.id(), file.bytes()))
            .collect();
        let size = anonymous + shared.max(open.values().sum());
        if size > largest.0 && !task.is_init {
            largest = (size, Some(task));
        }
        private += anonymous;
        mapped += shared;
        memfds.extend(open);
    }
    // Shared memory may be both mapped and in a file, and must count once.
    (private + mapped.max(in_files + memfds.values().sum::<u64>()), largest.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch(controllers: &[&str]) -> Option<MemoryWatch> {
        MemoryWatch::new(&Limits::EXAMPLE, &Cgroups::with_controllers(controllers))
    }

    #[test]
    fn only_a_limit_without_a_cgroup_is_watched() {
        let limits =
            |controllers| watch(controllers).map(|watch| (watch.memory_bytes, watch.processes));
        assert_eq!(limits(&["memory", "pids"][..]), None);
        assert_eq!(limits(&["pids"]), Some((Some(1 << 30), None)));
        assert_eq!(limits(&["memory"]), Some((None, Some(512))));
    }

    #[test]
    fn the_estimate_follows_growth_and_ignores_shrinking() {
        let watch = MemoryWatch { exact: 100, resident: 500, ..watch(&[]).unwrap() };
        assert_eq!([400, 500, 530].map(|resident| watch.estimate(resident)), [100, 100, 130]);
    }
}
