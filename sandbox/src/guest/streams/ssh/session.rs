//! An SSH channel that runs a shell, a command or the SFTP server.
//!
//! As with OpenSSH's server, a client that leaves hangs up the terminal or closes the pipes, and
//! nothing is killed. Editors rely on that to find their server again after a dropped link.

use berth_protocol::Failure;
use berth_protocol::tunnel::exec::Terminal;
use russh::server::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use super::Result;
use crate::guest::streams::Context;
use crate::guest::streams::process::{Control, Event, Input, Launch, Output, Process, user_shell};
use crate::{sftp, tools};

/// The type of extended data that is stderr.
const STDERR: u32 = 1;

/// What OpenSSH's client exits with when the failure is not the command's.
const FAILED: u32 = 255;

/// Each request takes a place in the channel's queue, which is not read until the command starts.
const MAX_VARIABLES: usize = 128;

pub(super) const QUEUED_REQUESTS: usize = 8 * MAX_VARIABLES;

pub(super) enum Program {
    Shell,
    Command(String),
    Sftp,
}

/// A channel, and what the client has asked for so far.
pub(super) struct Pending {
    channel: Channel<Msg>,
    variables: Vec<(String, String)>,
    pub(super) terminal: Option<Terminal>,
}

impl Pending {
    pub(super) fn new(channel: Channel<Msg>) -> Self {
        Self { channel, variables: Vec::new(), terminal: None }
    }

    /// Sets a variable, unless it names a locale. Clients send theirs unasked, and images seldom
    /// have it.
    pub(super) fn set(&mut self, name: &str, value: &str) -> bool {
        let is_locale = name.starts_with("LC_") || ["LANG", "LANGUAGE"].contains(&name);
        let is_accepted = !is_locale && self.variables.len() < MAX_VARIABLES;
        if is_accepted {
            self.variables.push((name.into(), value.into()));
        }
        is_accepted
    }

    /// Starts the program. The future carries its input and output.
    pub(super) fn start(
        self,
        program: Program,
        context: &Context,
        closed: CancellationToken,
    ) -> (Option<Control>, impl Future<Output = ()> + Send + use<>) {
        // scp sends `~/x` as `x`, so anywhere but at home such a file would land in the repository.
        let home = context
            .variables
            .get("HOME")
            .cloned()
            .filter(|home| std::path::Path::new(home).is_dir());
        let (argv, directory) = match program {
            Program::Shell => (Vec::new(), None),
            Program::Command(line) => (vec![user_shell(context), "-c".into(), line], home),
            Program::Sftp => (tools::own_argv(sftp::ARGUMENT), home),
        };
        let launch = Launch { argv, directory, variables: self.variables, terminal: self.terminal };
        let started = Process::start(launch, context);
        let control = started.as_ref().ok().map(|process| process.control.clone());
        (control, carry(self.channel, started, closed))
    }
}

async fn carry(
    channel: Channel<Msg>,
    started: std::result::Result<Process, Failure>,
    closed: CancellationToken,
) {
    let (reader, writer) = channel.split();
    let work = async {
        let status = match started {
            Ok(Process { input, output, .. }) => tokio::select! {
                status = send_output(output, &writer) => status?,
                never = async {
                    feed_input(reader, input).await;
                    std::future::pending().await
                } => never,
            },
            Err(failure) => {
                writer.extended_data_bytes(STDERR, format!("berth: {failure}\r\n")).await?;
                FAILED
            }
        };
        writer.eof().await?;
        writer.exit_status(status).await?;
        writer.close().await
    };
    // An error means that the connection has ended.
    let _ = closed.run_until_cancelled(work).await;
}

/// Returns the exit status, once every process has closed the command's pipes.
async fn send_output(mut output: Output, writer: &ChannelWriteHalf<Msg>) -> Result<u32> {
    let mut status = None;
    loop {
        let event = match status {
            None => output.next().await,
            Some(status) => match output.next_from_background().await {
                Some(event) => event,
                None => return Ok(status),
            },
        };
        match event {
            Event::Stdout(bytes) => writer.data_bytes(bytes).await?,
            Event::Stderr(bytes) => writer.extended_data_bytes(STDERR, bytes).await?,
            Event::Exited(code) => status = Some(code.into()),
        }
    }
}

/// Dropping `reader` makes the library discard whatever else arrives on the channel.
async fn feed_input(mut reader: ChannelReadHalf, mut input: Input) {
    while let Some(message) = reader.wait().await {
        match message {
            ChannelMsg::Data { data } if input.write(&data).await.is_err() => return,
            ChannelMsg::Eof => return input.end().await,
            _ => {}
        }
    }
}

pub(super) fn signal(name: &Sig) -> Option<Signal> {
    Some(match name {
        Sig::ABRT => Signal::ABORT,
        Sig::ALRM => Signal::ALARM,
        Sig::FPE => Signal::FPE,
        Sig::HUP => Signal::HUP,
        Sig::ILL => Signal::ILL,
        Sig::INT => Signal::INT,
        Sig::KILL => Signal::KILL,
        Sig::PIPE => Signal::PIPE,
        Sig::QUIT => Signal::QUIT,
        Sig::SEGV => Signal::SEGV,
        Sig::TERM => Signal::TERM,
        Sig::USR1 => Signal::USR1,
        Sig::Custom(name) => (name == "USR2").then_some(Signal::USR2)?,
    })
}
