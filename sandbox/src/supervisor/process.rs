//! The engine's handle on one supervisor process.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Request;
use crate::channel::Channel;
use crate::error::Result;
use crate::thread::{blocking, lock};

/// How many lines of the supervisor's stderr go into its exit reason.
const MAX_TAIL_LINES: usize = 4;
/// An older line of stderr is not about the supervisor's exit.
const MAX_TAIL_AGE: Duration = Duration::from_secs(10);

type Lines = VecDeque<(Instant, String)>;

/// A handle on a supervisor. It outlives the process, and can say why the process exited.
pub struct SupervisorProcess {
    pub(super) channel: Channel,
    /// The outer process, and the thread that reads its stderr. `None` in a pod, where the
    /// supervisor is not a child of this process.
    child: Mutex<Option<(Child, Option<JoinHandle<Lines>>)>>,
    exit_reason: OnceLock<Option<String>>,
}

impl SupervisorProcess {
    /// If the child's stderr is piped, it is copied to this process's stderr.
    pub(crate) fn new(channel: Channel, child: Option<Child>) -> Arc<Self> {
        let child = child.map(|mut child| {
            let spawn_relay =
                |stderr| std::thread::Builder::new().spawn(|| relay_stderr(stderr)).ok();
            let reader = child.stderr.take().and_then(spawn_relay);
            (child, reader)
        });
        Arc::new(Self { channel, child: Mutex::new(child), exit_reason: OnceLock::new() })
    }

    /// Sends a request, and returns its reply channel.
    pub(crate) fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Channel> {
        let (reply, theirs) = Channel::pair()?;
        self.channel.send(request, &[&[theirs.as_fd()], descriptors].concat())?;
        Ok(reply)
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.channel.is_closed()
    }

    /// Stops the supervisor if it still runs, and waits until its sandboxes are gone. Returns how
    /// it exited, if it was a child process.
    pub(crate) fn stop(&self) -> Option<&str> {
        self.channel.close_write();
        let wait = || {
            let (mut child, reader) = lock(&self.child).take()?;
            let status = child.wait().ok()?;
            let ended = Instant::now();
            let lines = reader.and_then(|reader| reader.join().ok()).unwrap_or_default();
            let recent = lines
                .into_iter()
                .filter(|(time, _)| *time + MAX_TAIL_AGE > ended)
                .map(|(_, line)| line);
            Some(describe_exit(status, &recent.collect::<Vec<_>>()))
        };
        self.exit_reason.get_or_init(wait).as_deref()
    }

    /// How the supervisor exited, as a sentence. `None` if it is alive.
    pub async fn exit_reason(self: &Arc<Self>) -> Option<String> {
        let supervisor = self.clone();
        blocking(move || {
            // A supervisor that is dying has closed some descriptors and not yet others, so only an
            // answer proves it alive.
            while !supervisor.has_exited() {
                if supervisor
                    .request(&Request::Ping, &[])
                    .and_then(|reply| reply.receive::<Result<()>>())
                    .is_ok()
                {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            Ok(supervisor.stop().map(str::to_owned))
        })
        .await
        .unwrap_or_default()
    }
}

/// Copies lines to this process's stderr until every writer has exited. Returns the last few.
fn relay_stderr(stderr: impl Read) -> Lines {
    let mut last = Lines::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()) {
        // The log may be on a full disk.
        let _ = std::io::stderr().write_all(&[&line[..], b"\n"].concat());
        let text = String::from_utf8_lossy(&line).replace(char::is_control, " ");
        if !text.trim().is_empty() {
            last.push_back((Instant::now(), format!("{:.300}", text.trim())));
            last.drain(..last.len().saturating_sub(MAX_TAIL_LINES));
        }
    }
    last
}

/// The outer process exits as a shell does, with 128 added to the signal that ended the supervisor.
fn describe_exit(status: ExitStatus, last_lines: &[String]) -> String {
    let how =
        match status.signal().or(status.code().filter(|code| *code > 128).map(|code| code - 128)) {
            Some(signal) => format!(
                "was killed by {}",
                ExitStatus::from_raw(signal).to_string().replace(':', "")
            ),
            None => format!("exited with status {}", status.code().unwrap_or_default()),
        };
    let output = if last_lines.is_empty() {
        String::new()
    } else {
        format!(". Its last output: {}", last_lines.join(" / "))
    };
    format!("berth's sandbox supervisor {how}{output}")
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn an_exit_reason_has_the_signal_or_status_and_the_last_lines() {
        for (script, expected) in [
            ("kill -KILL $$", "was killed by signal 9 (SIGKILL)"),
            (
                "echo stack overflow >&2; exit 134",
                "was killed by signal 6 (SIGABRT). Its last output: stack overflow",
            ),
            ("seq 6 >&2; exit 101", "exited with status 101. Its last output: 3 / 4 / 5 / 6"),
        ] {
            let child = Command::new("sh").args(["-c", script]).stderr(Stdio::piped()).spawn().ok();
            let supervisor = SupervisorProcess::new(Channel::pair().unwrap().0, child);
            assert_eq!(
                supervisor.stop().unwrap(),
                format!("berth's sandbox supervisor {expected}")
            );
        }
    }
}
