//! Finds and signals every process that one run of a hook started.

use std::collections::HashSet;
use std::fs::{self, DirEntry};

use rustix::process::{Pid, Signal};

/// Every process of one run inherits this variable. So a process that has left both its group and
/// its parent is still found.
pub(crate) const RUN_ID_VARIABLE: &str = "BERTH_HOOK_RUN";

/// The processes of one run. They are killed on drop, unless [`Self::release`] was called.
pub(crate) struct ProcessTree {
    group: Option<Pid>,
    run_id: String,
}

struct Process {
    pid: i32,
    parent: i32,
    /// Whether the process is in the run's group, or has the run's id.
    is_member: bool,
}

impl ProcessTree {
    /// `leader` leads a process group, and has `run_id` in [`RUN_ID_VARIABLE`].
    pub(crate) fn new(leader: Option<u32>, run_id: String) -> Self {
        Self { group: leader.and_then(|id| Pid::from_raw(id as i32)), run_id }
    }

    /// Lets the remaining processes run on.
    pub(crate) fn release(mut self) {
        self.group = None;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pids().is_empty()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        for pid in self.pids().into_iter().filter_map(Pid::from_raw) {
            // The process may have exited since it was listed.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    fn pids(&self) -> HashSet<i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes: Vec<_> = entries.filter_map(|entry| self.read_process(&entry)).collect();
        members_and_descendants(&processes)
    }

    /// `None` for a zombie, and for an entry of `/proc` that is not a process.
    fn read_process(&self, entry: &DirEntry) -> Option<Process> {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state, the parent and the group follow the program's name, which is in brackets.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let [state, parent, group, ..] = fields[..] else { return None };
        if state == "Z" {
            return None;
        }
        let marker = format!("{RUN_ID_VARIABLE}={}", self.run_id);
        let environ = fs::read(entry.path().join("environ")).unwrap_or_default();
        let has_run_id = environ.split(|byte| *byte == 0).any(|pair| pair == marker.as_bytes());
        let is_member = has_run_id || group.parse() == Ok(Pid::as_raw(self.group));
        Some(Process { pid, parent: parent.parse().ok()?, is_member })
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if self.group.is_some() {
            self.signal(Signal::KILL);
        }
    }
}

fn members_and_descendants(processes: &[Process]) -> HashSet<i32> {
    let mut found = HashSet::new();
    loop {
        let count = found.len();
        for process in processes {
            if process.is_member || found.contains(&process.parent) {
                found.insert(process.pid);
            }
        }
        if found.len() == count {
            return found;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_of_members_are_found_in_any_order_and_other_processes_are_not() {
        let processes = [(2, 3, false), (3, 9, false), (9, 1, true), (10, 1, false)]
            .map(|(pid, parent, is_member)| Process { pid, parent, is_member });
        assert_eq!(members_and_descendants(&processes), [2, 3, 9].into());
    }
}
