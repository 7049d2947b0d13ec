//! Lists a container's processes from its own `/proc`, so that the cost does not grow with the
//! number of containers.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use berth_tree::path_of;
use rustix::process::{Pid, Signal};

use crate::error::{Result, Step};
use crate::syscalls::page_size;

/// A handle on a container's `/proc`.
pub(super) struct Tasks {
    pub(super) init: Pid,
    proc: File,
    /// The container's `/dev/shm`, `/dev` and scratch folder.
    pub(super) in_memory: Vec<File>,
}

/// One process, at the moment it was listed.
pub(super) struct Task {
    dir: PathBuf,
    pub(super) is_init: bool,
    /// Whether the process is running or waiting for a disk.
    pub(super) is_busy: bool,
    pub(super) threads: u64,
    /// The processor time of the process and of its children that have exited.
    pub(super) ticks: u64,
    pub(super) resident_bytes: u64,
}

pub(super) struct OpenFile {
    /// The file's path in the container, as `/proc` shows it.
    pub(super) name: PathBuf,
    pub(super) is_writable: bool,
    pub(super) metadata: Metadata,
}

impl Tasks {
    /// Must be called before the container runs any command, which could move these folders.
    pub(super) fn of(init: Pid) -> Result<Self> {
        let open = |path: &str| {
            File::open(format!("/proc/{}/root{path}", init.as_raw_pid()))
                .step("watch the container's processes")
        };
        let in_memory = ["/dev/shm", "/dev", crate::SCRATCH_DIR]
            .into_iter()
            .map(open)
            .collect::<Result<_>>()?;
        Ok(Self { init, proc: open("/proc")?, in_memory })
    }

    pub(super) fn list(&self) -> Vec<Task> {
        let entries = fs::read_dir(path_of(&self.proc)).into_iter().flatten().flatten();
        let processes = entries
            .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        processes
            .filter_map(|entry| {
                Task::parse(entry.path(), &fs::read(entry.path().join("stat")).ok()?)
            })
            .collect()
    }

    /// Kills every process except the init. Repeating catches children that were forked meanwhile.
    pub(super) fn kill_all(&self) {
        for _ in 0..3 {
            self.list().iter().for_each(Task::kill);
        }
    }
}

impl Task {
    fn parse(dir: PathBuf, stat: &[u8]) -> Option<Self> {
        // The program's name is in brackets, and may hold any byte.
        let fields: Vec<_> = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?)
            .ok()?
            .split_whitespace()
            .collect();
        let number = |index: usize| {
            fields.get(index).and_then(|field| field.parse::<u64>().ok()).unwrap_or(0)
        };
        let mut task = Self {
            is_init: dir.ends_with("1"),
            is_busy: matches!(fields.first(), Some(&("R" | "D"))),
            threads: number(17),
            ticks: (11..=14).map(number).sum(),
            resident_bytes: number(21) * page_size(),
            dir,
        };
        // Once a process's first thread has exited, `stat` shows no memory. A huge value forces an
        // exact measurement through another thread.
        if fields.first() == Some(&"Z") && task.threads > 1 {
            task.resident_bytes = u64::MAX >> 24;
        }
        Some(task)
    }

    /// The folder of a thread that is still running.
    fn live_dir(&self) -> PathBuf {
        let threads = fs::read_dir(self.dir.join("task")).into_iter().flatten().flatten();
        threads
            .map(|thread| thread.path())
            .find(|path| path.join("cwd").read_link().is_ok())
            .unwrap_or(self.dir.clone())
    }

    /// Kills the process, unless it is the init: the session and its files must survive.
    pub(super) fn kill(&self) {
        if let (false, Ok(process)) = (self.is_init, File::open(&self.dir)) {
            // The process may have exited since it was listed.
            let _ = rustix::process::pidfd_send_signal(process, Signal::KILL);
        }
    }

    /// The process's private memory and shared memory. A page that several processes map is divided
    /// among them.
    pub(super) fn memory(&self) -> (u64, u64) {
        let text = fs::read_to_string(self.live_dir().join("smaps_rollup")).unwrap_or_default();
        let bytes = |key| crate::procfs::parse_field(&text, key) << 10;
        (bytes("Pss_Anon:") + bytes("SwapPss:"), bytes("Pss_Shmem:"))
    }

    pub(super) fn open_files(&self) -> impl Iterator<Item = OpenFile> + use<> {
        fs::read_dir(self.live_dir().join("fd")).into_iter().flatten().flatten().filter_map(
            |entry| {
                let name = entry.path().read_link().ok().filter(|name| name.is_absolute())?;
                let metadata = entry.path().metadata().ok().filter(Metadata::is_file)?;
                // The link's own mode shows how the file was opened.
                Some(OpenFile {
                    name,
                    is_writable: entry.metadata().ok()?.mode() & 0o200 != 0,
                    metadata,
                })
            },
        )
    }
}

impl OpenFile {
    pub(super) fn is_memfd(&self) -> bool {
        self.name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
    }

    pub(super) fn id(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.metadata.blocks() * 512
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pid: &str, state: &str) -> Task {
        let stat = format!("{pid} (a) R (b) {state} 1 1 1 0 0 0 0 0 0 0 1 2 3 4 20 0 5 0 0 0 7");
        Task::parse(PathBuf::from("/proc").join(pid), stat.as_bytes()).unwrap()
    }

    #[test]
    fn a_programs_name_cannot_forge_its_figures() {
        let task = parse("21", "S");
        assert_eq!((task.ticks, task.threads, task.resident_bytes), (10, 5, 7 * page_size()));
        assert!(!task.is_busy && !task.is_init && parse("1", "S").is_init);
    }

    #[test]
    fn a_zombie_with_running_threads_forces_an_exact_measurement() {
        assert!(parse("21", "Z").resident_bytes > 1 << 39);
    }
}
