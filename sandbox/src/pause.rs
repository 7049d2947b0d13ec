//! Pauses a session's processes, for a checkpoint or a measurement.
//!
//! cgroup v1's freezer is not used. A process that it has frozen cannot be killed, so a crash would
//! leave that process behind.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

use crate::{cancel, procfs};

const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long to wait for a signalled process to leave a system call. A process that waits for its
/// child after `vfork` never leaves.
const SYSTEM_CALL_GRACE: Duration = Duration::from_secs(1);

const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Paused processes, which resume on drop.
pub(crate) struct Paused {
    freezer: Option<PathBuf>,
    /// The processes that got SIGSTOP, in order. One that was stopped already is not listed, and so
    /// stays stopped.
    stopped: Vec<Pid>,
    processes: Vec<Pid>,
}

impl Paused {
    /// Freezes the container's cgroup v2, which its processes cannot notice. Without such a cgroup,
    /// uses SIGSTOP.
    pub(crate) fn container(init: Pid, cgroup: Option<PathBuf>) -> io::Result<Self> {
        let freezer = cgroup.filter(|cgroup| fs::write(cgroup.join("cgroup.freeze"), "1").is_ok());
        Self::new(freezer, || procfs::in_namespace_of(init))
    }

    /// Stops the descendants of a process with SIGSTOP.
    pub(crate) fn descendants(ancestor: Pid) -> io::Result<Self> {
        Self::new(None, || procfs::descendants(ancestor))
    }

    #[cfg(test)]
    pub(crate) fn nothing() -> Self {
        Self { freezer: None, stopped: Vec::new(), processes: Vec::new() }
    }

    fn new(freezer: Option<PathBuf>, list: impl Fn() -> Vec<Pid>) -> io::Result<Self> {
        let mut paused = Self { freezer, stopped: Vec::new(), processes: Vec::new() };
        let started = Instant::now();
        while !paused.try_pause(&list, started.elapsed())? {
            if started.elapsed() > PAUSE_TIMEOUT {
                return Err(io::Error::other(format!(
                    "the session's processes did not stop in {} seconds",
                    PAUSE_TIMEOUT.as_secs()
                )));
            }
            cancel::check()?;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(paused)
    }

    /// Signals the processes that still run, and returns whether all are paused.
    fn try_pause(&mut self, list: impl Fn() -> Vec<Pid>, waited: Duration) -> io::Result<bool> {
        if let Some(cgroup) = &self.freezer {
            let is_frozen = fs::read_to_string(cgroup.join("cgroup.events"))?.contains("frozen 1");
            self.processes = procfs::in_cgroup(cgroup);
            return Ok(is_frozen);
        }
        let earlier = std::mem::replace(&mut self.processes, list());
        // A process may have forked between being listed and being stopped.
        let mut is_paused = earlier == self.processes;
        let running: HashMap<_, _> = (self.processes.iter())
            .map(|process| (*process, procfs::thread_states(*process)))
            .filter(|(_, states)| states.iter().any(|state| !b"TtZX".contains(state)))
            .collect();
        for (process, states) in &running {
            is_paused &= waited > SYSTEM_CALL_GRACE && !states.contains(&b'R');
            // A shell that sees its job stop takes the terminal back from it. So on a terminal, a
            // parent stops before its children, and continues after them.
            let parent = procfs::parent_if_on_terminal(*process);
            if waited > SYSTEM_CALL_GRACE || parent.is_none_or(|pid| !running.contains_key(&pid)) {
                // The process may have exited since it was listed.
                let _ = kill_process(*process, Signal::STOP);
                if !self.stopped.contains(process) {
                    self.stopped.push(*process);
                }
            }
        }
        Ok(is_paused)
    }

    /// The files that the processes have mapped shared and writable, by their paths in the sandbox.
    pub(crate) fn mapped_files(&self) -> HashSet<PathBuf> {
        let mut files = HashSet::new();
        for process in &self.processes {
            let maps = fs::read(format!("/proc/{}/maps", process.as_raw_pid())).unwrap_or_default();
            for line in maps.split(|byte| *byte == b'\n') {
                if let Some([_, b'w', _, b's']) = line.split(|byte| *byte == b' ').nth(1)
                    && let Some(start) = line.iter().position(|byte| *byte == b'/')
                {
                    // The kernel writes a line feed as `\012`, and does not escape those four
                    // characters. So both readings are returned.
                    files.extend(
                        [line[start..].to_vec(), unescape(&line[start..])]
                            .map(|path| OsString::from_vec(path).into()),
                    );
                }
            }
        }
        files
    }
}

fn unescape(mut path: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let [first, rest @ ..] = path {
        let (byte, rest) = path.strip_prefix(br"\012").map_or((*first, rest), |rest| (b'\n', rest));
        plain.push(byte);
        path = rest;
    }
    plain
}

impl Drop for Paused {
    fn drop(&mut self) {
        if let Some(Err(error)) =
            self.freezer.as_ref().map(|cgroup| fs::write(cgroup.join("cgroup.freeze"), "0"))
        {
            eprintln!("berth: cannot thaw a container: {error}");
        }
        self.stopped
            .iter()
            .rev()
            .for_each(|process| kill_process(*process, Signal::CONT).unwrap_or_default());
    }
}
