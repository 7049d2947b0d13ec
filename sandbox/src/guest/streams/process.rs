//! A person's command in the session, on pipes or in a terminal. `exec`, `shell` and `ssh` share it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use berth_protocol::tunnel::exec::{MAX_PAYLOAD_BYTES, Size, Terminal};
use berth_protocol::{ErrorCode, Failure};
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use super::Context;
use super::pty::{self, Pty};
use super::typing::Typing;
use crate::{procfs, syscalls};

/// How long output is awaited after a command has exited. A filter such as `> >(tee log)` ends
/// within it, and a service that the command left running does not hold the client.
const LINGER: Duration = Duration::from_millis(500);

/// The most that two pipes can hold, and so the most that an exited command can have left in them.
const MAX_LEFT_BYTES: usize = 2 << 20;

/// How long a command has between SIGHUP and SIGKILL.
const HANGUP_GRACE: Duration = Duration::from_secs(2);

/// What to start.
#[derive(Default)]
pub(super) struct Launch {
    /// Empty for the user's shell.
    pub(super) argv: Vec<String>,
    /// Relative to the agent's.
    pub(super) directory: Option<String>,
    /// Added to the agent's.
    pub(super) variables: Vec<(String, String)>,
    pub(super) terminal: Option<Terminal>,
}

/// A running command. It leads a session and a process group of its own.
pub(super) struct Process {
    pub(super) control: Control,
    pub(super) input: Input,
    pub(super) output: Output,
}

/// The user's shell. It is not started as a login shell, whose profile would replace the agent's
/// `PATH`.
pub(super) fn user_shell(context: &Context) -> String {
    let shells = context.variables.get("SHELL").cloned().into_iter().chain(["/bin/bash".into()]);
    let mut usable =
        shells.filter(|shell| !shell.ends_with("/nologin") && !shell.ends_with("/false"));
    usable.find(|shell| PathBuf::from(shell).is_file()).unwrap_or("/bin/sh".into())
}

impl Process {
    pub(super) fn start(launch: Launch, context: &Context) -> Result<Self, Failure> {
        let mut argv = launch.argv.into_iter();
        let program = argv.next().unwrap_or_else(|| user_shell(context));
        let mut command = context.command(&program);
        command.args(argv).current_dir(directory(launch.directory, context)?);
        if let Some(terminal) = &launch.terminal {
            command.env("TERM", pty::known_name(&terminal.name));
        }
        command.envs(launch.variables);
        syscalls::start_in_new_session(&mut command, launch.terminal.is_some());
        let wiring = match &launch.terminal {
            Some(terminal) => Wiring::terminal(&mut command, terminal.size),
            None => Wiring::pipes(&mut command),
        };
        let wiring = wiring.map_err(|error| out_of_resources(&program, &error))?;
        let (pid, exit) =
            context.spawn(command).map_err(|error| start_failure(&program, &error))?;
        Ok(Self {
            control: Control {
                pid,
                pty: wiring.pty.as_ref().map_or_else(Weak::new, Arc::downgrade),
            },
            input: Input {
                pipe: wiring.stdin,
                pty: wiring.pty.clone(),
                is_mid_line: false,
                typing: context.shared.typing.clone(),
            },
            output: Output {
                stdout: Some(wiring.stdout),
                stderr: wiring.stderr,
                pty: wiring.pty,
                peer: wiring.peer,
                state: State::Running(exit.boxed()),
            },
        })
    }
}

fn directory(asked: Option<String>, context: &Context) -> Result<PathBuf, Failure> {
    let own = PathBuf::from(&context.directory);
    let path = asked.map_or(own.clone(), |asked| own.join(asked));
    if path.is_dir() {
        return Ok(path);
    }
    let message = format!(
        "the session has no folder {}. Give an absolute path, or one that starts in {}",
        path.display(),
        own.display()
    );
    Err(Failure::new(ErrorCode::InvalidRequest, message))
}

fn out_of_resources(program: &str, error: &io::Error) -> Failure {
    let message = format!(
        "cannot start {program}: {error}. The sandbox may be at its limit on processes, memory, \
         open files or terminals. End some of its commands, or suspend the session"
    );
    Failure::new(ErrorCode::SandboxFailed, message)
}

fn start_failure(program: &str, error: &io::Error) -> Failure {
    match error.raw_os_error() {
        Some(libc::ENOENT) => {
            let advice = if program.contains(char::is_whitespace) {
                "No shell reads the command. To use one, write: -- sh -c 'COMMAND'"
            } else {
                "It, and any interpreter that its first line names, must be installed in the \
                 session and be in PATH"
            };
            let message = format!("cannot find the command {program:?}. {advice}");
            Failure::new(ErrorCode::CommandNotFound, message)
        }
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            out_of_resources(program, error)
        }
        _ => {
            let message = format!(
                "cannot run {program:?}: {error}. Check that it is a program, and is executable"
            );
            Failure::new(ErrorCode::CommandNotExecutable, message)
        }
    }
}

/// The guest's ends of a command's stdin, stdout and stderr.
struct Wiring {
    stdin: pipe::Sender,
    stdout: pipe::Receiver,
    stderr: Option<pipe::Receiver>,
    pty: Option<Arc<Pty>>,
    peer: Option<OwnedFd>,
}

impl Wiring {
    fn terminal(command: &mut std::process::Command, size: Size) -> io::Result<Self> {
        let (pty, peer) = Pty::open(size)?;
        command.stdin(peer.try_clone()?).stdout(peer.try_clone()?).stderr(peer.try_clone()?);
        Ok(Self {
            stdin: pipe::Sender::from_owned_fd_unchecked(pty.descriptor()?)?,
            stdout: pipe::Receiver::from_owned_fd_unchecked(pty.descriptor()?)?,
            stderr: None,
            pty: Some(Arc::new(pty)),
            peer: Some(peer),
        })
    }

    fn pipes(command: &mut std::process::Command) -> io::Result<Self> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let open_to_all = |end: OwnedFd| -> io::Result<Stdio> {
            // `/dev/stdout` must open for the users that the command switches to.
            rustix::fs::fchmod(&end, rustix::fs::Mode::from(0o666))?;
            Ok(end.into())
        };
        command.stdin(open_to_all(stdin.0.into())?);
        command.stdout(open_to_all(stdout.1.into())?).stderr(open_to_all(stderr.1.into())?);
        Ok(Self {
            stdin: pipe::Sender::from_owned_fd(stdin.1.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.0.into())?,
            stderr: Some(pipe::Receiver::from_owned_fd(stderr.0.into())?),
            pty: None,
            peer: None,
        })
    }
}

/// Signals and resizes a command. Errors are ignored, because it may have exited.
#[derive(Clone)]
pub(super) struct Control {
    pid: Pid,
    pty: Weak<Pty>,
}

impl Control {
    pub(super) fn signal(&self, signal: Signal) {
        let _ = rustix::process::kill_process_group(self.pid, signal);
    }

    pub(super) fn resize(&self, size: Size) {
        if let Some(pty) = self.pty.upgrade() {
            pty.resize(size);
        }
    }

    /// The process group that gets the terminal's keys.
    pub(super) fn foreground(&self) -> Pid {
        self.pty.upgrade().and_then(|pty| pty.foreground()).unwrap_or(self.pid)
    }

    /// Sends SIGHUP to the command and all that it started, and soon SIGKILL. Only a process that
    /// has made a session of its own is spared.
    pub(super) fn end(&self) {
        let session = self.pid;
        let send = move |signal| {
            let members = procfs::in_session(session);
            for member in &members {
                let _ = rustix::process::kill_process(*member, signal);
            }
            !members.is_empty()
        };
        send(Signal::HUP);
        send(Signal::CONT);
        tokio::spawn(async move {
            tokio::time::sleep(HANGUP_GRACE).await;
            // A process may fork between being listed and being killed.
            for _ in 0..10 {
                if !send(Signal::KILL) {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
    }
}

/// A command's stdin.
pub(super) struct Input {
    pipe: pipe::Sender,
    pty: Option<Arc<Pty>>,
    is_mid_line: bool,
    typing: Typing,
}

impl Input {
    /// Waits while the command does not read. Fails if it has closed its stdin.
    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.pty.is_some() {
            self.typing.note_key(Instant::now().into_std());
        }
        if let Some(last) = bytes.last() {
            self.is_mid_line = !b"\r\n".contains(last);
        }
        self.pipe.write_all(bytes).await
    }

    pub(super) async fn end(mut self) {
        if let Some(pty) = &self.pty {
            // In the middle of a line, the first of these keys only hands the line over.
            let keys = [pty.end_of_input_key(); 2];
            let _ = self.pipe.write_all(&keys[..1 + usize::from(self.is_mid_line)]).await;
        }
    }
}

/// What a command does.
pub(super) enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// It has exited, and its output has been read.
    Exited(u8),
}

/// A command's output and exit status. Dropping this and the [`Input`] closes its pipes, or hangs up its terminal.
pub(super) struct Output {
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    pty: Option<Arc<Pty>>,
    /// The command's side of its terminal. While this is open, the output does not end just because
    /// the command closes its own descriptors.
    peer: Option<OwnedFd>,
    state: State,
}

enum State {
    Running(BoxFuture<'static, i32>),
    /// Only time that is spent waiting counts against `patience`, so a slow client loses nothing.
    Exited {
        status: u8,
        patience: Duration,
        read: usize,
    },
}

impl Output {
    pub(super) async fn next(&mut self) -> Event {
        loop {
            let output = read_either(&mut self.stdout, &mut self.stderr);
            match &mut self.state {
                State::Running(exit) => tokio::select! {
                    Some(event) = output => return event,
                    status = exit => {
                        self.peer = None;
                        self.state = State::Exited { status: status as u8, patience: LINGER, read: 0 };
                    }
                },
                State::Exited { status, read, .. } if *read > MAX_LEFT_BYTES => {
                    return Event::Exited(*status);
                }
                State::Exited { status, patience, read } => {
                    let started = Instant::now();
                    let event = tokio::time::timeout(*patience, output).await.ok().flatten();
                    *patience = patience.saturating_sub(started.elapsed());
                    if let Some(Event::Stdout(bytes) | Event::Stderr(bytes)) = &event {
                        *read += bytes.len();
                    }
                    return event.unwrap_or(Event::Exited(*status));
                }
            }
        }
    }

    /// What processes that outlive the command write to its pipes. `None` when all have closed them.
    /// A terminal is not waited for: it hangs up when its command exits.
    pub(super) async fn next_from_background(&mut self) -> Option<Event> {
        if self.pty.is_some() {
            return None;
        }
        read_either(&mut self.stdout, &mut self.stderr).await
    }
}

/// `None` when both have ended.
async fn read_either(
    stdout: &mut Option<pipe::Receiver>,
    stderr: &mut Option<pipe::Receiver>,
) -> Option<Event> {
    tokio::select! {
        Some(bytes) = read(stdout) => Some(Event::Stdout(bytes)),
        Some(bytes) = read(stderr) => Some(Event::Stderr(bytes)),
        else => None,
    }
}

async fn read(slot: &mut Option<pipe::Receiver>) -> Option<Bytes> {
    let pipe = slot.as_mut()?;
    let mut buffer = BytesMut::with_capacity(MAX_PAYLOAD_BYTES);
    // A terminal ends with an error, and a pipe with no bytes.
    if pipe.read_buf(&mut buffer).await.unwrap_or(0) == 0 {
        *slot = None;
        return None;
    }
    Some(buffer.freeze())
}
