//! Reads `/proc`. A process that exits while it is being read is left out.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

pub(crate) fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|number| *number > 0)?)
}

fn all_pids() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

fn proc_dir(process: Pid) -> PathBuf {
    format!("/proc/{}", process.as_raw_pid()).into()
}

/// A field of `stat`, where 0 is the state. The state follows the program's name, which is in
/// brackets and may contain any byte.
fn stat_field(task: PathBuf, index: usize) -> Option<String> {
    let status = fs::read(task.join("stat")).ok()?;
    str::from_utf8(status.rsplit(|byte| *byte == b')').next()?)
        .ok()?
        .split_whitespace()
        .nth(index)
        .map(str::to_owned)
}

/// The processes in the user namespace of a container's `init`. Docker gives its containers other
/// pid namespaces, but no sandbox can create a user namespace.
pub(crate) fn in_namespace_of(init: Pid) -> Vec<Pid> {
    let namespace = |process| fs::read_link(proc_dir(process).join("ns/user")).ok();
    namespace(init).map_or(Vec::new(), |wanted| {
        all_pids().filter(|other| namespace(*other).as_ref() == Some(&wanted)).collect()
    })
}

/// The processes of the session that `leader` made, even if that has exited.
pub(crate) fn in_session(leader: Pid) -> Vec<Pid> {
    let session = |process| parse_pid(&stat_field(proc_dir(process), 3)?);
    all_pids().filter(|process| session(*process) == Some(leader)).collect()
}

/// The processes in a cgroup and in the cgroups below it.
pub(crate) fn in_cgroup(cgroup: &Path) -> Vec<Pid> {
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below = fs::read_dir(cgroup)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir());
    members.lines().filter_map(parse_pid).chain(below.flat_map(|child| in_cgroup(&child))).collect()
}

/// A process's children, in the order of their ids.
pub(crate) fn children(root: Pid) -> Vec<Pid> {
    all_pids()
        .filter(|process| {
            stat_field(proc_dir(*process), 1).and_then(|parent| parse_pid(&parent)) == Some(root)
        })
        .collect()
}

/// The parent of a process that has a controlling terminal.
pub(crate) fn parent_if_on_terminal(process: Pid) -> Option<Pid> {
    stat_field(proc_dir(process), 4).filter(|terminal| terminal != "0")?;
    parse_pid(&stat_field(proc_dir(process), 1)?)
}

/// A process's `comm`.
pub(crate) fn name(process: Pid) -> String {
    String::from_utf8_lossy(&fs::read(proc_dir(process).join("comm")).unwrap_or_default())
        .trim_end()
        .to_owned()
}

/// The first 200 characters of a process's command line.
pub(crate) fn command_line(process: Pid) -> String {
    let words = fs::read(proc_dir(process).join("cmdline")).unwrap_or_default();
    format!("{:.200}", String::from_utf8_lossy(&words).replace(char::is_control, " ").trim_end())
}

/// A process's descendants. Parents come before their children.
pub(crate) fn descendants(root: Pid) -> Vec<Pid> {
    let parents: Vec<_> = all_pids()
        .filter_map(|process| Some((process, parse_pid(&stat_field(proc_dir(process), 1)?)?)))
        .collect();
    let mut found = vec![root];
    let mut searched = 0;
    while let Some(ancestor) = found.get(searched).copied() {
        found.extend(
            parents
                .iter()
                .filter(|(child, parent)| *parent == ancestor && *child != root)
                .map(|(child, _)| child),
        );
        searched += 1;
    }
    found.split_off(1)
}

/// The state letter of each thread of a process.
pub(crate) fn thread_states(process: Pid) -> Vec<u8> {
    let threads = fs::read_dir(proc_dir(process).join("task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| stat_field(thread.path(), 0)?.bytes().next()).collect()
}

/// The number after `key`, on the line that starts with `key`. It is 0 if there is no such line.
pub(crate) fn parse_field(text: &str, key: &str) -> u64 {
    let mut lines = text.lines().map(str::split_whitespace);
    lines
        .find_map(|mut words| (words.next()? == key).then(|| words.next()?.parse().ok())?)
        .unwrap_or(0)
}

/// The `oom_score_adj` for a sandbox, so that the kernel kills in a sandbox first when the whole
/// host runs out of memory. It is never below this process's score, which only root could set.
pub(crate) fn sandbox_oom_score() -> i32 {
    let text = fs::read_to_string("/proc/self/oom_score_adj").unwrap_or_default();
    (text.trim().parse().unwrap_or(0) + 800).clamp(800, 1000)
}
