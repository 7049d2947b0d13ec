//! The launcher: this program, when an operator's wrapper runs it with the runner's arguments.
//!
//! It connects back and serves as a guest. So the agent gets all that the wrapper set up, and the
//! wrapper's stdin and stdout carry nothing.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

use crate::error::{Result, SandboxError, Step};
use crate::guest::{self, Guest, Place};
use crate::layer::path_of;

/// It may stand anywhere among the arguments, and names the socket's folder.
const FLAG: &str = "--berth-session=";

const MAX_ARGUMENT_BYTES: u32 = 4 << 20;

/// A socket's own path may be only 107 bytes long.
fn at_socket<T>(
    folder: &Path,
    use_it: impl FnOnce(PathBuf) -> std::io::Result<T>,
) -> std::io::Result<T> {
    let folder = File::open(folder)?;
    use_it(path_of(&folder).join("launcher"))
}

pub struct LauncherSocket {
    listener: UnixListener,
    argument: String,
}

impl LauncherSocket {
    /// Only the session's user should be able to enter the folder.
    pub fn bind(folder: &str) -> Result<Self> {
        let listener =
            at_socket(folder.as_ref(), UnixListener::bind).step("listen for the launcher")?;
        Ok(Self { listener, argument: format!("{FLAG}{folder}") })
    }

    /// What makes this program the launcher.
    pub fn argument(&self) -> &str {
        &self.argument
    }

    /// Returns the launcher, and its other arguments.
    pub async fn accept(self) -> Result<(Guest, Vec<String>)> {
        let greet = async {
            let (mut stream, _) = self.listener.accept().await?;
            let mut arguments = vec![0; stream.read_u32().await?.min(MAX_ARGUMENT_BYTES) as usize];
            stream.read_exact(&mut arguments).await?;
            std::io::Result::Ok((Guest::new(stream), serde_json::from_slice(&arguments)?))
        };
        greet.await.step("hear from the launcher")
    }
}

/// `None` if the arguments are not a launcher's.
pub(crate) fn serve() -> Option<Result<u8>> {
    let arguments =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let arguments: Vec<_> = arguments.collect();
    // After `--`, the same words are a user's text.
    let at = arguments
        .iter()
        .take_while(|argument| *argument != "--")
        .position(|argument| argument.starts_with(FLAG))?;
    let (folder, others) = (&arguments[at], [&arguments[..at], &arguments[at + 1..]].concat());
    let greeting = serde_json::json!(others).to_string();
    let connected =
        at_socket(folder[FLAG.len()..].as_ref(), UnixStream::connect).and_then(|mut stream| {
            stream
                .write_all(&[&(greeting.len() as u32).to_be_bytes(), greeting.as_bytes()].concat())
                .map(|()| stream)
        });
    Some(match connected {
        Ok(stream) => guest::serve_stream(stream.into(), Place::Launcher),
        Err(error) => Err(SandboxError::new(format!(
            "cannot reach the runner, which starts one agent for a session: {error}"
        ))),
    })
}
