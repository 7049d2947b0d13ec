//! Runs an operator's script, and kills everything that the script started if it times out.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::process_tree::{ProcessTree, RUN_ID_VARIABLE};
use crate::redact;

/// How much of the end of a hook's stderr goes into its failure message.
const TAIL_BYTES: usize = 2 << 10;
const MAX_LINE_BYTES: u64 = 64 << 10;

/// How long to wait for the rest of stderr after a hook exits. A background process may keep the
/// pipe open for ever.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

/// The worker's secrets, which no hook inherits.
const SECRET_VARIABLES: [&str; 2] =
    ["SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET", "SELF_HOSTED_RUNNER_POOL_SECRET"];

/// An executable file that the operator provides.
#[derive(Clone, Debug)]
pub struct Hook {
    name: &'static str,
    path: PathBuf,
}

/// How a run of a hook ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookExit {
    /// The hook exited with this status.
    Exited(i32),
    /// A signal killed the hook.
    Signalled,
    /// The hook ran past its timeout.
    TimedOut,
    /// The hook could not be started.
    NotStarted,
}

/// The result of one run of a hook.
#[derive(Debug)]
pub struct HookOutcome {
    /// How the run ended.
    pub exit: HookExit,
    /// A message with the exit status and the end of stderr. `None` if the hook succeeded.
    pub failure: Option<String>,
}

impl Hook {
    /// Looks for the hook `name` in `dir`. Returns `None` if there is no such file. A file that
    /// cannot be run is an error, because the hook may be a security check.
    pub fn find(dir: &Path, name: &'static str) -> io::Result<Option<Self>> {
        let path = std::path::absolute(dir.join(name))?;
        if !dir.is_dir() {
            return Err(io::Error::other(format!(
                "the hooks folder {} does not exist. Create it, or correct --hooks-dir",
                dir.display()
            )));
        }
        path.symlink_metadata().is_ok().then(|| Self::at(name, path)).transpose()
    }

    /// Uses the file at `path` as the hook `name`. Fails if the kernel could not run the file.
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
                "cannot run, because it has CRLF line endings or a byte-order mark. Save it with \
                 LF line endings and no byte-order mark",
            );
        }
        Ok(Self { name, path })
    }

    /// The hook's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs the hook with these extra environment variables, and logs its output with credentials
    /// redacted. Processes that the hook leaves running when it exits are not killed.
    ///
    /// After `limit`, all of the hook's processes get SIGTERM, and `grace` later they get SIGKILL.
    /// Dropping the future kills them at once.
    pub async fn run(
        &self,
        variables: Vec<(String, OsString)>,
        limit: Duration,
        grace: Duration,
    ) -> HookOutcome {
        let run_id = fastrand::u128(..).to_string();
        let mut command = tokio::process::Command::new(&self.path);
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for name in SECRET_VARIABLES {
            command.env_remove(name);
        }
        let mut child = match command.envs(variables).env(RUN_ID_VARIABLE, &run_id).spawn() {
            Ok(child) => child,
            Err(error) => return self.outcome(HookExit::NotStarted, &error.to_string()),
        };
        let tree = ProcessTree::new(child.id(), run_id);
        let (tail_sender, stderr_tail) = watch::channel(String::new());
        // These tasks read for as long as any process has the pipes open, so that a background
        // process does not die of SIGPIPE.
        if let Some(stdout) = child.stdout.take() {
            tokio::spawn(log_output(self.name, stdout, None).in_current_span());
        }
        let stderr_task = child.stderr.take().map(|stderr| {
            tokio::spawn(log_output(self.name, stderr, Some(tail_sender)).in_current_span())
        });

        let exit = match timeout(limit, child.wait()).await {
            Ok(status) => status
                .ok()
                .and_then(|status| status.code())
                .map_or(HookExit::Signalled, HookExit::Exited),
            Err(_) => {
                tree.signal(Signal::TERM);
                let ended = async {
                    let _ = child.wait().await;
                    while !tree.is_empty() {
                        sleep(Duration::from_millis(50)).await;
                    }
                };
                let _ = timeout(grace, ended).await;
                tree.signal(Signal::KILL);
                HookExit::TimedOut
            }
        };
        tree.release();
        if let Some(task) = stderr_task.filter(|_| exit != HookExit::Exited(0)) {
            let _ = timeout(OUTPUT_GRACE, task).await;
        }
        self.outcome(exit, &stderr_tail.borrow())
    }

    fn outcome(&self, exit: HookExit, stderr: &str) -> HookOutcome {
        let how = match exit {
            HookExit::Exited(0) => return HookOutcome { exit, failure: None },
            HookExit::Exited(status) => format!("exited with status {status}"),
            HookExit::Signalled => "was killed".into(),
            HookExit::TimedOut => "timed out".into(),
            HookExit::NotStarted => "could not be started".into(),
        };
        let failure = format!("the {} hook {how}: {}", self.name, stderr.trim());
        HookOutcome { exit, failure: Some(failure.trim_end_matches([':', ' ']).into()) }
    }
}

/// Logs each line of `pipe`. If `tail` is given, it always has the last [`TAIL_BYTES`].
async fn log_output(name: &str, pipe: impl AsyncRead + Unpin, tail: Option<watch::Sender<String>>) {
    let mut pipe = BufReader::new(pipe);
    let mut line = Vec::new();
    while (&mut pipe)
        .take(MAX_LINE_BYTES)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_the_kernel_would_not_run_is_refused_with_the_cause() {
        let dir = tempfile::tempdir().unwrap();
        let find = |text: &str, mode| {
            let path = dir.path().join("checkout");
            std::fs::write(&path, text)
                .and_then(|()| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)))
                .unwrap();
            Hook::find(dir.path(), "checkout")
                .map(|hook| hook.is_some())
                .map_err(|error| error.to_string())
        };
        assert_eq!(find("#!/bin/sh\n", 0o755), Ok(true));
        assert!(find("#!/bin/sh\n", 0o644).unwrap_err().contains("chmod"));
        assert!(find("#!/bin/sh\r\n", 0o755).unwrap_err().contains("CRLF"));
        assert!(Hook::find(dir.path(), "command").unwrap().is_none());
    }
}
