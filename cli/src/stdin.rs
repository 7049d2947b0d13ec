//! Reading the input that is piped in along with a prompt.
//!
//! Not every stdin is meant for berth. A calling program may leave a pipe open and never write to
//! it. A shell may be reading a `while read` loop, or its own script, from the stdin that berth
//! inherits.

use std::fs::{File, Metadata};
use std::io::{IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_protocol::session::NewMessage;
use berth_protocol::{Binary, limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{input, output};

/// How long to wait for the first byte from a calling program's pipe.
const FIRST_BYTE_TIMEOUT: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(crate) struct StdinFlags {
    /// Always send stdin with the prompt, and wait for its end however long that takes
    #[arg(long)]
    stdin: bool,
    /// Do not read stdin [default: send piped input with the prompt]
    #[arg(short = 'n', long, conflicts_with = "stdin")]
    no_stdin: bool,
}

impl StdinFlags {
    /// Builds a message from the prompt and any piped input. The prompt `-` is itself read from
    /// stdin.
    pub(crate) async fn message(self, prompt: &str) -> Result<NewMessage> {
        if prompt == "-" {
            require!(
                !self.no_stdin,
                InvalidArguments,
                "the prompt - is read from stdin, so it cannot be used with --no-stdin. Give the \
                 prompt as an argument"
            );
            return Ok(NewMessage { text: input::read_prompt(prompt)?, ..NewMessage::default() });
        }
        let file = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let is_wanted = self.stdin || (!self.no_stdin && is_for_berth(&file)?);
        Ok(NewMessage {
            text: prompt.to_owned(),
            stdin: if is_wanted { read(file).await? } else { None },
            ..NewMessage::default()
        })
    }
}

fn is_for_berth(mut file: &File) -> Result<bool> {
    let metadata = file.metadata()?;
    let kind = metadata.file_type();
    let (is_shared, has_unread) = if kind.is_file() {
        let position = file.stream_position()?;
        (position > 0, position < metadata.len())
    } else if kind.is_fifo() || kind.is_socket() {
        (is_read_by_calling_shell(&metadata), rustix::io::ioctl_fionread(file)? > 0)
    } else {
        return Ok(false);
    };
    if is_shared {
        if has_unread {
            output::warn(
                "stdin is not sent, because the calling script may be reading it. Add --stdin to \
                 send it, or -n to hide this warning.",
            );
        }
        return Ok(false);
    }
    // A shell closes its own ends of a pipeline. Such input is meant for berth, even if it is slow
    // to start, as with `make | tail`.
    let parent = std::os::unix::process::parent_id();
    let is_pipeline =
        (is_shell(parent) || std::io::stderr().is_terminal()) && !is_open_in(parent, &metadata);
    if has_unread
        || is_pipeline
        || poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&FIRST_BYTE_TIMEOUT))? > 0
    {
        return Ok(true);
    }
    output::warn(
        "stdin is not sent, because no input came for 3 seconds. Add --stdin to wait for it, or \
         -n to skip the wait.",
    );
    Ok(false)
}

async fn read(file: File) -> Result<Option<Binary>> {
    let mut reading = tokio::task::spawn_blocking(move || {
        let mut bytes = Vec::new();
        file.take(limits::MAX_STDIN_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let read = match tokio::time::timeout(Duration::from_secs(2), &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            output::note("Waiting for the end of stdin. To start without it, add -n.");
            reading.await
        }
    };
    let bytes = read?.with_context(|| failure!(FileUnreadable, "cannot read stdin"))?;
    if let Err(error) = limits::check_size("stdin", bytes.len(), limits::MAX_STDIN_BYTES) {
        fail!(TooLarge, "{error}. Send only a part of it, for example with: tail -c 8M");
    }
    Ok((!bytes.is_empty()).then(|| Binary(bytes.into())))
}

fn is_same_file(path: impl AsRef<std::path::Path>, other: &Metadata) -> bool {
    std::fs::metadata(path).is_ok_and(|file| (file.dev(), file.ino()) == (other.dev(), other.ino()))
}

fn is_open_in(process: u32, pipe: &Metadata) -> bool {
    std::fs::read_dir(format!("/proc/{process}/fd"))
        .into_iter()
        .flatten()
        .flatten()
        .any(|fd| is_same_file(fd.path(), pipe))
}

fn is_shell(process: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
    ["sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "busybox"]
        .iter()
        .any(|name| program.ends_with(name))
}

/// Whether berth inherited the pipe from a shell that may read more of it. This works only on
/// Linux.
///
/// A wrapper such as `timeout` does not count, because it is not a shell. The new subshell of a
/// function in a pipeline does not count, because it has read nothing.
fn is_read_by_calling_shell(pipe: &Metadata) -> bool {
    let field = |process: u32, file: &str, name: &str| -> Option<u32> {
        let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), |process| {
        field(*process, "status", "PPid:")
    })
    .take_while(|process| is_same_file(format!("/proc/{process}/fd/0"), pipe))
    .filter(|process| is_shell(*process))
    .any(|shell| field(shell, "io", "syscr:") != Some(0))
}
