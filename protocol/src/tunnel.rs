//! The tunnel, which carries byte streams from a user to the guest in a session's sandbox.
//!
//! ```text
//! client ── a WebSocket ──▶ server ◀── link ── runner ── link ──▶ guest
//!           for each stream
//! ```
//!
//! A *link* is one connection that carries all of a session's streams, each with its own flow
//! control. Every hop sees a [`Stream`], and [`relay`] joins one hop to the next.

pub mod exec;
mod files;
mod link;
mod ports;
mod relay;
mod stream;
#[cfg(test)]
mod tests;
mod websocket;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::files::{
    CopyIn, CopyOut, FileEntry, FileKind, FilePath, Frame, Layout, ListFiles, Listing,
    MAX_LISTED_FILES, ReadFile, Skipped,
};
pub use self::link::{Incoming, Opener, accept_streams, read_message, write_message};
pub use self::ports::{Listener, MAX_LISTED_PORTS, NewPreviewTicket, Port, PreviewTicket};
pub use self::relay::relay;
pub use self::stream::{CHUNK_BYTES, Stream, failure_of, sandbox_stopped};
pub use self::websocket::{WebSocket, accept_key};
use crate::ApiError;

/// How many streams one session may have open.
pub const MAX_SESSION_STREAMS: usize = 256;

/// The size limit for a request, and for any one WebSocket message.
pub const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// What a stream is for. It is the client's first message on the WebSocket, as JSON text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StreamRequest {
    /// A TCP connection to a port on the sandbox's IPv4 or IPv6 loopback address.
    Connect {
        port: u16,
    },
    /// A TCP connection to one of the session's own listening ports, on any of its addresses.
    Preview {
        port: u16,
    },
    /// One message that lists the session's own listening ports.
    Ports,
    CopyIn(CopyIn),
    CopyOut(CopyOut),
    ListFiles(ListFiles),
    ReadFile(ReadFile),
    /// Runs a command. The stream has frames, which "Inside a session" in the manual describes.
    Exec(exec::Exec),
    /// Joins or starts a shell. The stream has the same frames.
    Shell(exec::JoinShell),
    /// Lists the running shells, as JSON.
    Shells,
    /// Ends a shell, and all that runs in it.
    EndShell {
        number: u32,
    },
    /// A connection to the session's SSH server.
    Ssh,
}

impl StreamRequest {
    /// What the audit log says about the stream. `None` if it gets no entry of its own.
    pub fn audit_summary(&self) -> Option<String> {
        match self {
            Self::Connect { port } => Some(format!("connect to port {port}")),
            Self::Preview { port } => Some(format!("connect to port {port}")),
            Self::Ports => None,
            Self::CopyIn(copy) => Some(format!("copy to {:?}", copy.path.0)),
            Self::CopyOut(copy) => Some(format!("copy from {:?}", copy.path.0)),
            Self::ListFiles(list) => Some(format!("list {:?}", list.path.0)),
            Self::ReadFile(read) => Some(format!("read {:?}", read.path.0)),
            // Its arguments may hold a secret.
            Self::Exec(exec) => {
                Some(format!("run {:.200}", exec.argv.first().map_or("a shell", String::as_str)))
            }
            Self::Shell(_) => Some("enter a shell".into()),
            Self::Shells => None,
            Self::EndShell { number } => Some(format!("end shell {number}")),
            Self::Ssh => Some("connect with SSH".into()),
        }
    }

    /// Whether a checkpoint should follow the stream's use.
    pub fn can_change_files(&self) -> bool {
        match self {
            Self::Exec(_) | Self::Shell(_) | Self::Ssh => true,
            Self::Shells | Self::EndShell { .. } => false,
            Self::Connect { .. } => false,
            Self::CopyIn(_) => true,
            Self::Preview { .. } | Self::Ports => false,
            Self::CopyOut(_) | Self::ListFiles(_) | Self::ReadFile(_) => false,
        }
    }

    /// Whether programs repeat this request by themselves. It then neither wakes a session nor
    /// keeps one awake.
    pub fn is_polling(&self) -> bool {
        match self {
            Self::Exec(_) | Self::Shell(_) | Self::Ssh => false,
            // A session without a sandbox has no shell to end.
            Self::Shells | Self::EndShell { .. } => true,
            Self::Connect { .. } => false,
            Self::Ports => true,
            Self::Preview { .. } | Self::CopyIn(_) | Self::CopyOut(_) => false,
            Self::ListFiles(_) | Self::ReadFile(_) => false,
        }
    }
}

/// A text message on a stream's WebSocket, after the request. Binary messages are the stream's
/// bytes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamMessage {
    /// From the server: why the stream is not open yet.
    Waiting { message: String },
    /// From the server: the stream is open. The client sends nothing more until it has this.
    Open,
    /// From either side: it will send no more bytes. A WebSocket that closes without this was cut.
    End,
    /// From the server: why the stream was refused or cut.
    Error { error: ApiError },
    /// A message from a newer version.
    #[serde(other)]
    Unknown,
}
