//! What /proc says of other processes. One that ends meanwhile is left out.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

pub(crate) fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|number| *number > 0)?)
}

fn all() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| pid(entry.file_name().to_str()?))
}

fn folder(process: Pid) -> PathBuf {
    format!("/proc/{}", process.as_raw_pid()).into()
}

/// A field of `stat`, counted from the state. That follows the program's name, which is in brackets
/// and may hold any byte.
fn field(task: PathBuf, at: usize) -> Option<String> {
    let status = fs::read(task.join("stat")).ok()?;
    str::from_utf8(status.rsplit(|byte| *byte == b')').next()?)
        .ok()?
        .split_whitespace()
        .nth(at)
        .map(str::to_owned)
}

/// With its init, all of a namespace has ended.
pub(crate) fn in_namespace_of(init: Pid) -> Vec<Pid> {
    let namespace = |process| fs::read_link(folder(process).join("ns/pid")).ok();
    namespace(init).map_or(Vec::new(), |own| {
        all().filter(|other| namespace(*other).as_ref() == Some(&own)).collect()
    })
}

/// With those in the cgroups below it.
pub(crate) fn in_cgroup(cgroup: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below = fs::read_dir(cgroup)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir());
    own.lines().filter_map(pid).chain(below.flat_map(|child| in_cgroup(&child))).collect()
}

/// In the order of their ids.
pub(crate) fn children(of: Pid) -> Vec<Pid> {
    all()
        .filter(|process| field(folder(*process), 1).and_then(|parent| pid(&parent)) == Some(of))
        .collect()
}

pub(crate) fn name(process: Pid) -> String {
    String::from_utf8_lossy(&fs::read(folder(process).join("comm")).unwrap_or_default())
        .trim_end()
        .to_owned()
}

/// Its first 200 characters.
pub(crate) fn command_line(process: Pid) -> String {
    let words = fs::read(folder(process).join("cmdline")).unwrap_or_default();
    format!("{:.200}", String::from_utf8_lossy(&words).replace(char::is_control, " ").trim_end())
}

pub(crate) fn descendants(of: Pid) -> Vec<Pid> {
    let parents: Vec<_> =
        all().filter_map(|process| Some((process, pid(&field(folder(process), 1)?)?))).collect();
    let (mut found, mut searched) = (vec![of], 0);
    while let Some(ancestor) = found.get(searched).copied() {
        found.extend(
            parents
                .iter()
                .filter(|(child, parent)| *parent == ancestor && *child != of)
                .map(|(child, _)| child),
        );
        searched += 1;
    }
    found.split_off(1)
}

pub(crate) fn thread_states(process: Pid) -> Vec<u8> {
    let threads = fs::read_dir(folder(process).join("task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| field(thread.path(), 0)?.bytes().next()).collect()
}
