//! The launcher: this program, when an operator's wrapper runs it with the runner's arguments.
//!
//! The launcher connects back to the runner and serves as a guest. So the agent inherits everything
//! that the wrapper set up, and nothing depends on the wrapper's stdin and stdout.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

use crate::error::{Result, SandboxError, Step};
use crate::guest::{self, Guest, GuestMode};
use crate::layer::path_of;

/// Names the socket's folder. It may be anywhere among the arguments.
const FLAG: &str = "--berth-session=";

const MAX_ARGUMENT_BYTES: u32 = 4 << 20;

/// Calls `action` with a short path to the socket in `dir`. A socket's path may be only 107
/// bytes long.
fn with_socket_path<T>(
    dir: &Path,
    action: impl FnOnce(PathBuf) -> std::io::Result<T>,
) -> std::io::Result<T> {
    let dir = File::open(dir)?;
    action(path_of(&dir).join("launcher"))
}

/// The socket on which the runner waits for a session's launcher.
pub struct LauncherSocket {
    listener: UnixListener,
    argument: String,
}

impl LauncherSocket {
    /// Listens in `dir`, which only the session's user should be able to enter.
    pub fn bind(dir: &str) -> Result<Self> {
        let listener =
            with_socket_path(dir.as_ref(), UnixListener::bind).step("listen for the launcher")?;
        Ok(Self { listener, argument: format!("{FLAG}{dir}") })
    }

    /// The argument that runs this program as the launcher.
    pub fn argument(&self) -> &str {
        &self.argument
    }

    /// Waits for the launcher. Returns its guest, and the other arguments that the wrapper gave it.
    pub async fn accept(self) -> Result<(Guest, Vec<String>)> {
        let handshake = async {
            let (mut stream, _) = self.listener.accept().await?;
            let mut arguments = vec![0; stream.read_u32().await?.min(MAX_ARGUMENT_BYTES) as usize];
            stream.read_exact(&mut arguments).await?;
            std::io::Result::Ok((Guest::new(stream), serde_json::from_slice(&arguments)?))
        };
        handshake.await.step("accept the launcher's connection")
    }
}

/// The launcher's `main`. `None` if this process's arguments are not a launcher's.
pub(crate) fn serve() -> Option<Result<u8>> {
    let arguments =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let arguments: Vec<_> = arguments.collect();
    // After `--`, the same words are a user's text.
    let index = arguments
        .iter()
        .take_while(|argument| *argument != "--")
        .position(|argument| argument.starts_with(FLAG))?;
    let dir = &arguments[index][FLAG.len()..];
    let others = [&arguments[..index], &arguments[index + 1..]].concat();
    Some(match connect(dir.as_ref(), &others) {
        Ok(stream) => guest::serve_stream(stream.into(), GuestMode::Launcher),
        Err(error) => Err(SandboxError::new(format!(
            "cannot reach the runner: {error}. A wrapper can start only one agent for each session"
        ))),
    })
}

/// Connects to the runner, and sends the arguments as JSON after their length.
fn connect(dir: &Path, arguments: &[String]) -> std::io::Result<UnixStream> {
    let mut stream = with_socket_path(dir, UnixStream::connect)?;
    let json = serde_json::to_vec(arguments)?;
    stream.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat())?;
    Ok(stream)
}
