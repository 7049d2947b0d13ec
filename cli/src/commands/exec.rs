//! `berth exec`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use berth_protocol::client::{Client, OpenOptions};
use berth_protocol::tunnel::exec::{self, Frame, FrameReader, FrameWriter, Terminal};
use berth_protocol::tunnel::{Stream, StreamRequest, failure_of};
use berth_protocol::{ErrorCode, Failure, SessionId, SessionRef};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::watch;

use crate::signals::{Caught, Signals};
use crate::stdio::{self, Plain, Target};
use crate::terminal::{self, Display, RawKeys};
use crate::{Context, error, output, session_ref};

#[derive(clap::Args)]
pub(crate) struct Exec {
    /// Send stdin to the command [default: its stdin is empty]
    #[arg(short, long)]
    interactive: bool,
    /// Run the command in a terminal. Its stderr then arrives on stdout
    #[arg(short, long)]
    tty: bool,
    /// The folder to run in. A relative one starts in the agent's [default: the agent's folder]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

impl Exec {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let client = context.client().await?;
        let id = session_ref::resolve(&client, &self.session).await?;
        let name = std::env::var("TERM").unwrap_or_default();
        let request = exec::Exec {
            argv: self.command,
            directory: self.workdir,
            stdin: self.interactive,
            terminal: self.tty.then(|| Terminal { name, size: terminal::size() }),
        };
        run(&client, &id, request).await.or_else(|error| {
            // The statuses that a shell has for these.
            let failure = error::to_failure(&error);
            let status = match failure.code {
                ErrorCode::CommandNotExecutable => 126,
                ErrorCode::CommandNotFound => 127,
                _ => return Err(error),
            };
            error::report(&failure, context.format);
            Ok(ExitCode::from(status))
        })
    }
}

/// Runs a command on this process's stdin, stdout and stderr, and returns its exit status.
pub(super) async fn run(client: &Client, id: &SessionId, request: exec::Exec) -> Result<ExitCode> {
    let (has_input, has_terminal) = (request.stdin, request.terminal.is_some());
    let stream = open(client, id, &StreamRequest::Exec(request)).await?;
    // Until here, Ctrl-C ends the wait for the session.
    let signals = Signals::catch()?;
    let _raw = if has_input && has_terminal { RawKeys::enter()? } else { None };
    let (reader, writer) = exec::frames(stream);
    let (consumed, credit) = watch::channel(0);
    tokio::select! {
        status = receive(reader, has_terminal, consumed) => status.map(ExitCode::from),
        Err(error) = send(writer, signals, has_input, has_terminal, credit) => Err(error),
    }
}

async fn receive(
    mut reader: FrameReader<Stream>,
    has_terminal: bool,
    consumed: watch::Sender<u64>,
) -> Result<u8> {
    let (mut stdout, mut stderr) = (Plain::new(Target::Stdout), Plain::new(Target::Stderr));
    let mut display = Display::default();
    loop {
        let frame = reader.next().await.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        match frame.map_err(|error| unfinished(&error))? {
            Frame::Output(bytes) if has_terminal => display.show(bytes).await?,
            Frame::Output(bytes) => stdout.write(bytes).await?,
            Frame::Error(bytes) => stderr.write(bytes).await?,
            Frame::Consumed(count) => drop(consumed.send_replace(count)),
            Frame::Exit(status) => return Ok(status),
            _ => fail!(UnexpectedResponse, "the session sent a frame that no command has"),
        }
    }
}

/// Opens a stream, and says on stderr what it waits for.
pub(super) async fn open(
    client: &Client,
    id: &SessionId,
    request: &StreamRequest,
) -> Result<Stream> {
    // A program that reads stderr takes all of it for the command's.
    let on_wait = &|text: &str| {
        if io::stderr().is_terminal() {
            output::note(output::sanitize(text));
        }
    };
    Ok(client.open_stream_with(id, request, OpenOptions { may_wake: true, on_wait }).await?)
}

/// Why a stream has ended early.
pub(super) fn cause(error: &io::Error) -> Failure {
    failure_of(error)
        .cloned()
        .unwrap_or_else(|| failure!(StreamCut, "the session's stream broke off: {error}"))
}

fn unfinished(error: &io::Error) -> Failure {
    let Failure { code, message } = cause(error);
    Failure::new(code, format!("the command's result is unknown, because {message}"))
}

/// Returns without an error if the stream has ended. What was received says why.
async fn send(
    mut writer: FrameWriter<Stream>,
    mut signals: Signals,
    has_input: bool,
    has_terminal: bool,
    mut consumed: watch::Receiver<u64>,
) -> Result<()> {
    let mut stdin = has_input.then(stdio::read_stdin);
    let mut sent = 0_u64;
    // The size may have changed while the session woke.
    let mut next = has_terminal.then(|| Frame::Resize(terminal::size()));
    loop {
        if let Some(frame) = next.take()
            && writer.send(frame).await.is_err()
        {
            return Ok(());
        }
        let read = async {
            let stdin = stdin.as_mut()?;
            let most_unread = exec::INPUT_WINDOW_BYTES - exec::MAX_PAYLOAD_BYTES as u64;
            consumed.wait_for(|count| sent.saturating_sub(*count) <= most_unread).await.ok()?;
            Some(stdin.recv().await)
        };
        next = tokio::select! {
            caught = signals.next() => match caught {
                Caught::Resize => has_terminal.then(|| Frame::Resize(terminal::size())),
                Caught::Other(number) => Some(Frame::Signal(number)),
            },
            Some(chunk) = read => match chunk {
                Some(chunk) => {
                    // The command must not take part of its input for the whole.
                    let bytes = chunk.with_context(|| failure!(FileUnreadable, "cannot read stdin"))?;
                    sent += bytes.len() as u64;
                    Some(Frame::Input(bytes))
                }
                None => {
                    stdin = None;
                    Some(Frame::EndOfInput)
                }
            },
        };
    }
}
