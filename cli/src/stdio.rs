//! Passes raw bytes between a session and this process's stdin, stdout and stderr.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use berth_protocol::tunnel::exec::MAX_PAYLOAD_BYTES;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc;

use crate::output::{self, ClosedPipe};

/// Repeats a call until it is done. A parent such as Node may have made the descriptor
/// non-blocking.
fn blocking(
    fd: BorrowedFd,
    ready: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::INTR) => {}
            // If this fails, so does the next call.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, ready)], None)),
            result => return Ok(result?),
        }
    }
}

/// Reads stdin on a thread of its own. The channel closes at the end of stdin, or after an error.
pub(crate) fn read_stdin() -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let (stdin, mut buffer) = (io::stdin(), vec![0; MAX_PAYLOAD_BYTES]);
        loop {
            let read = blocking(stdin.as_fd(), PollFlags::IN, || {
                rustix::io::read(&stdin, &mut buffer[..])
            });
            let is_last = read.is_err();
            let chunk = match read {
                Ok(0) => return,
                read => read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
            };
            if sender.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    });
    receiver
}

/// stdout or stderr.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Stdout,
    Stderr,
}

impl Target {
    /// Writes the exact bytes, on another thread, so that a stalled reader blocks nothing else.
    pub(crate) async fn write(self, bytes: Bytes) -> Result<()> {
        let write = move || match self {
            Self::Stdout => write_all(io::stdout().as_fd(), &bytes),
            Self::Stderr => write_all(io::stderr().as_fd(), &bytes),
        };
        match tokio::task::spawn_blocking(write).await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(anyhow::Error::msg(ClosedPipe))
            }
            Err(error) => fail!(LocalError, "cannot write the command's output: {error}"),
            Ok(()) => Ok(()),
        }
    }

    fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }
}

pub(crate) fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(fd, PollFlags::OUT, || rustix::io::write(fd, bytes))?..];
    }
    Ok(())
}

/// Writes the output of a command that was given no terminal. A file or a pipe gets the exact
/// bytes, and a terminal gets them without escape sequences.
pub(crate) struct Plain {
    target: Target,
    /// For a terminal: the start of a character that the next chunk completes.
    unfinished: Option<Vec<u8>>,
}

impl Plain {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, unfinished: target.is_terminal().then(Vec::new) }
    }

    pub(crate) async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let bytes = match &mut self.unfinished {
            Some(unfinished) => sanitize(unfinished, &bytes).into(),
            None => bytes,
        };
        self.target.write(bytes).await
    }
}

fn sanitize(unfinished: &mut Vec<u8>, bytes: &[u8]) -> String {
    let mut text = [&unfinished[..], bytes].concat();
    let tail = text.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    *unfinished = text.split_off(text.len() - tail);
    output::sanitize(&String::from_utf8_lossy(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_whole_characters_and_no_escape_wherever_the_chunks_end() {
        let bytes = "é\x1b]52;c;eA==\x07界\n".as_bytes();
        for at in 0..bytes.len() {
            let mut unfinished = Vec::new();
            let text =
                [&bytes[..at], &bytes[at..]].map(|part| sanitize(&mut unfinished, part)).concat();
            assert!(text.starts_with('é') && text.ends_with("界\n"), "{text:?}");
            assert!(!text.contains(['\x1b', '\x07']), "{text:?}");
        }
    }
}
