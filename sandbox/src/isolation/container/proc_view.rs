//! Shows a container its own limits, so that builds size their worker pools and heaps to fit.
//!
//! Most programs ignore cgroups. They count the processors in their affinity mask, or read files of
//! `/proc` and `/sys`. So a container is pinned to as many processors as its limit, and copies of
//! those files are mounted over the host's.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::time::Duration;

use rustix::mount::MountFlags;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Result, Step};
use crate::limits::Limits;
use crate::mounts::MountGuard;
use crate::procfs::parse_field;

/// The subfolder of the container's folder that has the copies.
pub(super) const DIR: &str = "view";

const MEMINFO: &str = "/proc/meminfo";
const STAT: &str = "/proc/stat";
const CPUINFO: &str = "/proc/cpuinfo";
const ONLINE: &str = "/sys/devices/system/cpu/online";

const REFRESH_PERIOD: Duration = Duration::from_secs(1);

/// Each processor, once for every container that is pinned to it.
static PINNED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn pinned() -> MutexGuard<'static, Vec<usize>> {
    crate::thread::lock(&PINNED)
}

/// One container's processors, and its copies of `/proc` and `/sys` files.
pub(super) struct ProcView {
    /// The processors that the container is pinned to. Empty if its limit allows all of the
    /// host's.
    cpus: Vec<usize>,
    memory_bytes: u64,
    /// Each copy, by the path that it covers.
    files: Vec<(&'static str, File)>,
    _mount: MountGuard,
}

impl ProcView {
    /// Chooses the processors, and writes a copy of each file that would show more than the limits.
    pub(super) fn create(container_dir: &Path, limits: &Limits) -> Result<Self> {
        const STEP: &str = "show the sandbox its limits";
        let dir = container_dir.join(DIR);
        fs::create_dir(&dir).step(STEP)?;
        rustix::mount::mount("berth", &dir, "tmpfs", MountFlags::empty(), c"mode=755,size=4m")
            .step(STEP)?;
        let mut view = Self {
            cpus: Vec::new(),
            memory_bytes: limits.memory_bytes,
            files: Vec::new(),
            _mount: MountGuard(dir.clone()),
        };

        let affinity = sched_getaffinity(None).step(STEP)?;
        let available: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| affinity.is_set(*cpu)).collect();
        let count = limits.cpus.ceil() as usize;
        let mut copies = Vec::new();
        if count < available.len() {
            let mut pinned = pinned();
            // Runners that share a host start from different processors.
            let offset =
                std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as usize;
            view.cpus = least_used(available, &pinned, count, offset);
            pinned.extend(&view.cpus);
        }
        if !view.cpus.is_empty() {
            let read = |path| fs::read_to_string(path).step(STEP);
            copies.extend([
                (
                    ONLINE,
                    view.cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",") + "\n",
                ),
                (CPUINFO, filter_cpuinfo(&read(CPUINFO)?, &view.cpus)),
                (STAT, filter_stat(&read(STAT)?, &view.cpus)),
            ]);
        }
        let host = fs::read_to_string(MEMINFO).step(STEP)?;
        if limits.memory_bytes >> 10 < parse_field(&host, "MemTotal:") {
            copies.push((MEMINFO, render_meminfo(limits.memory_bytes, "")));
        }
        for (path, text) in copies {
            let file = File::create(dir.join(file_name(path))).step(STEP)?;
            file.write_all_at(text.as_bytes(), 0).step(STEP)?;
            view.files.push((path, file));
        }
        Ok(view)
    }

    /// The name of each copy in [`DIR`], and the path that it covers.
    pub(super) fn files(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.files.iter().map(|(path, _)| (file_name(path), *path))
    }

    /// Pins the container to its processors. `init` has one thread and no child yet, so every later
    /// process inherits the pinning.
    pub(super) fn pin(&self, init: Pid) -> Result<()> {
        if self.cpus.is_empty() {
            return Ok(());
        }
        let mut set = CpuSet::new();
        self.cpus.iter().for_each(|cpu| set.set(*cpu));
        sched_setaffinity(Some(init), &set).step("pin the sandbox to its processors")
    }

    /// Refreshes the usage figures while `work` runs. `memory_stat` is that file of the container's
    /// cgroup.
    pub(super) fn refresh_during<T>(
        &self,
        memory_stat: Option<PathBuf>,
        work: impl FnOnce() -> T,
    ) -> T {
        let (running, ended) = mpsc::channel::<()>();
        let refresh = move || {
            let mut last = None;
            while ended.recv_timeout(REFRESH_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                let usage = memory_stat.as_ref().and_then(|path| fs::read_to_string(path).ok());
                // `memory.filter_stat` counts page faults, so it is unchanged only if the container
                // is idle.
                if usage.is_none() || usage != last {
                    self.refresh(usage.as_deref().unwrap_or_default());
                }
                last = usage;
            }
        };
        std::thread::scope(|scope| {
            let _running = running;
            if !self.files.is_empty()
                && let Err(error) = std::thread::Builder::new().spawn_scoped(scope, refresh)
            {
                eprintln!("berth: cannot refresh the usage figures in a sandbox's /proc: {error}");
            }
            work()
        })
    }

    /// A mounted file cannot be replaced, so it is overwritten. If that fails, the old figures
    /// stay.
    fn refresh(&self, usage: &str) {
        for (path, file) in &self.files {
            let text = match *path {
                MEMINFO => Some(render_meminfo(self.memory_bytes, usage)),
                STAT => fs::read_to_string(STAT).ok().map(|host| filter_stat(&host, &self.cpus)),
                _ => None,
            };
            if let Some(text) = text {
                let written = file.write_all_at(text.as_bytes(), 0);
                let _ = written.and_then(|()| file.set_len(text.len() as u64));
            }
        }
    }
}

impl Drop for ProcView {
    fn drop(&mut self) {
        let mut pinned = pinned();
        for cpu in &self.cpus {
            if let Some(index) = pinned.iter().position(|other| other == cpu) {
                pinned.swap_remove(index);
            }
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The `count` processors with the fewest containers pinned to them. `offset` breaks ties.
fn least_used(
    mut available: Vec<usize>,
    pinned: &[usize],
    count: usize,
    offset: usize,
) -> Vec<usize> {
    let first = offset % available.len();
    available.rotate_left(first);
    available.sort_by_cached_key(|cpu| pinned.iter().filter(|other| *other == cpu).count());
    available.truncate(count);
    available.sort_unstable();
    available
}

/// Renders `/proc/render_meminfo` from `usage`, which is a `memory.filter_stat` of cgroup v1 or v2.
/// The result always has the same length.
fn render_meminfo(limit: u64, usage: &str) -> String {
    let either = |v1, v2| parse_field(usage, v1).max(parse_field(usage, v2));
    let anonymous = either("rss", "anon");
    let cached = either("cache", "file");
    let shared = parse_field(usage, "shmem");
    let fields = [
        ("MemTotal:", limit),
        ("MemFree:", limit.saturating_sub(anonymous + cached)),
        ("MemAvailable:", limit.saturating_sub(anonymous + shared)),
        ("Buffers:", 0),
        ("Cached:", cached),
        ("SwapCached:", 0),
        ("Active:", parse_field(usage, "active_anon") + parse_field(usage, "active_file")),
        ("Inactive:", parse_field(usage, "inactive_anon") + parse_field(usage, "inactive_file")),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", either("dirty", "file_dirty")),
        ("AnonPages:", anonymous),
        ("Mapped:", either("mapped_file", "file_mapped")),
        ("Shmem:", shared),
        ("Slab:", 0),
        ("SReclaimable:", 0),
    ];
    fields.map(|(name, bytes)| format!("{name:14}{:10} kB\n", bytes >> 10)).concat()
}

/// The host's file without the other processors' paragraphs.
fn filter_cpuinfo(host: &str, cpus: &[usize]) -> String {
    let processor = |paragraph: &str| {
        paragraph.strip_prefix("processor")?.split_whitespace().nth(1)?.parse().ok()
    };
    host.split_inclusive("\n\n")
        .filter(|paragraph| processor(paragraph).is_none_or(|cpu| cpus.contains(&cpu)))
        .collect()
}

/// The host's file without the other processors' lines, and with the total of those that remain.
fn filter_stat(host: &str, cpus: &[usize]) -> String {
    let mut total = [0_u64; 10];
    let mut kept = String::new();
    for line in host.lines() {
        let mut words = line.split_whitespace();
        if let Some(cpu) = words.next().and_then(|name| name.strip_prefix("cpu")) {
            if !cpu.parse().is_ok_and(|cpu| cpus.contains(&cpu)) {
                continue;
            }
            total.iter_mut().zip(words).for_each(|(sum, ticks)| *sum += ticks.parse().unwrap_or(0));
        }
        kept.extend([line, "\n"]);
    }
    format!("cpu  {}\n{kept}", total.map(|ticks| ticks.to_string()).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_least_used_processors() {
        assert_eq!(least_used(vec![0, 1, 2, 3], &[0, 0, 1, 3], 2, 0), [1, 2]);
        assert_eq!(least_used(vec![4, 5, 6, 7], &[], 2, 7), [4, 7]);
    }

    #[test]
    fn memory_reads_the_same_from_both_versions_of_cgroups() {
        let v1 = render_meminfo(8 << 20, "cache 2097152\nrss 1048576\nrss_huge 0\nshmem 1048576\n");
        assert_eq!(
            v1,
            render_meminfo(8 << 20, "anon 1048576\nfile 2097152\nshmem 1048576\nfile_thp 0\n")
        );
        assert_eq!(
            ["MemTotal:", "MemFree:", "MemAvailable:"].map(|key| parse_field(&v1, key)),
            [8192, 5120, 6144]
        );
        assert_eq!(v1.len(), render_meminfo(8 << 20, "").len());
    }

    #[test]
    fn other_processors_are_left_out() {
        let host = "cpu  9 9 9\ncpu0 1 2 3\ncpu1 4 4 4\ncpu2 4 3 2\nbtime 7\n";
        assert_eq!(
            filter_stat(host, &[0, 2]),
            "cpu  5 5 5 0 0 0 0 0 0 0\ncpu0 1 2 3\ncpu2 4 3 2\nbtime 7\n"
        );
        let host =
            "processor\t: 0\nflags\t: a\n\nprocessor\t: 1\nflags\t: b\n\nHardware\t: board\n";
        assert_eq!(filter_cpuinfo(host, &[1]), "processor\t: 1\nflags\t: b\n\nHardware\t: board\n");
    }
}
