//! Starting the launcher on the host, through the operator's wrapper if there is one.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use berth_sandbox::{Guest, LauncherSocket, Output, Process};
use berth_worker::redact;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Processes;
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

/// How much of a failed wrapper's stderr its error repeats.
const TAIL_BYTES: usize = 2 << 10;

/// How long a wrapper has to exit once its launcher has died.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// The status of a wrapper that ended without reporting one.
const KILLED: i32 = 137;

#[derive(Clone)]
struct Exit {
    status: i32,
    stderr_tail: String,
}

pub(super) struct Wrapper {
    pub(super) launcher: Guest,
    exit: watch::Receiver<Option<Exit>>,
    _output_task: AbortOnDropHandle<()>,
}

impl Wrapper {
    /// Also returns the agent's arguments, as the wrapper passed them on.
    pub(super) async fn start(
        session: &Session<'_>,
        config: &Processes,
        machine: &Machine,
        arguments: Vec<String>,
    ) -> Result<(Self, Vec<String>)> {
        let socket = LauncherSocket::bind(&machine.paths.scratch)?;
        let program = match &config.wrapper {
            Some(wrapper) => wrapper.path().to_string_lossy().into_owned(),
            None => config.launcher.clone(),
        };
        let mut command =
            machine.command([program, socket.argument().to_owned()].into_iter().chain(arguments));
        command.piped = true;
        let (sender, exit) = watch::channel(None);
        let task = log_output(machine.spawn(command), session.open_debug_log(), sender);
        let task = AbortOnDropHandle::new(tokio::spawn(task.instrument(session.span.clone())));
        let (launcher, arguments) = tokio::select! {
            accepted = socket.accept() => accepted?,
            exit = wait_for_exit(exit.clone()) => return Err(exited_early(exit)),
        };
        Ok((Self { launcher, exit, _output_task: task }, arguments))
    }

    /// Resolves with the wrapper's status.
    pub(super) async fn exited(&self) -> i32 {
        wait_for_exit(self.exit.clone()).await.status
    }

    /// Resolves when the wrapper or its launcher has ended.
    pub(super) async fn ended(&self) -> i32 {
        let launcher_ended = async {
            self.launcher.ended().await;
            tokio::time::sleep(EXIT_GRACE).await;
        };
        tokio::select! {
            status = self.exited() => status,
            () = launcher_ended => KILLED,
        }
    }
}

fn exited_early(Exit { status, stderr_tail }: Exit) -> RunnerError {
    let launch = r#""$CLAUDE_RUNNER_CLAUDE_BIN" "$@""#;
    let message = format!(
        "the runner's wrapper exited with status {status} before it ran {launch}:\n{stderr_tail}"
    );
    RunnerError::new(message.trim_end().trim_end_matches(':'))
}

async fn wait_for_exit(mut exit: watch::Receiver<Option<Exit>>) -> Exit {
    let exit = exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
    exit.unwrap_or(Exit { status: KILLED, stderr_tail: String::new() })
}

async fn log_output(
    mut process: Process,
    mut debug_log: Option<File>,
    exit: watch::Sender<Option<Exit>>,
) {
    let mut tail = Vec::new();
    let status = loop {
        let bytes = match process.next().await {
            Ok(Output::Stdout(bytes)) => bytes,
            Ok(Output::Stderr(bytes)) => {
                tail.extend(&bytes);
                bytes
            }
            Ok(Output::Exited(status)) => break status,
            Err(error) => {
                tail.extend(error.to_string().bytes());
                break KILLED;
            }
        };
        tail.drain(..tail.len().saturating_sub(4 * TAIL_BYTES));
        tracing::debug!("wrapper: {}", redact(String::from_utf8_lossy(&bytes).trim_end()));
        if let Some(log) = &mut debug_log {
            let _ = log.write_all(&bytes);
        }
    };
    // Redact before cutting, because half of a token would not be recognised.
    let text = redact(&String::from_utf8_lossy(&tail));
    let start = text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES));
    exit.send_replace(Some(Exit { status, stderr_tail: text[start..].into() }));
}
