//! The tunnel, which carries byte streams from a user to the guest in a session's sandbox.
//!
//! ```text
//! client ── a WebSocket ──▶ server ◀── link ── runner ── link ──▶ guest
//!           for each stream
//! ```
//!
//! A *link* is one connection that carries all of a session's streams, each with its own flow
//! control. Every hop sees a [`Stream`], and [`relay`] joins one hop to the next.

mod link;
mod relay;
mod stream;
#[cfg(test)]
mod tests;
mod websocket;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::link::{Incoming, Opener, accept_streams, read_message, write_message};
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
    Connect { port: u16 },
}

impl StreamRequest {
    /// What the audit log says about the stream. `None` if it gets no entry of its own.
    pub fn audit_summary(&self) -> Option<String> {
        match self {
            Self::Connect { port } => Some(format!("connect to port {port}")),
        }
    }

    /// Whether a checkpoint should follow the stream's use.
    pub fn can_change_files(&self) -> bool {
        match self {
            Self::Connect { .. } => false,
        }
    }

    /// Whether programs repeat this request by themselves. It then neither wakes a session nor
    /// keeps one awake.
    pub fn is_polling(&self) -> bool {
        match self {
            Self::Connect { .. } => false,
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
