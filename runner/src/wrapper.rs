//! Starting a session's agent on the host: through the operator's wrapper if there is one, and then
//! the launcher.

use std::io::Write;
use std::time::Duration;

use berth_sandbox::{Guest, LauncherSocket, Output, Process};
use berth_worker::redact;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Processes;
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

/// How much of a failed wrapper's stderr its error repeats.
const TAIL_BYTES: usize = 2 << 10;

/// How long a wrapper has to exit once its launcher has died.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// The status of one that has gone without any.
const KILLED: i32 = 137;

pub(crate) struct Wrapper {
    pub(crate) launcher: Guest,
    /// Its status, and the end of its stderr.
    exit: watch::Receiver<Option<(i32, String)>>,
    _follower: AbortOnDropHandle<()>,
}

impl Wrapper {
    pub(crate) async fn exited(&self) -> i32 {
        exit_of(self.exit.clone()).await.0
    }

    /// Resolves when it or its launcher has gone.
    pub(crate) async fn ended(&self) -> i32 {
        tokio::select! {
            status = self.exited() => status,
            () = async { (self.launcher.ended().await, tokio::time::sleep(EXIT_GRACE).await).1 } => KILLED,
        }
    }
}

async fn exit_of(mut exit: watch::Receiver<Option<(i32, String)>>) -> (i32, String) {
    exit.wait_for(Option::is_some)
        .await
        .ok()
        .and_then(|exit| exit.clone())
        .unwrap_or((KILLED, String::new()))
}

/// Returns the agent's arguments, as the wrapper has left them.
pub(crate) async fn launch(
    session: &Session<'_>,
    own: &Processes,
    machine: &Machine,
    arguments: Vec<String>,
) -> Result<Vec<String>> {
    let socket = LauncherSocket::bind(&machine.places.scratch)?;
    let program = own
        .wrapper
        .as_ref()
        .map_or(own.launcher.clone(), |wrapper| wrapper.path().to_string_lossy().into_owned());
    let mut command =
        machine.command([program, socket.argument().to_owned()].into_iter().chain(arguments));
    command.piped = true;
    let (sender, exit) = watch::channel(None);
    let follower = AbortOnDropHandle::new(tokio::spawn(follow(
        machine.spawn(command),
        session.open_debug_log(),
        sender,
    )));
    let (launcher, arguments) = tokio::select! {
        accepted = socket.accept() => accepted?,
        (status, said) = exit_of(exit.clone()) => {
            let how = format!("the runner's wrapper exited with status {status} before it ran \"$CLAUDE_RUNNER_CLAUDE_BIN\" \"$@\"");
            return Err(RunnerError(format!("{how}:\n{said}").trim_end().trim_end_matches(':').into()));
        }
    };
    machine.wrapper.get_or_init(|| Wrapper { launcher, exit, _follower: follower });
    Ok(arguments)
}

async fn follow(
    mut process: Process,
    mut log: Option<std::fs::File>,
    exit: watch::Sender<Option<(i32, String)>>,
) {
    let mut tail = Vec::new();
    let status = loop {
        let bytes = match process.next().await {
            Ok(Output::Stdout(bytes)) => bytes,
            Ok(Output::Stderr(bytes)) => (tail.extend(&bytes), bytes).1,
            Ok(Output::Exited(status)) => break status,
            Err(error) => break (tail.extend(error.to_string().bytes()), KILLED).1,
        };
        tail.drain(..tail.len().saturating_sub(4 * TAIL_BYTES));
        tracing::debug!("wrapper: {}", redact(String::from_utf8_lossy(&bytes).trim_end()));
        log.as_mut().map(|log| log.write_all(&bytes));
    };
    // It is cut after it is redacted, so that the end of a token is not taken for something else.
    let said = redact(&String::from_utf8_lossy(&tail));
    exit.send_replace(Some((
        status,
        said[said.ceil_char_boundary(said.len().saturating_sub(TAIL_BYTES))..].into(),
    )));
}
