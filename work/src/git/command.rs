//! Runs one git command, and collects or streams its output.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};
use crate::path::GitPath;

/// How much of the end of a hook's output an error quotes.
const TAIL_BYTES: usize = 8 << 10;

/// A longer line of output is reported in pieces.
const MAX_LINE_BYTES: u64 = 4096;

/// A git command that has not run yet.
pub(crate) struct GitCommand {
    pub(super) command: Command,
    /// The subcommand, for error messages.
    verb: String,
    input: Vec<u8>,
}

impl GitCommand {
    pub(super) fn new(command: Command, line: &str) -> Self {
        Self { command, verb: line.split(' ').next().unwrap_or_default().into(), input: Vec::new() }
    }
    pub(crate) fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    fn spawn(&mut self) -> Result<Child> {
        let spawned = self.command.stdin(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| Error::Git(format!("cannot run git: {error}")))?;
        let input = std::mem::take(&mut self.input);
        if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
            // If git stops reading, its status says why.
            std::thread::spawn(move || stdin.write_all(&input));
        }
        Ok(child)
    }

    fn finish(mut self, stdout: Stdio) -> Result<Vec<u8>> {
        self.command.stdout(stdout).stderr(Stdio::piped());
        let output = self.spawn()?.wait_with_output()?;
        if output.status.success() {
            return Ok(output.stdout);
        } else if output.status.code().is_none() {
            let advice = "If it ran out of memory, raise the environment's --memory";
            return Err(Error::Git(format!(
                "git {} was killed ({}). {advice}",
                self.verb, output.status
            )));
        }
        let message = String::from_utf8_lossy(if output.stderr.is_empty() {
            &output.stdout
        } else {
            &output.stderr
        });
        Err(Error::Git(format!("git {} failed: {:.2000}", self.verb, message.trim())))
    }

    /// Returns stdout. A failure's error quotes stderr.
    pub(crate) fn run(self) -> Result<Vec<u8>> {
        self.finish(Stdio::piped())
    }

    /// Sends stdout to this process's stdout.
    pub(crate) fn print(self) -> Result<()> {
        io::stdout().flush()?;
        self.finish(Stdio::inherit()).map(drop)
    }

    pub(crate) fn succeeds(self) -> bool {
        self.run().is_ok()
    }

    /// Returns stdout without its final newlines.
    pub(crate) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end_matches('\n').to_owned())
    }

    pub(crate) fn lines(self) -> Result<Vec<String>> {
        Ok(self.text()?.lines().map(str::to_owned).collect())
    }

    /// Splits stdout at NUL bytes, for a command with `-z`.
    pub(crate) fn paths(self) -> Result<Vec<GitPath>> {
        Ok(GitPath::list(&self.run()?).collect())
    }

    /// Passes each line of stdout and stderr to `show` as it arrives. If git fails, the inner error
    /// is the end of its output.
    pub(crate) fn stream(mut self, show: impl Fn(String)) -> Result<Result<(), String>> {
        let (reader, writer) = io::pipe()?;
        self.command.stdout(writer.try_clone()?).stderr(writer);
        let mut child = self.spawn()?;
        // The command holds copies of the pipe's write end.
        drop(self);
        let mut output = BufReader::new(ChildOutput { pipe: reader, child: &mut child });
        let mut tail = String::new();
        loop {
            let mut line = Vec::new();
            if output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let line = String::from_utf8_lossy(&line).into_owned();
            tail += &line;
            tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
            show(line);
        }
        Ok(if child.wait()?.success() { Ok(()) } else { Err(tail.trim().to_owned()) })
    }
}

/// A child's output, which ends when the pipe closes, or when the child has exited and the pipe is
/// quiet. A hook may leave a daemon behind that holds the pipe open.
struct ChildOutput<'a> {
    pipe: PipeReader,
    child: &'a mut Child,
}

impl Read for ChildOutput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const QUIET: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        loop {
            // Checked before the poll, so that nothing the child wrote can be missed.
            let has_exited = self.child.try_wait()?.is_some();
            if poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&QUIET))? > 0 {
                return self.pipe.read(buffer);
            } else if has_exited {
                return Ok(0);
            }
        }
    }
}
