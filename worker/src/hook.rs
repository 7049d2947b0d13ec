//! Running an operator's script, and ending all that it started if it overstays.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::redact;

const TAIL_BYTES: usize = 2 << 10;
const MAX_LINE: u64 = 64 << 10;

/// How long its output may stay open after it has exited, held by something that it left running.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

/// Every process of one run inherits this variable, so one that has left its group and its parent
/// is still found.
const MARK_VARIABLE: &str = "BERTH_HOOK_RUN";

/// No hook is given the secret of the process that runs it.
const WITHHELD: [&str; 2] =
    ["SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET", "SELF_HOSTED_RUNNER_POOL_SECRET"];

#[derive(Clone, Debug)]
pub struct Hook {
    name: &'static str,
    path: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEnd {
    Exited(i32),
    Signalled,
    TimedOut,
    NotStarted,
}

#[derive(Debug)]
pub struct HookOutcome {
    pub end: HookEnd,
    /// Says how it ended, with the end of its stderr. `None` if it succeeded.
    pub failure: Option<String>,
}

impl Hook {
    /// `None` if the folder has no file of this name. One that cannot be run is an error, since it
    /// may be a guard.
    pub fn find(folder: &Path, name: &'static str) -> io::Result<Option<Self>> {
        let path = std::path::absolute(folder.join(name))?;
        if !folder.is_dir() {
            return Err(io::Error::other(format!(
                "the hooks folder {} does not exist",
                folder.display()
            )));
        }
        path.symlink_metadata().is_ok().then(|| Self::at(name, path)).transpose()
    }

    pub fn at(name: &'static str, path: PathBuf) -> io::Result<Self> {
        let refuse = |why: &str| Err(io::Error::other(format!("{} {why}", path.display())));
        if !path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        {
            return refuse("is not an executable file. If it exists, run chmod +x on it");
        }
        let mut start = Vec::new();
        // A program need not be readable.
        let _ = std::fs::File::open(&path)
            .and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, 256), &mut start));
        let first_line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if start.starts_with("\u{feff}".as_bytes())
            || (start.starts_with(b"#!") && first_line.ends_with(b"\r"))
        {
            return refuse(
                "has a byte-order mark or CRLF line ends, with which the kernel cannot run it. Save it with LF and no mark",
            );
        }
        Ok(Self { name, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its output goes to the log, without credentials. What it leaves running when it exits is
    /// left alone.
    ///
    /// After `limit` all its processes get SIGTERM, and after `grace` more SIGKILL. Cancelling this
    /// kills them at once.
    pub async fn run(
        &self,
        variables: Vec<(String, OsString)>,
        limit: Duration,
        grace: Duration,
    ) -> HookOutcome {
        let (mut command, mark) =
            (tokio::process::Command::new(&self.path), fastrand::u128(..).to_string());
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        WITHHELD.iter().for_each(|name| _ = command.env_remove(name));
        let mut child = match command.envs(variables).env(MARK_VARIABLE, &mark).spawn() {
            Ok(child) => child,
            Err(error) => return self.outcome(HookEnd::NotStarted, &error.to_string()),
        };
        let mut tree = Tree { group: child.id().and_then(|id| Pid::from_raw(id as i32)), mark };
        let (tail, said) = tokio::sync::watch::channel(String::new());
        // These go on for as long as anything holds the pipes, so that it does not die of a closed
        // one.
        child.stdout.take().map(|stdout| tokio::spawn(log(self.name, stdout, None)));
        let stderr =
            child.stderr.take().map(|stderr| tokio::spawn(log(self.name, stderr, Some(tail))));

        let end = match timeout(limit, child.wait()).await {
            Ok(status) => status
                .ok()
                .and_then(|status| status.code())
                .map_or(HookEnd::Signalled, HookEnd::Exited),
            Err(_) => {
                tree.signal(Signal::TERM);
                let ended = async {
                    let _ = child.wait().await;
                    while !tree.processes().is_empty() {
                        sleep(Duration::from_millis(50)).await;
                    }
                };
                let _ = timeout(grace, ended).await;
                tree.signal(Signal::KILL);
                HookEnd::TimedOut
            }
        };
        tree.group = None;
        if let Some(stderr) = stderr.filter(|_| end != HookEnd::Exited(0)) {
            let _ = timeout(OUTPUT_GRACE, stderr).await;
        }
        self.outcome(end, &said.borrow())
    }

    fn outcome(&self, end: HookEnd, said: &str) -> HookOutcome {
        let how = match end {
            HookEnd::Exited(0) => return HookOutcome { end, failure: None },
            HookEnd::Exited(status) => format!("exited with status {status}"),
            HookEnd::Signalled => "was killed".into(),
            HookEnd::TimedOut => "timed out".into(),
            HookEnd::NotStarted => "could not be started".into(),
        };
        let failure = format!("the {} hook {how}: {}", self.name, said.trim());
        HookOutcome { end, failure: Some(failure.trim_end_matches([':', ' ']).into()) }
    }
}

async fn log(
    name: &str,
    pipe: impl AsyncRead + Unpin,
    tail: Option<tokio::sync::watch::Sender<String>>,
) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while (&mut pipe)
        .take(MAX_LINE)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|length| length > 0)
    {
        let text = redact(&String::from_utf8_lossy(&std::mem::take(&mut line)));
        tracing::info!(target: "hook", "{name}: {}", text.trim_end());
        if let Some(tail) = &tail {
            tail.send_modify(|tail| {
                tail.push_str(&text);
                tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
            });
        }
    }
}

/// The processes of one run. Dropping it kills them, unless the run has ended.
struct Tree {
    group: Option<Pid>,
    mark: String,
}

impl Tree {
    /// Those in its group or with its mark, and all their descendants.
    fn processes(&self) -> HashSet<i32> {
        let (mark, group) = (format!("{MARK_VARIABLE}={}", self.mark), Pid::as_raw(self.group));
        let read = |entry: std::fs::DirEntry| {
            let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
            let status = std::fs::read(entry.path().join("stat")).ok()?;
            // The state, the parent and the group follow the program's name, which is in brackets.
            let fields: Vec<_> = str::from_utf8(status.rsplit(|byte| *byte == b')').next()?)
                .ok()?
                .split_whitespace()
                .collect();
            let [state, parent, its_group, ..] = fields[..] else { return None };
            let variables = std::fs::read(entry.path().join("environ")).unwrap_or_default();
            let is_marked =
                variables.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes());
            (state != "Z").then_some((
                pid,
                parent.parse::<i32>().ok()?,
                is_marked || its_group.parse() == Ok(group),
            ))
        };
        let all: Vec<_> =
            std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect();
        let mut found = HashSet::new();
        while all.iter().any(|(pid, parent, is_ours)| {
            (*is_ours || found.contains(parent)) && found.insert(*pid)
        }) {}
        found
    }

    fn signal(&self, signal: Signal) {
        for pid in self.processes().into_iter().filter_map(Pid::from_raw) {
            // It may have ended meanwhile.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if self.group.is_some() {
            self.signal(Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_the_kernel_would_not_run_is_refused_with_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        let find = |text: &str, mode| {
            let path = folder.path().join("checkout");
            std::fs::write(&path, text)
                .and_then(|()| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)))
                .unwrap();
            Hook::find(folder.path(), "checkout")
                .map(|hook| hook.is_some())
                .map_err(|error| error.to_string())
        };
        assert_eq!(find("#!/bin/sh\n", 0o755), Ok(true));
        assert!(find("#!/bin/sh\n", 0o644).unwrap_err().contains("chmod"));
        assert!(find("#!/bin/sh\r\n", 0o755).unwrap_err().contains("CRLF"));
        assert!(Hook::find(folder.path(), "command").unwrap().is_none());
    }
}
