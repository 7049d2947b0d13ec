//! The limits on memory and processes, for a container that has no cgroup for them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::tasks::{OpenFile, Task, Tasks};
use super::{LimitHit, time_to_fill};
use crate::container::Limits;

/// Reading every process's exact memory and open files is slow, so far from the limit it is done
/// only this often.
const FULL_CHECK_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct MemoryWatch {
    /// Each is absent if a cgroup enforces it.
    memory_bytes: Option<u64>,
    processes: Option<u64>,
    last_full_check: Instant,
    /// What the last full check found, and the resident memory at that time, which counts shared
    /// pages many times.
    exact: u64,
    rough: u64,
}

impl MemoryWatch {
    pub(crate) fn new(
        limits: &Limits,
        watches_memory: bool,
        watches_processes: bool,
    ) -> Option<Self> {
        (watches_memory || watches_processes).then(|| Self {
            memory_bytes: watches_memory.then_some(limits.memory_bytes),
            processes: watches_processes.then_some(limits.processes.into()),
            last_full_check: Instant::now(),
            exact: 0,
            rough: 0,
        })
    }

    /// Returns when to look again.
    pub(crate) fn check(&mut self, tasks: &Tasks, hits: &mut Vec<LimitHit>) -> Duration {
        let all = tasks.list();
        // RLIMIT_NPROC holds each of the container's users to the limit, so only several together
        // can pass it.
        if let Some(limit) =
            self.processes.filter(|limit| all.iter().map(|task| task.threads).sum::<u64>() > *limit)
        {
            tasks.kill_all();
            hits.push(LimitHit::Processes(limit));
        }
        let Some(limit) = self.memory_bytes else { return MAX_PERIOD };
        let disks = tasks.in_memory.iter().filter_map(|folder| rustix::fs::fstatvfs(folder).ok());
        let in_files: u64 = disks.map(|disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize).sum();
        let rough = in_files + all.iter().map(|task| task.resident_bytes).sum::<u64>();
        let mut estimate = self.exact + rough.saturating_sub(self.rough);
        if estimate > limit || self.last_full_check.elapsed() > FULL_CHECK_PERIOD {
            let (total, largest) = measure(&all, in_files);
            if let Some(largest) = largest.filter(|_| total > limit) {
                largest.kill();
                hits.push(LimitHit::Memory(limit));
            }
            (self.exact, self.rough, self.last_full_check, estimate) =
                (total, rough, Instant::now(), total);
        }
        time_to_fill(limit.saturating_sub(estimate)).min(MAX_PERIOD)
    }
}

/// The memory that the kernel cannot take back, and the process that has most of it.
fn measure(tasks: &[Task], in_files: u64) -> (u64, Option<&Task>) {
    let (mut private, mut mapped, mut memfds, mut largest) = (0, 0, HashMap::new(), (0, None));
    for task in tasks {
        let (own, shared) = task.memory();
        let open: HashMap<_, _> = task
            .open_files()
            .filter(OpenFile::is_memfd)
            .map(|file| (file.id(), file.bytes()))
            .collect();
        let size = own + shared.max(open.values().sum());
        if size > largest.0 && !task.is_init {
            largest = (size, Some(task));
        }
        (private, mapped) = (private + own, mapped + shared);
        memfds.extend(open);
    }
    // Shared memory may be both mapped and in a file, and must count once.
    (private + mapped.max(in_files + memfds.values().sum::<u64>()), largest.1)
}
