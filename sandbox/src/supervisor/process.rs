//! The engine's handle on one supervisor, which outlasts it and can say how it ended.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Channel, Request};
use crate::error::{Result, blocking, lock};

const LAST_LINES: usize = 4;
/// An older line is not about the supervisor's death.
const LAST_MOMENTS: Duration = Duration::from_secs(10);

type Lines = VecDeque<(Instant, String)>;

pub struct SupervisorProcess {
    pub(super) channel: Channel,
    /// The outer process, and the thread that reads its stderr. In a pod, the supervisor is no child
    /// of ours.
    child: Mutex<Option<(Child, Option<JoinHandle<Lines>>)>>,
    cause: OnceLock<Option<String>>,
}

impl SupervisorProcess {
    /// What the child writes to a piped stderr is passed on to ours.
    pub(crate) fn new(channel: Channel, child: Option<Child>) -> Arc<Self> {
        let child = child.map(|mut child| {
            let relay = |stderr| std::thread::Builder::new().spawn(|| relay(stderr)).ok();
            let reader = child.stderr.take().and_then(relay);
            (child, reader)
        });
        Arc::new(Self { channel, child: Mutex::new(child), cause: OnceLock::new() })
    }

    /// Returns the channel on which the answer comes.
    pub(crate) fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Channel> {
        let (reply, theirs) = Channel::pair()?;
        self.channel.send(request, &[&[theirs.as_fd()], descriptors].concat())?;
        Ok(reply)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.channel.is_closed()
    }

    /// Ends it if it still runs, waits until its sandboxes are gone, and says how it ended.
    pub(crate) fn end(&self) -> Option<&str> {
        self.channel.finish();
        let wait = || {
            let (mut child, reader) = lock(&self.child).take()?;
            let (status, ended) = (child.wait().ok()?, Instant::now());
            let lines = reader.and_then(|reader| reader.join().ok()).unwrap_or_default();
            let recent = lines
                .into_iter()
                .filter(|(at, _)| *at + LAST_MOMENTS > ended)
                .map(|(_, line)| line);
            Some(describe(status, &recent.collect::<Vec<_>>()))
        };
        self.cause.get_or_init(wait).as_deref()
    }

    /// How it died, or `None` if it is alive.
    pub async fn cause_of_death(self: &Arc<Self>) -> Option<String> {
        let supervisor = self.clone();
        blocking(move || {
            // A supervisor that is dying has closed some descriptors and not yet others, so only an
            // answer proves it alive.
            while !supervisor.has_ended() {
                if supervisor
                    .request(&Request::Ping, &[])
                    .and_then(|reply| reply.receive::<Result<()>>())
                    .is_ok()
                {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            Ok(supervisor.end().map(str::to_owned))
        })
        .await
        .unwrap_or_default()
    }
}

/// Returns the last lines, when every writer has ended.
fn relay(stderr: impl Read) -> Lines {
    let mut last = Lines::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()) {
        // The log may be on a full disk.
        let _ = std::io::stderr().write_all(&[&line[..], b"\n"].concat());
        let text = String::from_utf8_lossy(&line).replace(char::is_control, " ");
        if !text.trim().is_empty() {
            last.push_back((Instant::now(), format!("{:.300}", text.trim())));
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
    }
    last
}

/// The outer process exits as a shell does, with 128 added to the signal that ended the supervisor.
fn describe(status: ExitStatus, last_lines: &[String]) -> String {
    let how =
        match status.signal().or(status.code().filter(|code| *code > 128).map(|code| code - 128)) {
            Some(signal) => format!(
                "was killed by {}",
                ExitStatus::from_raw(signal).to_string().replace(':', "")
            ),
            None => format!("exited with status {}", status.code().unwrap_or_default()),
        };
    let said = if last_lines.is_empty() {
        String::new()
    } else {
        format!(", after it said: {}", last_lines.join(" / "))
    };
    format!("berth's sandbox supervisor {how}{said}")
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_death_is_told_by_its_signal_or_status_and_its_last_lines() {
        for (script, expected) in [
            ("kill -KILL $$", "was killed by signal 9 (SIGKILL)"),
            (
                "echo stack overflow >&2; exit 134",
                "was killed by signal 6 (SIGABRT), after it said: stack overflow",
            ),
            ("seq 6 >&2; exit 101", "exited with status 101, after it said: 3 / 4 / 5 / 6"),
        ] {
            let child = Command::new("sh").args(["-c", script]).stderr(Stdio::piped()).spawn().ok();
            let supervisor = SupervisorProcess::new(Channel::pair().unwrap().0, child);
            assert_eq!(supervisor.end().unwrap(), format!("berth's sandbox supervisor {expected}"));
        }
    }
}
