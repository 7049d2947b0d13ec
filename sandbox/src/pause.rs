//! Holding a session's processes still.
//!
//! cgroup v1's freezer is not used: a process in it cannot be killed, so a crash would leave it
//! behind.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

use crate::{cancel, processes};

const PATIENCE: Duration = Duration::from_secs(30);

/// How long a stopped process may stay in a system call. One that waits for its child after `vfork`
/// never leaves.
const SYSTEM_CALL_GRACE: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_micros(200);

/// Dropping it lets them go on.
pub(crate) struct Paused {
    freezer: Option<PathBuf>,
    /// Those that were signalled. One that was stopped already stays so.
    stopped: HashSet<Pid>,
    processes: Vec<Pid>,
}

impl Paused {
    /// Uses the container's cgroup v2 if it has one, which its processes cannot notice, and
    /// otherwise signals.
    pub(crate) fn container(init: Pid, cgroup: Option<PathBuf>) -> io::Result<Self> {
        let freezer = cgroup.filter(|cgroup| fs::write(cgroup.join("cgroup.freeze"), "1").is_ok());
        Self::new(freezer, || processes::in_namespace_of(init))
    }

    pub(crate) fn descendants(of: Pid) -> io::Result<Self> {
        Self::new(None, || processes::descendants(of))
    }

    #[cfg(test)]
    pub(crate) fn nothing() -> Self {
        Self { freezer: None, stopped: HashSet::new(), processes: Vec::new() }
    }

    fn new(freezer: Option<PathBuf>, list: impl Fn() -> Vec<Pid>) -> io::Result<Self> {
        let (mut paused, began) =
            (Self { freezer, stopped: HashSet::new(), processes: Vec::new() }, Instant::now());
        while !paused.settle(&list, began.elapsed())? {
            if began.elapsed() > PATIENCE {
                return Err(io::Error::other("its processes do not stop"));
            }
            cancel::check()?;
            std::thread::sleep(POLL);
        }
        Ok(paused)
    }

    /// Returns whether all are still.
    fn settle(&mut self, list: impl Fn() -> Vec<Pid>, waited: Duration) -> io::Result<bool> {
        if let Some(cgroup) = &self.freezer {
            let is_frozen = fs::read_to_string(cgroup.join("cgroup.events"))?.contains("frozen 1");
            self.processes = processes::in_cgroup(cgroup);
            return Ok(is_frozen);
        }
        let earlier = std::mem::replace(&mut self.processes, list());
        // One may have forked between the listing and its own stop.
        let mut is_still = earlier == self.processes;
        for process in &self.processes {
            let states = processes::thread_states(*process);
            if states.iter().any(|state| !b"TtZX".contains(state)) {
                // It may have ended meanwhile.
                let _ = kill_process(*process, Signal::STOP);
                self.stopped.insert(*process);
                is_still &= waited > SYSTEM_CALL_GRACE && !states.contains(&b'R');
            }
        }
        Ok(is_still)
    }

    /// The files that they have mapped shared and writable, as they see them.
    pub(crate) fn mapped_files(&self) -> HashSet<PathBuf> {
        let mut files = HashSet::new();
        for process in &self.processes {
            let maps = fs::read(format!("/proc/{}/maps", process.as_raw_pid())).unwrap_or_default();
            for line in maps.split(|byte| *byte == b'\n') {
                if let Some([_, b'w', _, b's']) = line.split(|byte| *byte == b' ').nth(1)
                    && let Some(start) = line.iter().position(|byte| *byte == b'/')
                {
                    // The kernel writes a line feed as `\012`, and those four characters as
                    // themselves.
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
            .for_each(|process| kill_process(*process, Signal::CONT).unwrap_or_default());
    }
}
